//! Relations that name what is not there. One costs only itself, unless it shows that all are numbered wrongly.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;

use super::draft::Draft;
use super::json::Whole;
use super::names::Table;
use super::problems::{Problem, ProblemKind};
use crate::error::{Error, Result};
use crate::scene::{Cause, Relation, Scene};
use crate::text::{count, grouped};

/// So many dangling relations, if they are most, are no slips.
const TOO_MANY: usize = 10;

/// What the dangling relations of a dataset say about its numbering.
#[derive(Default)]
pub(super) struct Numbering {
    /// The first relation that names the object just past its image's last.
    past_the_last: Option<Problem>,
    names_the_first: bool,
    /// Predicates that would be unused if ids started elsewhere, each with the relation that suggests so.
    opposites: Vec<(u32, Problem)>,
}

/// A relation between two positions in a list of objects, which [`Draft::add`] checks.
pub(super) fn relation(subject: Whole, predicate: u32, object: Whole) -> Relation {
    let [subject, object] = [subject, object].map(|Whole(end)| u32::try_from(end).unwrap_or(u32::MAX));
    Relation { subject, predicate, object, score: None }
}

impl Draft<'_> {
    /// Records a relation of the current file that is left out.
    pub fn drop_relation(&mut self, image: &str, line: Option<u64>, why: impl Display) -> Problem {
        self.dropped.add(Cause::Dangling, 0, 1);
        let problem = self.report(ProblemKind::DanglingRelation, 1, line, why.to_string());
        problem.place.image = Some(image.to_owned());
        problem.clone()
    }

    /// The predicate of an image's relation `number`, or `None` for one that is dropped.
    pub fn predicate<K: Clone + Eq + Hash + Display>(
        &mut self,
        table: &Table<K>,
        id: &K,
        image: &str,
        number: usize,
    ) -> Option<u32> {
        let dropped = |error| {
            let problem = self.drop_relation(image, None, format_args!("relation {number}: {error}"));
            self.numbering.opposites.extend(table.opposite(id).map(|opposite| (opposite, problem)));
        };
        table.index(id).map_err(dropped).ok()
    }

    /// An image's relations, from rows of subject, object and predicate.
    pub fn relations(&mut self, rows: &[[Whole; 3]], predicates: &Table<i64>, image: &str) -> Vec<Relation> {
        let convert = |(number, &[subject, object, predicate]): (usize, &[Whole; 3])| {
            Some(relation(subject, self.predicate(predicates, &predicate.0, image, number)?, object))
        };
        rows.iter().enumerate().filter_map(convert).collect()
    }

    pub(super) fn drop_ends_out_of_range(&mut self, scene: &mut Scene, line: Option<u64>) {
        let (objects, mut numbers) = (scene.objects.len(), 0..);
        scene.relations.retain(|&Relation { subject, object, .. }| {
            let (number, end) = (numbers.next().unwrap_or(0), subject.max(object));
            self.numbering.names_the_first |= subject.min(object) == 0;
            if end as usize >= objects {
                let role = if end == subject { "subject" } else { "object" };
                let named = if end == u32::MAX { format!("its {role}") } else { format!("{role} {end}") };
                let has = count(objects, "object");
                let why = format!("relation {number}: {named} is out of range: the image has {has}, numbered from 0");
                let problem = self.drop_relation(&scene.image, line, why);
                if end as usize == objects && objects > 0 {
                    self.numbering.past_the_last.get_or_insert(problem);
                }
            }
            (end as usize) < objects
        });
    }

    /// Fails where the relations that are left would be misread.
    pub(super) fn check_numbering(&self) -> Result<()> {
        let refuse = |problem: &Problem, help: &str| Err(Error::new(problem).with_help(help));
        let Numbering { past_the_last, names_the_first, opposites } = &self.numbering;
        if let Some(problem) = past_the_last.as_ref().filter(|_| !names_the_first) {
            return refuse(problem, "no relation names object 0, so they seem to count from 1: count from 0");
        }
        let relations = || self.scenes.iter().flat_map(|scene| &scene.relations);
        let used = LazyCell::new(|| relations().map(|relation| relation.predicate).collect::<HashSet<u32>>());
        if let Some((_, problem)) = opposites.iter().find(|(opposite, _)| !used.contains(opposite)) {
            let help = "the predicate at the other end of the list is never used, so every id may be off by one: \
                        number the list and the relations alike, or remove this relation";
            return refuse(problem, help);
        }
        let dangling = Vec::from_iter(self.problems.iter().filter(|p| p.kind == ProblemKind::DanglingRelation));
        if dangling.len() >= TOO_MANY && dangling.len() > relations().count() {
            let help =
                format!("most relations dangle, {} in all, so their ids mean something else", grouped(dangling.len()));
            return refuse(dangling[0], &help);
        }
        Ok(())
    }
}
