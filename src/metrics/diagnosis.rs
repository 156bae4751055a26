//! What became of each true triplet, and which predicates are taken for which.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::matching::{MIN_IOU, MISSED, Ranking, Triplet};
use super::recall::HEADLINE_CUTOFF;
use super::rules::Rules;
use crate::scene::{Object, Relation, Scene, Vocabulary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Hit at this place, from 1, which counts toward the headline recall.
    Found(usize),
    /// Hit at this place, which is too low to count.
    Late(usize),
    /// The two objects were found, but under this predicate, which is not true of them.
    Mistaken(u32),
    /// The same, under one that is true of them too.
    Displaced(u32),
    /// The two objects were found, but their pair is not among those ranked.
    Unranked,
    /// Both boxes were found, but not both with the true class.
    WrongClass,
    BoxNotFound,
}

/// One image's predictions, set against its truth.
pub(crate) struct Diagnosis {
    /// For each true relation.
    pub outcomes: Vec<Outcome>,
    /// The ranked predictions, and whether each hits a true relation.
    pub guesses: Vec<(Relation, bool)>,
}

impl Diagnosis {
    pub fn new(truth: &Scene, predicted: &Scene, rules: Rules) -> Self {
        let relations: Vec<Relation> = Ranking::new(predicted, rules).best_relations(rules.per_pair).copied().collect();
        let ranked: Vec<Triplet> = relations.iter().map(|relation| Triplet::new(predicted, relation)).collect();
        let truths = Triplet::all(truth);
        let hits = |guess: &Triplet| guess.rank_among(&truths, Triplet::relationship_overlap) != MISSED;
        let outcome = |(triplet, relation): (&Triplet, &Relation)| match triplet
            .rank_among(&ranked, Triplet::relationship_overlap)
        {
            MISSED => {
                let same_objects = |guess: &&Triplet| {
                    let ([subject, _, object], [true_subject, _, true_object]) = (guess.names, triplet.names);
                    (subject, object) == (true_subject, true_object) && guess.relationship_overlap(triplet) >= MIN_IOU
                };
                match ranked.iter().find(same_objects) {
                    Some(guess) if hits(guess) => Outcome::Displaced(guess.names[1]),
                    Some(guess) => Outcome::Mistaken(guess.names[1]),
                    None => {
                        unranked([relation.subject, relation.object].map(|end| &truth.objects[end as usize]), predicted)
                    }
                }
            }
            rank if rank < HEADLINE_CUTOFF => Outcome::Found(rank + 1),
            rank => Outcome::Late(rank + 1),
        };
        Self {
            outcomes: truths.iter().zip(&truth.relations).map(outcome).collect(),
            guesses: relations.into_iter().zip(ranked.iter().map(hits)).collect(),
        }
    }
}

fn unranked(ends: [&Object; 2], predicted: &Scene) -> Outcome {
    // For each end: whether any box on it has its class, if there is one.
    let found = ends.map(|end| {
        let on_it = predicted.objects.iter().filter(|object| object.bbox.iou(&end.bbox) >= MIN_IOU);
        on_it.map(|object| object.label == end.label).max()
    });
    match found[0].min(found[1]) {
        None => Outcome::BoxNotFound,
        Some(false) => Outcome::WrongClass,
        Some(true) => Outcome::Unranked,
    }
}

/// How often each true predicate was taken for each other one.
#[derive(Default)]
pub(crate) struct Confusions(BTreeMap<[u32; 2], usize>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Confusion {
    pub truth: String,
    pub predicted: String,
    pub count: usize,
}

impl Confusions {
    pub fn add(&mut self, truth: &Scene, diagnosis: &Diagnosis) {
        for (relation, outcome) in truth.relations.iter().zip(&diagnosis.outcomes) {
            if let Outcome::Mistaken(predicted) = *outcome {
                *self.0.entry([relation.predicate, predicted]).or_default() += 1;
            }
        }
    }

    /// The commonest first. The vocabulary holds every predicted name.
    pub fn commonest(&self, most: usize, vocabulary: &Vocabulary) -> Vec<Confusion> {
        let mut counts: Vec<_> = self.0.iter().collect();
        counts.sort_by_key(|&(_, count)| Reverse(count));
        let named = |(predicates, &count): (&[u32; 2], &usize)| {
            let [truth, predicted] = predicates.map(|index| vocabulary.predicates[index as usize].clone());
            Confusion { truth, predicted, count }
        };
        counts.into_iter().take(most).map(named).collect()
    }
}
