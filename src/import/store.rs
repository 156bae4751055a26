//! Fitting each image's features to its labels, and writing those that the cache lacks.

use std::collections::HashMap;

use rayon::prelude::*;

use super::Options;
use super::images::Images;
use super::items::{Item, Items};
use super::record::{Record, Shape};
use crate::cache::{Entry, ImageFeatures, ShardWriter, Skipped, Writer};
use crate::dataset::Unused;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::progress::Progress;
use crate::scene::{BBox, BoxFrame, Cause, same_shape};
use crate::text::{count, few};

const SHARD_IMAGES: usize = 256;
/// Images decoded side by side.
const AT_ONCE: usize = 32;
/// How far a box's side may be from the labelled one's: the pixel of inclusive coordinates, and rounding.
const NEAR: f32 = 1.01;
/// One detector's features differ by less than this share of their length, whatever its device and precision.
const SAME_FEATURES: f32 = 0.05;

pub(super) struct Store<'a> {
    writer: &'a Writer,
    shards: ShardWriter<'a>,
    images: &'a mut Images,
    shape: &'a Shape,
    options: &'a Options,
    progress: &'a dyn Progress,
    /// By scene: where its features were, and their hash.
    seen: HashMap<usize, (String, String)>,
    tally: Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    pub reused: usize,
    pub skipped: Vec<Skipped>,
    pub unused: Unused,
    /// Images that the cache had, and those of them that had other features there.
    known: usize,
    replaced: usize,
    /// Names that the labels lack.
    strangers: Vec<String>,
    /// Images whose boxes were fractions, or on a picture of another size.
    rescaled: usize,
    clipped: usize,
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
        // A first import keeps the images that are done, whatever stops it. A later one must not change a cache by half.
        let shards = if writer.cache().has_finished_once() { shards.all_or_nothing() } else { shards };
        Ok(Self { writer, shards, images, shape, options, progress, seen: HashMap::new(), tally: Tally::default() })
    }

    pub fn add_all(&mut self, items: &Items) -> Result<()> {
        let mut group = Vec::new();
        for item in items.stream(self.progress) {
            let item = item?;
            match self.images.find(&item)? {
                Some(scene) => group.push((scene, item)),
                None => self.tally.strangers.push(item.name),
            }
            if group.len() == AT_ONCE {
                self.add_group(&std::mem::take(&mut group))?;
            }
            if self.progress.should_stop() {
                return Err(
                    Error::of(ErrorKind::Interrupted, "interrupted").with_help("the same command finishes the import")
                );
            }
        }
        self.progress.end();
        self.add_group(&group)
    }

    fn add_group(&mut self, group: &[(usize, Item)]) -> Result<()> {
        let records: Vec<Result<Record>> = group.par_iter().map(|(_, item)| item.read(self.options)).collect();
        for ((scene, item), record) in group.iter().zip(records) {
            let entry = self.fit(*scene, &item.place, record?).map_err(|error| error.within(&item.place))?;
            let Some(entry) = entry else { continue };
            let boxes = entry.features.detections.iter().map(|detection| &detection.bbox);
            let stored = self.writer.stored(&entry.name);
            self.tally.known += usize::from(stored.is_some());
            match self.writer.reusable(&entry.name, &entry.photo, &entry.annotated) {
                Some((stored, true)) if stored.size == entry.size && boxes.eq(stored.detection_boxes) => {
                    self.tally.reused += 1
                }
                _ => {
                    let differ = |old: Vec<f32>| !are_alike(&old, &entry.features.detection_features);
                    self.tally.replaced +=
                        usize::from(stored.is_some_and(|old| differ(old.detection_features.to_vec())));
                    self.shards.push(entry)?;
                }
            }
        }
        Ok(())
    }

    /// `None` for a repeat, and for an image that is skipped.
    fn fit(&mut self, index: usize, place: &str, mut record: Record) -> Result<Option<Entry>> {
        self.shape.check(&record, self.options.storage.is_none())?;
        self.tally.unused.add_all(&record.unused);
        let scene = &self.images.dataset.scenes[index];
        if let Some((first, hash)) = self.seen.insert(index, (place.into(), record.hash.clone())) {
            if hash != record.hash {
                bail!("{first} has other features for the same image, {}", scene.image; "remove one of them");
            }
            return Ok(None);
        }
        let size = self.size(index, place, &mut record);
        let scene = &self.images.dataset.scenes[index];
        let Ok(size) = size.map_err(|reason| self.tally.skipped.push(Skipped::warn(scene, reason, self.progress)))
        else {
            return Ok(None);
        };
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

    /// The image's size, in whose pixels both its labels and `record` then are, or the reason for skipping it.
    fn size(&mut self, index: usize, place: &str, record: &mut Record) -> Result<[u32; 2]> {
        let dataset = &mut self.images.dataset;
        let Some(size) = dataset.scenes[index].size.or(record.size) else {
            bail!("neither the labels, a photo nor the features give its size");
        };
        if dataset.scenes[index].size.is_none()
            && let Err(error) = dataset.give_size(index, size)
        {
            bail!(
                "{error}, the size in {place}: if that is a resized picture's, state the photos' sizes in the labels, \
                   or name their folder with --images"
            );
        }
        if record.scale_fractions(size) {
            self.tally.rescaled += 1;
        } else if let Some(stated) = record.size.filter(|&stated| stated != size) {
            let decided = BoxFrame::holding(&record.detection_boxes(), stated, size);
            match dataset.box_frame.or(decided.filter(|&frame| frame == BoxFrame::Photo || same_shape(stated, size))) {
                Some(BoxFrame::Photo) => {}
                Some(BoxFrame::Stated) => {
                    record.resize(stated, size);
                    self.tally.rescaled += 1;
                }
                None => bail!(
                    "its width and height are {}×{} in the labels, and {}×{} in {place}: {}",
                    size[0],
                    size[1],
                    stated[0],
                    stated[1],
                    BoxFrame::ADVICE
                ),
            }
        }
        Ok(size)
    }

    /// Clips the detections to the image, and drops those without area.
    fn clip(&mut self, features: &mut ImageFeatures, size: [u32; 2]) {
        for detection in &mut features.detections {
            let inside = detection.bbox.clipped(size);
            self.tally.clipped += usize::from(inside.distance(&detection.bbox) > NEAR);
            detection.bbox = inside;
        }
        let rows: Vec<usize> =
            (0..features.detections.len()).filter(|&row| !features.detections[row].bbox.is_empty()).collect();
        self.images.dataset.dropped.add(Cause::EmptyDetection, features.detections.len() - rows.len(), 0);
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

    /// Commits the images, unless they would stand beside another detector's, and says what was left out.
    pub fn finish(self) -> Result<Tally> {
        let Self { writer, shards, images, progress, seen, mut tally, .. } = self;
        let (dir, left) = (writer.cache().dir().display(), writer.cache().size().1.saturating_sub(tally.known));
        let (replaced, kept) = (count(tally.replaced, "image"), tally.known - tally.replaced);
        match tally.replaced {
            2.. if kept == 0 && left > 0 => bail!(
                "{dir} has other features for all {replaced} that it shares with this import, and they would mix with those of {} more",
                count(left, "image");
                "features from two sources never share a cache: use another --cache"
            ),
            1.. => progress.warn(&format!(
                "replacing the features of {replaced} in {dir}, and keeping those of {}; features from another detector need another --cache",
                kept + left
            )),
            0 => {}
        }
        shards.commit()?;

        let scenes = &images.dataset.scenes;
        let absent = Vec::from_iter((0..scenes.len()).filter(|i| !seen.contains_key(i)).map(|i| &scenes[i].image));
        if !absent.is_empty() {
            progress.warn(&format!("no features were given for {}: {}", count(absent.len(), "image"), few(&absent, 5)));
        }
        let unfeatured =
            |image: &String| Skipped { image: image.clone(), reason: "no features were given for it".into() };
        tally.skipped.extend(absent.into_iter().map(unfeatured));
        tally.say(progress);
        Ok(tally)
    }
}

impl Tally {
    fn say(&self, progress: &dyn Progress) {
        self.unused.note("the features", progress);
        if !self.strangers.is_empty() {
            let (images, names) = (count(self.strangers.len(), "image"), few(&self.strangers, 5));
            progress.note(&format!("left out {images} that the labels lack: {names}"));
        }
        if self.rescaled > 0 {
            let images = count(self.rescaled, "image");
            progress.warn(&format!(
                "the features' boxes in {images} are fractions, or on a resized picture; scaled them to the photo"
            ));
        }
        if self.clipped > 0 {
            progress.warn(&format!(
                "clipped {} to their images; if that is many, check that the boxes are in the photos' own pixels, and in the \
                 layout of --feature-box-format",
                count(self.clipped, "detection")
            ));
        }
    }
}

fn are_alike(old: &[f32], new: &[f32]) -> bool {
    let error: f32 = old.iter().zip(new).map(|(old, new)| (old - new).powi(2)).sum();
    old.len() == new.len() && error <= SAME_FEATURES.powi(2) * old.iter().map(|old| old * old).sum::<f32>()
}

/// Each labelled box with the row of the given box that stands for it, then the other given boxes with theirs.
fn annotated_rows(labelled: &[BBox], given: &[BBox]) -> Result<Vec<(BBox, usize)>> {
    let (mut rows, mut used) = (Vec::new(), vec![false; given.len()]);
    for &wanted in labelled {
        // Of equal boxes, each label takes its own.
        let nearest = (0..given.len())
            .map(|row| (given[row].distance(&wanted), used[row], row))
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
