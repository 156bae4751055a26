//! The names behind class and predicate indices.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// Names are unique within each list. "No relation" and "background" are in neither.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vocabulary {
    pub classes: Vec<String>,
    pub predicates: Vec<String>,
    /// What to ask an open-vocabulary detector for, by class, where the name is a poor prompt.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: BTreeMap<String, String>,
}

impl Vocabulary {
    /// Each class's prompt.
    pub fn class_prompts(&self) -> Vec<&str> {
        self.classes.iter().map(|class| self.prompts.get(class).unwrap_or(class).as_str()).collect()
    }

    /// For each name of `from`, its index in `to`: the same name, or else the same but for letter case.
    pub fn match_names(from: &[String], to: &[String]) -> Vec<Option<u32>> {
        let exact: HashMap<&str, u32> = to.iter().map(String::as_str).zip(0..).collect();
        let folded: HashMap<String, u32> = to.iter().map(|name| name.to_lowercase()).zip(0..).collect();
        from.iter().map(|name| exact.get(name.as_str()).or_else(|| folded.get(&name.to_lowercase())).copied()).collect()
    }
}
