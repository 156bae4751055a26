//! Bottom-up-attention's tables: an image a row, with its arrays in base64.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use csv::ByteRecord;
use safetensors::Dtype;

use super::arrays::{Array, Arrays};
use super::items::{Body, Item};
use crate::dataset::{Unused, table};
use crate::error::{Context, Error, Result, bail};
use crate::progress::Progress;
use crate::text::count;

/// The original's columns, and LXMERT's. Mind the order of width and height.
const LAYOUTS: [&[&str]; 2] = [
    &["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"],
    &[
        "img_id",
        "img_h",
        "img_w",
        "objects_id",
        "objects_conf",
        "attrs_id",
        "attrs_conf",
        "num_boxes",
        "boxes",
        "features",
    ],
];

const ID: [&str; 2] = ["image_id", "img_id"];
const WIDTH: [&str; 2] = ["image_w", "img_w"];
const HEIGHT: [&str; 2] = ["image_h", "img_h"];
const COUNT: &str = "num_boxes";

/// Each array's name, and its column's.
const ARRAYS: [(&str, &str); 4] =
    [("boxes", "boxes"), ("features", "features"), ("labels", "objects_id"), ("scores", "objects_conf")];

pub(super) struct Row {
    fields: ByteRecord,
    /// The names of the fields.
    columns: Vec<String>,
}

/// A file's columns are those that its header names, or else the layout that has as many as its first row.
pub(super) fn rows<'a>(path: &'a Path, progress: &'a dyn Progress) -> Result<impl Iterator<Item = Result<Item>> + 'a> {
    let place = move |row: &table::Row| format!("{}, line {}", path.display(), row.line);
    let mut rows = table::rows(path, progress)?;
    let mut above = Vec::new();
    let (mut columns, first) = loop {
        match rows.next().transpose()?.map(|row| (columns_of(&row.fields), row)) {
            Some((Some(columns), row)) => break (columns, Some(row)),
            Some((None, title))
                if above.len() < table::MOST_TITLE_ROWS
                    && title.fields.as_slice().len() < 1000
                    && title.fields.len() < 4 =>
            {
                above.push(title)
            }
            None if above.is_empty() => break (Vec::new(), None),
            last => {
                let row = last.map_or_else(|| above.remove(0), |(_, row)| row);
                bail!("{}: found {}, expected 6 or 10", place(&row), count(row.fields.len(), "column");
                    "the columns are {}; or {}", LAYOUTS[0].join(" "), LAYOUTS[1].join(" "));
            }
        }
    };
    let item = move |row: Result<table::Row>| {
        let row = row?;
        let (place, fields) = (place(&row), row.fields);
        if is_header(&fields) {
            columns = columns_of(&fields).unwrap_or_default();
            return Ok(None);
        }
        let row = Row { fields, columns: columns.clone() };
        let name = row.id().map_err(|error: Error| error.within(&place))?;
        Ok(Some(Item { name, place, body: Body::Row(row) }))
    };
    Ok(first.map(Ok).into_iter().chain(rows).map(item).filter_map(Result::transpose))
}

fn is_header(fields: &ByteRecord) -> bool {
    fields.iter().any(|field| field.eq_ignore_ascii_case(COUNT.as_bytes()))
}

/// The row of an image without boxes ends at its count, since the arrays after it are empty.
fn columns_of(fields: &ByteRecord) -> Option<Vec<String>> {
    if is_header(fields) {
        return Some(fields.iter().map(|name| String::from_utf8_lossy(name).to_lowercase()).collect());
    }
    let is_empty = fields.iter().next_back() == Some(b"0");
    let layout = LAYOUTS.into_iter().find(|layout| layout.len() == fields.len() + if is_empty { 2 } else { 0 })?;
    Some(layout.iter().map(|&name| name.to_owned()).collect())
}

/// The rows do not say what type their numbers have. Their length and their values do.
fn decode(key: &str, rows: usize, bytes: &[u8]) -> Result<Array> {
    use Dtype::{F16, F32, F64, I32, I64};
    let read = |dtype: Dtype| {
        let shape = match key {
            "boxes" => vec![rows, 4],
            "features" => vec![rows, bytes.len() / (dtype.bitsize() / 8) / rows.max(1)],
            _ => vec![rows],
        };
        Array::new(dtype, shape, bytes)
    };
    // Numbers that are read as another type come out tiny, huge or not finite.
    let is_plausible = |array: &Array| {
        let usual = array.values.iter().filter(|&&value| value == 0.0 || (1e-8..1e7).contains(&value.abs())).count();
        let vanished = array.values.iter().all(|&value| value == 0.0) && bytes.iter().any(|&byte| byte != 0);
        20 * usual >= 19 * array.values.len() && !vanished && array.values.iter().all(|value| value.is_finite())
    };
    // But round numbers in f64 are plausible as f32 too, with a zero before each.
    let are_round_doubles = bytes.len() >= 64 && bytes.chunks(8).all(|number| number.starts_with(&[0; 4]));
    let candidates: &[Dtype] = match key {
        "labels" => &[I64, I32, F32, F64],
        "features" if are_round_doubles && bytes.iter().any(|&byte| byte != 0) => &[F64, F32],
        "boxes" => &[F32, F64, F16, I32, I64],
        _ => &[F32, F64, F16],
    };
    let mut readings = candidates.iter().filter_map(|&dtype| read(dtype).ok());
    readings
        .find(is_plausible)
        .map_or_else(|| read(candidates[0]).or_else(|error| read(F64).or(read(F16)).or(Err(error))), Ok)
}

impl Row {
    fn id(&self) -> Result<String> {
        if self.fields.len() > self.columns.len() {
            bail!(
                "found {}, expected {} as on the lines before",
                count(self.fields.len(), "column"),
                self.columns.len()
            );
        }
        String::from_utf8(self.field(&ID)?.to_vec()).context("the image's id")
    }

    fn field(&self, names: &[&str]) -> Result<&[u8]> {
        match self.columns.iter().position(|column| names.contains(&column.as_str())) {
            Some(index) => Ok(self.fields.get(index).unwrap_or_default()),
            None => bail!("the header has no column {}", names.join(" or ")),
        }
    }

    fn number(&self, names: &[&str]) -> Result<u32> {
        let text = String::from_utf8_lossy(self.field(names)?);
        // pandas writes whole numbers as 640.0.
        match text.strip_suffix(".0").unwrap_or(&text).parse() {
            Ok(number) => Ok(number),
            Err(_) => bail!("{} is {:?}, expected a whole number", names[0], text.chars().take(20).collect::<String>()),
        }
    }

    fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        let text = self.field(&[name])?;
        // Python 3 writes what Python 2's scripts encode as b'…'.
        let text = text.strip_prefix(b"b'").and_then(|text| text.strip_suffix(b"'")).unwrap_or(text);
        BASE64_STANDARD.decode(text).context(format_args!("{name} is cut short or is not base64"))
    }

    /// The arrays that an import knows, and the other columns' names.
    pub fn arrays(&self) -> Result<(Arrays, Unused)> {
        let boxes = self.number(&[COUNT])? as usize;
        let size = [self.number(&WIDTH)?, self.number(&HEIGHT)?].map(|side| side as f32);
        let mut arrays = Arrays::from([("size", Array { shape: vec![2], values: size.into(), half: false })]);
        for (key, column) in ARRAYS.into_iter().filter(|&(key, column)| key == column || self.field(&[column]).is_ok())
        {
            let array = decode(key, boxes, &self.bytes(column)?);
            arrays
                .insert(key, array.map_err(|error| error.within(format_args!("{column}, where {COUNT} is {boxes}")))?);
        }
        let used = [&ID[..], &WIDTH, &HEIGHT, &[COUNT, ""], &ARRAYS.map(|(_, column)| column)].concat();
        let mut unused = Unused::default();
        self.columns.iter().filter(|column| !used.contains(&column.as_str())).for_each(|column| unused.add(column));
        Ok((arrays, unused))
    }
}
