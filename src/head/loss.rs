//! What training minimises. It is a sum over images, so it is the same however a step's images are grouped.

use tch::{Kind, Reduction, Tensor};

use super::Sample;
use super::contrastive::{self, Contrasted};
use crate::device::upload;
use crate::settings;

/// The names of the parts that [`Targets::loss`] returns.
pub(crate) const LOSS_PARTS: [&str; 4] = ["objects", "relatedness", "predicates", "contrastive"];

/// The answers for several samples' objects and pairs, one after another.
#[derive(Default)]
pub(crate) struct Targets {
    /// For each object, 0 for background or one more than its class.
    classes: Vec<i64>,
    class_weights: Vec<f32>,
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
            all.classes.extend(sample.classes.iter().map(|class| class.map_or(0, |class| i64::from(class) + 1)));
            all.class_weights.extend(sample.classes.iter().map(|class| if class.is_some() { 0.1 } else { 0.02 }));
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

    /// `[LOSS_PARTS]`, from the classifier's logits and the head's.
    pub fn loss(&self, settings: &settings::Loss, class_logits: Option<&Tensor>, logits: &Tensor) -> Tensor {
        let device = logits.device();
        let floats = |values: &[f32]| upload(values, &[values.len() as i64], device);
        let column = |values: &[i64]| upload(values, &[values.len() as i64, 1], device);
        let zero = || Tensor::zeros([], (Kind::Float, device));

        let objects = class_logits.map_or_else(zero, |logits| {
            -logits
                .log_softmax(1, Kind::Float)
                .gather(1, &column(&self.classes), false)
                .view([-1])
                .dot(&floats(&self.class_weights))
        });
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
        Tensor::stack(&[objects, relatedness, predicates, contrastive], 0)
    }
}
