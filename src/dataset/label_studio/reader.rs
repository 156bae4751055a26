//! The full JSON export: a list of tasks, each a photo with its annotators' regions and the arrows between them.

use std::path::Path;

use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use crate::dataset::ProblemKind;
use crate::dataset::draft::{Draft, in_image};
use crate::dataset::json::{self, Id, Number, Whole};
use crate::dataset::layout::Layout;
use crate::dataset::names::{self, Names};
use crate::dataset::splits::{self, Named};
use crate::error::{Context, Result, bail};
use crate::photo;
use crate::scene::{BBox, Cause, Object, Relation, Scene};
use crate::text::few;

#[derive(Deserialize)]
struct Task {
    data: Option<IndexMap<String, Value>>,
    #[serde(default, alias = "completions")]
    annotations: Vec<Listed>,
    #[serde(default)]
    predictions: Vec<Listed>,
}

/// An annotation or a prediction, or else its id alone.
type Listed = Value;

#[derive(Deserialize)]
struct Annotation {
    #[serde(default)]
    result: Vec<Entry>,
    was_cancelled: Option<bool>,
    ground_truth: Option<bool>,
    updated_at: Option<String>,
    created_at: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    id: Option<Id>,
    original_width: Option<Whole>,
    original_height: Option<Whole>,
    #[serde(default)]
    value: Shape,
    from_id: Option<Id>,
    to_id: Option<Id>,
    direction: Option<String>,
    labels: Option<Vec<String>>,
    score: Option<Number>,
}

/// In percent of the photo's width and height.
#[derive(Default, Deserialize)]
struct Shape {
    x: Option<Number>,
    y: Option<Number>,
    width: Option<Number>,
    height: Option<Number>,
    rotation: Option<Number>,
    points: Option<Vec<[Number; 2]>>,
    #[serde(default, alias = "rectanglelabels", alias = "polygonlabels", alias = "keypointlabels")]
    #[serde(alias = "ellipselabels", alias = "brushlabels")]
    labels: Vec<String>,
}

impl Entry {
    fn is_relation(&self) -> bool {
        self.kind == "relation"
    }

    /// Choices and text may be about the whole photo.
    fn is_region(&self) -> bool {
        ["rectangle", "polygon", "keypoint", "ellipse", "brush", "labels"]
            .iter()
            .any(|kind| self.kind.starts_with(kind))
    }

    /// The bounds of its rectangle or its polygon, as fractions.
    fn bounds(&self) -> Result<Option<BBox>> {
        let Shape { x, y, width, height, rotation, ref points, .. } = self.value;
        let corners = match (points, [x, y, width, height]) {
            (Some(points), _) => points.iter().map(|point| point.map(|Number(value)| value)).collect(),
            (None, [Some(Number(x)), Some(Number(y)), Some(Number(width)), Some(Number(height))]) => {
                // It turns clockwise about its first corner, in pixels and not in percent.
                let (sin, cos) = rotation.map_or(0.0, |Number(degrees)| degrees).to_radians().sin_cos();
                let aspect = match json::size(self.original_width, self.original_height)? {
                    Some([across, down]) => f64::from(across) / f64::from(down),
                    None if sin == 0.0 => 1.0,
                    None => bail!("a box is rotated, and has no `original_width` and `original_height`"),
                };
                let corner = |[w, h]: [f64; 2]| [x + w * cos - h * sin / aspect, y + w * sin * aspect + h * cos];
                [[0.0, 0.0], [width, 0.0], [0.0, height], [width, height]].map(corner).to_vec()
            }
            _ => Vec::new(),
        };
        let points = corners.into_iter().map(|[x, y]| [x, y, x, y].map(|percent| (percent / 100.0) as f32).into());
        Ok(points.reduce(|all: BBox, point| all.union(&point)))
    }
}

/// A photo's path, from its address.
fn path_of(address: &str) -> String {
    let path = match (address.split_once("?d="), address.split_once("://")) {
        (Some((_, local)), _) => local,
        (None, Some((_, remote))) => {
            remote.split('?').next().and_then(|url| url.split_once('/')).map_or(remote, |url| url.1)
        }
        (None, None) => return address.strip_prefix("/data/").unwrap_or(address).to_owned(),
    };
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}

fn photo_of(data: &IndexMap<String, Value>) -> Result<String> {
    let texts = || data.iter().filter_map(|(key, value)| Some((key, path_of(value.as_str()?))));
    let photos = Vec::from_iter(texts().filter(|(_, path)| photo::is_named_like_one(Path::new(path))));
    match (texts().find(|(key, _)| *key == "image"), &photos[..]) {
        (Some((_, path)), _) => Ok(path),
        (None, [(_, path)]) => Ok(path.clone()),
        _ => {
            bail!("of the keys of its `data` ({}), not just one names a photo", few(data.keys(), 8); "call the photo's key `image`")
        }
    }
}

/// Those that were not skipped, with the one to take last: the ground truth, or else the newest.
fn in_order(listed: Vec<Listed>) -> Result<Vec<Annotation>> {
    let whole = listed.into_iter().filter(Value::is_object);
    let parsed = whole.map(|value| serde_path_to_error::deserialize(value).context("an annotation"));
    let mut annotations: Vec<Annotation> = parsed.collect::<Result<_>>()?;
    annotations.retain(|annotation| annotation.was_cancelled != Some(true));
    annotations.sort_by_key(|one| (one.ground_truth == Some(true), one.updated_at.clone().or(one.created_at.clone())));
    Ok(annotations)
}

#[derive(Default)]
struct Reader {
    classes: Names,
    predicates: Names,
}

impl Reader {
    fn fill(&mut self, scene: &mut Scene, entries: &[Entry], draft: &mut Draft) -> Result<()> {
        // Entries that share an id are one region, such as a rectangle and its labels.
        let mut regions: IndexMap<Id, (Option<BBox>, Vec<&String>)> = IndexMap::new();
        for (place, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_region()) {
            let (bbox, labels) = regions.entry(entry.id.clone().unwrap_or(Id(format!(" {place}")))).or_default();
            *bbox = bbox.or(entry.bounds()?);
            labels.extend(entry.value.labels.iter().filter(|label| names::is_usable(label.trim())));
            scene.size = scene.size.or(json::size(entry.original_width, entry.original_height)?);
        }
        entries
            .iter()
            .filter(|entry| !entry.is_region() && !entry.is_relation())
            .for_each(|e| draft.unused.add(&e.kind));
        if entries.iter().any(|entry| entry.score.is_some()) {
            draft.unused.add("score");
        }
        let report = |draft: &mut Draft, kind, image: &str, detail: String| {
            draft.report(kind, 1, None, detail).place.image = Some(image.to_owned());
        };
        // Each region's object, or why it is none.
        let mut objects: IndexMap<&Id, Result<u32, Cause>> = IndexMap::new();
        for (id, region) in &regions {
            let object = match region {
                (None, _) => Err(Cause::NoBox),
                (Some(_), labels) if labels.is_empty() => Err(Cause::Unnamed),
                (Some(bbox), labels) => {
                    if labels.iter().any(|label| *label != labels[0]) {
                        report(draft, ProblemKind::SeveralLabels, &scene.image, few(labels, 5));
                    }
                    scene.objects.push(Object { label: self.classes.index(labels[0])?, bbox: *bbox, score: None });
                    Ok(scene.objects.len() as u32 - 1)
                }
            };
            object.err().into_iter().for_each(|cause| draft.dropped.add(cause, 1, 0));
            objects.insert(id, object);
        }

        for (number, arrow) in entries.iter().filter(|entry| entry.is_relation()).enumerate() {
            let ends = [&arrow.from_id, &arrow.to_id].map(|id| id.as_ref().and_then(|id| objects.get(id).copied()));
            let labels = Vec::from_iter(arrow.labels.iter().flatten().filter(|label| names::is_usable(label.trim())));
            let (from, to) = match ends {
                [Some(Ok(from)), Some(Ok(to))] => (from, to),
                [Some(Err(cause)), Some(_)] | [Some(_), Some(Err(cause))] => {
                    draft.dropped.add(cause, 0, labels.len().max(1));
                    continue;
                }
                _ => {
                    draft.drop_relation(
                        &scene.image,
                        None,
                        format_args!("relation {number} joins a region that is not there"),
                    );
                    continue;
                }
            };
            if labels.is_empty() {
                draft.dropped.add(Cause::Unnamed, 0, 1);
                report(draft, ProblemKind::Unnamed, &scene.image, format!("relation {number} has no label"));
            }
            let pairs = match arrow.direction.as_deref().unwrap_or("right") {
                "right" => vec![[from, to]],
                "left" => vec![[to, from]],
                "bi" => vec![[from, to], [to, from]],
                other => bail!("relation {number} has the direction {other:?}, expected right, left or bi"),
            };
            for label in labels {
                let predicate = self.predicates.index(label)?;
                scene.relations.extend(pairs.iter().map(|&[subject, object]| Relation {
                    subject,
                    predicate,
                    object,
                    score: None,
                }));
            }
        }
        Ok(())
    }

    fn add(&mut self, data: &IndexMap<String, Value>, listed: Vec<Listed>, draft: &mut Draft) -> Result<()> {
        let split = splits::normalised(data.get("split").and_then(Value::as_str).unwrap_or_default());
        let group = data.get(&draft.group_key).and_then(crate::dataset::groups::named_by).unwrap_or_default();
        let mut scene = Scene { image: photo_of(data)?, split, group, ..Scene::default() };
        if data.len() > 1 {
            let is_used = |key: &str, value: &Value| {
                key == "split"
                    || key == draft.group_key
                    || value.as_str().is_some_and(|text| path_of(text) == scene.image)
            };
            data.iter().filter(|(key, value)| !is_used(key, value)).for_each(|(key, _)| draft.unused.add(key));
        }
        let mut annotations = in_order(listed).map_err(in_image(&scene.image))?;
        match annotations.pop() {
            Some(taken) => self.fill(&mut scene, &taken.result, draft).map_err(in_image(&scene.image.clone()))?,
            None => {
                draft.report(ProblemKind::Unannotated, 1, None, "it has no annotation".into()).place.image =
                    Some(scene.image.clone())
            }
        }
        for entry in annotations.iter().flat_map(|rival| &rival.result).filter(|entry| entry.kind != "labels") {
            draft.dropped.add(Cause::RivalAnnotation, entry.is_region().into(), entry.is_relation().into());
        }
        draft.add(scene, None)
    }
}

/// Whether this is an export with people's work in it.
pub(crate) fn holds_annotations(file: &Path) -> bool {
    file.is_file()
        && json::read::<Vec<Task>>(file).is_ok_and(|tasks| tasks.iter().any(|task| !task.annotations.is_empty()))
}

pub(in crate::dataset) fn read(layout: &Layout, draft: &mut Draft) -> Result<()> {
    let mut reader = Reader::default();
    for file in &layout.files {
        // An export is named by its project and its time, so only one of several files has a split in its name.
        draft.begin(file, if layout.files.len() > 1 { Named::of(file) } else { Named::default() }, None);
        // Most of a task's keys are Label Studio's own bookkeeping, so they are not named as unused.
        let tasks: Vec<Task> = json::read_noting(file, draft.progress, &mut Default::default())?;
        let has_any = |listed: &[Listed]| listed.iter().any(Value::is_object);
        let predicted =
            !tasks.iter().any(|task| has_any(&task.annotations)) && tasks.iter().any(|task| has_any(&task.predictions));
        if predicted {
            draft
                .progress
                .warn(&format!("{} has no annotations, so its predictions are read as labels", file.display()));
        }
        for (number, task) in tasks.into_iter().enumerate() {
            let Some(data) = task.data else {
                bail!("{}: task {number} has no `data`", file.display();
                    "export the project as JSON: JSON-MIN and the other exports leave the relations out");
            };
            let listed = if predicted { task.predictions } else { task.annotations };
            reader
                .add(&data, listed, draft)
                .map_err(|error| error.within(format_args!("{}, task {number}", file.display())))?;
        }
    }
    draft.vocabulary = names::sorted_vocabulary(reader.classes, reader.predicates, &mut draft.scenes);
    Ok(())
}
