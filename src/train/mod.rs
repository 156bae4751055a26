//! Training a head from a cache.

mod fit;
mod folder;
mod init;
mod loader;
mod optimizer;
mod order;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod trainer;

use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::cache::Corpus;
use crate::device::{Compute, Device};
use crate::error::{Result, bail};
use crate::head::Blueprint;
use crate::progress::Progress;
use crate::run::{CacheRecord, Manifest, Place, Run, is_run, open_corpus};
use crate::scene::Vocabulary;
use crate::settings::{Layers, Settings};
use crate::text::{count, few};
pub(crate) use loader::Loader;
pub(crate) use order::epoch_order;
use trainer::Trainer;

const NOT_FINITE: &str = "the last good checkpoint is kept; try a lower optimizer.learning_rate, or set optimizer.clip";

const FEW_STEPS: usize = 500;

/// How [`train`] trains.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TrainOptions {
    /// A TOML file of settings, or the name of a built-in recipe such as `reldn`.
    pub config: Option<PathBuf>,
    /// `KEY=VALUE` settings, which override the recipe's.
    pub set: Vec<String>,
    /// The `epochs` setting, overriding all else.
    pub epochs: Option<usize>,
    /// The `seed` setting, overriding all else.
    pub seed: Option<u32>,
    /// Go on with the run in the folder, if there is one.
    pub resume: bool,
    /// A run whose weights to start from.
    pub init: Option<PathBuf>,
    /// A dataset whose labels to use in place of the cache's.
    pub labels: Option<PathBuf>,
    /// The device and its budget.
    pub compute: Compute,
}

/// What a finished run came to. The counts and the speed cover the whole run, across resumes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TrainReport {
    /// Epochs trained.
    pub epochs: usize,
    /// Steps of the optimiser.
    pub steps: usize,
    /// Over the steps alone: without validation and checkpoints.
    pub images_per_second: f64,
    /// The most bytes of tensors that the device held during this call.
    pub peak_memory_bytes: u64,
    /// Trained values in the model.
    pub parameters: usize,
    /// The epoch whose weights were kept, from 1.
    pub best_epoch: usize,
    /// That epoch's `validation.metric`, averaged over the tasks; `None` where nothing was held out.
    pub validation_score: Option<f64>,
    /// The share of the steps' time that went to waiting for data.
    pub waiting_share: f64,
}

/// Trains a head from `cache` into the folder `run`.
pub fn train(
    cache: impl AsRef<Path>,
    run: impl AsRef<Path>,
    options: &TrainOptions,
    progress: &dyn Progress,
) -> Result<TrainReport> {
    let (cache, dir) = (cache.as_ref(), run.as_ref());
    let earlier = (options.resume && is_run(dir)).then(|| Run::open(dir)).transpose()?;
    let layers = layers(options, earlier.as_ref())?;
    let settings = layers.resolve()?;
    let recorded =
        |place: fn(&Manifest) -> &Option<Place>| Some(place(&earlier.as_ref()?.manifest).as_ref()?.find(dir));
    let labels = options.labels.clone().or_else(|| recorded(|manifest| &manifest.labels));
    let init = options.init.clone().or_else(|| recorded(|manifest| &manifest.init));

    let device = Device::open(options.compute, progress)?;
    if settings.run.mixed_precision && !device.has_bf16() {
        bail!("run.mixed_precision needs bfloat16, which the {} lacks", device.name(); "leave it off: the head is small in f32");
    }
    let corpus = open_corpus(cache, labels.as_deref(), progress)?.shuffled(settings.diagnostics.shuffle_features);
    let (images, held_out) = choose_images(&corpus, &settings, progress)?;
    corpus.verify(images.iter().chain(&held_out).copied(), progress)?;
    let _held = folder::hold(dir, options.resume, progress)?;
    let mut run = describe_run(dir, &corpus, settings, &images, &held_out)?;
    run.manifest.labels = labels.map(|path| Place::new(&path, dir)).transpose()?;
    // Under the lock, look again: another trainer may have begun and ended in between.
    if is_run(dir) {
        let earlier = Run::open(dir)?;
        folder::check_resumable(dir, &earlier.manifest, &run.manifest)?;
        // The prompts' embeddings may have been computed again since, on another device.
        run.blueprint.class_layer = earlier.blueprint.class_layer;
        run.blueprint.scaling = earlier.blueprint.scaling;
        run.manifest.splits = earlier.manifest.splits;
        run.manifest.init = earlier.manifest.init;
    }
    let init = init.filter(|_| !dir.join(crate::run::CHECKPOINT).exists()).map(Run::open).transpose()?;
    if let Some(init) = &init {
        init::check(init, &run)?;
        run.blueprint.scaling = init.blueprint.scaling.clone();
        run.manifest.init = Some(Place::new(&init.dir, dir)?);
    }

    for (source, settings) in layers.by_source() {
        progress.note(&format!("settings from {source}: {}", settings.join(", ")));
    }
    note_unprompted(&run.blueprint, progress);
    let loader = Loader { blueprint: &run.blueprint, corpus: &corpus, images: &images };
    let steps = run.blueprint.settings.epochs * loader.steps_per_epoch();
    if steps < FEW_STEPS && run.blueprint.layout.width > 0 {
        let steps = count(steps, "step");
        progress.note(&format!(
            "this is only {steps}; what features alone show takes some {FEW_STEPS} to learn, so consider more --epochs"
        ));
    }
    let (learner, cut) = fit::fit(loader, &device, progress)?;
    if let Some(init) = &init {
        init::carry_over(init, &run.blueprint, &learner.model.parameters, progress)?;
    }
    run.write()?;
    let loader = Loader { blueprint: &run.blueprint, corpus: &corpus, images: &images };
    Trainer::start(&run, loader, &held_out, learner, cut, &device, progress)?.run()
}

/// A resumed run keeps its settings unless a recipe is named again.
fn layers(options: &TrainOptions, earlier: Option<&Run>) -> Result<Layers> {
    let mut layers = match earlier.filter(|_| options.config.is_none()) {
        Some(run) => Layers::of_run(&run.manifest.settings),
        None => Layers::defaults(),
    };
    options.config.iter().try_for_each(|config| layers.apply_config(config))?;
    options.set.iter().try_for_each(|assignment| layers.apply_assignment(assignment, "--set"))?;
    options.epochs.iter().try_for_each(|epochs| layers.apply_assignment(&format!("epochs={epochs}"), "--epochs"))?;
    options.seed.iter().try_for_each(|seed| layers.apply_assignment(&format!("seed={seed}"), "--seed"))?;
    Ok(layers)
}

/// The images to train on and to validate on. One without a relation is taken to be unannotated, not empty.
fn choose_images(corpus: &Corpus, settings: &Settings, progress: &dyn Progress) -> Result<(Vec<usize>, Vec<usize>)> {
    let labels = corpus.labels();
    let (mut images, mut held_out) = labels.train_and_val(settings.validation.share);
    let all = images.len();
    images.retain(|&image| corpus.has_features(image) && labels.relation_count(image) > 0);
    held_out.retain(|&image| labels.relation_count(image) > 0);
    if images.is_empty() {
        bail!(
            "there is nothing to train on: no image of the train split has both relations and features";
            "the labels' splits are {}; `relcache inspect {}` counts them", few(labels.split_names(), 10), corpus.cache().dir().display()
        );
    }
    let left_out = if all > images.len() {
        format!(" ({} more have no relations or no features)", all - images.len())
    } else {
        String::new()
    };
    let validation = match held_out.len() {
        0 => "nothing is held out for validation, so the last epoch is kept".into(),
        some => format!("validating on {}", count(some, "image")),
    };
    progress.note(&format!("training on {}{left_out}; {validation}", count(images.len(), "image")));
    Ok((images, held_out))
}

fn describe_run(dir: &Path, corpus: &Corpus, settings: Settings, images: &[usize], held_out: &[usize]) -> Result<Run> {
    let (cache, labels) = (corpus.cache(), corpus.labels());
    let vocabulary = labels.vocabulary().clone();
    let record = CacheRecord {
        place: Place::new(cache.dir(), dir)?,
        header: cache.header().clone(),
        vocabulary: Some(cache.labels().vocabulary().clone()).filter(|own| *own != vocabulary),
        contents: corpus.contents_hash(images.iter().chain(held_out).copied()),
    };
    let manifest = Manifest::new(settings.clone(), record, labels.digests(), vocabulary);
    let blueprint = Blueprint::for_training(settings, corpus, images)?;
    Ok(Run { dir: dir.to_owned(), manifest, blueprint })
}

fn note_unprompted(blueprint: &Blueprint, progress: &dyn Progress) {
    let Some(layer) = &blueprint.class_layer else { return };
    let classes = &blueprint.vocabulary.classes;
    let places = Vocabulary::match_names(classes, &layer.labels);
    let unknown: Vec<_> =
        classes.iter().zip(places).filter(|(_, place)| place.is_none()).map(|(class, _)| class).collect();
    if !unknown.is_empty() {
        let how_many = count(unknown.len(), "class");
        progress.note(&format!(
            "the detector has no logit for {how_many}, learned from features alone: {}",
            few(unknown, 5)
        ));
    }
}
