//! How far a recall would move on another sample of images.

use rand::SeedableRng;
use rand::distr::{Distribution, Uniform};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::recall::Share;

const RESAMPLES: usize = 1000;
/// The resamples beyond each end of a 95% interval.
const TAIL: usize = RESAMPLES / 40;

/// The 95% percentile interval of the images' joint ratio. It is seeded, so the same images give the same interval.
pub(super) fn interval(images: &[Share]) -> Option<[f64; 2]> {
    if images.len() < 2 {
        return None;
    }
    let any_image = Uniform::new(0, images.len()).ok()?;
    let resample = |seed: usize| {
        let drawn = any_image.sample_iter(Pcg64Mcg::seed_from_u64(seed as u64)).take(images.len());
        drawn.fold(Share::default(), |sum, image| sum.plus(images[image])).ratio()
    };
    let mut ratios: Vec<f64> = (0..RESAMPLES).into_par_iter().map(resample).collect();
    ratios.sort_by(f64::total_cmp);
    Some([ratios[TAIL], ratios[RESAMPLES - 1 - TAIL]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_a_proportion_is_the_textbook_one() {
        let images: Vec<Share> = (0..400).map(|i| Share { found: f64::from(i % 2), weight: 1.0 }).collect();
        let [low, high] = interval(&images).unwrap();
        let half_width = 1.96 * (0.5 * 0.5 / 400.0_f64).sqrt();
        assert!((low - (0.5 - half_width)).abs() < 0.008 && (high - (0.5 + half_width)).abs() < 0.008, "{low} {high}");
        assert_eq!(interval(&images), Some([low, high]));
    }

    #[test]
    fn one_image_gives_no_interval() {
        assert_eq!(interval(&[Share { found: 1.0, weight: 2.0 }]), None);
    }
}
