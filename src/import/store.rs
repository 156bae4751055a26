//! Fitting each image's features to its labels, and writing those that the cache lacks.

use std::collections::HashMap;

use rayon::prelude::*;

use super::Options;
use super::images::Images;
use super::items::{Item, Items};
use super::record::{Record, Shape};
use crate::cache::{Entry, ImageFeatures, ShardWriter, Skipped, Writer};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::progress::Progress;
use crate::scene::BBox;
use crate::text::{count, few};

const SHARD_IMAGES: usize = 256;
/// Images decoded side by side.
const AT_ONCE: usize = 32;
/// How far a box's side may be from the labelled one's: the pixel of inclusive coordinates, and rounding.
const NEAR: f32 = 1.01;

pub(super) struct Store<'a> {
    writer: &'a Writer,
    shards: ShardWriter<'a>,
    images: &'a mut Images,
    shape: &'a Shape,
    options: &'a Options,
    progress: &'a dyn Progress,
    /// By scene: where its features were, and their hash.
    seen: HashMap<usize, (String, String)>,
    reused: usize,
    skipped: Vec<Skipped>,
    /// Names that the labels lack.
    strangers: Vec<String>,
    clipped: usize,
    dropped: usize,
}

impl<'a> Store<'a> {
    pub fn new(
        writer: &'a Writer,
        images: &'a mut Images,
        shape: &'a Shape,
        options: &'a Options,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let shards = writer.shards(&options.classes, SHARD_IMAGES)?;
        let (seen, reused, skipped, strangers, clipped, dropped) = Default::default();
        Ok(Self {
            writer,
            shards,
            images,
            shape,
            options,
            progress,
            seen,
            reused,
            skipped,
            strangers,
            clipped,
            dropped,
        })
    }

    pub fn add_all(&mut self, items: &Items) -> Result<()> {
        let mut group = Vec::new();
        for item in items.stream(self.progress) {
            let item = item?;
            match self.images.find(&item)? {
                Some(scene) => group.push((scene, item)),
                None => self.strangers.push(item.name),
            }
            if group.len() == AT_ONCE {
                self.add_group(&std::mem::take(&mut group))?;
            }
            if self.progress.should_stop() {
                return Err(
                    Error::of(ErrorKind::Interrupted, "interrupted").with_help("the same command goes on from here")
                );
            }
        }
        self.progress.end();
        self.add_group(&group)
    }

    fn add_group(&mut self, group: &[(usize, Item)]) -> Result<()> {
        let records: Vec<Result<Record>> = group.par_iter().map(|(_, item)| item.read()).collect();
        for ((scene, item), record) in group.iter().zip(records) {
            let entry = self.fit(*scene, &item.place, record?).map_err(|error| error.within(&item.place))?;
            let Some(entry) = entry else { continue };
            match self.writer.reusable(&entry.name, &entry.photo, &entry.annotated) {
                Some((stored, true)) if stored.size == entry.size => self.reused += 1,
                _ => self.shards.push(entry)?,
            }
        }
        Ok(())
    }

    /// `None` for a repeat, and for an image that is skipped.
    fn fit(&mut self, index: usize, place: &str, record: Record) -> Result<Option<Entry>> {
        self.shape.check(&record, self.options.storage.is_none())?;
        let scene = &mut self.images.scenes[index];
        if let Some((first, hash)) = self.seen.insert(index, (place.into(), record.hash.clone())) {
            if hash != record.hash {
                bail!("{first} has other features for the same image, {}", scene.image; "remove one of them");
            }
            return Ok(None);
        }
        let size = match (scene.size, record.size) {
            (Some([width, height]), Some([across, down])) if [width, height] != [across, down] => {
                Err(format!("its width and height are {width}×{height} in the labels, and {across}×{down} in {place}"))
            }
            (stated, given) => {
                stated.or(given).ok_or("neither the labels, a photo nor the features give its size".into())
            }
        };
        let size = match size {
            Ok(size) => size,
            Err(reason) => {
                self.skipped.push(Skipped::warn(scene, reason, self.progress));
                return Ok(None);
            }
        };
        scene.size = Some(size);
        scene.fit();
        let (name, labelled) = (scene.image.clone(), scene.boxes());

        let Record { hash, mut annotated, mut features, .. } = record;
        let labels = features.detections.iter().map(|detection| detection.label as usize + 1).max().unwrap_or(0);
        match self.options.classes.len() {
            0 => self.shards.number_labels(labels),
            named if labels > named => {
                bail!("it has the label {}, and --classes ends at {}", labels - 1, named - 1; "list every name from label 0 on, background too")
            }
            _ => {}
        }
        self.clip(&mut features, size);
        if self.shape.layout.annotated {
            let given: Vec<BBox> = annotated.iter().map(|bbox| bbox.clipped(size)).collect();
            let rows;
            (annotated, rows) = annotated_rows(&labelled, &given)?.into_iter().unzip();
            features.annotated_features = self.gather(&features.annotated_features, rows);
        }
        Ok(Some(Entry { name, photo: hash, size, annotated, features }))
    }

    /// Clips the detections to the image, and drops those without area.
    fn clip(&mut self, features: &mut ImageFeatures, size: [u32; 2]) {
        for detection in &mut features.detections {
            let inside = detection.bbox.clipped(size);
            self.clipped += usize::from(distance(inside, detection.bbox) > NEAR);
            detection.bbox = inside;
        }
        let rows: Vec<usize> =
            (0..features.detections.len()).filter(|&row| !features.detections[row].bbox.is_empty()).collect();
        self.dropped += features.detections.len() - rows.len();
        features.detections.retain(|detection| !detection.bbox.is_empty());
        features.detection_features = self.gather(&features.detection_features, rows);
    }

    fn gather(&self, values: &[f32], rows: Vec<usize>) -> Vec<f32> {
        let width = self.shape.layout.width;
        rows.into_iter().map(|row| &values[row * width..][..width]).collect::<Vec<_>>().concat()
    }

    pub fn flush(&mut self) -> Result<()> {
        self.shards.flush()
    }

    /// Says what was left out. Returns how many images were reused, and those that were skipped.
    pub fn finish(self) -> (usize, Vec<Skipped>) {
        let Self { images, progress, seen, mut skipped, strangers, clipped, dropped, .. } = self;
        let absent: Vec<&String> =
            (0..images.scenes.len()).filter(|i| !seen.contains_key(i)).map(|i| &images.scenes[i].image).collect();
        if !absent.is_empty() {
            progress.warn(&format!("no features were given for {}: {}", count(absent.len(), "image"), few(&absent, 5)));
        }
        skipped.extend(
            absent
                .into_iter()
                .map(|image| Skipped { image: image.clone(), reason: "no features were given for it".into() }),
        );
        if !strangers.is_empty() {
            progress.note(&format!(
                "left out {} that the labels lack: {}",
                count(strangers.len(), "image"),
                few(&strangers, 5)
            ));
        }
        if clipped + dropped > 0 {
            progress.warn(&format!(
                "clipped {} to their images, and dropped {dropped} without area; if that is many, check that the boxes \
                 are in the photos' own pixels",
                count(clipped, "detection")
            ));
        }
        (self.reused, skipped)
    }
}

/// The most that a side of one box is from the same side of the other.
fn distance(a: BBox, b: BBox) -> f32 {
    <[f32; 4]>::from(a).into_iter().zip(<[f32; 4]>::from(b)).fold(0.0, |most, (a, b)| most.max((a - b).abs()))
}

/// Each labelled box with the row of the given box that stands for it, then the other given boxes with theirs.
fn annotated_rows(labelled: &[BBox], given: &[BBox]) -> Result<Vec<(BBox, usize)>> {
    let (mut rows, mut used) = (Vec::new(), vec![false; given.len()]);
    for &wanted in labelled {
        // Of equal boxes, each label takes its own.
        let nearest = (0..given.len())
            .map(|row| (distance(given[row], wanted), used[row], row))
            .min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let Some((_, _, row)) = nearest.filter(|nearest| nearest.0 <= NEAR) else {
            bail!(
                "annotated_boxes lacks the labelled box {:?}", <[f32; 4]>::from(wanted);
                "`relcache inspect DATASET --export FILE` writes the boxes that need features"
            );
        };
        used[row] = true;
        rows.push((wanted, row));
    }
    rows.extend((0..given.len()).filter(|&row| !used[row]).map(|row| (given[row], row)));
    Ok(rows)
}
