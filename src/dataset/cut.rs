//! Cutting a free-text vocabulary down to its most frequent names.

use std::cmp::Reverse;

use super::{ReadOptions, names};
use crate::progress::Progress;
use crate::scene::{Cause, Dropped, Scene, Vocabulary};
use crate::text::{count, grouped};

/// Drops all but the most frequent classes with their objects, then the same for predicates among the relations left.
pub(super) fn to_most_frequent(
    vocabulary: &mut Vocabulary,
    scenes: &mut [Scene],
    options: &ReadOptions,
    dropped: &mut Dropped,
    progress: &dyn Progress,
) {
    if options.top_classes.is_none() && options.top_predicates.is_none() {
        return;
    }
    let relations = |scenes: &[Scene]| scenes.iter().map(|scene| scene.relations.len()).sum::<usize>();
    let objects = |scenes: &[Scene]| scenes.iter().map(|scene| scene.objects.len()).sum::<usize>();
    let (objects_before, before) = (objects(scenes), relations(scenes));

    let labels = scenes.iter().flat_map(|scene| &scene.objects).map(|object| object.label);
    let kept_classes = most_frequent(&vocabulary.classes, labels, options.top_classes);
    for scene in scenes.iter_mut() {
        let keep: Vec<bool> = scene.objects.iter().map(|object| kept_classes[object.label as usize]).collect();
        scene.keep_objects(&keep);
    }
    let predicates = scenes.iter().flat_map(|scene| &scene.relations).map(|relation| relation.predicate);
    let kept_predicates = most_frequent(&vocabulary.predicates, predicates, options.top_predicates);
    for scene in scenes.iter_mut() {
        scene.relations.retain(|relation| kept_predicates[relation.predicate as usize]);
    }

    dropped.add(Cause::RareName, objects_before - objects(scenes), before - relations(scenes));
    let classes = keep(&mut vocabulary.classes, &kept_classes);
    let predicates = keep(&mut vocabulary.predicates, &kept_predicates);
    names::renumber(scenes, Some(&classes), Some(&predicates));
    vocabulary.prompts.retain(|class, _| vocabulary.classes.contains(class));
    progress.note(&format!(
        "the most frequent {} and {} leave {} of {}",
        count(vocabulary.classes.len(), "class"),
        count(vocabulary.predicates.len(), "predicate"),
        grouped(relations(scenes)),
        count(before, "relation"),
    ));
}

/// Marks the `top` names with the most uses. Ties go by name.
fn most_frequent(names: &[String], uses: impl Iterator<Item = u32>, top: Option<usize>) -> Vec<bool> {
    let mut counts = vec![0_usize; names.len()];
    uses.for_each(|index| counts[index as usize] += 1);
    let mut order: Vec<usize> = (0..names.len()).collect();
    order.sort_by_key(|&index| (Reverse(counts[index]), &names[index]));
    let mut marks = vec![false; names.len()];
    order.into_iter().take(top.unwrap_or(usize::MAX)).for_each(|index| marks[index] = true);
    marks
}

/// Keeps the marked names, and gives the new index of each that is kept.
fn keep(names: &mut Vec<String>, marks: &[bool]) -> Vec<u32> {
    *names = names.drain(..).zip(marks).filter_map(|(name, &kept)| kept.then_some(name)).collect();
    marks.iter().scan(0, |next, &kept| Some(std::mem::replace(next, *next + u32::from(kept)))).collect()
}
