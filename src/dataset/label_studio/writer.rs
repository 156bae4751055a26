//! Tasks to import into Label Studio, with predicted boxes and arrows for a person to correct.

use std::io::{BufWriter, Write};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::scene::{Scene, Vocabulary};
use crate::store;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The labelling interface that the tasks fit. It escapes the names, as it does in any page.
const INTERFACE: &str = r#"<View>
  <Image name="{{ image }}" value="${{ key }}"/>
  <RectangleLabels name="{{ labels }}" toName="{{ image }}">
{%- for name in classes %}
    <Label value="{{ name }}"/>
{%- endfor %}
  </RectangleLabels>
  <Relations>
{%- for name in predicates %}
    <Relation value="{{ name }}"/>
{%- endfor %}
  </Relations>
</View>"#;

/// What a project calls things.
pub(crate) struct Project {
    /// What comes before a photo's name in its address.
    pub prefix: String,
    /// The names of its `RectangleLabels` and its `Image`, and the key of the photo in a task's data.
    pub names: [String; 3],
}

pub(crate) struct Tasks {
    project: Project,
    model: String,
    /// The run's, and any others that a box had.
    classes: IndexSet<String>,
    predicates: Vec<String>,
    tasks: Vec<Value>,
}

impl Tasks {
    pub fn new(project: Project, model: String, vocabulary: &Vocabulary) -> Self {
        let classes = vocabulary.classes.iter().cloned().collect();
        Self { project, model, classes, predicates: vocabulary.predicates.clone(), tasks: Vec::new() }
    }

    /// A pair's predicates share one arrow. The task's score, by which Label Studio can sort, is the mean of `confidences`.
    pub fn add(&mut self, scene: &Scene, vocabulary: &Vocabulary, confidences: &[f64]) {
        let ([labels, image, key], [width, height]) = (&self.project.names, scene.size.unwrap_or([1, 1]));
        let percent = |pixels: f32, side: u32| 100.0 * f64::from(pixels) / f64::from(side);
        let mut result = Vec::new();
        for (number, object) in scene.objects.iter().enumerate() {
            let (bbox, class) = (object.bbox, &vocabulary.classes[object.label as usize]);
            self.classes.insert(class.clone());
            let value = json!({
                "x": percent(bbox.x1, width), "y": percent(bbox.y1, height),
                "width": percent(bbox.width(), width), "height": percent(bbox.height(), height),
                "rotation": 0, "rectanglelabels": [class],
            });
            let region = result.push_mut(json!({
                "id": format!("box{number}"), "type": "rectanglelabels", "from_name": labels, "to_name": image,
                "original_width": width, "original_height": height, "image_rotation": 0, "value": value,
            }));
            object.score.into_iter().for_each(|score| region["score"] = json!(score));
        }
        let mut arrows: IndexMap<[u32; 2], Vec<&String>> = IndexMap::new();
        for relation in &scene.relations {
            let predicate = &vocabulary.predicates[relation.predicate as usize];
            arrows.entry([relation.subject, relation.object]).or_default().push(predicate);
        }
        result.extend(arrows.into_iter().map(|(ends, labels)| {
            let [from, to] = ends.map(|end| format!("box{end}"));
            json!({"type": "relation", "from_id": from, "to_id": to, "direction": "right", "labels": labels})
        }));
        let path = scene.image.trim_start_matches("./").trim_start_matches('/');
        let address = format!("{}{}", self.project.prefix, utf8_percent_encode(path, ESCAPED));
        let score = confidences.iter().fold(0.0, |sum, one| sum + one) / confidences.len().max(1) as f64;
        let prediction = json!({"model_version": self.model, "score": score, "result": result});
        self.tasks.push(json!({"data": {key: address}, "predictions": [prediction]}));
    }

    /// Writes the tasks to `path`, and the labelling interface to `interface`.
    pub fn write(&self, path: &Path, interface: &Path) -> Result<()> {
        let [labels, image, key] = &self.project.names;
        let classes = Vec::from_iter(self.classes.iter().cloned());
        let values = minijinja::context! { labels, image, key, classes, predicates => self.predicates.clone() };
        let page = minijinja::Environment::new().render_named_str("interface.xml", INTERFACE, values).at(interface)?;
        store::export(path, |file| {
            let mut file = BufWriter::new(file);
            serde_json::to_writer(&mut file, &self.tasks)?;
            file.flush()
        })?;
        store::export(interface, |mut file| writeln!(file, "{page}"))
    }
}
