//! The object classifier that every head shares: a learned correction to the detector's own class logits.

use tch::{Kind, Tensor};

use super::layers::Linear;
use super::parameters::{Builder, Group, Init, Side};
use super::{Blueprint, Objects, geometry};
use crate::class_layer::Classifier;
use crate::device::upload;
use crate::scene::Vocabulary;

pub(crate) struct ObjectClassifier {
    detector: Option<Detector>,
    residual: Linear,
    scale: Tensor,
}

/// The detector's class layer, with each of our classes' place in it.
struct Detector {
    layer: Classifier,
    /// `[classes]`; any place for a class that the detector does not know.
    columns: Tensor,
    /// `[classes]`; 0 for such a class.
    known: Tensor,
}

impl ObjectClassifier {
    pub(super) fn new(builder: &mut Builder, blueprint: &Blueprint) -> Self {
        let detector = blueprint.class_layer.as_ref().filter(|layer| !layer.labels.is_empty()).map(|layer| {
            let places = Vocabulary::match_names(&blueprint.vocabulary.classes, &layer.labels);
            let columns: Vec<i64> = places.iter().map(|place| place.unwrap_or(0).into()).collect();
            let known: Vec<f32> = places.iter().map(|place| f32::from(place.is_some())).collect();
            Detector {
                layer: Classifier::new(layer, builder.device),
                columns: upload(&columns, &[-1], builder.device),
                known: upload(&known, &[-1], builder.device),
            }
        });
        let (width, zero) = (blueprint.layout.width, Init::Constant(0.0));
        Self {
            detector,
            residual: Linear::with(
                builder,
                "classifier.residual",
                width,
                Side::BackgroundAndClasses,
                zero,
                Group::Classifier,
            ),
            scale: builder.add("classifier.scale", &[Side::Plain(1)], Init::Constant(2.0), Group::Biases),
        }
    }

    /// `[objects, 1 + classes]`, background first. An annotated box is never background.
    pub fn logits(&self, objects: &Objects) -> Tensor {
        let features = objects.features.layer_norm([objects.features.size()[1]], None::<Tensor>, None, 1e-5, false);
        let mut logits = self.residual.forward(&(features * 0.05));
        if let Some(Detector { layer, columns, known }) = &self.detector {
            let own = layer.logits(&objects.features);
            let own = (&own - own.mean_dim(1, true, None)).index_select(1, columns) * known;
            logits = logits + (own * &self.scale).constant_pad_nd([1, 0]);
        }
        let annotated: Tensor = 1.0 - objects.values.narrow(1, geometry::BOX as i64, 1);
        logits + (annotated * -1e4 + 8.0).constant_pad_nd([0, self.classes()])
    }

    fn classes(&self) -> i64 {
        self.residual.outputs() - 1
    }

    /// Each object's score and label.
    pub fn label(&self, objects: &Objects) -> (Tensor, Tensor) {
        self.logits(objects).softmax(1, Kind::Float).narrow(1, 1, self.classes()).max_dim(1, false)
    }
}
