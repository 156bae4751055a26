//! Extraction, training and prediction, which need libtorch.

mod worker;

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use image::RgbImage;
use indexmap::IndexMap;
use pyo3::prelude::*;
use serde_json::json;

use super::convert::{DatasetArguments, choice, json, part, refused};
use crate::device::{Compute, Device, parse_size};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::{EvalOptions, PredictOptions, Run, TrainOptions, detector};

/// The device, and the budget with its unit.
type ComputeArguments = (String, Option<String>);

fn compute((device, memory): &ComputeArguments) -> PyResult<Compute> {
    let device = device.parse().map_err(|error: Error| refused(error.within("device")))?;
    let memory = memory.as_deref().map(parse_size).transpose();
    Ok(Compute { device, memory: memory.map_err(|reason| refused(Error::new(reason).within("memory")))? })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct ExtractArguments {
    cache: PathBuf,
    detector: Option<String>,
    size: Option<u32>,
    detections: Option<usize>,
    quantize: bool,
    storage: String,
    part: String,
    redetect: bool,
    shard_images: NonZeroUsize,
    compute: ComputeArguments,
}

#[pyfunction]
pub(super) fn extract(
    dataset: DatasetArguments,
    arguments: ExtractArguments,
    listener: &Bound<'_, PyAny>,
) -> PyResult<String> {
    let ExtractArguments { size, detections, quantize: int8, redetect, .. } = arguments;
    let options = crate::extract::Options {
        detector: arguments.detector.unwrap_or(detector::DEFAULT.into()),
        detector_options: detector::Options { size, detections, int8, made_with: None },
        storage: choice("storage", &arguments.storage)?,
        part: part(&arguments.part)?,
        redetect,
        shard_images: arguments.shard_images.get(),
        source: dataset.source(),
    };
    let (read, compute) = (dataset.reader()?, compute(&arguments.compute)?);
    worker::run(listener, move |progress| {
        let device = Device::open(compute, progress)?;
        let report = crate::extract::extract(read(progress)?, &arguments.cache, options, &device, progress)?;
        report.dropped.lines().for_each(|line| progress.note(&line));
        Ok(json(&report))
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct TrainArguments {
    cache: PathBuf,
    run: PathBuf,
    config: Option<PathBuf>,
    set: Vec<String>,
    epochs: Option<usize>,
    seed: Option<u32>,
    resume: bool,
    init: Option<PathBuf>,
    labels: Option<PathBuf>,
    compute: ComputeArguments,
}

#[pyfunction]
pub(super) fn train(arguments: TrainArguments, listener: &Bound<'_, PyAny>) -> PyResult<String> {
    let compute = compute(&arguments.compute)?;
    let TrainArguments { cache, run, config, set, epochs, seed, resume, init, labels, .. } = arguments;
    let options = TrainOptions { config, set, epochs, seed, resume, init, labels, compute };
    worker::run(listener, move |progress| {
        let report = crate::train(cache, run, &options, progress)?;
        report.dropped.lines().for_each(|line| progress.note(&line));
        Ok(json(&report))
    })
}

/// Its vocabulary, settings and finished epochs.
#[pyfunction]
pub(super) fn describe_run(path: PathBuf) -> PyResult<String> {
    let run = Run::open(path)?;
    let (settings, history) = (&run.manifest.settings, run.history()?);
    Ok(json(
        &json!({"classes": run.classes(), "predicates": run.predicates(), "settings": settings, "history": history}),
    ))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct EvalArguments {
    run: PathBuf,
    cache: Option<PathBuf>,
    labels: Option<PathBuf>,
    split: String,
    tasks: Vec<String>,
    protocol: String,
    k: Option<usize>,
    logit_adjustment: Option<f64>,
    compute: ComputeArguments,
}

#[pyfunction]
pub(super) fn evaluate(arguments: EvalArguments, listener: &Bound<'_, PyAny>) -> PyResult<String> {
    let tasks = arguments.tasks.iter().map(|task| choice("tasks", task)).collect::<PyResult<_>>()?;
    let (protocol, compute) = (choice("protocol", &arguments.protocol)?, compute(&arguments.compute)?);
    let EvalArguments { run, cache, labels, split, k, logit_adjustment, .. } = arguments;
    let split = crate::dataset::split_name(&split);
    let options = EvalOptions { cache, labels, split, tasks, protocol, k, logit_adjustment, compute };
    worker::run(listener, move |progress| {
        let summaries = Run::open(run)?.evaluate(&options, progress)?;
        Ok(json(&summaries.iter().filter_map(|summary| Some((summary.task()?, summary))).collect::<IndexMap<_, _>>()))
    })
}

/// Waits for work that was interrupted and is still saving, before libtorch is taken down.
#[pyfunction]
pub(super) fn finish(listener: &Bound<'_, PyAny>) -> PyResult<()> {
    worker::run(listener, |_| Ok(()))
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PredictArguments {
    run: PathBuf,
    top: usize,
    per_pair: usize,
    logit_adjustment: Option<f64>,
    detector: Option<String>,
    compute: ComputeArguments,
}

thread_local! {
    /// Predictors hold tensors, and so stay on the worker's thread.
    static PREDICTORS: RefCell<HashMap<u64, crate::Predictor>> = RefCell::default();
}

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);

/// Each object's class, box and score, and each relation's subject, predicate, object and score.
type Graph = (Vec<(String, [f32; 4], Option<f64>)>, Vec<(u32, String, u32, Option<f64>)>);

#[pyclass(frozen, module = "relcache._engine._native")]
pub(super) struct Predictor {
    key: u64,
    run: Run,
    options: PredictOptions,
}

impl Predictor {
    /// A forked child has a new worker, and loads the run again.
    fn with<T: Send + 'static>(
        &self,
        listener: &Bound<'_, PyAny>,
        work: impl FnOnce(&mut crate::Predictor, &dyn Progress) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (key, run, options) = (self.key, self.run.clone(), self.options.clone());
        worker::run(listener, move |progress| {
            let loaded = PREDICTORS.with_borrow_mut(|predictors| predictors.remove(&key));
            let mut predictor = loaded.map_or_else(|| crate::Predictor::new(&run, &options, progress), Ok)?;
            let outcome = work(&mut predictor, progress);
            PREDICTORS.with_borrow_mut(|predictors| predictors.insert(key, predictor));
            outcome
        })
    }
}

impl Drop for Predictor {
    fn drop(&mut self) {
        let key = self.key;
        worker::submit(Box::new(move || drop(PREDICTORS.with_borrow_mut(|predictors| predictors.remove(&key)))));
    }
}

#[pymethods]
impl Predictor {
    #[new]
    fn new(arguments: PredictArguments, listener: &Bound<'_, PyAny>) -> PyResult<Self> {
        let compute = compute(&arguments.compute)?;
        let PredictArguments { run, top, per_pair, logit_adjustment, detector, .. } = arguments;
        let options = PredictOptions { top, per_pair, logit_adjustment, detector, compute };
        let predictor = Self { key: NEXT_KEY.fetch_add(1, Ordering::Relaxed), run: Run::open(run)?, options };
        predictor.with(listener, |_, _| Ok(()))?;
        Ok(predictor)
    }

    /// `pixels` is RGB, a row after another.
    fn predict(&self, pixels: Vec<u8>, width: u32, height: u32, listener: &Bound<'_, PyAny>) -> PyResult<Graph> {
        let picture = RgbImage::from_raw(width, height, pixels).expect("a pixel has three values");
        let scene = self.with(listener, move |predictor, progress| predictor.on_picture(&picture, progress))?;
        let (classes, predicates) = (self.run.classes(), self.run.predicates());
        let objects = scene.objects.iter().map(|o| (classes[o.label as usize].clone(), o.bbox.into(), o.score));
        let relations =
            scene.relations.iter().map(|r| (r.subject, predicates[r.predicate as usize].clone(), r.object, r.score));
        Ok((objects.collect(), relations.collect()))
    }
}
