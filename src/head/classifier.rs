//! The object classifier that every head shares. It corrects the detector's own class logits, and judges whether a
//! detection stands for something that would have been annotated.

use tch::{Kind, Tensor};

use super::layers::{Dropout, Linear};
use super::objects::{CANDIDATE, OBJECT};
use super::parameters::{Builder, Group, Init, Side};
use super::{Blueprint, Graph, Objects, detections, geometry};
use crate::class_layer::Classifier;
use crate::device::{download, upload};
use crate::scene::Vocabulary;

const KEEP_WIDTH: usize = 64;

pub(crate) struct ObjectClassifier {
    detector: Option<Detector>,
    /// `[classes, width]`
    by_feature: Tensor,
    /// Sets how fast `by_feature` learns: slowly, where it only corrects a detector that knows every class.
    feature_gain: f64,
    /// `[classes, OBJECT]`, and `[OBJECT]` gains for it.
    by_box: Tensor,
    box_gains: Tensor,
    keep_in: Linear,
    /// `[1 + classes, KEEP_WIDTH]`, by the detector's label.
    keep_label: Tensor,
    keep_dropout: Dropout,
    keep_out: Linear,
}

/// The detector's class layer, with each of our classes' place in it.
struct Detector {
    layer: Classifier,
    /// `[classes]`; any place for a class that the detector does not know.
    columns: Tensor,
    /// `[classes]`; 0 for such a class, which leaves it the mean logit.
    known: Tensor,
    /// `[1, 2]`: how far to trust the logits, as an extra for detections and for all boxes.
    trust: Tensor,
}

impl ObjectClassifier {
    pub(super) fn new(builder: &mut Builder, blueprint: &Blueprint) -> Self {
        let device = builder.device;
        let mut zeros = |name, sides: &[Side]| {
            builder.add(&format!("classifier.{name}"), sides, Init::Constant(0.0), Group::Classifier)
        };
        let layer = blueprint.class_layer.as_ref().filter(|layer| !layer.labels.is_empty());
        let places = Vocabulary::match_names(&blueprint.vocabulary.classes, layer.map_or(&[], |layer| &layer.labels));
        let detector = layer.map(|layer| Detector {
            layer: Classifier::new(layer, device),
            columns: upload(&Vec::from_iter(places.iter().map(|place| i64::from(place.unwrap_or(0)))), &[-1], device),
            known: upload(&Vec::from_iter(places.iter().map(|place| f32::from(place.is_some()))), &[-1], device),
            trust: zeros("trust", &[Side::Plain(1), Side::Plain(2)]),
        });
        Self {
            detector,
            by_feature: zeros("by_feature", &[Side::Classes, Side::Plain(blueprint.layout.width)]),
            feature_gain: if 10 * places.iter().flatten().count() >= 9 * places.len() { 0.0175 } else { 0.1 },
            by_box: zeros("by_box", &[Side::Classes, Side::Plain(OBJECT)]),
            box_gains: upload(&[&[0.5f32; geometry::BOX][..], &[3.0, 3.0]].concat(), &[-1], device),
            keep_label: zeros("keep_label", &[Side::UnknownAndClasses, Side::Plain(KEEP_WIDTH)]),
            keep_in: Linear::in_group(
                builder,
                "classifier.keep_in",
                CANDIDATE,
                Side::Plain(KEEP_WIDTH),
                Group::Classifier,
            ),
            keep_dropout: Dropout::new(builder, "keep", KEEP_WIDTH, blueprint.settings.head.dropout * 2.0 / 3.0),
            keep_out: Linear::in_group(builder, "classifier.keep_out", KEEP_WIDTH, Side::Plain(1), Group::Classifier),
        }
    }

    /// `[objects, classes]`
    pub fn class_logits(&self, objects: &Objects) -> Tensor {
        let none = None::<Tensor>;
        let by_box = (&objects.values * &self.box_gains).linear(&self.by_box, none.as_ref());
        let learned = objects.standard.linear(&self.by_feature, none.as_ref()) * self.feature_gain + by_box;
        let Some(Detector { layer, columns, known, trust }) = &self.detector else { return learned };
        let logits = layer.logits(&objects.features);
        let logits = (&logits - logits.mean_dim(1, true, None)).index_select(1, columns) * known;
        learned.addcmul(&logits, &(objects.values.narrow(1, geometry::BOX as i64, 2).linear(trust, none) * 3.0 + 2.0))
    }

    /// `[candidates]`: the logit that a detection stands for a true object.
    pub fn keep_logits(&self, objects: &Objects) -> Tensor {
        let hidden =
            self.keep_in.forward(&objects.candidates) + self.keep_label.index_select(0, &objects.candidate_labels);
        self.keep_out.forward(&self.keep_dropout.forward(hidden.silu(), objects.candidate_noise.as_ref())).view([-1])
            - 1.5
    }

    /// Each graph's objects' scores and labels. A graph is all annotated boxes, or all of an image's detections.
    pub fn label(&self, objects: &Objects, graphs: &[Graph]) -> Vec<Vec<(f32, u32)>> {
        let mut scores = self.class_logits(objects).softmax(1, Kind::Float);
        let detected = objects.candidates.size()[0] > 0;
        if detected {
            scores *= self.keep_logits(objects).sigmoid().unsqueeze(1);
        }
        let (classes, mut scores) = (scores.size()[1] as usize, download::<f32>(&scores));
        let mut rest = scores.as_mut_slice();
        let label = |graph: &Graph| {
            let scores = rest.split_off_mut(..graph.len() * classes).expect("the graphs are those of the objects");
            if detected {
                detections::relabel(scores, &graph.boxes)
            } else {
                scores.chunks(classes).map(detections::best).collect()
            }
        };
        graphs.iter().map(label).collect()
    }
}
