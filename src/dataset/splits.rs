//! Split names, as files and their names spell them.

use std::path::Path;

use indexmap::IndexMap;

use super::source;
use crate::scene::{Scene, TEST, TRAIN, VAL, held_out_sets};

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

/// A split for each of these scenes, which have none. A group stays whole.
pub(super) fn by_hash(scenes: &[&Scene]) -> Vec<&'static str> {
    fn set(scene: &Scene) -> &str {
        if scene.group.is_empty() { &scene.image } else { &scene.group }
    }
    let mut sizes = IndexMap::<&str, usize>::new();
    scenes.iter().for_each(|scene| *sizes.entry(set(scene)).or_default() += 1);
    let is_test = held_out_sets(TEST, &Vec::from_iter(sizes.clone()), TEST_SHARE);
    let split =
        |scene: &&Scene| if sizes.get_index_of(set(scene)).is_some_and(|set| is_test[set]) { TEST } else { TRAIN };
    scenes.iter().map(split).collect()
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
