//! What training minimises. It is a sum over images, so it is the same however a step's images are grouped.

use tch::{Kind, Reduction, Tensor};

use super::Sample;
use super::contrastive::{self, Contrasted};
use crate::device::upload;
use crate::settings;

/// The names of the parts that [`Targets::loss`] returns.
pub(crate) const LOSS_PARTS: [&str; 5] = ["classes", "detections", "relatedness", "predicates", "contrastive"];

/// The answers for several samples' objects and pairs, one after another.
#[derive(Default)]
pub(crate) struct Targets {
    /// For each object, its class, and 1 if it stands for a true object or else 0.
    classes: Vec<i64>,
    class_weights: Vec<f32>,
    /// For each detection, 1 or 0.
    kept: Vec<f32>,
    /// For each pair, 1 or 0.
    related: Vec<f32>,
    pair_weights: Vec<f32>,
    /// For each true predicate: its pair, itself and its weight.
    true_pairs: Vec<i64>,
    true_predicates: Vec<i64>,
    true_weights: Vec<f32>,
    contrasted: Vec<Contrasted>,
}

impl Targets {
    pub fn gather(samples: &[Sample]) -> Self {
        let mut all = Self::default();
        for (sample, image) in samples.iter().zip(0..) {
            let (first_object, first_pair) = (all.classes.len() as u32, all.related.len() as u32);
            all.classes.extend(sample.graph.labels.iter().map(|&label| i64::from(label)));
            all.class_weights.extend(sample.stands_for.iter().map(|object| f32::from(object.is_some())));
            all.kept.extend(sample.kept.iter().map(|&kept| f32::from(kept)));
            all.related.extend(sample.pairs.iter().map(|_| 0.0));
            all.pair_weights.extend(&sample.weights);
            for &(pair, predicate) in &sample.predicates {
                all.related[(first_pair + pair) as usize] = 1.0;
                all.true_pairs.push((first_pair + pair).into());
                all.true_predicates.push(predicate.into());
                all.true_weights.push(sample.weights[pair as usize]);
            }
            all.contrasted.extend(sample.contrasted.iter().map(|pair| Contrasted {
                row: first_pair + pair.row,
                image,
                ends: pair.ends.map(|end| first_object + end),
                ..*pair
            }));
        }
        all
    }

    /// `[LOSS_PARTS]`, from the classifier's class and keep logits and the head's `logits`.
    pub fn loss(&self, settings: &settings::Loss, classified: Option<&[Tensor; 2]>, logits: &Tensor) -> Tensor {
        let device = logits.device();
        let floats = |values: &[f32]| upload(values, &[values.len() as i64], device);
        let column = |values: &[i64]| upload(values, &[values.len() as i64, 1], device);
        let zero = || Tensor::zeros([], (Kind::Float, device));

        let [classes, detections] = classified.map_or_else(
            || [zero(), zero()],
            |[classes, keep]| {
                let truth = classes.log_softmax(1, Kind::Float).gather(1, &column(&self.classes), false).view([-1]);
                let keep =
                    keep.binary_cross_entropy_with_logits(&floats(&self.kept), None::<Tensor>, None, Reduction::Sum);
                [-truth.dot(&floats(&self.class_weights)), keep]
            },
        );
        let (related, weights) = (floats(&self.related), Some(floats(&self.pair_weights)));
        let relatedness = logits.select(1, 0).binary_cross_entropy_with_logits(&related, weights, None, Reduction::Sum);

        let rows = logits.index_select(0, &column(&self.true_pairs).view([-1])).narrow(1, 1, logits.size()[1] - 1);
        let truth = rows.log_softmax(1, Kind::Float).gather(1, &column(&self.true_predicates), false).view([-1]);
        let predicates = ((1.0f64 - truth.exp()) * settings.accuracy - truth).dot(&floats(&self.true_weights));

        let contrastive = match self.contrasted.is_empty() {
            true => zero(),
            false => {
                let losses = contrastive::losses(logits, &self.contrasted, settings.margin);
                losses.iter().zip(settings.contrastive).fold(zero(), |sum, (loss, weight)| sum + loss * weight)
            }
        };
        Tensor::stack(&[classes, detections, relatedness, predicates, contrastive], 0)
    }
}
