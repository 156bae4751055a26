//! Running the detector, with photos decoded ahead of it.

use std::path::Path;
use std::sync::{Arc, mpsc};

use rayon::prelude::*;

use crate::cache::{ClassLayer, Entry, ImageFeatures};
use crate::detector::{Checkpoint, Detector, Input, Job, Preprocess};
use crate::device::{Device, guard};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::photo;
use crate::progress::Progress;
use crate::scene::{BBox, Exif, Scene, Vocabulary};
use crate::store::checksum;
use crate::threads::in_parallel;

/// Photos in a batch on a GPU, until memory says fewer. One photo fills a CPU's cores, and alone it is rounded the
/// same way whatever its neighbours are.
const GPU_BATCH: usize = 32;

/// Batches that a GPU is handed together, so that the host's work on one overlaps the next.
const GPU_BATCHES: usize = 4;

const ONE_PHOTO: &str = "the detector and one photo";

/// A loaded detector that sizes its batches to the memory budget.
pub(crate) struct Runner {
    checkpoint: Arc<Checkpoint>,
    class_layer: ClassLayer,
    device: Device,
    /// `None` after it has been unloaded to find out how much memory it needs.
    detector: Option<Detector>,
    batch: usize,
}

struct Decoded {
    photo: String,
    size: [u32; 2],
    annotated: Vec<BBox>,
    input: Input,
}

impl Runner {
    pub fn load(checkpoint: Arc<Checkpoint>, vocabulary: &Vocabulary, device: &Device) -> Result<Self> {
        let load = |device: &Device| {
            let class_layer = checkpoint.class_layer(vocabulary, device)?;
            Ok((checkpoint.load(Some(&class_layer), device)?, class_layer))
        };
        let (detector, class_layer) = load(device).map_err(|error: Error| match error.kind() {
            ErrorKind::OutOfMemory => device.too_small(ONE_PHOTO, |host| {
                // A long photo costs some detectors most.
                let blank = checkpoint.preprocess().apply(&image::RgbImage::new(1333, 800))?;
                load(host)?.0.detect(&[(&blank, &[BBox::new(0.0, 0.0, 100.0, 100.0); 64])], 1).map(drop)
            }),
            _ => error,
        })?;
        let batch = if device.torch.is_cuda() { GPU_BATCH } else { 1 };
        Ok(Self { checkpoint, class_layer, device: device.clone(), detector: Some(detector), batch })
    }

    /// Its labels number the detections.
    pub fn class_layer(&self) -> &ClassLayer {
        &self.class_layer
    }

    /// One picture that is already decoded, with its scene's boxes.
    #[cfg(feature = "python")]
    pub fn describe(&mut self, picture: &image::RgbImage, scene: &Scene, progress: &dyn Progress) -> Result<Entry> {
        let (input, annotated) = (self.checkpoint.preprocess().apply(picture)?, scene.boxes());
        let features = self.detect(&[(&input, &annotated)], progress)?.remove(0);
        let (photo, size) = (checksum(picture), picture.dimensions().into());
        Ok(Entry { name: scene.image.clone(), photo, size, annotated, features })
    }

    fn detect(&mut self, photos: &[Job], progress: &dyn Progress) -> Result<Vec<ImageFeatures>> {
        let load = |device: &Device| self.checkpoint.load(Some(&self.class_layer), device);
        let detector = self.detector.take().map_or_else(|| load(&self.device), Ok)?;
        let outcome = loop {
            match guard(|| detector.detect(photos, self.batch)) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && self.batch.min(photos.len()) > 1 => {
                    self.batch = self.batch.min(photos.len()) / 2;
                    progress.note(&format!("memory allows batches of {} at most", self.batch));
                }
                // Overlapping holds a second photo's tokens, which the tightest budget has no room for.
                Err(error) if error.kind() == ErrorKind::OutOfMemory && photos.len() > 1 => {
                    let alone = photos.chunks(1).map(|photo| guard(|| detector.detect(photo, 1)));
                    break alone.collect::<Result<Vec<_>>>().map(|each| each.concat());
                }
                outcome => break outcome,
            }
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            drop(detector);
            let fullest = Vec::from_iter(photos.iter().copied().max_by_key(|(_, boxes)| boxes.len()));
            return Err(self.device.too_small(ONE_PHOTO, |host| load(host)?.detect(&fullest, 1).map(drop)));
        }
        self.detector = Some(detector);
        outcome
    }
}

fn decode(path: &Path, scene: &Scene, exif: Exif, preprocess: &Preprocess) -> Result<Decoded> {
    let bytes = std::fs::read(path).at(path)?;
    let picture = photo::decode(&bytes, exif)?;
    let size = [picture.width(), picture.height()];
    scene.size.map_or(Ok(()), |stated| photo::check_size(stated, size))?;
    Ok(Decoded { photo: checksum(&bytes), size, annotated: scene.boxes(), input: preprocess.apply(&picture)? })
}

/// Runs each photo, with its scene's boxes, through the detector. `sink` gets the results in order; a photo that cannot
/// be read gives it an error in place of an entry. An error from `sink` ends the work.
pub(crate) fn stream(
    runner: &mut Runner,
    jobs: &[(&Path, &Scene)],
    exif: Exif,
    progress: &dyn Progress,
    mut sink: impl FnMut(&Scene, Result<Entry>) -> Result<()>,
) -> Result<()> {
    let preprocess = runner.checkpoint.preprocess();
    // Enough at once to keep every core decoding, however small a batch is.
    let batches = if runner.device.torch.is_cuda() { GPU_BATCHES } else { 1 };
    let group = rayon::current_num_threads().next_multiple_of(batches * runner.batch);
    std::thread::scope(|scope| {
        let (sender, groups) = mpsc::sync_channel::<Vec<(&Scene, Result<Decoded>)>>(1);
        let decode_all = move || {
            jobs.chunks(group).try_for_each(|jobs| {
                let decoded = jobs.par_iter().map(|&(path, scene)| (scene, decode(path, scene, exif, &preprocess)));
                sender.send(decoded.collect()).ok()
            })
        };
        scope.spawn(|| in_parallel(decode_all));
        for group in groups {
            if progress.should_stop() {
                return Err(
                    Error::of(ErrorKind::Interrupted, "interrupted").with_help("the same command goes on from here")
                );
            }
            let readable = group.iter().filter_map(|(_, decoded)| decoded.as_ref().ok());
            let photos: Vec<_> = readable.map(|decoded| (&decoded.input, decoded.annotated.as_slice())).collect();
            let mut features = runner.detect(&photos, progress)?.into_iter();
            for (scene, decoded) in group {
                let entry = decoded.map(|Decoded { photo, size, annotated, .. }| {
                    let features = features.next().expect("the detector gives one result a photo");
                    Entry { name: scene.image.clone(), photo, size, annotated, features }
                });
                sink(scene, entry)?;
                progress.advance(1);
            }
        }
        Ok(())
    })
}
