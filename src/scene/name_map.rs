//! Renaming, merging and dropping classes and predicates.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{Cause, Dropped, Scene, Vocabulary};

/// Each old name's new one, or `None` to drop it. Names are mapped once, so two may swap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NameMap {
    pub classes: BTreeMap<String, Option<String>>,
    pub predicates: BTreeMap<String, Option<String>>,
}

/// A name is found as it is written, or else in any letter case.
fn look_up<'a>(table: &'a BTreeMap<String, Option<String>>, name: &'a str) -> Option<&'a str> {
    let in_any_case = || table.iter().find(|(old, _)| old.to_lowercase() == name.to_lowercase()).map(|(_, new)| new);
    table.get(name).or_else(in_any_case).map_or(Some(name), Option::as_deref)
}

/// Maps the names, and gives each one's new number.
fn renumber(table: &BTreeMap<String, Option<String>>, names: &mut Vec<String>) -> Vec<Option<u32>> {
    let mut new = IndexSet::new();
    let numbers = names.iter().map(|name| Some(new.insert_full(look_up(table, name)?.to_owned()).0 as u32)).collect();
    *names = Vec::from_iter(new);
    numbers
}

impl NameMap {
    pub fn class<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        look_up(&self.classes, name)
    }

    pub fn apply(&self, vocabulary: &mut Vocabulary, scenes: &mut [Scene], dropped: &mut Dropped) {
        // Of classes that merge, the prompt of the one whose name stays comes last, and so wins.
        let mut prompts = Vec::from_iter(std::mem::take(&mut vocabulary.prompts));
        prompts.sort_by_key(|(class, _)| self.class(class) == Some(class));
        let renamed = prompts.iter().filter_map(|(class, prompt)| Some((self.class(class)?.into(), prompt.clone())));
        vocabulary.prompts = renamed.collect();
        let classes = renumber(&self.classes, &mut vocabulary.classes);
        let predicates = renumber(&self.predicates, &mut vocabulary.predicates);
        for scene in scenes {
            let (objects, relations) = (scene.objects.len(), scene.relations.len());
            let kept =
                scene.objects.iter_mut().map(|object| classes[object.label as usize].map(|new| object.label = new));
            let kept = Vec::from_iter(kept.map(|kept| kept.is_some()));
            scene.keep_objects(&kept);
            let mut sources = HashMap::new();
            scene.relations.retain_mut(|relation| {
                let Some(new) = predicates[relation.predicate as usize] else { return false };
                let old = std::mem::replace(&mut relation.predicate, new);
                *sources.entry([relation.subject, new, relation.object]).or_insert(old) == old
            });
            dropped.add(Cause::Mapped, objects - scene.objects.len(), relations - scene.relations.len());
        }
    }
}
