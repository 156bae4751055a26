//! Each image's best triplets, kept on the device while its pairs stream past. A tie goes to the earlier triplet.

use std::cmp::Reverse;

use tch::{Kind, Tensor};

use crate::batch::{Graphs, Offsets};
use crate::device::{Column, Columns, Staging, download};
use crate::scene::Relation;

/// The score of padding. No real one is negative.
const ABSENT: f64 = -1.0;

/// The `k` greatest of some f32 scores along their last axis, best first, and their places. `topk` alone would settle
/// ties differently from device to device.
pub(super) fn best(scores: &Tensor, k: usize) -> (Tensor, Tensor) {
    let len = scores.size()[scores.dim() - 1];
    if k == 1 {
        // This gives the first of equal ones.
        return scores.max_dim(-1, true);
    }
    // The bits of scores that are not negative sort as the scores do.
    let keys = scores.view_dtype(Kind::Int).to_kind(Kind::Int64).bitwise_left_shift_tensor_scalar_(32);
    let (_, places) =
        (keys - Tensor::arange(len, (Kind::Int64, scores.device()))).topk(k.min(len as usize) as i64, -1, true, true);
    (scores.gather(-1, &places, false), places)
}

/// Which image each of a block's pairs belongs to.
pub(super) struct PackedBlock {
    rows: Column,
    numbers: Column,
    images: i64,
}

pub(super) struct Block {
    /// `[images, the most pairs of any]`: each image's rows of the block, then one past its end as padding.
    rows: Tensor,
    /// `[pairs]`: subject × the image's objects + object.
    numbers: Tensor,
}

impl PackedBlock {
    /// The block is the pairs that `graphs` has, and there is at least one.
    pub fn new(graphs: &Graphs, staging: &mut Staging) -> Self {
        let (spans, ends) = (graphs.pairs.offsets.spans(), &graphs.pairs.ends);
        let most = spans.clone().map(|span| span.len()).max().unwrap_or(0);
        let numbers = spans.clone().zip(graphs.offsets.spans()).flat_map(|(pairs, objects)| {
            ends[pairs]
                .iter()
                .map(move |&[s, o]| (s as usize - objects.start) * objects.len() + o as usize - objects.start)
        });
        Self {
            rows: staging.integers(spans.clone().flat_map(|span| span.chain(std::iter::repeat(ends.len())).take(most))),
            numbers: staging.integers(numbers),
            images: spans.count() as i64,
        }
    }

    pub fn prepare(&self, columns: &Columns) -> Block {
        Block { rows: columns[self.rows].view([self.images, -1]), numbers: columns.get(self.numbers) }
    }
}

pub(super) struct Ranking {
    depth: usize,
    predicates: usize,
    /// Each limit on predicates a pair, with its best so far: `[images, at most depth]` scores, and their triplets as
    /// the pair's number × predicates + predicate.
    lists: Vec<(usize, Option<[Tensor; 2]>)>,
}

impl Ranking {
    /// Keeps the best `depth` triplets under each limit on predicates a pair.
    pub fn new(per_pair: &[usize], depth: usize, predicates: usize) -> Self {
        Self { depth, predicates, lists: per_pair.iter().map(|&limit| (limit, None)).collect() }
    }

    fn kept(&self) -> impl Iterator<Item = &[Tensor; 2]> {
        self.lists.iter().filter_map(|(_, list)| list.as_ref())
    }

    /// A triplet's score is its pair's, of `[pairs]`, times its predicate's chance, of `[pairs, predicates]`. An
    /// image's pairs come in the order of their numbers.
    pub fn offer(&mut self, block: &Block, pair_scores: &Tensor, chances: &Tensor) {
        // Under any limit, an image's best triplets are among as many of its pairs with the best single triplets.
        let peaks =
            (chances.amax(1, false) * pair_scores).nan_to_num_(ABSENT, None, None).pad([0, 1], "constant", ABSENT);
        let mut rows = block.rows.shallow_clone();
        if rows.size()[1] as usize > self.depth {
            rows = rows.gather(1, &best(&peaks.take(&rows), self.depth).1, false).sort(1, false).0;
        }
        let (absent, rows) = (peaks.take(&rows).lt(0.0).unsqueeze(2), rows.clamp_max(pair_scores.size()[0] - 1));
        let chances = Tensor::embedding(chances, &rows, -1, false, false);
        let scores = (chances * pair_scores.take(&rows).unsqueeze(2)).masked_fill_(&absent, ABSENT);
        let first_triplets = (block.numbers.take(&rows) * self.predicates as i64).unsqueeze(2);

        for (limit, list) in &mut self.lists {
            let (scores, predicates) = match (*limit).min(self.depth) {
                limit if limit < self.predicates => best(&scores, limit),
                _ => (scores.shallow_clone(), Tensor::arange(self.predicates as i64, (Kind::Int64, scores.device()))),
            };
            let mut offered = [scores.flatten(1, 2), (predicates + &first_triplets).flatten(1, 2)];
            if let Some(kept) = list {
                offered = [0, 1].map(|i| Tensor::cat(&[&kept[i], &offered[i]], 1));
            }
            let (scores, places) = best(&offered[0], self.depth);
            *list = Some([scores, offered[1].gather(1, &places, false)]);
        }
    }
}

/// For each image, the relations of each ranking, best first. `objects` is the images' offsets. It is one read-back.
///
/// A ranking's lists are merged. Each holds a predicate only with its pair's better ones, so ranking the merged list
/// under any of the limits gives that limit's list back.
pub(super) fn read_back(rankings: &[Ranking], objects: &Offsets) -> impl Iterator<Item = Vec<Vec<Relation>>> {
    let lists = Vec::from_iter(rankings.iter().flat_map(Ranking::kept));
    let column = |i: usize| Tensor::cat(&Vec::from_iter(lists.iter().map(|list| &list[i])), 1);
    let entries = || Tensor::stack(&[column(0).view_dtype(Kind::Int).to_kind(Kind::Int64), column(1)], 2);
    let values: Vec<i64> = if lists.is_empty() { Vec::new() } else { download(&entries()) };

    let widths =
        Vec::from_iter(rankings.iter().map(|r| r.kept().map(|[scores, _]| scores.size()[1] as usize).sum::<usize>()));
    let mut entries = values.as_chunks::<2>().0.iter();
    let images = objects.spans().map(|objects| {
        let relations = rankings.iter().zip(&widths).map(|(ranking, &width)| {
            let present = entries.by_ref().take(width).filter(|[bits, _]| *bits >= 0);
            let mut merged = Vec::from_iter(present.map(|&[bits, triplet]| (Reverse(bits as u32), triplet as usize)));
            merged.sort_unstable();
            merged.dedup();
            let relation = |(Reverse(bits), triplet): (Reverse<u32>, usize)| Relation {
                subject: (triplet / ranking.predicates / objects.len()) as u32,
                predicate: (triplet % ranking.predicates) as u32,
                object: (triplet / ranking.predicates % objects.len()) as u32,
                score: Some(f32::from_bits(bits).into()),
            };
            merged.into_iter().map(relation).collect()
        });
        relations.collect()
    });
    Vec::from_iter(images).into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    /// A pair's image, its ends there, its score, and its predicates' chances.
    type Offer = (usize, [u32; 2], f32, Vec<f32>);
    type Ranked = Vec<([u32; 3], f64)>;

    /// Each image's ranking, where every image has `objects` and the pairs come `block` at a time.
    fn ranked(offers: &[Offer], objects: usize, per_pair: &[usize], depth: usize, block: usize) -> Vec<Ranked> {
        let (mut graphs, mut ranking) = (Graphs::default(), Ranking::new(per_pair, depth, offers[0].3.len()));
        let images = offers[offers.len() - 1].0 + 1;
        (0..images).for_each(|_| graphs.offsets.push(objects));
        for block in offers.chunks(block) {
            graphs.pairs = Default::default();
            (0..images)
                .for_each(|image| graphs.pairs.offsets.push(block.iter().filter(|offer| offer.0 == image).count()));
            graphs.pairs.ends = block.iter().map(|offer| offer.1.map(|end| (offer.0 * objects) as u32 + end)).collect();
            let mut staging = Staging::default();
            let packed = PackedBlock::new(&graphs, &mut staging);
            let (scores, chances): (Vec<f32>, Vec<&Vec<f32>>) = block.iter().map(|offer| (offer.2, &offer.3)).unzip();
            let block = packed.prepare(&staging.finish().upload(tch::Device::Cpu));
            ranking.offer(&block, &Tensor::from_slice(&scores), &Tensor::from_slice2(&chances));
        }
        let plain = |r: &Relation| ([r.subject, r.object, r.predicate], r.score.unwrap());
        read_back(&[ranking], &graphs.offsets).map(|rankings| rankings[0].iter().map(plain).collect()).collect()
    }

    #[test]
    fn a_score_is_the_product_and_each_limit_has_its_own_best() {
        let offers = [
            (0, [0, 1], 1.0, vec![0.625, 0.375]),
            (0, [0, 2], 0.25, vec![0.25, 0.75]),
            (0, [1, 0], 0.125, vec![0.5, 0.5]),
            (0, [1, 2], f32::NAN, vec![0.5, 0.5]),
        ];
        let ranked = |per_pair: &[usize], depth| ranked(&offers, 3, per_pair, depth, 9).remove(0);
        let (first, second, third) = (([0, 1, 0], 0.625), ([0, 1, 1], 0.375), ([0, 2, 1], 0.1875));
        assert_eq!(ranked(&[1], 2), [first, third]);
        assert_eq!(ranked(&[usize::MAX], 2), [first, second]);
        assert_eq!(ranked(&[1, usize::MAX], 2), [first, second, third]);
        assert_eq!(ranked(&[1], 9), [first, third, ([1, 0, 0], 0.0625)]);
    }

    #[test]
    fn any_blocks_give_what_sorting_every_triplet_gives_even_among_ties() {
        let mut random = Random::keyed("offers", &[]);
        let mut coarse = || random.below(4) as f32 / 4.0;
        let mut offers: Vec<Offer> = Vec::new();
        for (image, pairs) in [30, 0, 2, 36].into_iter().enumerate() {
            offers.extend(
                (0..pairs).map(|pair| (image, [pair / 6, pair % 6], coarse(), (0..5).map(|_| coarse()).collect())),
            );
        }
        let sorted = |mut triplets: Ranked, most: usize| {
            triplets.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            triplets.truncate(most);
            triplets
        };
        for (limit, depth) in [(1, 1), (1, 7), (2, 7), (usize::MAX, 3), (usize::MAX, 40), (3, 1000)] {
            let triplets = |(_, [s, o], score, chances): &Offer| {
                sorted(
                    chances.iter().zip(0..).map(|(chance, p)| ([*s, *o, p], f64::from(score * chance))).collect(),
                    limit,
                )
            };
            let of = |image| sorted(offers.iter().filter(|offer| offer.0 == image).flat_map(triplets).collect(), depth);
            for block in [1, 11, 100] {
                assert_eq!(
                    ranked(&offers, 6, &[limit], depth, block),
                    [0, 1, 2, 3].map(of),
                    "{limit}, {depth}, {block}"
                );
            }
        }
    }
}
