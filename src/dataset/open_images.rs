//! Open Images' relationship tables. Boxes stay fractions of the image until its photo has been measured.

use std::collections::HashMap;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use indexmap::IndexMap;

use super::draft::{Draft, Instances, in_image, photo_of};
use super::format::Layout;
use super::names::{self, Names};
use super::splits::Named;
use super::{ProblemKind, source};
use crate::error::{Context, Error, Result, bail};
use crate::scene::{Relation, Scene};
use crate::text::few;

/// Larger tables in the folder are lists of images, not of names.
const MAX_NAME_TABLE_BYTES: u64 = 16 << 20;
/// A number beyond this is no fraction that overshoots a little.
const MAX_FRACTION: f32 = 1.5;

/// Where a table has each value. Pairs are the subject's, then the object's.
struct Columns {
    header: StringRecord,
    image: usize,
    predicate: usize,
    labels: [usize; 2],
    edges: [[usize; 4]; 2],
}

impl Columns {
    fn new(header: StringRecord) -> Result<Self> {
        let find = |name: &str| {
            let mut found = (0..header.len()).filter(|&column| header[column].eq_ignore_ascii_case(name));
            match (found.next(), found.next()) {
                (Some(column), None) => Ok(column),
                (Some(_), Some(_)) => bail!("there are two columns named {name}"),
                (None, _) => {
                    bail!("there is no column {name} among {}", few(header.iter().map(|name| format!("{name:?}")), 12);
                    "the first line must name the columns, with commas between them")
                }
            }
        };
        let edges = |end: u8| -> Result<[usize; 4]> {
            let edge = |name: &str| find(&format!("{name}{end}"));
            Ok([edge("XMin")?, edge("YMin")?, edge("XMax")?, edge("YMax")?])
        };
        Ok(Self {
            image: find("ImageID")?,
            predicate: find("RelationLabel").or_else(|_| find("RelationshipLabel"))?,
            labels: [find("LabelName1")?, find("LabelName2")?],
            edges: [edges(1)?, edges(2)?],
            header,
        })
    }

    fn fraction(&self, row: &StringRecord, column: usize) -> Result<f32> {
        match row[column].parse::<f32>() {
            Ok(fraction) if fraction.abs() <= MAX_FRACTION => Ok(fraction),
            _ => bail!(
                "{} is {:?}, but should be a fraction of the image such as 0.25",
                &self.header[column],
                &row[column]
            ),
        }
    }
}

#[derive(Default)]
struct Image {
    first_line: u64,
    instances: Instances,
    relations: Vec<Relation>,
}

struct Reader {
    /// Names by id, for classes and predicates alike.
    descriptions: HashMap<String, String>,
    classes: Names,
    predicates: Names,
}

pub(super) fn read(layout: &Layout, draft: &mut Draft) -> Result<()> {
    let descriptions = descriptions(source::folder(&layout.files[0]))?;
    let mut reader = Reader { descriptions, classes: Names::default(), predicates: Names::default() };
    for file in &layout.files {
        reader.read(file, draft)?;
    }
    draft.vocabulary = names::sorted_vocabulary(reader.classes, reader.predicates, &mut draft.scenes);
    Ok(())
}

impl Reader {
    fn read(&mut self, file: &Path, draft: &mut Draft) -> Result<()> {
        let at = |line: u64| move |error: Error| error.within(format_args!("{}, line {line}", file.display()));
        draft.begin(file, Named::of(file), None);
        let mut rows = rows(file, source::text(file, draft.progress)?);
        let (line, header) = rows.next().unwrap_or(Ok((1, StringRecord::new())))?;
        let columns = Columns::new(header).map_err(at(line))?;
        let mut images: IndexMap<String, Image> = IndexMap::new();
        let (mut attributes, mut first_attribute) = (0, None);
        for row in rows {
            let (line, row) = row?;
            if row.len() != columns.header.len() || row[columns.image].is_empty() {
                let message =
                    format!("expected an ImageID and {} fields in all, found {}", columns.header.len(), row.len());
                return Err(at(line)(Error::new(message)));
            }
            let id = &row[columns.image];
            let image = images.entry(id.to_owned()).or_insert_with(|| Image { first_line: line, ..Image::default() });
            if row[columns.predicate].eq_ignore_ascii_case("is") {
                attributes += 1;
                first_attribute
                    .get_or_insert_with(|| (line, columns.labels.map(|column| self.describe(&row[column]).to_owned())));
            } else {
                self.add_row(&row, &columns, image).map_err(in_image(id)).map_err(at(line))?;
            }
        }
        if let Some((line, [class, attribute])) = first_attribute {
            draft.report(ProblemKind::Attribute, attributes, Some(line), format!("{class} is {attribute}"));
        }
        for (id, Image { first_line, instances, relations }) in images {
            let scene = Scene { image: photo_of(&id), objects: instances.objects, relations, ..Scene::default() };
            draft.add(scene, Some(first_line)).map_err(at(first_line))?;
        }
        Ok(())
    }

    fn describe<'a>(&'a self, id: &'a str) -> &'a str {
        self.descriptions.get(id).map_or(id, String::as_str)
    }

    fn add_row(&mut self, row: &StringRecord, columns: &Columns, image: &mut Image) -> Result<()> {
        let mut ends = [0; 2];
        for (end, index) in ends.iter_mut().enumerate() {
            let id = &row[columns.labels[end]];
            let Some(class) = self.descriptions.get(id) else {
                bail!("class {id:?} is in no table of names";
                    "put the table of class ids and names, such as challenge-2019-classes-vrd.csv, in the same folder");
            };
            let [x1, y1, x2, y2] = columns.edges[end].map(|column| columns.fraction(row, column));
            *index = image.instances.index(self.classes.index(class)?, [x1?, y1?, x2?, y2?].into());
        }
        let name = self.describe(&row[columns.predicate]).to_owned();
        let predicate = self.predicates.index(&name)?;
        image.relations.push(Relation { subject: ends[0], predicate, object: ends[1], score: None });
        Ok(())
    }
}

/// The rows that are not blank, after their line numbers.
fn rows(file: &Path, text: source::Text<'_>) -> impl Iterator<Item = Result<(u64, StringRecord)>> {
    // Ending rows at the line feed alone keeps line numbers right under CRLF; the trim takes the carriage return.
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).terminator(csv::Terminator::Any(b'\n'));
    let rows = builder.from_reader(text).into_records();
    rows.filter(|row| !row.as_ref().is_ok_and(|row| row.as_slice().is_empty()))
        .map(move |row| row.map(|row| (row.position().map_or(0, csv::Position::line), row)).at(file))
}

/// The names in the folder's two-column tables, whose file names change from release to release.
fn descriptions(folder: &Path) -> Result<HashMap<String, String>> {
    let mut descriptions = HashMap::new();
    for file in source::entries(folder)? {
        let is_small = file.metadata().is_ok_and(|data| data.is_file() && data.len() <= MAX_NAME_TABLE_BYTES);
        if !is_small || source::extension(&file) != "csv" {
            continue;
        }
        for row in rows(&file, source::text(&file, &())?) {
            let (_, row) = row?;
            if row.len() != 2 {
                break;
            }
            descriptions.entry(row[0].to_owned()).or_insert_with(|| row[1].to_owned());
        }
    }
    Ok(descriptions)
}
