//! RelDN's graphical contrastive losses. Each is a hinge between a group's weakest related pair and its strongest
//! unrelated one, where a group is some of the pairs that share an anchor: one box in one role.

use tch::{Kind, Tensor};

use crate::device::upload;

/// A pair that takes part. Indices count across all the images at hand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contrasted {
    /// Its row of the logits.
    pub row: u32,
    pub image: u32,
    /// Subject and object.
    pub ends: [u32; 2],
    /// Each end's class, if it matches a true box.
    pub classes: [Option<u32>; 2],
    /// `None` for a negative.
    pub predicate: Option<u32>,
}

/// A group's key: its anchor, and the class or predicate that narrows it.
fn key(anchor: u32, narrowed_by: u32) -> i64 {
    i64::from(anchor) << 32 | i64::from(narrowed_by)
}

/// The class-agnostic, entity-class-aware and predicate-aware losses, each summed over both roles and all images.
/// `logits` is `[pairs, 1 + predicates]` with relatedness first, so that its sigmoid is the paper's affinity.
pub(super) fn losses(logits: &Tensor, pairs: &[Contrasted], margin: f64) -> [Tensor; 3] {
    let device = logits.device();
    let (positives, negatives): (Vec<Contrasted>, Vec<Contrasted>) =
        pairs.iter().partition(|pair| pair.predicate.is_some());
    let of_negatives = |value: &dyn Fn(&Contrasted) -> i64| {
        upload(&Vec::from_iter(negatives.iter().map(value)), &[negatives.len() as i64], device)
    };
    let affinity = logits.select(1, 0).sigmoid();
    let negative_rows = of_negatives(&|pair| pair.row.into());
    let rivals = affinity.index_select(0, &negative_rows);
    let guesses = logits.detach().index_select(0, &negative_rows).narrow(1, 1, logits.size()[1] - 1).argmax(1, false);

    let by_role = [0, 1].map(|role| {
        let anchor = |pair: &Contrasted| Some(key(pair.ends[role], 0));
        let with_class = |pair: &Contrasted| pair.classes[1 - role].map(|class| key(pair.ends[role], class));
        let with_predicate = |pair: &Contrasted| pair.predicate.map(|predicate| key(pair.ends[role], predicate));
        let anchors = of_negatives(&|pair| key(pair.ends[role], 0));
        let hinge = |key: &dyn Fn(&Contrasted) -> Option<i64>, rival_keys| {
            hinge(&affinity, &positives, key, &rivals, rival_keys, margin)
        };
        [
            hinge(&anchor, &anchors),
            hinge(&with_class, &of_negatives(&|pair| with_class(pair).unwrap_or(-1))),
            hinge(&with_predicate, &(&anchors + &guesses)),
        ]
    });
    [0, 1, 2].map(|loss| &by_role[0][loss] + &by_role[1][loss])
}

/// The sum over images of Σh / (groups + 1). The positives' keys make the groups; a rival joins the one with its key.
fn hinge(
    affinity: &Tensor,
    positives: &[Contrasted],
    key: &dyn Fn(&Contrasted) -> Option<i64>,
    rivals: &Tensor,
    rival_keys: &Tensor,
    margin: f64,
) -> Tensor {
    let device = affinity.device();
    let mut members: Vec<(i64, &Contrasted)> = positives.iter().filter_map(|pair| Some((key(pair)?, pair))).collect();
    members.sort_by_key(|&(key, _)| key);
    let groups = || members.chunk_by(|a, b| a.0 == b.0);
    let to_device = |values: Vec<i64>| upload(&values, &[values.len() as i64], device);
    // A last key that nothing has, so that every search lands somewhere.
    let keys = to_device(groups().map(|group| group[0].0).chain([i64::MAX]).collect());
    let images = to_device(groups().map(|group| group[0].1.image.into()).chain([0]).collect());
    let rows = to_device(members.iter().map(|(_, pair)| pair.row.into()).collect());
    let group_of = to_device(groups().zip(0..).flat_map(|(group, i)| std::iter::repeat_n(i, group.len())).collect());

    // Affinities lie in [0, 1], so -1 is "no rival" and 2 is "no positive".
    let filled = |value: f64| Tensor::full(keys.size(), value, (affinity.kind(), device));
    let found = rival_keys.bucketize(&keys, false, false);
    let joined = rivals.masked_fill(&keys.index_select(0, &found).ne_tensor(rival_keys), -1.0);
    let strongest = filled(-1.0).internal_scatter_reduce(0, &found, &joined, "amax", true);
    let weakest = filled(2.0).internal_scatter_reduce(0, &group_of, &affinity.index_select(0, &rows), "amin", true);

    let counts = strongest.ge(0.0).to_kind(affinity.kind());
    let image_count = positives.iter().map(|pair| i64::from(pair.image)).max().unwrap_or(0) + 1;
    let divisors = Tensor::ones([image_count], (affinity.kind(), device)).index_add(0, &images, &counts);
    ((strongest - weakest + margin).relu() * counts / divisors.index_select(0, &images)).sum(None::<Kind>)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::head::reldn::from_one_softmax;
    use crate::random::Random;

    const PREDICATES: usize = 3;

    fn random_graphs(random: &mut Random) -> Vec<Contrasted> {
        let mut pairs = Vec::new();
        for image in 0..3 {
            let classes: Vec<_> =
                (0..2 + random.below(6)).map(|_| Some(random.below(4) as u32).filter(|&c| c < 3)).collect();
            for (s, o) in
                (0..classes.len()).flat_map(|s| (0..classes.len()).map(move |o| (s, o))).filter(|(s, o)| s != o)
            {
                let predicate = Some(random.below(3 * PREDICATES) as u32).filter(|&p| (p as usize) < PREDICATES);
                let ends = [s, o].map(|end| 10 * image + end as u32);
                pairs.push(Contrasted {
                    row: pairs.len() as u32,
                    image,
                    ends,
                    classes: [classes[s], classes[o]],
                    predicate,
                });
            }
        }
        pairs
    }

    /// The paper's formulas, one group at a time, on logits for one softmax.
    fn plain(logits: &[f64], pairs: &[Contrasted], loss: usize) -> f64 {
        let row = |pair: &Contrasted| &logits[pair.row as usize * (1 + PREDICATES)..][..1 + PREDICATES];
        let affinity =
            |pair: &Contrasted| 1.0 - row(pair)[0].exp() / row(pair).iter().map(|logit| logit.exp()).sum::<f64>();
        let guess = |pair: &Contrasted| {
            (0..PREDICATES).max_by(|&a, &b| row(pair)[1 + a].total_cmp(&row(pair)[1 + b])).unwrap() as u32
        };
        let mut total = 0.0;
        for (image, role) in (0..3).flat_map(|image| [(image, 0), (image, 1)]) {
            let group = |pair: &Contrasted| match loss {
                0 => Some((pair.ends[role], 0)),
                1 => pair.classes[1 - role].map(|class| (pair.ends[role], class)),
                _ => Some((pair.ends[role], pair.predicate.unwrap_or_else(|| guess(pair)))),
            };
            let side =
                |positive| pairs.iter().filter(move |pair| pair.image == image && pair.predicate.is_some() == positive);
            let mut hinges = Vec::new();
            for name in side(true).filter_map(group).collect::<BTreeSet<_>>() {
                let affinities = |positive| side(positive).filter(|pair| group(pair) == Some(name)).map(affinity);
                if let Some(strongest) = affinities(false).reduce(f64::max) {
                    hinges.push((0.2 - (affinities(true).reduce(f64::min).unwrap() - strongest)).max(0.0));
                }
            }
            total += hinges.iter().sum::<f64>() / (hinges.len() + 1) as f64;
        }
        total
    }

    #[test]
    fn each_loss_and_its_gradient_agree_with_a_plain_loop() {
        let mut largest = [0f64; 3];
        for seed in 0..6 {
            let mut random = Random::keyed("graphs", &[seed]);
            let pairs = random_graphs(&mut random);
            let values: Vec<f64> =
                (0..pairs.len() * (1 + PREDICATES)).map(|_| f64::from(random.unit()) * 4.0 - 2.0).collect();
            for (loss, largest) in largest.iter_mut().enumerate() {
                let logits = Tensor::from_slice(&values).set_requires_grad(true);
                let found = &losses(&from_one_softmax(&logits.view([-1, 1 + PREDICATES as i64])), &pairs, 0.2)[loss];
                let expected = plain(&values, &pairs, loss);
                assert!((found.double_value(&[]) - expected).abs() < 1e-12, "seed {seed}, loss {loss}");
                *largest = largest.max(expected);

                found.backward();
                for (i, slope) in Vec::<f64>::try_from(logits.grad()).unwrap().into_iter().enumerate() {
                    let mut moved = values.clone();
                    moved[i] += 1e-7;
                    let expected = (plain(&moved, &pairs, loss) - expected) / 1e-7;
                    assert!(
                        (slope - expected).abs() < 1e-6,
                        "seed {seed}, loss {loss}, logit {i}: {slope} and {expected}"
                    );
                }
            }
        }
        assert!(largest.iter().all(|&loss| loss > 0.3), "{largest:?}");
    }

    #[test]
    fn without_positives_or_negatives_there_is_no_loss() {
        let pair = Contrasted { row: 0, image: 0, ends: [0, 1], classes: [Some(0); 2], predicate: None };
        for pairs in [&[][..], &[pair], &[Contrasted { predicate: Some(0), ..pair }]] {
            let losses = losses(&Tensor::from_slice(&[0.5f32, 1.0]).view([1, 2]), pairs, 0.2);
            assert_eq!(losses.map(|loss| loss.double_value(&[])), [0.0; 3]);
        }
    }
}
