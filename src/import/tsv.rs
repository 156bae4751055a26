//! Bottom-up-attention's tables: an image a row, with its arrays in base64.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use csv::{ByteRecord, ReaderBuilder, Terminator};
use safetensors::Dtype;

use super::arrays::{Array, Arrays};
use super::items::{Body, Item};
use crate::dataset::open_text;
use crate::error::{Context, Result, bail};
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

pub(super) struct Row {
    fields: ByteRecord,
    /// The names of the fields.
    columns: Vec<String>,
}

/// A file's columns are those that its header names, or else the layout that has as many as its first row.
pub(super) fn rows<'a>(path: &'a Path, progress: &'a dyn Progress) -> Result<impl Iterator<Item = Result<Item>> + 'a> {
    let mut reader = ReaderBuilder::new();
    // With csv's own terminator, a CRLF file's line numbers are one too low.
    reader.delimiter(b'\t').terminator(Terminator::Any(b'\n')).has_headers(false).flexible(true);
    let reader = reader.from_reader(open_text(path, progress)?);
    let mut columns = Vec::new();
    let read = move |fields: csv::Result<ByteRecord>| {
        let fields = fields.at(path)?;
        let place = format!("{}, line {}", path.display(), fields.position().map_or(0, |position| position.line()));
        let item = |row: Row| {
            let name = String::from_utf8(row.field(&["image_id", "img_id"])?.to_vec()).context("the image's id")?;
            Ok(Item { name, place: place.clone(), body: Body::Row(row) })
        };
        Row::new(fields, &mut columns).and_then(|row| row.map(item).transpose()).map_err(|error| error.within(&place))
    };
    Ok(reader.into_byte_records().map(read).filter_map(Result::transpose))
}

impl Row {
    /// `None` for a header or a blank row.
    fn new(fields: ByteRecord, columns: &mut Vec<String>) -> Result<Option<Self>> {
        let Some(last) = fields.iter().rposition(|field| !field.trim_ascii().is_empty()) else { return Ok(None) };
        if fields.iter().any(|field| field.trim_ascii().eq_ignore_ascii_case(b"num_boxes")) {
            *columns =
                fields.iter().take(last + 1).map(|name| String::from_utf8_lossy(name).trim().to_lowercase()).collect();
            return Ok(None);
        }
        // A row may end in stray tabs, and that of an image without boxes ends in empty fields.
        let fits = |length: usize| (last + 1..=fields.len()).contains(&length);
        let found = count(fields.len(), "tab-separated column");
        if columns.is_empty() {
            let Some(layout) = LAYOUTS.into_iter().find(|layout| fits(layout.len())) else {
                bail!("found {found}, expected 6 or 10"; "the columns are {}; or {}", LAYOUTS[0].join(" "), LAYOUTS[1].join(" "));
            };
            columns.extend(layout.iter().map(|&name| name.to_owned()));
        }
        if !fits(columns.len()) {
            bail!("found {found}, expected {} as on the lines before", columns.len());
        }
        Ok(Some(Self { fields, columns: columns.clone() }))
    }

    fn field(&self, names: &[&str]) -> Result<&[u8]> {
        match self.columns.iter().position(|column| names.contains(&column.as_str())) {
            Some(index) => Ok(self.fields[index].trim_ascii()),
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

    pub fn arrays(&self) -> Result<Arrays> {
        let boxes = self.number(&["num_boxes"])? as usize;
        let size = [self.number(&["image_w", "img_w"])?, self.number(&["image_h", "img_h"])?];
        let mut arrays = Arrays::from([(
            "size",
            Array { shape: vec![2], values: size.map(|side| side as f32).into(), half: false },
        )]);
        let columns =
            [("boxes", "boxes"), ("features", "features"), ("labels", "objects_id"), ("scores", "objects_conf")];
        for (key, column) in columns.into_iter().filter(|&(key, column)| key == column || self.field(&[column]).is_ok())
        {
            let bytes = self.bytes(column)?;
            let (dtype, shape) = match key {
                "boxes" => (Dtype::F32, vec![boxes, 4]),
                "features" => (Dtype::F32, vec![boxes, bytes.len() / size_of::<f32>() / boxes.max(1)]),
                "labels" => (Dtype::I64, vec![boxes]),
                _ => (Dtype::F32, vec![boxes]),
            };
            let array = Array::new(dtype, shape, &bytes);
            arrays.insert(
                key,
                array.map_err(|error| error.within(format_args!("{column}, where num_boxes is {boxes}")))?,
            );
        }
        Ok(arrays)
    }
}
