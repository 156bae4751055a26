//! Proving before the first step that a run fits its memory budget, and finding the cut at which it does.

use super::loader::{Loader, Piece, cost};
use super::optimizer::Optimizer;
use super::step::accumulate;
use crate::device::{Device, guard};
use crate::error::{ErrorKind, Result};
use crate::head::Model;
use crate::infer::{Cut, Ranker};
use crate::progress::Progress;
use crate::text::{bytes, grouped};

/// All that stays on the device from step to step.
pub(super) struct Learner {
    pub model: Model,
    pub optimizer: Optimizer,
}

impl Learner {
    pub fn new(loader: Loader, device: &Device) -> Result<Self> {
        let settings = &loader.blueprint.settings;
        let model = Model::new(loader.blueprint, device.torch, true)?;
        let optimizer =
            Optimizer::new(&settings.optimizer, &model.parameters, settings.epochs * loader.steps_per_epoch());
        Ok(Self { model, optimizer })
    }

    pub fn clear_gradient(&self) {
        let _ = self.model.parameters.gradient.shallow_clone().zero_();
    }
}

pub(super) fn fit(loader: Loader, device: &Device, progress: &dyn Progress) -> Result<(Learner, Cut)> {
    let first = Cut::first(loader.blueprint, device, loader.blueprint.settings.run.piece_pairs);
    let attempt = || {
        let (learner, mut cut) = (guard(|| Learner::new(loader, device))?, first);
        while let Err(error) = guard(|| trial(loader, &learner, cut, device)) {
            cut.shrink(error)?;
        }
        Ok((learner, cut))
    };
    let (learner, cut) = attempt().map_err(|error: crate::error::Error| match error.kind() {
        ErrorKind::OutOfMemory => {
            device.too_small("this run", |host| trial(loader, &Learner::new(loader, host)?, first.smallest(), host))
        }
        _ => error,
    })?;
    progress.note(&format!(
        "{} parameters; with pieces of {} pairs, a trial of every split's largest image peaked at {}",
        grouped(learner.model.parameters.count()),
        grouped(cut.pairs()),
        bytes(device.peak()?)
    ));
    Ok((learner, cut))
}

/// Trains on pieces that are a little more than full of the heaviest images, whatever the batch size, and ranks the
/// largest images of all splits. It leaves the weights as they were.
fn trial(loader: Loader, learner: &Learner, cut: Cut, device: &Device) -> Result<()> {
    let Loader { blueprint, corpus, images } = loader;
    let labels = corpus.labels();
    let objects = |image: usize| labels.boxes(image).len() + corpus.detection_count(image);
    let pairs = |image: usize| labels.relation_count(image);
    for size in [&objects as &dyn Fn(usize) -> usize, &pairs] {
        let sample =
            loader.sample(images.iter().copied().max_by_key(|&image| size(image)).expect("there are images"), 0)?;
        let copies = match cost(blueprint, &sample).max(1) {
            alone if alone >= cut.pairs() => 1,
            each => (cut.pairs() + cut.pairs() / 16).div_ceil(each),
        };
        let _loss = accumulate(
            blueprint,
            &learner.model,
            &Piece::new(blueprint, &vec![sample; copies], cut, Default::default()),
            device.torch,
        )?;
    }
    learner.clear_gradient();
    Ranker::new(blueprint, &learner.model, device.torch).trial(
        corpus,
        &Vec::from_iter(0..labels.len()),
        &blueprint.tasks(),
        cut,
    )
}
