//! One shuffled epoch of batches that nothing trains on.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use crate::batch::{Batch, Sample, Share, epoch_order};
use crate::cache::{Cache, Example, LabelledCache};
use crate::device::{Compute, Device, DeviceChoice};
use crate::error::{Context, Result};
use crate::model::{ModelSpec, default_layers};
use crate::progress::Progress;
use crate::scene::TRAIN;
use crate::train::{first_limit, plan};

#[derive(Serialize)]
pub(crate) struct Timing {
    images: usize,
    seconds: f64,
    /// Of features, which are copied as they are stored.
    feature_bytes: usize,
    /// All that was read from the cache for the steps; 0 for features alone.
    pub(super) stored_bytes: usize,
    disk_bytes_read: u64,
    cache_bytes: u64,
    open_seconds: f64,
    /// On one thread, between buffers too large for the processor's caches.
    memcpy_bytes_per_second: f64,
}

/// With `features_only`, a batch is every box's features and nothing else.
pub(crate) fn time_loader(
    dir: &Path,
    batch_size: usize,
    features_only: bool,
    progress: &dyn Progress,
) -> Result<Timing> {
    let device = Device::open(Compute { device: DeviceChoice::Cpu, memory: None }, &())?;
    let started = Instant::now();
    let data = LabelledCache::new(Cache::open(dir)?)?;
    let open_seconds = started.elapsed().as_secs_f64();
    let images = data.labels().images_of(TRAIN);
    data.verify(images.iter().copied(), progress)?;
    let mut layers = default_layers();
    layers.apply_assignment(&format!("batch_size={batch_size}"), "--batch-size")?;
    let spec = ModelSpec::for_training(layers.resolve()?, &data, &images)?;

    let loader = spec.loader(&data, &images);
    let limit = first_limit(&spec, loader, &device)?;

    let (started, disk_before, mut feature_bytes, mut stored_bytes) = (Instant::now(), disk_bytes_read()?, 0, 0);
    if features_only {
        for images in epoch_order(&images, 0, 0).chunks(batch_size) {
            let examples =
                images.iter().filter_map(|&image| data.example(image).transpose()).collect::<Result<Vec<_>>>()?;
            let samples = examples.into_iter().map(|Example { scene, image, rows }| Sample {
                detected: Sample::of_detections(image, &spec.sampler.classes).detected,
                ..Sample::of_boxes(image, scene.boxes(), rows, Vec::new())
            });
            feature_bytes += black_box(Batch::gather(&Vec::from_iter(samples), spec.columns())).feature_bytes();
        }
    } else {
        let assemble = |shares: &[Share]| plan(&spec, shares, limit, None);
        loader.read_ahead(0, assemble, |groups| -> Result<()> {
            for group in groups {
                for upload in group? {
                    feature_bytes += upload.feature_bytes;
                    stored_bytes += upload.stored_bytes;
                }
            }
            Ok(())
        })?;
    }
    Ok(Timing {
        images: images.len(),
        seconds: started.elapsed().as_secs_f64(),
        feature_bytes,
        stored_bytes,
        disk_bytes_read: disk_bytes_read()? - disk_before,
        cache_bytes: data.cache().size().2,
        open_seconds,
        memcpy_bytes_per_second: memcpy_rate(),
    })
}

fn disk_bytes_read() -> Result<u64> {
    let counters = std::fs::read_to_string("/proc/self/io").context("/proc/self/io")?;
    counters
        .lines()
        .find_map(|line| line.strip_prefix("read_bytes: "))
        .unwrap_or_default()
        .parse()
        .context("/proc/self/io")
}

fn memcpy_rate() -> f64 {
    let (from, mut to) = (vec![1u8; 128 << 20], vec![2u8; 128 << 20]);
    let copy = |_| {
        let started = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        from.len() as f64 / started.elapsed().as_secs_f64()
    };
    (0..5).map(copy).fold(0.0, f64::max)
}
