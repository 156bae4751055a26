//! Photos through the detector into the cache, doing only what is missing.

mod pipeline;
mod plan;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use serde::Serialize;

use crate::cache::{ClassLayer, Entry, Header, Layout, Origin, Outcome, Part, Skipped, Source, Storage, Writer};
use crate::dataset::Dataset;
use crate::detector::{self, Checkpoint};
use crate::device::{Device, guard};
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::scene::Dropped;
use crate::store::checksum;
use crate::text::count;
pub(crate) use pipeline::{Runner, stream};
use plan::Plan;

/// The `--detector` that caches boxes alone.
pub(crate) const NO_DETECTOR: &str = "none";

/// Images that may wait while a shard is being written.
const WRITE_BEHIND: usize = 256;

pub(crate) struct Options {
    pub detector: String,
    pub detector_options: detector::Options,
    pub storage: Storage,
    pub part: Part,
    /// Redo the images whose detections were picked under other prompts.
    pub redetect: bool,
    pub shard_images: usize,
    pub source: Source,
}

/// Counts of this part's images.
#[derive(Serialize)]
pub(crate) struct Report {
    pub images: usize,
    pub extracted: usize,
    pub reused: usize,
    pub skipped: usize,
    pub seconds: f64,
    pub annotated_boxes: usize,
    /// Annotated boxes with a detection at IoU 0.5 or more; `None` without a detector.
    pub boxes_found: Option<usize>,
    pub peak_memory_bytes: u64,
    /// Of the whole dataset.
    pub dropped: Dropped,
}

pub(crate) fn extract(
    dataset: Dataset,
    dir: &Path,
    options: Options,
    device: &Device,
    progress: &dyn Progress,
) -> Result<Report> {
    let (started, device) = (Instant::now(), &device.clone().measured()?);
    if options.detector != NO_DETECTOR || dataset.scenes.iter().all(|scene| scene.size.is_none()) {
        dataset.need_photos(progress)?;
    }
    let made_with =
        Header::read(dir).ok().and_then(|header| detector::Options::from_origin(&header.detector).made_with);
    let detector_options = detector::Options { made_with, ..options.detector_options };
    let checkpoint = (options.detector != NO_DETECTOR)
        .then(|| Checkpoint::find(&options.detector, None, &detector_options, progress).map(Arc::new))
        .transpose()?;
    let (origin, layout) =
        checkpoint.as_ref().map_or((Origin::none(), Layout::default()), |c| (c.origin(), c.layout()));
    let prompted = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.is_prompted());
    let prompts = prompted.then(|| (&dataset.vocabulary.classes, dataset.vocabulary.class_prompts()));
    let prompts = checksum(serde_json::json!(prompts).to_string().as_bytes());
    let header = Header::new(origin, layout, options.storage, dataset.exif);
    let writer = Writer::open(dir, &header, options.part, prompts, progress)?;

    let images: Vec<usize> =
        (0..dataset.scenes.len()).filter(|&i| options.part.holds(&dataset.scenes[i].image)).collect();
    let (plan, class_layer) = match &checkpoint {
        Some(checkpoint) => {
            let mut plan = Plan::for_photos(&writer, &dataset, &images, options.redetect, progress);
            let layer = detect(checkpoint, &writer, &dataset, &mut plan, options.shard_images, device, progress)?;
            (plan, Some(layer))
        }
        None => (store_boxes(&writer, &dataset, &images, options.shard_images, progress)?, None),
    };
    if plan.older_prompts > 0 {
        progress.note(&format!(
            "the detections of {} were picked under other class names; their features still hold, and --redetect picks them again",
            count(plan.older_prompts, "image")
        ));
    }

    let (reused, skipped) = (plan.reused, plan.skipped.len());
    let cache = writer.finish(Outcome {
        vocabulary: &dataset.vocabulary,
        scenes: &dataset.scenes,
        class_layer: class_layer.as_ref(),
        skipped: plan.skipped,
        source: options.source,
    })?;
    let scenes = || images.iter().map(|&i| &dataset.scenes[i]);
    Ok(Report {
        images: images.len(),
        extracted: images.len() - reused - skipped,
        reused,
        skipped,
        seconds: started.elapsed().as_secs_f64(),
        annotated_boxes: scenes().map(|scene| scene.objects.len()).sum(),
        boxes_found: checkpoint.map(|_| scenes().map(|scene| cache.boxes_found(scene)).sum()),
        peak_memory_bytes: device.peak()?,
        dropped: dataset.dropped.clone(),
    })
}

/// Runs the plan's images through the detector, which is loaded only if there are any.
fn detect(
    checkpoint: &Arc<Checkpoint>,
    writer: &Writer,
    dataset: &Dataset,
    plan: &mut Plan,
    shard_images: usize,
    device: &Device,
    progress: &dyn Progress,
) -> Result<ClassLayer> {
    if plan.todo.is_empty() {
        return writer
            .reusable_class_layer()
            .map_or_else(|| guard(|| checkpoint.class_layer(&dataset.vocabulary, device)), Ok);
    }
    let jobs: Vec<_> =
        plan.todo.iter().filter_map(|&i| Some((dataset.photos()[i].as_deref()?, &dataset.scenes[i]))).collect();
    let mut runner = Runner::load(checkpoint.clone(), &dataset.vocabulary, device)?;
    let class_layer = runner.class_layer().clone();
    let mut shards = writer.shards(&class_layer.labels, shard_images)?;
    progress.begin("extracting", plan.todo.len() as u64, "photos");
    let (sender, entries) = mpsc::sync_channel(WRITE_BEHIND);
    let (detected, written) = std::thread::scope(|scope| {
        // Whatever stops the work, the images that are done are worth keeping.
        let writing =
            scope.spawn(move || entries.into_iter().try_for_each(|entry| shards.push(entry)).and(shards.flush()));
        let detected = stream(&mut runner, &jobs, dataset.exif, progress, move |scene, entry| match entry {
            Ok(entry) => sender.send(entry).map_err(Error::new),
            Err(error) => {
                plan.skipped.push(Skipped::warn(scene, error, progress));
                Ok(())
            }
        });
        (detected, writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    progress.end();
    written.and(detected)?;
    Ok(class_layer)
}

fn store_boxes(
    writer: &Writer,
    dataset: &Dataset,
    images: &[usize],
    shard_images: usize,
    progress: &dyn Progress,
) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut shards = writer.shards(&[], shard_images)?;
    for scene in images.iter().map(|&i| &dataset.scenes[i]) {
        let Some(size) = scene.size else {
            plan.skipped.push(Skipped::warn(scene, "neither the annotations nor a photo give its size", progress));
            continue;
        };
        let entry = Entry::of_boxes(scene, size);
        match writer.reusable(&entry.name, &entry.photo, &entry.annotated) {
            Some(_) => plan.reused += 1,
            None => shards.push(entry)?,
        }
    }
    shards.flush()?;
    Ok(plan)
}
