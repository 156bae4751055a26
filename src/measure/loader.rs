//! One shuffled epoch of batches that nothing trains on.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use serde::Serialize;

use crate::cache::{Cache, Corpus};
use crate::device::{Compute, Device, DeviceChoice};
use crate::error::{Context, Result};
use crate::head::{Blueprint, Graph, ObjectBatch};
use crate::infer::Cut;
use crate::progress::Progress;
use crate::scene::TRAIN;
use crate::settings::Layers;
use crate::train::{Loader, epoch_order};

#[derive(Serialize)]
pub(crate) struct Timing {
    images: usize,
    seconds: f64,
    /// Out of the cache, and into the batches, where they are f32.
    feature_bytes_read: usize,
    feature_bytes_written: usize,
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
    let corpus = Corpus::new(Cache::open(dir)?)?;
    let open_seconds = started.elapsed().as_secs_f64();
    let images = corpus.labels().images_of(TRAIN);
    corpus.verify(images.iter().copied(), progress)?;
    let mut layers = Layers::defaults();
    layers.apply_assignment(&format!("batch_size={batch_size}"), "--batch-size")?;
    let blueprint = Blueprint::for_training(layers.resolve()?, &corpus, &images)?;

    let (started, disk_before, mut values) = (Instant::now(), disk_bytes_read()?, 0);
    if features_only {
        let mut batch = ObjectBatch::default();
        for images in epoch_order(&images, 0, 0).chunks(batch_size) {
            let examples =
                images.iter().filter_map(|&image| corpus.example(image).transpose()).collect::<Result<Vec<_>>>()?;
            let graphs = examples.iter().flat_map(|example| {
                [
                    Graph::annotated(example.image, example.scene.boxes(), &example.rows, Vec::new()),
                    Graph::detected(example.image),
                ]
            });
            batch.gather_features(&blueprint, &Vec::from_iter(Vec::from_iter(graphs).iter()));
            values += black_box(&batch).feature_values();
        }
    } else {
        let loader = Loader { blueprint: &blueprint, corpus: &corpus, images: &images };
        loader.pieces(0, Cut::first(&blueprint, &device, 0), |pieces| -> Result<()> {
            while let Some(piece) = pieces.next()? {
                values += piece.objects.feature_values();
                pieces.recycle(piece);
            }
            Ok(())
        })?;
    }
    Ok(Timing {
        images: images.len(),
        seconds: started.elapsed().as_secs_f64(),
        feature_bytes_read: values * corpus.cache().header().storage().map_or(0, |storage| storage.bytes()),
        feature_bytes_written: values * size_of::<f32>(),
        disk_bytes_read: disk_bytes_read()? - disk_before,
        cache_bytes: corpus.cache().size().2,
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
