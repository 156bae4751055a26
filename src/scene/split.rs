//! Split names, and the hashes of an image's name that keep it in its place as a dataset grows.
//! The hashes decide what stored runs were trained on, so they never change.

use xxhash_rust::xxh3::xxh3_64;

pub(crate) const TRAIN: &str = "train";
pub(crate) const VAL: &str = "val";
pub(crate) const TEST: &str = "test";

/// A hash of `name`, independent of its hash for any other `purpose`.
pub(crate) fn name_hash(purpose: &str, name: &str) -> u64 {
    xxh3_64(format!("{purpose}:{name}").as_bytes())
}

/// [`name_hash`] as a number in `[0, 1)`.
fn name_share(purpose: &str, name: &str) -> f64 {
    (name_hash(purpose, name) >> 11) as f64 / (1u64 << 53) as f64
}

/// Whether an image of train is among the `share` that stands in for a val split.
pub(crate) fn is_held_out(name: &str, share: f64) -> bool {
    name_share(VAL, name) < share
}

/// Which of these named sets of so many images to hold out whole, to come near a `share` of the images. A lone image is
/// decided by its name alone. If there are several sets and some have company, at least one is held out.
pub(crate) fn held_out_sets(purpose: &str, sets: &[(&str, usize)], share: f64) -> Vec<bool> {
    let mut held_out = Vec::from_iter(sets.iter().map(|&(name, size)| size == 1 && name_share(purpose, name) < share));
    let mut larger = Vec::from_iter((0..sets.len()).filter(|&set| sets[set].1 > 1));
    larger.sort_by_cached_key(|&set| name_hash(purpose, sets[set].0));
    let mut wanted = share * larger.iter().map(|&set| sets[set].1).sum::<usize>() as f64;
    for &set in &larger {
        held_out[set] = sets[set].1 as f64 <= 2.0 * wanted;
        wanted -= if held_out[set] { sets[set].1 as f64 } else { 0.0 };
    }
    if share > 0.0 && sets.len() > 1 && !held_out.contains(&true) {
        larger.into_iter().min_by_key(|&set| sets[set].1).into_iter().for_each(|set| held_out[set] = true);
    }
    held_out
}

/// The positions of a split's images among these names and splits. Without a val split, `val` is the held-out images
/// of train.
pub(crate) fn split_members<'a>(
    images: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    split: &str,
    is_held_out: impl Fn(&str) -> bool,
) -> Vec<usize> {
    let held_out = split == VAL && images.clone().all(|(_, own)| own != VAL);
    let is_member = |name, own: &str| if held_out { own == TRAIN && is_held_out(name) } else { own == split };
    images.enumerate().filter(|&(_, (name, own))| is_member(name, own)).map(|(position, _)| position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_out(sizes: &[usize], share: f64) -> usize {
        let names = Vec::from_iter((0..sizes.len()).map(|set| set.to_string()));
        let sets = Vec::from_iter(names.iter().map(String::as_str).zip(sizes.iter().copied()));
        held_out_sets(VAL, &sets, share).into_iter().zip(sizes).map(|(taken, size)| usize::from(taken) * size).sum()
    }

    #[test]
    fn whole_sets_come_near_the_share_and_lone_images_go_by_their_names() {
        assert_eq!(held_out(&[20; 30], 0.1), 60);
        assert_eq!(held_out(&[50, 30, 40], 0.1), 30);
        assert_eq!([held_out(&[50], 0.1), held_out(&[50, 30], 0.0)], [0, 0]);
        assert_eq!(held_out(&[1; 100], 0.1), (0..100).filter(|name| is_held_out(&name.to_string(), 0.1)).count());
    }
}
