//! OWLv2's resizing: pad to a square with black, blur if that is to shrink, then sample bilinearly.
//!
//! The three steps are linear along each axis, so they are done as one set of weights, and the square is never built.

use std::collections::BTreeMap;

use image::RgbImage;

/// For each of `to` pixels along an axis of the square, which is `from` long: its sources among the photo's `own`
/// pixels, with their weights.
fn taps(own: u32, from: u32, to: u32) -> Vec<Vec<(usize, f32)>> {
    let (factor, last) = (f64::from(from) / f64::from(to), i64::from(from) - 1);
    let sigma = ((factor - 1.0) / 2.0).max(0.0);
    let radius = (3.0 * sigma).ceil() as i64;
    let bell = |offset: i64| if offset == 0 { 1.0 } else { (-0.5 * (offset as f64 / sigma).powi(2)).exp() };
    let total: f64 = (-radius..=radius).map(bell).sum();
    let of = |pixel: u32| {
        let centre = ((f64::from(pixel) + 0.5) * factor - 0.5).clamp(0.0, last as f64);
        let mut weights = BTreeMap::new();
        for (nearest, share) in [(centre.floor(), 1.0 - centre.fract()), (centre.ceil(), centre.fract())] {
            for offset in -radius..=radius {
                // The blur mirrors the square at its edges.
                let source = last - (last - (nearest as i64 + offset).abs()).abs();
                *weights.entry(source).or_insert(0.0) += share * bell(offset) / total;
            }
        }
        weights.range(0..i64::from(own)).map(|(&source, &weight)| (source as usize, weight as f32)).collect()
    };
    (0..to).map(of).collect()
}

/// `[side, side, 3]`
pub(super) fn resize(photo: &RgbImage, side: u32) -> Vec<u8> {
    let (width, height) = photo.dimensions();
    let [across, down] = [width, height].map(|own| taps(own, width.max(height), side));
    let mut row = vec![0f32; 3 * width as usize];
    let mut pixels = Vec::with_capacity(3 * side.pow(2) as usize);
    for sources in down {
        row.fill(0.0);
        for (source, weight) in sources {
            let values = &photo.as_raw()[source * row.len()..];
            row.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * f32::from(value));
        }
        for sources in &across {
            let value = |channel| sources.iter().map(|&(x, weight)| weight * row[3 * x + channel]).sum::<f32>();
            pixels.extend([0, 1, 2].map(|channel: usize| (value(channel) + 0.5) as u8));
        }
    }
    pixels
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    #[test]
    fn the_photo_fills_the_top_left_and_the_rest_is_black() {
        let rows = |width, height, side| {
            let pixels = resize(&RgbImage::from_pixel(width, height, Rgb([200; 3])), side);
            Vec::from_iter(pixels.into_iter().step_by(3 * side as usize))
        };
        assert_eq!(rows(4, 2, 4), [200, 200, 0, 0]);
        assert_eq!(rows(2, 1, 4), [200, 150, 50, 0]);
        assert_eq!(rows(400, 200, 8)[..2], [200, 200]);
        assert_eq!(rows(400, 200, 8)[6..], [0, 0]);
        assert_eq!(rows(900, 900, 1), [200]);
    }
}
