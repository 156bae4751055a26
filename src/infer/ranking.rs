//! An image's best triplets, kept while its pairs stream past.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::scene::Relation;

/// Greater is better. Scores are not negative, so their bits sort as they do; a tie goes to the earlier triplet.
type Ranked = (u32, Reverse<[u32; 3]>);

struct Best {
    per_pair: usize,
    /// The worst on top.
    heap: BinaryHeap<Reverse<Ranked>>,
}

pub(super) struct Ranking<'a> {
    object_scores: &'a [f32],
    lists: Vec<Best>,
    depth: usize,
    candidates: Vec<Ranked>,
}

impl<'a> Ranking<'a> {
    /// Keeps the best `depth` triplets under each limit on predicates a pair.
    pub fn new(object_scores: &'a [f32], per_pair: &[usize], depth: usize) -> Self {
        let lists = per_pair.iter().map(|&per_pair| Best { per_pair, heap: BinaryHeap::new() }).collect();
        Self { object_scores, lists, depth, candidates: Vec::new() }
    }

    /// `related` is the chance that the pair is related, and `predicates` each one's chance if it is.
    pub fn offer(&mut self, [subject, object]: [u32; 2], related: f32, predicates: &[f32]) {
        let pair = self.object_scores[subject as usize] * self.object_scores[object as usize] * related;
        for Best { per_pair, heap } in &mut self.lists {
            let floor =
                heap.peek().filter(|_| heap.len() >= self.depth).map_or(-1.0, |worst| f32::from_bits(worst.0.0));
            if pair <= floor {
                continue;
            }
            let scores = predicates.iter().map(|chance| pair * chance).zip(0..).filter(|&(score, _)| score > floor);
            self.candidates.clear();
            self.candidates
                .extend(scores.map(|(score, predicate)| (score.to_bits(), Reverse([subject, object, predicate]))));
            if self.candidates.len() > *per_pair {
                self.candidates.select_nth_unstable_by(*per_pair, |a, b| b.cmp(a));
                self.candidates.truncate(*per_pair);
            }
            for &candidate in &self.candidates {
                heap.push(Reverse(candidate));
                if heap.len() > self.depth {
                    heap.pop();
                }
            }
        }
    }

    /// The lists merged, best first. Each holds a predicate only with its pair's better ones, so ranking the merged
    /// list under any of the limits gives that limit's list back.
    pub fn finish(self) -> Vec<Relation> {
        let merged: BTreeSet<Reverse<Ranked>> = self.lists.into_iter().flat_map(|list| list.heap).collect();
        let relation = |Reverse((score, Reverse([subject, object, predicate]))): Reverse<Ranked>| Relation {
            subject,
            predicate,
            object,
            score: Some(f32::from_bits(score).into()),
        };
        merged.into_iter().map(relation).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(per_pair: &[usize], depth: usize) -> Vec<([u32; 3], f64)> {
        let mut ranking = Ranking::new(&[1.0, 1.0, 0.5], per_pair, depth);
        ranking.offer([0, 2], 0.5, &[0.25, 0.75]);
        ranking.offer([0, 1], 1.0, &[0.625, 0.375]);
        ranking.offer([1, 0], 0.125, &[0.5, 0.5]);
        ranking.finish().iter().map(|r| ([r.subject, r.predicate, r.object], r.score.unwrap())).collect()
    }

    #[test]
    fn a_score_is_the_product_and_each_limit_has_its_own_best() {
        let (first, second, third) = (([0, 0, 1], 0.625), ([0, 1, 1], 0.375), ([0, 1, 2], 0.1875));
        assert_eq!(ranked(&[1], 2), [first, third]);
        assert_eq!(ranked(&[usize::MAX], 2), [first, second]);
        assert_eq!(ranked(&[1, usize::MAX], 2), [first, second, third]);
        assert_eq!(ranked(&[1], 9), [first, third, ([1, 0, 0], 0.0625)]);
    }
}
