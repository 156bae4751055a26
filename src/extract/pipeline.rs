//! Running the detector, with photos decoded ahead of it.

use std::path::Path;
use std::sync::mpsc;

use rayon::prelude::*;

use crate::cache::{ClassLayer, Entry, ImageFeatures};
use crate::detector::{Checkpoint, Detector, Input, Preprocess};
use crate::device::{Device, guard};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::photo;
use crate::progress::Progress;
use crate::scene::{BBox, Exif, Scene, Vocabulary};
use crate::store::checksum;

/// Photos in a batch on a card, until memory says fewer. A CPU is kept busy by one.
const CARD_BATCH: usize = 32;

/// A loaded detector that sizes its batches to the memory budget.
pub(crate) struct Runner<'a> {
    checkpoint: &'a Checkpoint,
    vocabulary: &'a Vocabulary,
    device: &'a Device,
    detector: Box<dyn Detector>,
    batch: usize,
}

struct Decoded {
    photo: String,
    size: [u32; 2],
    annotated: Vec<BBox>,
    input: Input,
}

impl<'a> Runner<'a> {
    pub fn load(checkpoint: &'a Checkpoint, vocabulary: &'a Vocabulary, device: &'a Device) -> Result<Self> {
        match guard(|| checkpoint.load(vocabulary, device)) {
            Ok(detector) => {
                let batch = if device.torch.is_cuda() { CARD_BATCH } else { 1 };
                Ok(Self { checkpoint, vocabulary, device, detector, batch })
            }
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                Err(too_small(checkpoint, vocabulary, device, None))
            }
            Err(error) => Err(error),
        }
    }

    pub fn class_layer(&self) -> &ClassLayer {
        self.detector.class_layer()
    }

    fn detect(&mut self, photos: &[(&Input, &[BBox])], progress: &dyn Progress) -> Result<Vec<ImageFeatures>> {
        let mut done = Vec::with_capacity(photos.len());
        while done.len() < photos.len() {
            let batch = &photos[done.len()..photos.len().min(done.len() + self.batch)];
            match guard(|| self.detector.detect(batch)) {
                Ok(features) => done.extend(features),
                Err(error) if error.kind() == ErrorKind::OutOfMemory && batch.len() > 1 => {
                    self.batch = batch.len() / 2;
                    progress.note(&format!("memory allows batches of {} at most", self.batch));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }
}

/// `photo` is the one that did not fit. Without it, a long blank one stands in, since those cost some detectors most.
fn too_small(
    checkpoint: &Checkpoint,
    vocabulary: &Vocabulary,
    device: &Device,
    photo: Option<(&Input, &[BBox])>,
) -> Error {
    device.too_small("the detector and one photo", |host| {
        let blank = checkpoint.preprocess().apply(&image::RgbImage::new(1333, 800))?;
        let boxes = [BBox::new(0.0, 0.0, 100.0, 100.0); 64];
        checkpoint.load(vocabulary, host)?.detect(&[photo.unwrap_or((&blank, &boxes))]).map(drop)
    })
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
    mut runner: Runner,
    jobs: &[(&Path, &Scene)],
    exif: Exif,
    progress: &dyn Progress,
    mut sink: impl FnMut(&Scene, Result<Entry>) -> Result<()>,
) -> Result<()> {
    let preprocess = runner.checkpoint.preprocess();
    // Enough at once to keep every core decoding, however small a batch is.
    let group = rayon::current_num_threads().next_multiple_of(runner.batch);
    std::thread::scope(|scope| {
        let (sender, groups) = mpsc::sync_channel::<Vec<(&Scene, Result<Decoded>)>>(2);
        scope.spawn(move || {
            jobs.chunks(group).try_for_each(|jobs| {
                let decoded = jobs.par_iter().map(|&(path, scene)| (scene, decode(path, scene, exif, &preprocess)));
                sender.send(decoded.collect()).ok()
            })
        });
        for group in groups {
            if progress.should_stop() {
                return Err(
                    Error::of(ErrorKind::Interrupted, "interrupted").with_help("the same command goes on from here")
                );
            }
            let readable = group.iter().filter_map(|(_, decoded)| decoded.as_ref().ok());
            let photos: Vec<_> = readable.map(|decoded| (&decoded.input, decoded.annotated.as_slice())).collect();
            let mut features = match runner.detect(&photos, progress) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    let Runner { checkpoint, vocabulary, device, detector, .. } = runner;
                    drop(detector);
                    return Err(too_small(
                        checkpoint,
                        vocabulary,
                        device,
                        photos.into_iter().max_by_key(|photo| photo.1.len()),
                    ));
                }
                other => other?.into_iter(),
            };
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
