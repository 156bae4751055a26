//! relcache's own format: JSON Lines, an image a line, for datasets and predictions alike.

mod reader;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) use reader::{holds_predictions, read, read_predictions};

use super::json::{self, Number, Whole};
use crate::scene::{BBox, Exif, Scene, Vocabulary};

/// The optional first line.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    classes: Option<Vec<String>>,
    predicates: Option<Vec<String>>,
    exif: Option<Exif>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    prompts: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `image`, `objects` and `relations`")]
struct Line<'a> {
    #[serde(borrow)]
    image: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    split: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<Whole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    height: Option<Whole>,
    #[serde(borrow)]
    objects: Vec<LineObject<'a>>,
    #[serde(borrow)]
    relations: Option<Vec<LineRelation<'a>>>,
    /// Marks a prediction for an image that the run was trained on.
    #[serde(skip_deserializing, skip_serializing_if = "std::ops::Not::not")]
    trained_on: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `label` and `box`")]
struct LineObject<'a> {
    #[serde(borrow)]
    label: Cow<'a, str>,
    #[serde(rename = "box", deserialize_with = "corners")]
    bbox: BBox,
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<Number>,
}

fn corners<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BBox, D::Error> {
    Deserialize::deserialize(deserializer).map(|numbers| json::four(numbers).into())
}

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object with `subject`, `predicate` and `object`")]
struct LineRelation<'a> {
    subject: Whole,
    #[serde(borrow)]
    predicate: Cow<'a, str>,
    object: Whole,
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<Number>,
}

impl Serialize for Whole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i64(self.0)
    }
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}

/// The first line of a file, without its line break.
pub(crate) fn header(vocabulary: &Vocabulary, exif: Exif) -> String {
    let Vocabulary { classes, predicates, prompts } = vocabulary.clone();
    text(&Header { classes: Some(classes), predicates: Some(predicates), exif: Some(exif), prompts })
}

/// One image's line, without its line break.
pub(crate) fn line(scene: &Scene, vocabulary: &Vocabulary) -> String {
    predicted_line(scene, vocabulary, false)
}

pub(crate) fn predicted_line(scene: &Scene, vocabulary: &Vocabulary, trained_on: bool) -> String {
    let objects = scene.objects.iter().map(|object| LineObject {
        label: Cow::from(&vocabulary.classes[object.label as usize]),
        bbox: object.bbox,
        score: object.score.map(Number),
    });
    let relations = scene.relations.iter().map(|relation| LineRelation {
        subject: Whole(relation.subject.into()),
        predicate: Cow::from(&vocabulary.predicates[relation.predicate as usize]),
        object: Whole(relation.object.into()),
        score: relation.score.map(Number),
    });
    text(&Line {
        image: Cow::from(&scene.image),
        split: (!scene.split.is_empty()).then(|| Cow::from(&scene.split)),
        width: scene.size.map(|[width, _]| Whole(width.into())),
        height: scene.size.map(|[_, height]| Whole(height.into())),
        objects: objects.collect(),
        relations: Some(relations.collect()),
        trained_on,
    })
}
