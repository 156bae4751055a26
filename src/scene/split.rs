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
pub(crate) fn name_share(purpose: &str, name: &str) -> f64 {
    (name_hash(purpose, name) >> 11) as f64 / (1u64 << 53) as f64
}
