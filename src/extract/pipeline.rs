//! Decoding ahead of the detector, and handing its results on behind it.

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

/// Runs each photo, with its scene's boxes, through the detector. `sink` gets the results in order, on a thread of its
/// own; a photo that cannot be read gives it an error in place of an entry. An error from `sink` ends the work.
pub(crate) fn stream(
    mut runner: Runner,
    jobs: &[(&Path, &Scene)],
    exif: Exif,
    progress: &dyn Progress,
    mut sink: impl FnMut(&Scene, Result<Entry>) -> Result<()> + Send,
) -> Result<()> {
    let (preprocess, group) = (runner.checkpoint.preprocess(), runner.batch);
    std::thread::scope(|scope| {
        let (decoded_out, decoded_in) = mpsc::sync_channel::<Vec<(&Scene, Result<Decoded>)>>(2);
        let (entries_out, entries_in) = mpsc::sync_channel::<(&Scene, Result<Entry>)>(2 * CARD_BATCH);
        scope.spawn(move || {
            // A few groups at once keep every core decoding, however small a group is.
            jobs.chunks(rayon::current_num_threads().next_multiple_of(group)).try_for_each(|jobs| {
                let decoded = jobs.par_iter().map(|&(path, scene)| (scene, decode(path, scene, exif, &preprocess)));
                decoded_out.send(decoded.collect()).ok()
            })
        });
        let behind = scope.spawn(move || {
            entries_in.into_iter().try_for_each(|(scene, entry)| sink(scene, entry).inspect(|()| progress.advance(1)))
        });

        let detect_all = move || {
            for group in decoded_in {
                if progress.should_stop() {
                    return Err(Error::of(ErrorKind::Interrupted, "interrupted")
                        .with_help("the same command goes on from here"));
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
                            photos.into_iter().max_by_key(|p| p.1.len()),
                        ));
                    }
                    other => other?.into_iter(),
                };
                for (scene, decoded) in group {
                    let entry = decoded.map(|Decoded { photo, size, annotated, .. }| {
                        let features = features.next().expect("the detector gives one result a photo");
                        Entry { name: scene.image.clone(), photo, size, annotated, features }
                    });
                    if entries_out.send((scene, entry)).is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        let detected = detect_all();
        behind.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(detected)
    })
}
