//! What a reader has gathered, and the checks that turn it into a dataset whatever its format.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::format::Layout;
use super::json::Whole;
use super::names::{Names, likeness};
use super::problems::{Place, Problem, ProblemKind};
use super::splits::{self, Named};
use super::{Dataset, Format, ReadOptions, cut};
use crate::error::{Error, Result, bail};
use crate::photo;
use crate::progress::Progress;
use crate::scene::{BBox, Exif, Object, Relation, Scene, Vocabulary};
use crate::text::{count, grouped};

/// The most objects that one image may have.
const MAX_OBJECTS: usize = 10_000;

/// When this share of the boxes is clipped or empty, their layout is in doubt.
const SUSPECT_SHARE: f64 = 0.1;

/// One annotation file.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub path: PathBuf,
    pub named: Named,
    /// The folder in which the format keeps this file's photos, where each split has its own.
    pub photo_folder: Option<String>,
}

/// Where each scene was read.
#[derive(Clone, Debug, Default)]
pub(super) struct Origins {
    pub parts: Vec<Part>,
    /// An index into `parts` and a line, for each scene.
    pub scenes: Vec<(usize, Option<u64>)>,
}

impl Origins {
    pub fn place(&self, index: usize, scene: &Scene) -> Place {
        let (part, line) = self.scenes[index];
        Place { file: self.parts[part].path.display().to_string(), line, image: Some(scene.image.clone()) }
    }
}

pub(super) struct Draft<'a> {
    pub vocabulary: Vocabulary,
    pub scenes: Vec<Scene>,
    pub exif: Exif,
    pub progress: &'a dyn Progress,
    problems: Vec<Problem>,
    origins: Origins,
}

impl<'a> Draft<'a> {
    pub fn new(exif: Exif, progress: &'a dyn Progress) -> Self {
        let (vocabulary, origins) = Default::default();
        Self { vocabulary, scenes: Vec::new(), exif, progress, problems: Vec::new(), origins }
    }

    /// The scenes added from now on come from this file, and are in its split unless they name their own.
    pub fn begin(&mut self, path: &Path, named: Named, photo_folder: Option<String>) {
        let photo_folder = photo_folder.filter(|_| !named.split.is_empty());
        self.origins.parts.push(Part { path: path.to_owned(), named, photo_folder });
    }

    /// The caller puts the file, and the line if there is one, before an error.
    pub fn add(&mut self, mut scene: Scene, line: Option<u64>) -> Result<()> {
        check(&scene).map_err(in_image(&scene.image))?;
        let part = self.origins.parts.len() - 1;
        if scene.split.is_empty() {
            self.origins.parts[part].named.split.clone_into(&mut scene.split);
        }
        self.origins.scenes.push((part, line));
        self.scenes.push(scene);
        Ok(())
    }

    pub fn name(&mut self, classes: Names, predicates: Names) {
        (self.vocabulary.classes, self.vocabulary.predicates) = (classes.into_vec(), predicates.into_vec());
    }

    /// Records a problem of the current file.
    pub fn report(&mut self, kind: ProblemKind, count: usize, line: Option<u64>, detail: String) {
        let file = self.origins.parts.last().map(|part| part.path.display().to_string()).unwrap_or_default();
        self.problems.push(Problem { kind, count, place: Place { file, line, image: None }, detail });
    }

    /// Where each split has its own photos, two may use one name: those images get their folder's name before it.
    fn qualify_shared_names(&mut self) {
        if self.origins.parts.len() < 2 {
            return;
        }
        let mut first_parts = HashMap::new();
        let mut shared = HashSet::new();
        for (scene, &(part, _)) in self.scenes.iter().zip(&self.origins.scenes) {
            if *first_parts.entry(&scene.image).or_insert(part) != part {
                shared.insert(scene.image.clone());
            }
        }
        for (index, scene) in self.scenes.iter_mut().enumerate().filter(|(_, scene)| shared.contains(&scene.image)) {
            if let Some(folder) = &self.origins.parts[self.origins.scenes[index].0].photo_folder {
                let place = self.origins.place(index, scene);
                scene.image = format!("{folder}/{}", scene.image);
                let detail = format!("it goes by {}", scene.image);
                self.problems.push(Problem { kind: ProblemKind::SharedName, count: 1, place, detail });
            }
        }
    }

    pub fn make_names_unique(&mut self) -> Result<()> {
        self.qualify_shared_names();
        let mut seen = HashMap::with_capacity(self.scenes.len());
        for (index, scene) in self.scenes.iter().enumerate() {
            if let Some(first) = seen.insert(&scene.image, index) {
                let first = Place { image: None, ..self.origins.place(first, scene) };
                bail!("{}: the image is listed twice, first in {first}", self.origins.place(index, scene);
                    "an image's name is its identity: merge the two entries, or remove one");
            }
        }
        Ok(())
    }

    fn fill_splits(&mut self, format: Format) {
        let has_splits = self.scenes.iter().any(|scene| !scene.split.is_empty());
        if !has_splits && format != Format::Photos {
            self.progress.note("the dataset has no splits: a hash of each image's name puts 80% in train, 20% in test");
        }
        for (index, scene) in self.scenes.iter_mut().enumerate().filter(|(_, scene)| scene.split.is_empty()) {
            splits::by_hash(&scene.image).clone_into(&mut scene.split);
            if has_splits {
                let (place, detail) = (self.origins.place(index, scene), format!("it is in {}", scene.split));
                self.problems.push(Problem { kind: ProblemKind::NoSplit, count: 1, place, detail });
            }
        }
    }

    fn report_similar_names(&mut self) {
        let mut similar = Vec::new();
        for names in [&self.vocabulary.classes, &self.vocabulary.predicates] {
            let mut seen = HashMap::new();
            for name in names {
                similar.extend(seen.insert(likeness(name), name).map(|other| format!("{other:?} and {name:?}")));
            }
        }
        for detail in similar {
            self.report(ProblemKind::SimilarNames, 1, None, detail);
        }
    }

    fn report_self_relations(&mut self) {
        for (index, scene) in self.scenes.iter().enumerate() {
            let mut loops = scene.relations.iter().filter(|relation| relation.subject == relation.object);
            if let Some(first) = loops.next() {
                let [class, predicate, _] = scene.names(first).map(|index| index as usize);
                let detail =
                    format!("{} {} itself", self.vocabulary.classes[class], self.vocabulary.predicates[predicate]);
                let place = self.origins.place(index, scene);
                self.problems.push(Problem {
                    kind: ProblemKind::SelfRelation,
                    count: 1 + loops.count(),
                    place,
                    detail,
                });
            }
        }
    }

    pub fn finish(mut self, layout: Layout, options: &ReadOptions) -> Result<Dataset> {
        self.make_names_unique()?;
        self.fill_splits(layout.format);
        cut::to_most_frequent(&mut self.vocabulary, &mut self.scenes, options, self.progress);
        if layout.format == Format::VisualGenome && options.top_classes.or(options.top_predicates).is_none() {
            let classes = count(self.vocabulary.classes.len(), "class");
            let predicates = count(self.vocabulary.predicates.len(), "predicate");
            self.progress.note(&format!(
                "Visual Genome's names are free text, here {classes} and {predicates}: \
                 `--top-classes 150 --top-predicates 50` keeps the most frequent"
            ));
        }
        self.report_similar_names();
        self.report_self_relations();
        let Self { vocabulary, scenes, exif, progress, problems, origins } = self;
        let mut dataset = Dataset {
            format: layout.format,
            vocabulary,
            scenes,
            exif: options.exif.unwrap_or(exif),
            problems,
            origins,
            image_folders: options.images.clone(),
            root: layout.root,
            photos: None,
        };
        dataset.fit(0..dataset.scenes.len(), progress);

        Ok(dataset)
    }
}

impl Dataset {
    pub(super) fn report(&mut self, kind: ProblemKind, count: usize, index: usize, detail: String) {
        self.problems.push(Problem { kind, count, place: self.origins.place(index, &self.scenes[index]), detail });
    }

    /// Fits these scenes to their sizes, and records what that changed.
    pub(super) fn fit(&mut self, indices: impl IntoIterator<Item = usize>, progress: &dyn Progress) {
        let (mut boxes, mut suspect) = (0, 0);
        for index in indices {
            let scene = &mut self.scenes[index];
            let (size, objects) = (scene.size, scene.objects.clone());
            let fitted = scene.fit();
            boxes += objects.len();
            suspect += fitted.clipped.max(fitted.dropped_objects);

            let inside = |bbox: &BBox| size.map_or(*bbox, |size| bbox.clipped(size));
            let overshoot = |bbox: &BBox| {
                let (edges, kept) = (<[f32; 4]>::from(*bbox), <[f32; 4]>::from(inside(bbox)));
                edges.iter().zip(kept).map(|(edge, kept)| (edge - kept).abs()).fold(0.0, f32::max)
            };
            let farthest = objects.iter().max_by(|a, b| overshoot(&a.bbox).total_cmp(&overshoot(&b.bbox)));
            let empty = objects.iter().find(|object| inside(&object.bbox).is_empty());
            for (kind, cases, example) in [
                (ProblemKind::ClippedBox, fitted.clipped, farthest),
                (ProblemKind::EmptyBox, fitted.dropped_objects, empty),
                (ProblemKind::LostRelation, fitted.dropped_relations, empty),
            ] {
                if let Some(object) = example.filter(|_| cases > 0) {
                    let class = &self.vocabulary.classes[object.label as usize];
                    let frame = size.map(|[width, height]| format!(" in {width}×{height}")).unwrap_or_default();
                    self.report(kind, cases, index, format!("{class} at {:?}{frame}", <[f32; 4]>::from(object.bbox)));
                }
            }
        }
        if suspect as f64 > SUSPECT_SHARE * boxes as f64 {
            progress.warn(&format!(
                "{} of {} reach outside their image or have no area. Is the box layout wrong? This format's is {}; \
                 `relcache inspect DATASET --draw DIR` shows the boxes on the photos",
                grouped(suspect),
                count(boxes, "box"),
                self.format.box_layout(),
            ));
        }
    }
}

fn check(scene: &Scene) -> Result<()> {
    if scene.image.trim().is_empty() {
        bail!("the image's name is empty");
    }
    if scene.objects.len() > MAX_OBJECTS {
        bail!("it has {}, past the limit of {} an image", count(scene.objects.len(), "object"), grouped(MAX_OBJECTS);
            "cut the image into tiles");
    }
    let is_finite = |object: &Object| <[f32; 4]>::from(object.bbox).iter().all(|edge| edge.is_finite());
    match scene.objects.iter().position(|object| !is_finite(object)) {
        Some(index) => bail!("object {index}: its box is not four finite numbers"),
        None => Ok(()),
    }
}

/// The photo's name in a format that gives only ids.
pub(super) fn photo_of(id: &str) -> String {
    if photo::is_named_like_one(Path::new(id)) { id.to_owned() } else { format!("{id}.jpg") }
}

pub(super) fn in_image(image: &str) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("image {image}"))
}

/// Converts each item, naming by `noun` and position the first that fails.
pub(super) fn numbered<T, U>(
    noun: &str,
    items: impl IntoIterator<Item = T>,
    mut convert: impl FnMut(T) -> Result<U>,
) -> Result<Vec<U>> {
    let items = items.into_iter();
    let mut converted = Vec::with_capacity(items.size_hint().0);
    for (index, item) in items.enumerate() {
        converted.push(convert(item).map_err(|error| error.within(format_args!("{noun} {index}")))?);
    }
    Ok(converted)
}

/// A relation between the objects at two positions of a list of `objects`.
pub(super) fn relation(subject: Whole, predicate: u32, object: Whole, objects: usize) -> Result<Relation> {
    let end = |role: &str, Whole(index)| match u32::try_from(index) {
        Ok(index) if (index as usize) < objects => Ok(index),
        _ => bail!("{role} {index} is out of range: the image has {}, numbered from 0", count(objects, "object")),
    };
    Ok(Relation { subject: end("subject", subject)?, predicate, object: end("object", object)?, score: None })
}

/// A box given as its top left corner, width and height.
pub(super) fn from_corner([x, y, width, height]: [f64; 4]) -> BBox {
    [x, y, x + width, y + height].map(|edge| edge as f32).into()
}

/// The objects of a format without instance ids, where an object is its class and box.
#[derive(Default)]
pub(super) struct Instances {
    indices: HashMap<(u32, [u32; 4]), u32>,
    pub objects: Vec<Object>,
}

impl Instances {
    pub fn index(&mut self, label: u32, bbox: BBox) -> u32 {
        *self.indices.entry((label, <[f32; 4]>::from(bbox).map(f32::to_bits))).or_insert_with(|| {
            self.objects.push(Object { label, bbox, score: None });
            self.objects.len() as u32 - 1
        })
    }
}
