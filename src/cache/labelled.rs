//! Labels joined to a cache's features, by image and box.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::reader::Place;
use super::{Cache, IMPORTED, Image, Labels};
use crate::error::{Result, bail};
use crate::progress::Progress;
use crate::scene::{Scene, Vocabulary, name_hash};
use crate::store::checksum;
use crate::text::{count, few};

/// One image's labels and features.
pub(crate) struct Example<'a> {
    pub scene: Scene,
    pub image: Image<'a>,
    /// Each object's row of the annotated features; empty where the cache has none.
    pub rows: Vec<u32>,
}

pub(crate) struct LabelledCache {
    cache: Cache,
    other_labels: Option<Labels>,
    /// By image; `None` for one that extraction skipped.
    places: Vec<Option<Place>>,
    /// Where features are shuffled, the images that lend theirs.
    lenders: Vec<Place>,
}

impl LabelledCache {
    /// A finished cache under its current labels.
    pub fn new(cache: Cache) -> Result<Self> {
        Self::join(cache, None)
    }

    /// A finished cache under other labels. Scenes that have no size take the cache's.
    pub fn with_labels(cache: Cache, vocabulary: &Vocabulary, mut scenes: Vec<Scene>) -> Result<Self> {
        for scene in &mut scenes {
            // Features that were imported without labels are named without their photos' folders and extensions.
            if cache.header().detector.architecture == IMPORTED && !cache.holds(&scene.image) {
                let stem = super::stem(Path::new(&scene.image));
                if cache.holds(&stem) {
                    scene.image = stem;
                }
            }
            let copies = cache.copies(&scene.image);
            let Some(&newest) = copies.first() else { continue };
            let [width, height] = *scene.size.get_or_insert(cache.peek(newest).size);
            if copies.iter().all(|&place| cache.peek(place).size != [width, height]) {
                cache.shard(newest).verify()?;
                let [across, down] = cache.peek(newest).size;
                bail!(
                    "{} is {width}×{height} in the labels and {across}×{down} in {}", scene.image, cache.dir().display();
                    "the labels' boxes must be in the pixels of the photos that were extracted"
                );
            }
            scene.fit();
        }
        let mut seen = HashSet::new();
        if let Some(twice) = scenes.iter().find(|scene| !seen.insert(&scene.image)) {
            bail!("several images of the labels would take the features of {}", twice.image; "import them with --labels");
        }
        Self::join(cache, Some(Labels::new(vocabulary, &scenes)?))
    }

    fn join(cache: Cache, other_labels: Option<Labels>) -> Result<Self> {
        cache.check_finished()?;
        let labels = other_labels.as_ref().unwrap_or(cache.labels());
        let skipped: HashSet<&String> = cache.skipped().into_iter().map(|skipped| &skipped.image).collect();
        let (mut places, mut absent, mut moved) = (Vec::with_capacity(labels.len()), Vec::new(), Vec::new());
        for (i, name) in labels.names().iter().enumerate() {
            if skipped.contains(name) {
                places.push(None);
                continue;
            }
            let rows = |place: Place| cache.peek(place).find_rows(labels.boxes(i).iter().copied());
            let copies = cache.copies(name);
            let place = cache.copies_for(name, labels.boxes(i)).next();
            if let Some(&newest) = copies.first().filter(|&&newest| Some(newest) != place) {
                // A box that does not match may be a flipped bit.
                cache.shard(newest).verify()?;
                moved.extend(
                    rows(newest).err().filter(|_| place.is_none()).map(|b| format!("{name} {:?}", <[f32; 4]>::from(b))),
                );
            }
            absent.extend(copies.is_empty().then_some(name));
            places.push(place);
        }
        let dir = cache.dir().display();
        if !absent.is_empty() {
            bail!(
                "{dir} lacks {} of the labels: {}", count(absent.len(), "image"), few(&absent, 3);
                "its images have names like {}; `relcache extract` with these labels adds new ones",
                few(cache.labels().names().iter().take(2), 2)
            );
        }
        if !moved.is_empty() {
            bail!(
                "{dir} has no features for a labelled box in {}: {}", count(moved.len(), "image"), few(&moved, 3);
                "`relcache extract` with these labels redoes those images alone"
            );
        }
        Ok(Self { cache, other_labels, places, lenders: Vec::new() })
    }

    /// If `shuffle`, each image keeps its boxes and gets another image's features: what a head learns from those is
    /// what it learns without any.
    pub fn shuffled(mut self, shuffle: bool) -> Self {
        let has_rows = |&place: &Place| {
            let image = self.cache.peek(place);
            image.detection_features.len() > 0
                && (image.annotated_features.len() > 0 || !self.cache.header().layout().annotated)
        };
        if shuffle {
            self.lenders = self.places.iter().flatten().copied().filter(has_rows).collect();
        }
        self
    }

    /// A hash of the photos and prompts behind these images' features.
    pub fn contents_hash(&self, images: impl Iterator<Item = usize>) -> String {
        let source =
            |place: Place| [&self.cache.shard(place).photos[place.row as usize], &self.cache.shard(place).prompts];
        let sources = images.filter_map(|image| self.places[image]).flat_map(source);
        checksum(sources.map(String::as_str).collect::<String>().as_bytes())
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn labels(&self) -> &Labels {
        self.other_labels.as_ref().unwrap_or(self.cache.labels())
    }

    pub fn has_features(&self, image: usize) -> bool {
        self.places[image].is_some()
    }

    pub fn detection_count(&self, image: usize) -> usize {
        self.places[image].map_or(0, |place| self.cache.peek(place).detection_boxes.len())
    }

    /// Checks these images' shards now and in parallel, where [`LabelledCache::example`] would check them one by one.
    pub fn verify(&self, images: impl IntoIterator<Item = usize>, progress: &dyn Progress) -> Result<()> {
        let shards: BTreeSet<usize> =
            images.into_iter().filter_map(|i| self.places[i]).map(|p| p.shard as usize).collect();
        let failure = self.cache.verify_shards(&Vec::from_iter(shards), progress).into_iter().next();
        failure.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// `None` for an image that extraction skipped.
    pub fn example(&self, image: usize) -> Result<Option<Example<'_>>> {
        let Some(place) = self.places[image] else { return Ok(None) };
        self.cache.shard(place).verify()?;
        let (scene, mut image) = (self.labels().scene(image), self.cache.peek(place));
        if let Some(lender) = name_hash("lender", &scene.image).checked_rem(self.lenders.len() as u64) {
            self.cache.shard(self.lenders[lender as usize]).verify()?;
            let Image { detection_features, annotated_features, grid, .. } =
                self.cache.peek(self.lenders[lender as usize]);
            image = Image { detection_features, annotated_features, grid, ..image };
        }
        let rows = match self.cache.header().layout().annotated {
            true => image.find_rows(scene.objects.iter().map(|object| object.bbox)).expect("the join found every box"),
            false => Vec::new(),
        };
        Ok(Some(Example { scene, image, rows }))
    }

    /// Starts reading these images from disk, in the order in which they lie there.
    pub fn will_need(&self, images: &[usize], grid: bool) {
        let mut places: Vec<Place> = images.iter().filter_map(|&image| self.places[image]).collect();
        places.sort_unstable();
        for place in places {
            self.cache.shard(place).shard.will_need(place.row as usize, grid);
        }
    }
}
