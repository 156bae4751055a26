//! VG150's `VG-SGG.h5`, and the files that other tools write in its layout.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hdf5_pure::{DType, File};
use serde::Deserialize;

use super::draft::{Draft, in_image};
use super::json::{self, Unused};
use super::layout::Layout;
use super::names::Table;
use super::source;
use super::splits::Named;
use super::visual_genome::ImageData;
use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;
use crate::scene::{BBox, Cause, Object, Relation, Scene, TEST, TRAIN, VAL};
use crate::text::{count, grouped};

const STOCK_ROWS: usize = 108_073;
/// Corrupt photos, which the stock `image_data.json` lists and the HDF5 file does not.
const STOCK_ABSENT_IDS: [&str; 4] = ["1592", "1722", "4616", "4617"];
const STOCK_VAL_IMAGES: usize = 5_000;

/// The most rows in one array. The stock file's longest has 1.1 million.
const MAX_ROWS: u64 = 20_000_000;

#[derive(Deserialize)]
struct Dictionary {
    idx_to_label: HashMap<i64, String>,
    idx_to_predicate: HashMap<i64, String>,
}

/// SGG-Benchmark's files divide their images once for detection, and once more under this name for relations.
const RELATION_SPLIT: &str = "split_rel";

/// The arrays that are read, but for the split.
const USED: [&str; 8] = [
    "labels",
    "predicates",
    "boxes_1024",
    "relationships",
    "img_to_first_box",
    "img_to_last_box",
    "img_to_first_rel",
    "img_to_last_rel",
];

/// The HDF5 file's arrays, row after row.
struct Arrays {
    split: Vec<i64>,
    is_split_for_relations: bool,
    box_rows: Vec<Range<usize>>,
    relation_rows: Vec<Range<usize>>,
    boxes: Vec<f64>,
    integer_boxes: bool,
    labels: Vec<i64>,
    relationships: Vec<i64>,
    predicates: Vec<i64>,
}

impl Arrays {
    fn new(file: &File, unused: &mut Unused) -> Result<Self> {
        let names = file.root().datasets().context("the list of arrays")?;
        let is_split_for_relations = names.iter().any(|name| name == RELATION_SPLIT);
        let split = if is_split_for_relations { RELATION_SPLIT } else { "split" };
        names.iter().filter(|name| *name != split && !USED.contains(&name.as_str())).for_each(|name| unused.add(name));
        let split = integers(file, split, None, 1)?;
        let (labels, predicates) = (integers(file, "labels", None, 1)?, integers(file, "predicates", None, 1)?);
        let box_type = file.dataset("boxes_1024").and_then(|array| array.dtype()).context("array `boxes_1024`")?;
        use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
        Ok(Self {
            box_rows: ranges(file, "box", split.len(), labels.len())?,
            relation_rows: ranges(file, "rel", split.len(), predicates.len())?,
            boxes: numbers(file, "boxes_1024", Some(labels.len()), 4)?,
            integer_boxes: matches!(box_type, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64),
            relationships: integers(file, "relationships", Some(predicates.len()), 2)?,
            split,
            is_split_for_relations,
            labels,
            predicates,
        })
    }

    fn bbox(&self, row: usize, size: [u32; 2]) -> BBox {
        let [x, y, width, height] = [0, 1, 2, 3].map(|column| self.boxes[4 * row + column]);
        let [width, height] = [width.abs(), height.abs()];
        // The field's loaders subtract in place, so in an integer array the corner loses its half pixel.
        let [x1, y1] =
            [x - width / 2.0, y - height / 2.0].map(|edge| if self.integer_boxes { edge.trunc() } else { edge });
        let scale = f64::from(size[0].max(size[1])) / 1024.0;
        [x1 * scale, y1 * scale, (x1 + width) * scale + 1.0, (y1 + height) * scale + 1.0].map(|edge| edge as f32).into()
    }

    fn objects(&self, row: usize, size: [u32; 2], classes: &Table<i64>) -> Result<Vec<Object>> {
        let object = |row: usize| {
            let label =
                classes.index(&self.labels[row]).map_err(|error| error.within(format_args!("box row {row}")))?;
            Ok(Object { label, bbox: self.bbox(row, size), score: None })
        };
        self.box_rows[row].clone().map(object).collect()
    }

    fn relations(&self, row: usize, predicates: &Table<i64>, image: &str, draft: &mut Draft) -> Vec<Relation> {
        let boxes = &self.box_rows[row];
        let relation = |row: usize| {
            let ends = [0, 1].map(|end| self.relationships[2 * row + end]);
            if let Some(end) = ends.iter().find(|&&end| !usize::try_from(end).is_ok_and(|end| boxes.contains(&end))) {
                let why = format!("box row {end} is not among the image's {} from row {}", boxes.len(), boxes.start);
                draft.drop_relation(image, None, format_args!("relation {row}: {why}"));
                return None;
            }
            let [subject, object] = ends.map(|end| (end as usize - boxes.start) as u32);
            let predicate = draft.predicate(predicates, &self.predicates[row], image, row)?;
            Some(Relation { subject, predicate, object, score: None })
        };
        self.relation_rows[row].clone().filter_map(relation).collect()
    }
}

/// An array of `rows` × `columns`. One column may also be stored flat.
fn numbers(file: &File, name: &str, rows: Option<usize>, columns: u64) -> Result<Vec<f64>> {
    let place = format!("array `{name}`");
    let array = file.dataset(name).context(&place)?;
    let shape = array.shape().context(&place)?;
    let found = match shape[..] {
        [0, ..] => Some(0),
        [found] if columns == 1 => Some(found),
        [found, width] if width == columns => Some(found),
        _ => None,
    };
    let Some(found) = found.filter(|&found| rows.is_none_or(|rows| rows as u64 == found)) else {
        bail!("{place} has the shape {shape:?}, but should be {} × {columns}", rows.map_or("N".to_owned(), grouped));
    };
    if found > MAX_ROWS {
        bail!("{place} has {} rows, past the limit of {}", grouped(found), grouped(MAX_ROWS));
    }
    let chunk = array.chunk_shape().context(&place)?.unwrap_or_default();
    if chunk.iter().copied().fold(1, u64::saturating_mul) > MAX_ROWS * columns {
        bail!("{place} is stored in chunks of {chunk:?}, past the limit of {} rows", grouped(MAX_ROWS));
    }
    let values = if found == 0 { Vec::new() } else { array.read_f64().context(&place)? };
    if values.len() as u64 != found * columns {
        bail!("{place} has the shape {shape:?}, but holds {}", count(values.len(), "number"));
    }
    Ok(values)
}

fn integers(file: &File, name: &str, rows: Option<usize>, columns: u64) -> Result<Vec<i64>> {
    let whole = |number| {
        json::whole(number).ok_or_else(|| Error::new(format!("array `{name}` holds {number}, not a whole number")))
    };
    numbers(file, name, rows, columns)?.into_iter().map(whole).collect()
}

/// Each image's rows of an array that has `rows` in all.
fn ranges(file: &File, kind: &str, images: usize, rows: usize) -> Result<Vec<Range<usize>>> {
    let firsts = integers(file, &format!("img_to_first_{kind}"), Some(images), 1)?;
    let lasts = integers(file, &format!("img_to_last_{kind}"), Some(images), 1)?;
    let range = |(image, (first, last)): (usize, (i64, i64))| match (first, last) {
        (-1, _) => Ok(0..0),
        (0.., _) if first <= last + 1 && last < rows as i64 => Ok(first as usize..(last + 1) as usize),
        _ => bail!("image row {image}: its {kind} rows are {first} to {last}, but there are {}", grouped(rows)),
    };
    let ranges: Vec<Range<usize>> = firsts.into_iter().zip(lasts).enumerate().map(range).collect::<Result<_>>()?;
    if ranges.iter().map(Range::len).sum::<usize>() > rows {
        bail!("`img_to_first_{kind}` and `img_to_last_{kind}` give some rows to more than one image");
    }
    Ok(ranges)
}

fn open(path: &Path, progress: &dyn Progress) -> Result<File> {
    let file = if source::is_gzipped(path) {
        let mut bytes = Vec::new();
        source::bytes(path, progress)?.read_to_end(&mut bytes).at(path)?;
        File::from_bytes(bytes)
    } else {
        File::open_streaming(path)
    };
    file.context(format_args!("{}: cannot be read as HDF5", path.display()))
}

/// `VG-SGG-with-attri.h5` goes with `VG-SGG-dicts-with-attri.json`, and `mine.h5` with `mine-dicts.json`.
fn dictionary_of(file: &Path) -> Result<PathBuf> {
    let name = source::name(file);
    let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem).trim_end_matches("-with-attri");
    let own =
        ["-dicts.json", "-dicts-with-attri.json"].iter().find_map(|end| source::beside(file, &format!("{stem}{end}")));
    own.map_or_else(|| source::needed_beside(file, "VG-SGG-dicts.json", "the class and predicate names"), Ok)
}

pub(super) fn has_boxes(file: &Path) -> bool {
    open(file, &()).is_ok_and(|file| file.dataset("boxes_1024").is_ok())
}

pub(super) fn has_dictionary(file: &Path) -> bool {
    dictionary_of(file).is_ok()
}

fn table(noun: &'static str, names: &HashMap<i64, String>) -> Result<Table<i64>> {
    Table::sorted(noun, names.iter().map(|(&id, name)| (id, name.as_str())))
}

pub(super) fn read(layout: &Layout, draft: &mut Draft) -> Result<()> {
    let path = layout.only_file()?;
    let in_file = |error: Error| error.within(path.display());
    let dictionary_path = dictionary_of(path)?;
    let arrays = Arrays::new(&open(path, draft.progress)?, &mut draft.unused).map_err(in_file)?;

    let in_dictionary = |error: Error| error.within(dictionary_path.display());
    let dictionary: Dictionary = json::read(&dictionary_path)?;
    let classes = table("class", &dictionary.idx_to_label).map_err(in_dictionary)?;
    let predicates = table("predicate", &dictionary.idx_to_predicate).map_err(in_dictionary)?;

    let images_path = source::needed_beside(path, "image_data.json", "the images' ids and sizes")?;
    let mut images: Vec<ImageData> = json::read_noting(&images_path, &(), &mut draft.unused)?;
    let is_stock = arrays.split.len() == STOCK_ROWS;
    if is_stock && images.len() > STOCK_ROWS {
        images.retain(|image| !STOCK_ABSENT_IDS.contains(&&*image.image_id.0));
    }
    if images.len() != arrays.split.len() {
        bail!("{} has {}, but {} lists {}", path.display(), count(arrays.split.len(), "image"), images_path.display(), grouped(images.len());
            "row i of the one is entry i of the other: use the two files that were made together");
    }

    draft.begin(path, Named::default(), None);
    let mut val_wanted = if is_stock && !arrays.split.contains(&1) { STOCK_VAL_IMAGES } else { 0 };
    for (row, image) in images.iter().enumerate() {
        let (name, boxes, relations) = (image.photo(), arrays.box_rows[row].len(), arrays.relation_rows[row].len());
        let split = match arrays.split[row] {
            _ if is_stock && relations == 0 => Err(Cause::NoRelations),
            0 if val_wanted > 0 => Ok(VAL),
            0 => Ok(TRAIN),
            1 => Ok(VAL),
            2 => Ok(TEST),
            _ if arrays.is_split_for_relations => Err(Cause::NoSplit),
            other => bail!(
                "{}: image {name}: its split is {other}, but should be 0 (train), 1 (val) or 2 (test)",
                path.display()
            ),
        };
        let Ok(split) = split.inspect_err(|&cause| draft.dropped.add(cause, boxes, relations)) else { continue };
        val_wanted = val_wanted.saturating_sub(usize::from(split == VAL));
        let size = image.size().map_err(|error| error.within(images_path.display()))?;
        let objects = arrays.objects(row, size, &classes).map_err(in_image(&name)).map_err(in_file)?;
        let relations = arrays.relations(row, &predicates, &name, draft);
        let scene =
            Scene { image: name, split: split.to_owned(), size: Some(size), objects, relations, ..Scene::default() };
        draft.add(scene, None).map_err(in_file)?;
    }
    if is_stock {
        let left_out = count(STOCK_ROWS - draft.scenes.len(), "image");
        draft.progress.note(&format!("stock VG150: {left_out} without relations left out, as in published results"));
    }
    draft.name(classes.names, predicates.names);
    Ok(())
}
