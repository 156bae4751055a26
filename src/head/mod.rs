//! Relationship heads: what they are shown, what they compute, and what they are trained to minimise.
//!
//! The work has three stages, so that what concerns one object is done once an object: the classifier labels the
//! objects, a [`Head`] encodes them, and the same head relates any pairs of them, a few at a time.

mod batch;
mod blueprint;
mod classifier;
mod contrastive;
mod default;
mod frequency;
mod geometry;
mod graph;
mod layers;
mod loss;
mod parameters;
mod prior;
mod reldn;
mod sample;

pub(crate) use batch::{ObjectBatch, Objects, PairBatch, Pairs, Shown};
pub(crate) use blueprint::Blueprint;
use classifier::ObjectClassifier;
pub(crate) use graph::Graph;
pub(crate) use loss::{LOSS_PARTS, Targets};
use parameters::Builder;
pub(crate) use parameters::{Group, Parameters, Side, slice};
pub(crate) use prior::Prior;
pub(crate) use sample::Sample;
use tch::{Device, Tensor};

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
        Ok(Self { classifier, head, parameters })
    }
}
