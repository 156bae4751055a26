//! Relationship heads: what they are shown, what they compute, and what they are trained to minimise.
//!
//! The work has three stages, so that what concerns one object is done once an object: the classifier labels the
//! objects, a [`Head`] encodes them, and the same head relates any pairs of them, a few at a time.

mod blueprint;
mod classifier;
mod contrastive;
mod default;
mod detections;
mod frequency;
mod geometry;
mod graph;
mod layers;
mod loss;
mod objects;
mod pairs;
mod parameters;
mod prior;
mod reldn;
mod sample;
mod scaling;

pub(crate) use blueprint::Blueprint;
use classifier::ObjectClassifier;
pub(crate) use graph::Graph;
pub(crate) use loss::{LOSS_PARTS, Targets};
pub(crate) use objects::{ObjectBatch, Objects};
pub(crate) use pairs::{PairBatch, Pairs, Shown};
use parameters::Builder;
pub(crate) use parameters::{Group, Parameters, Side, slice};
pub(crate) use prior::Prior;
pub(crate) use sample::Sample;
pub(crate) use scaling::Scaling;
use tch::{Device, Tensor};

use crate::device::upload;
use crate::error::Result;
use crate::settings::HeadKind;

pub(crate) trait Head {
    /// Whatever [`Head::relate`] needs of the objects, given their `labels`.
    fn encode(&self, objects: &Objects, labels: &Tensor) -> Vec<Tensor>;

    /// `[pairs, 1 + predicates]`: the logit that a pair is related, for a sigmoid, then each predicate's if it is,
    /// for a softmax. A pair's row must not depend on which other pairs are asked about.
    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor;
}

pub(crate) struct Model {
    /// `None` where there are no features to classify.
    pub classifier: Option<ObjectClassifier>,
    pub head: Box<dyn Head>,
    pub parameters: Parameters,
    /// `[width]` each: a feature times the scale, plus the shift, is standardised.
    feature_scale: Tensor,
    feature_shift: Tensor,
}

impl Model {
    /// A trainable model starts from the run's seed. Any other has zero weights to load into, and no gradient.
    pub fn new(blueprint: &Blueprint, device: Device, trainable: bool) -> Result<Self> {
        let vocabulary = &blueprint.vocabulary;
        let mut builder =
            Builder::new(device, vocabulary.classes.len(), vocabulary.predicates.len(), blueprint.prior.pairs.len());
        let classifier = (blueprint.layout.width > 0).then(|| ObjectClassifier::new(&mut builder, blueprint));
        let head: Box<dyn Head> = match blueprint.settings.head.kind {
            HeadKind::Default => Box::new(default::DefaultHead::new(&mut builder, blueprint)),
            HeadKind::Reldn => Box::new(reldn::Reldn::new(&mut builder, blueprint)),
            HeadKind::Frequency => Box::new(frequency::Frequency),
        };
        let parameters = builder.finish(trainable.then_some(blueprint.settings.seed.into()))?;
        let vector = |values: &[f32]| upload(values, &[values.len() as i64], device);
        let feature_scale = vector(&blueprint.scaling.spread).reciprocal();
        let feature_shift = -vector(&blueprint.scaling.mean) * &feature_scale;
        Ok(Self { classifier, head, parameters, feature_scale, feature_shift })
    }
}
