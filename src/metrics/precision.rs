//! Average precision.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::matching::{MIN_IOU, Overlap, Triplet};

/// One prediction of a class or a predicate, judged.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub label: u32,
    pub score: f64,
    pub correct: bool,
}

/// Judges an image's ranked triplets as `openimages` does: each goes for the true triplet of the same names that it
/// overlaps most, and is wrong if a better one has claimed that.
pub(super) fn mark_triplets(truths: &[Triplet], ranked: &[Triplet], overlap: Overlap) -> Vec<Mark> {
    let mut claimed = vec![false; truths.len()];
    let mark = |guess: &Triplet| {
        let (mut most, mut target) = (MIN_IOU, None);
        for (row, truth) in truths.iter().enumerate().filter(|(_, truth)| truth.names == guess.names) {
            let amount = overlap(guess, truth);
            if amount > most {
                (most, target) = (amount, Some(row));
            }
        }
        let correct = target.is_some_and(|row| !std::mem::replace(&mut claimed[row], true));
        Mark { label: guess.names[1], score: guess.score, correct }
    };
    ranked.iter().map(mark).collect()
}

/// Every judged prediction of each label.
pub(super) struct Curves(Vec<Vec<(f64, bool)>>);

impl Curves {
    pub fn new(labels: usize) -> Self {
        Self(vec![Vec::new(); labels])
    }

    /// Leaves out labels past the vocabulary's end, which have no true instance and so no curve.
    pub fn add(&mut self, marks: &[Mark]) {
        for mark in marks {
            if let Some(curve) = self.0.get_mut(mark.label as usize) {
                curve.push((mark.score, mark.correct));
            }
        }
    }

    /// For each label, the precision envelope at its first, second, … true positive.
    pub fn envelopes(self) -> Vec<Vec<f64>> {
        self.0.into_par_iter().map(envelope).collect()
    }
}

fn envelope(mut curve: Vec<(f64, bool)>) -> Vec<f64> {
    curve.sort_by(|a, b| b.0.total_cmp(&a.0));
    let places = curve.iter().zip(1u32..).filter(|((_, correct), _)| *correct);
    let mut precisions: Vec<f64> =
        places.zip(1u32..).map(|((_, place), found)| f64::from(found) / f64::from(place)).collect();
    for i in (1..precisions.len()).rev() {
        precisions[i - 1] = precisions[i - 1].max(precisions[i]);
    }
    precisions
}

/// The whole area under an envelope, for a label with `support` true instances.
pub(super) fn area(envelope: &[f64], support: usize) -> f64 {
    envelope.iter().fold(0.0, |sum, precision| sum + precision) / support.max(1) as f64
}
