//! Split names, as files and their names spell them.

use std::path::Path;

use super::source;
use crate::scene::{TEST, TRAIN, VAL, name_share};

const TEST_SHARE: f64 = 0.2;

fn standard(word: &str) -> Option<&'static str> {
    match word.to_lowercase().as_str() {
        "train" | "training" => Some(TRAIN),
        "val" | "valid" | "validation" => Some(VAL),
        "test" | "testing" => Some(TEST),
        _ => None,
    }
}

/// `Validation` as `val`. A name of the user's own stays as it is.
pub(crate) fn normalised(split: &str) -> String {
    standard(split.trim()).unwrap_or(split.trim()).to_owned()
}

/// The split of an image that has none.
pub(super) fn by_hash(image: &str) -> &'static str {
    if name_share("test", image) < TEST_SHARE { TEST } else { TRAIN }
}

/// A split that a file's name gives.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Named {
    /// Empty if the name gives none.
    pub split: &'static str,
    /// As the name spells it, such as `valid` or `train2017`.
    pub word: String,
}

impl Named {
    pub fn word(word: &str) -> Option<Self> {
        let split = standard(word.trim_end_matches(|c: char| c.is_ascii_digit()))?;
        Some(Self { split, word: word.to_owned() })
    }

    /// From a word of the file's name, or else from its folder's whole name.
    pub fn of(file: &Path) -> Self {
        let in_name = source::name(file).rsplit(|c: char| !c.is_alphanumeric()).find_map(Self::word);
        in_name.or_else(|| Self::word(&source::name(source::folder(file)))).unwrap_or_default()
    }
}
