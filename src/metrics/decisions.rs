//! Relations as a yes or a no: which of those above a probability are labelled true.

use serde::Serialize;

use super::matching::{MIN_IOU, Triplet};
use crate::scene::Scene;

/// The calibration error is that of the relations from this probability up, in bins as wide.
pub(crate) const LEAST_JUDGED: f64 = 0.1;
const BINS: usize = 10;

/// Whether each predicted relation is labelled true, and how many different true ones there are. The relations come best
/// first, and each claims the free true triplet that it overlaps most, so that a duplicate is wrong.
pub(crate) fn mark_relations(truth: &Scene, predicted: &Scene) -> (Vec<bool>, usize) {
    let mut relations = truth.relations.clone();
    relations.sort_unstable_by_key(|relation| (relation.subject, relation.predicate, relation.object));
    relations.dedup();
    let mut free = Vec::from_iter(relations.iter().map(|relation| Triplet::new(truth, relation)));
    let mark = |guess: Triplet| {
        let alike = free.iter().enumerate().filter(|(_, truth)| truth.names == guess.names);
        let fits = alike.map(|(place, truth)| (guess.relationship_overlap(truth), place));
        let best = fits.filter(|&(overlap, _)| overlap >= MIN_IOU).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, place)| free.remove(place)).is_some()
    };
    (Triplet::all(predicted).into_iter().map(mark).collect(), relations.len())
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct AtThreshold {
    pub min_probability: f64,
    /// The relations that were kept.
    pub relations: usize,
    pub precision: f64,
    pub recall: f64,
    #[serde(rename = "F1")]
    pub f1: f64,
    /// The threshold with the best F1 on the run's validation images.
    pub best_on_validation: f64,
    /// The expected calibration error; `None` if no relation is likely enough to count in it.
    pub calibration_error: Option<f64>,
}

/// Counts over all images together.
#[derive(Default)]
pub(crate) struct Decisions {
    threshold: f64,
    support: usize,
    kept: usize,
    correct: usize,
    /// In each bin, its relations, and the sum of their probabilities less the true ones among them.
    bins: [(usize, f64); BINS],
}

impl Decisions {
    pub fn new(threshold: f64) -> Self {
        Self { threshold, ..Self::default() }
    }

    /// Adds an image's `support` true relations, and each predicted one's probability and mark.
    pub fn add(&mut self, predicted: impl IntoIterator<Item = (f64, bool)>, support: usize) {
        self.support += support;
        for (probability, correct) in predicted {
            if probability >= self.threshold {
                (self.kept, self.correct) = (self.kept + 1, self.correct + usize::from(correct));
            }
            if probability >= LEAST_JUDGED {
                let (count, excess) = &mut self.bins[((probability * BINS as f64) as usize).min(BINS - 1)];
                (*count, *excess) = (*count + 1, *excess + probability - f64::from(correct));
            }
        }
    }

    pub fn f1(&self) -> f64 {
        2.0 * self.correct as f64 / (self.kept + self.support).max(1) as f64
    }

    pub fn finish(&self, best_on_validation: f64) -> AtThreshold {
        let judged: usize = self.bins.iter().map(|(count, _)| count).sum();
        let error = self.bins.iter().map(|(_, excess)| excess.abs()).sum::<f64>() / judged as f64;
        AtThreshold {
            min_probability: self.threshold,
            relations: self.kept,
            precision: self.correct as f64 / self.kept.max(1) as f64,
            recall: self.correct as f64 / self.support.max(1) as f64,
            f1: self.f1(),
            best_on_validation,
            calibration_error: (judged > 0).then_some(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{BBox, Object, Relation};

    fn scene(lefts: &[f32], relations: &[[u32; 3]]) -> Scene {
        let object = |&x: &f32| Object { label: 0, bbox: BBox::new(x, 0.0, x + 10.0, 10.0), score: None };
        let relation = |&[subject, predicate, object]: &[u32; 3]| Relation { subject, predicate, object, score: None };
        let (objects, relations) = (lefts.iter().map(object).collect(), relations.iter().map(relation).collect());
        Scene { objects, relations, ..Scene::default() }
    }

    #[test]
    fn a_pair_may_have_two_predicates_and_a_duplicate_is_wrong() {
        let truth = scene(&[0.0, 20.0], &[[0, 0, 1], [0, 1, 1], [0, 0, 1], [1, 2, 0]]);
        let predicted = scene(&[0.0, 20.0, 1.0], &[[2, 0, 1], [0, 0, 1], [0, 1, 1], [1, 0, 0]]);
        assert_eq!(mark_relations(&truth, &predicted), (vec![true, false, true, false], 3));
    }

    #[test]
    fn figures_worked_by_hand() {
        let mut decisions = Decisions::new(0.5);
        decisions.add([(0.75, true), (0.75, false), (0.5, true), (0.25, true), (0.05, true)], 5);
        let found = decisions.finish(0.3);
        assert_eq!((found.relations, found.precision, found.recall, found.f1), (3, 2.0 / 3.0, 0.4, 0.5));
        assert_eq!(found.calibration_error, Some((0.5 + 0.5 + 0.75) / 4.0));
    }
}
