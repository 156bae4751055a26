//! VRD, and RelDN's files in its layout.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::draft::{Draft, Instances, in_image, numbered};
use super::json::{self, Number, Whole};
use super::layout::Layout;
use super::names::Table;
use super::source;
use super::splits::Named;
use crate::error::Result;
use crate::progress::Progress;
use crate::scene::{BoxFormat, Scene, TEST, VAL};

/// How annotation files' names begin: VRD's own, then RelDN's.
const FAMILIES: [&str; 4] = ["annotations_", "new_annotations_", "rel_annotations_", "rel_only_annotations_"];

#[derive(Deserialize)]
#[serde(expecting = "a relation with a predicate, a subject and an object")]
struct Triplet {
    predicate: Whole,
    subject: Entity,
    object: Entity,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a category and a bbox")]
struct Entity {
    category: Whole,
    bbox: [Number; 4],
}

#[derive(Deserialize)]
struct Size {
    #[serde(default)]
    file_name: String,
    width: Whole,
    height: Whole,
}

#[derive(Deserialize)]
struct Detections {
    images: Vec<Size>,
}

/// Which of [`FAMILIES`] the file is named after.
pub(super) fn family(file: &Path) -> Option<usize> {
    let name = source::name(file);
    let stem = name.strip_suffix(".json")?;
    FAMILIES.iter().position(|family| stem.strip_prefix(family).and_then(Named::word).is_some())
}

/// RelDN's folders hold the same annotations under two names.
pub(super) fn keep_one_family(files: &mut Vec<PathBuf>, progress: &dyn Progress) {
    let Some(first) = files.iter().filter_map(|file| family(file)).min() else { return };
    for other in files.extract_if(.., |file| family(file) != Some(first)) {
        progress.note(&format!("reading {}*.json, and not {}", FAMILIES[first], source::name(&other)));
    }
}

pub(super) fn read(layout: &Layout, draft: &mut Draft) -> Result<()> {
    let table = |noun, name| {
        let path = source::needed_beside(&layout.files[0], name, &format!("the {noun} names"))?;
        Table::counted(noun, 0, &json::read::<Vec<String>>(&path)?).map_err(|error| error.within(path.display()))
    };
    let (classes, predicates) = (table("class", "objects.json")?, table("predicate", "predicates.json")?);

    for file in &layout.files {
        let mut named = Named::of(file);
        let reldn = family(file).filter(|&family| family > 0).map(|family| FAMILIES[family]);
        if named.split == VAL
            && reldn.is_some_and(|family| source::beside(file, &format!("{family}test.json")).is_none())
        {
            draft.progress.note(&format!("{} is the split `test`: RelDN calls its test set val", source::name(file)));
            named.split = TEST;
        }
        let sizes = Sizes::beside(file, &named.word)?;
        let photo_folder = format!("{}{}_images", if reldn.is_some() { "" } else { "sg_" }, named.word);
        draft.begin(file, named, Some(photo_folder));
        let unused = json::each_member(file, draft.progress, |image, triplets: Vec<Triplet>| {
            let mut instances = Instances::default();
            let mut index = |entity: &Entity| -> Result<u32> {
                Ok(instances.index(classes.index(&entity.category.0)?, BoxFormat::Yyxx.read(json::four(entity.bbox))))
            };
            let rows = numbered("relation", &triplets, |triplet| {
                let [subject, object] =
                    [index(&triplet.subject)?, index(&triplet.object)?].map(|end| Whole(end.into()));
                Ok([subject, object, triplet.predicate])
            });
            let relations = draft.relations(&rows.map_err(in_image(&image))?, &predicates, &image);
            let size = sizes.of(&image).map_err(in_image(&image))?;
            draft.add(Scene { image, size, objects: instances.objects, relations, ..Scene::default() }, None)
        })?;
        draft.unused.add_all(&unused);
    }
    draft.name(classes.names, predicates.names);
    Ok(())
}

/// The sizes of one split's photos, as far as they are given.
struct Sizes {
    by_name: HashMap<String, Size>,
    /// Each stem's file name, unless several have it.
    by_stem: HashMap<PathBuf, Option<String>>,
}

impl Sizes {
    fn beside(file: &Path, split: &str) -> Result<Self> {
        let by_name: HashMap<String, Size> =
            if let Some(path) = source::beside(file, &format!("{split}_image_metadata.json")) {
                json::read(&path)?
            } else if let Some(path) = source::beside(file, &format!("detections_{split}.json")) {
                let images = json::read::<Detections>(&path)?.images;
                images.into_iter().map(|size| (size.file_name.clone(), size)).collect()
            } else {
                HashMap::new()
            };
        let mut by_stem = HashMap::new();
        for name in by_name.keys() {
            by_stem
                .entry(Path::new(name).with_extension(""))
                .and_modify(|only| *only = None)
                .or_insert(Some(name.clone()));
        }
        Ok(Self { by_name, by_stem })
    }

    fn of(&self, image: &str) -> Result<Option<[u32; 2]>> {
        let by_stem = || self.by_name.get(self.by_stem.get(&Path::new(image).with_extension(""))?.as_ref()?);
        let size = self.by_name.get(image).or_else(by_stem);
        json::size(size.map(|size| size.width), size.map(|size| size.height))
    }
}
