//! Recall by predicate, class, box size and group, with each miss put down to its cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Diagnosis, Outcome, Rules};
use crate::scene::{Scene, Vocabulary};

/// A triplet's size is its smaller box's share of the image. Each is below this.
const SIZES: [(&str, f64); 3] = [("small", 0.01), ("medium", 0.1), ("large", f64::INFINITY)];

/// What became of some true triplets. The five counts add up to the support.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Tally {
    pub name: String,
    pub support: usize,
    /// The share of them that were found. Every triplet counts alike, whatever its image.
    pub recall: f64,
    pub found: usize,
    pub box_not_found: usize,
    pub wrong_class: usize,
    pub wrong_predicate: usize,
    pub ranked_too_low: usize,
}

impl Tally {
    pub const COUNTS: [&str; 5] = ["found", "box not found", "wrong class", "wrong predicate", "ranked too low"];

    /// Each count's share of the support, in the order of their names.
    pub fn shares(&self) -> [f64; 5] {
        [self.found, self.box_not_found, self.wrong_class, self.wrong_predicate, self.ranked_too_low]
            .map(|count| count as f64 / self.support.max(1) as f64)
    }

    fn add(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Found(_) => &mut self.found,
            Outcome::BoxNotFound => &mut self.box_not_found,
            Outcome::WrongClass => &mut self.wrong_class,
            Outcome::Mistaken(_) | Outcome::Displaced(_) => &mut self.wrong_predicate,
            Outcome::Late(_) | Outcome::Unranked => &mut self.ranked_too_low,
        } += 1;
        self.support += 1;
        self.recall = self.shares()[0];
    }
}

/// Sizes go from small to large. The other lists have the largest support first.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Breakdown {
    pub all: Tally,
    pub predicate: Vec<Tally>,
    /// A triplet counts under its subject's class and under its object's.
    pub class: Vec<Tally>,
    pub size: Vec<Tally>,
    pub group: Vec<Tally>,
}

#[derive(Default)]
pub(crate) struct Tallies {
    all: Tally,
    predicates: BTreeMap<usize, Tally>,
    classes: BTreeMap<usize, Tally>,
    sizes: BTreeMap<usize, Tally>,
    groups: BTreeMap<String, Tally>,
}

impl Tallies {
    pub fn add(&mut self, truth: &Scene, predicted: Option<&Scene>, rules: Rules) {
        let outcomes = Diagnosis::new(truth, predicted.unwrap_or(&Scene::default()), rules).outcomes;
        let pixels = truth.size.or_else(|| predicted?.size).map(|[width, height]| f64::from(width) * f64::from(height));
        for (relation, outcome) in truth.relations.iter().zip(outcomes) {
            let [subject, object] = [relation.subject, relation.object].map(|end| &truth.objects[end as usize]);
            let share = pixels.map(|pixels| subject.bbox.area().min(object.bbox.area()) / pixels);
            let size = share.and_then(|share| SIZES.iter().position(|&(_, most)| share < most));
            self.all.add(outcome);
            self.predicates.entry(relation.predicate as usize).or_default().add(outcome);
            for class in [subject.label].into_iter().chain(Some(object.label).filter(|&own| own != subject.label)) {
                self.classes.entry(class as usize).or_default().add(outcome);
            }
            size.into_iter().for_each(|size| self.sizes.entry(size).or_default().add(outcome));
            if !truth.group.is_empty() {
                self.groups.entry(truth.group.clone()).or_default().add(outcome);
            }
        }
    }

    pub fn finish(self, vocabulary: &Vocabulary) -> Breakdown {
        fn named<K>(tallies: BTreeMap<K, Tally>, name: impl Fn(K) -> String) -> Vec<Tally> {
            tallies.into_iter().map(|(key, tally)| Tally { name: name(key), ..tally }).collect()
        }
        let largest_first = |mut tallies: Vec<Tally>| {
            tallies.sort_by_key(|tally| Reverse(tally.support));
            tallies
        };
        Breakdown {
            all: Tally { name: "all".into(), ..self.all },
            predicate: largest_first(named(self.predicates, |number| vocabulary.predicates[number].clone())),
            class: largest_first(named(self.classes, |number| vocabulary.classes[number].clone())),
            size: named(self.sizes, |size| SIZES[size].0.into()),
            group: largest_first(named(self.groups, |name| name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{BBox, Object, Relation};

    #[test]
    fn each_miss_has_its_first_cause() {
        let object = |(place, label): (usize, u32)| {
            let x = 20.0 * place as f32;
            Object { label, bbox: BBox::new(x, 0.0, x + 10.0, if place == 4 { 5.0 } else { 50.0 }), score: None }
        };
        let scene = |labels: &[u32], relations: &[[u32; 3]]| Scene {
            size: Some([100, 100]),
            group: "a".into(),
            objects: labels.iter().copied().enumerate().map(object).collect(),
            relations: relations
                .iter()
                .map(|&[subject, predicate, object]| Relation { subject, predicate, object, score: None })
                .collect(),
            ..Default::default()
        };
        let truth = scene(&[0, 0, 0, 1, 1], &[[0, 0, 1], [1, 0, 2], [2, 0, 0], [0, 1, 3], [3, 1, 4]]);
        let mut tallies = Tallies::default();
        tallies.add(&truth, Some(&scene(&[0; 4], &[[0, 0, 1], [1, 1, 2], [0, 1, 3]])), Rules::default());
        let names = vec!["x".to_owned(), "y".into()];
        let breakdown = tallies.finish(&Vocabulary { classes: names.clone(), predicates: names, ..Default::default() });
        assert_eq!((breakdown.all.shares(), breakdown.group[0].shares()), ([0.2; 5], [0.2; 5]));
        assert_eq!(breakdown.predicate[1].shares(), [0.0, 0.5, 0.5, 0.0, 0.0]);
        let supports =
            |tallies: &[Tally]| Vec::from_iter(tallies.iter().map(|own| format!("{} {}", own.name, own.support)));
        assert_eq!(supports(&breakdown.class), ["x 4", "y 2"]);
        assert_eq!(supports(&breakdown.size), ["small 1", "medium 4"]);
    }
}
