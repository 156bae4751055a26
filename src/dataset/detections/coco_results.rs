//! A COCO results list. Its ids are an annotation file's, or else Ultralytics' own: a photo's stem and a class's index.

use std::collections::HashMap;
use std::path::Path;

use clap::ValueEnum;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ids::{Annotations, Names, counted_from};
use super::{Known, Options};
use crate::dataset::draft::{Draft, from_corner};
use crate::dataset::json::{self, Id, Members, Number};
use crate::dataset::jsonl::OBJECT_KEYS;
use crate::dataset::names::Table;
use crate::dataset::source;
use crate::dataset::splits::Named;
use crate::error::{Context, Error, Result, bail};
use crate::scene::{Keys, Object, Scene};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum ImageIds {
    /// The ids of a COCO annotation file: that of --names, or else the dataset's
    Annotations,
    /// The photos' file names without their extensions, as Ultralytics writes them
    Stems,
}

#[derive(Deserialize)]
struct Row {
    image_id: Id,
    file_name: Option<String>,
    category_id: Id,
    category_name: Option<String>,
    bbox: [Number; 4],
    score: Option<Number>,
}

pub(super) fn read(path: &Path, options: &Options, known: &Known, draft: &mut Draft) -> Result<()> {
    let mut rows: Vec<(Row, Keys)> = Vec::new();
    let ours = [&OBJECT_KEYS[..], &["image_id", "file_name", "bbox"]].concat();
    let mut parser = serde_json::Deserializer::from_reader(source::text(path, draft.progress)?);
    let entries: Vec<Box<RawValue>> = Deserialize::deserialize(&mut parser).map_err(Error::new)?;
    parser.end().map_err(Error::new)?;
    for (number, entry) in entries.into_iter().enumerate() {
        let row = serde_path_to_error::deserialize(&*entry).context(format_args!("entry {number}"))?;
        let members = Members::deserialize(&*entry).context(format_args!("entry {number}"))?;
        rows.push((row, json::other_keys(&members, &ours)));
    }

    let (names, annotations) = match options.names.as_deref().map(Names::read).transpose()? {
        Some(Names::Annotations(named)) => (None, vec![named]),
        names => (names, known.annotations.iter().map(|file| json::read(file)).collect::<Result<_>>()?),
    };
    let (images, follows_annotations) = image_names(&rows, options.image_ids, &annotations, known)?;
    let classes = match names {
        Some(Names::Indexed(names)) => counted_from(first_class_id(&rows, names.len(), options)?, &names)?,
        _ if options.first_class_id.is_some() => bail!("--first-class-id needs the list of names in --names"),
        _ if rows.iter().all(|(row, _)| row.category_name.is_some()) => {
            let named =
                rows.iter().filter_map(|(row, _)| Some((row.category_id.clone(), row.category_name.as_deref()?)));
            Table::new("class", named)?
        }
        _ if follows_annotations || options.names.is_some() => {
            let categories = annotations.iter().flat_map(|file| &file.categories);
            Table::new("class", categories.map(|category| (category.id.clone(), &*category.name))).map_err(name_it)?
        }
        _ => return Err(name_it(Error::new("nothing says what its `category_id`s stand for"))),
    };

    let mut scenes: IndexMap<String, Scene> = IndexMap::new();
    for (number, ((row, keys), image)) in rows.into_iter().zip(images).enumerate() {
        let label =
            classes.index(&row.category_id).map_err(|error| name_it(error.within(format_args!("entry {number}"))))?;
        let scene = scenes.entry(image).or_default();
        scene.objects.push(Object { label, bbox: from_corner(row.bbox), score: row.score.map(|Number(score)| score) });
        scene.other.objects.push(keys);
    }
    draft.begin(path, Named::default(), None);
    draft.name(classes.names, Default::default());
    scenes.into_iter().try_for_each(|(image, scene)| draft.add(Scene { image, ..scene }, None))
}

fn name_it(error: Error) -> Error {
    error.with_help(
        "give --names the COCO annotation file whose ids these are, or else the detector's data.yaml or its list of names",
    )
}

/// Only an id of 0, or one past the last index, shows where they start.
fn first_class_id(rows: &[(Row, Keys)], classes: usize, options: &Options) -> Result<u8> {
    let uses = |id: usize| rows.iter().any(|(row, _)| row.category_id.0 == id.to_string());
    match (options.first_class_id, uses(0), uses(classes)) {
        (Some(first), ..) => Ok(first),
        (None, false, true) => Ok(1),
        (None, true, _) => Ok(0),
        _ if rows.is_empty() => Ok(0),
        _ => bail!(
            "its `category_id`s may count the names from 0 or from 1";
            "say which with `--first-class-id 0` or `--first-class-id 1`. Ultralytics counts from 1 since December 2024, \
             and from 0 before. If they are a COCO annotation file's ids, give that file to --names"
        ),
    }
}

/// A key with two different values has none.
fn unambiguous<'a>(entries: impl Iterator<Item = (String, &'a String)>) -> HashMap<String, Option<&'a String>> {
    let mut table = HashMap::new();
    for (key, name) in entries {
        table
            .entry(key)
            .and_modify(|known: &mut Option<_>| *known = known.filter(|known| *known == name))
            .or_insert(Some(name));
    }
    table
}

/// Ultralytics writes a stem of digits as a number, so `0001` is 1.
fn as_id(stem: &str) -> String {
    stem.parse::<u128>().map_or(stem.to_owned(), |number| number.to_string())
}

/// Each row's image, and whether the ids are those of the `annotations`.
fn image_names(
    rows: &[(Row, Keys)],
    given: Option<ImageIds>,
    annotations: &[Annotations],
    known: &Known,
) -> Result<(Vec<String>, bool)> {
    if let Some(names) =
        rows.iter().map(|(row, _)| row.file_name.clone()).collect::<Option<_>>().filter(|_| given.is_none())
    {
        return Ok((names, false));
    }
    let listed = unambiguous(
        annotations.iter().flat_map(|file| &file.images).map(|image| (image.id.0.clone(), &image.file_name)),
    );
    let stems = unambiguous(known.images.iter().map(|image| {
        let photo = image.photo.as_deref().unwrap_or(Path::new(&image.name));
        (as_id(&photo.file_stem().unwrap_or_default().to_string_lossy()), &image.name)
    }));
    let find = |how, id: &Id| match how {
        ImageIds::Annotations => listed.get(&id.0).copied().flatten().cloned(),
        ImageIds::Stems => stems.get(&as_id(&id.0)).copied().flatten().cloned(),
    };
    let ids = IndexSet::<&Id>::from_iter(rows.iter().map(|(row, _)| &row.image_id));
    let all = |how| ids.iter().map(|id| find(how, id)).collect::<Option<Vec<String>>>();
    let how = match (given, all(ImageIds::Annotations), all(ImageIds::Stems)) {
        (Some(given), ..) => given,
        (None, Some(by_id), Some(by_stem))
            if known.find(&by_id, str::to_owned) != known.find(&by_stem, str::to_owned) =>
        {
            bail!(
                "its `image_id`s may be an annotation file's ids or the photos' stems, and those are different images";
                "say which with `--image-ids annotations` or `--image-ids stems`"
            )
        }
        (None, Some(_), _) => ImageIds::Annotations,
        (None, None, Some(_)) => ImageIds::Stems,
        (None, None, None) => {
            let neither =
                |id: &&&Id| [ImageIds::Annotations, ImageIds::Stems].iter().all(|&how| find(how, id).is_none());
            let id = ids.iter().find(neither).unwrap_or(&ids[0]);
            bail!(
                "`image_id` {id} is not the id of one image in an annotation file, nor the stem of one photo like {}", known.examples();
                "give --names the COCO annotation file whose ids these are. `--image-ids annotations` or `--image-ids stems` \
                 takes those that match, and counts the rest as dropped"
            );
        }
    };
    let name = |(row, _): &(Row, Keys)| find(how, &row.image_id).unwrap_or_else(|| format!("id {}", row.image_id));
    Ok((rows.iter().map(name).collect(), how == ImageIds::Annotations))
}
