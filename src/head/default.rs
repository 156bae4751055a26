//! The default head: two layers over a pair's geometry and its objects' encodings, added to the frequency prior.

use tch::Tensor;

use super::layers::{Dropout, Linear};
use super::parameters::{Builder, Group, Init, Side};
use super::{Blueprint, Head, Objects, Pairs};
use crate::device::upload;
use crate::scene::Vocabulary;

/// Features have many values and labels are few, so they are let in slowly.
const FEATURE_GAIN: f64 = 0.1;

/// The network is shown the classes too, so the prior at full strength would count them twice.
const PRIOR_WEIGHT: f64 = 0.3;

pub(super) struct DefaultHead {
    classes: Tensor,
    /// `[classes, embedding width]` from the detector's text tower, which lets a rare class borrow from those that
    /// mean much the same, and its projection.
    prompts: Option<(Tensor, Linear)>,
    features: Option<Linear>,
    object_dropout: Dropout,
    roles: [Linear; 2],
    geometry: Option<Linear>,
    middle: Linear,
    dropouts: [Dropout; 2],
    out: Linear,
}

/// Each class's prompt, centred and scaled; zeros for a class that has none.
fn prompts(blueprint: &Blueprint, device: tch::Device) -> Option<Tensor> {
    let layer = blueprint.class_layer.as_ref().filter(|layer| layer.embeddings.columns > 0)?;
    let width = layer.embeddings.columns;
    let rows = Vocabulary::match_names(&blueprint.vocabulary.classes, &layer.labels).into_iter().flat_map(|place| {
        let Some(place) = place else { return vec![0.0; width] };
        let embedding = layer.embeddings.values[place as usize * width..].iter();
        let centred: Vec<f32> =
            embedding.zip(&blueprint.scaling.prompt_mean).map(|(value, mean)| value - mean).collect();
        let spread = (centred.iter().map(|value| value * value).sum::<f32>() / width as f32).sqrt().max(1e-9);
        centred.into_iter().map(|value| 0.4 * value / spread).collect()
    });
    Some(upload(&Vec::from_iter(rows), &[-1, width as i64], device))
}

impl DefaultHead {
    pub fn new(builder: &mut Builder, blueprint: &Blueprint) -> Self {
        let (settings, features, values) = (&blueprint.settings.head, blueprint.layout.width, blueprint.pair_width());
        let narrow = settings.width / 2;
        let (wide, embedding) = (Side::Plain(settings.width), Side::Plain(narrow));
        let projection =
            |builder: &mut Builder| Linear::new(builder, "prompts", blueprint.scaling.prompt_mean.len(), embedding);
        Self {
            classes: builder.add("classes", &[Side::Classes, embedding], Init::Within(0.17), Group::Weights),
            prompts: prompts(blueprint, builder.device).map(|prompts| (prompts, projection(builder))),
            features: (features > 0).then(|| Linear::new(builder, "features", features, embedding)),
            object_dropout: Dropout::new(builder, "objects", narrow, settings.dropout * 2.0 / 3.0),
            roles: ["subject", "object"].map(|role| Linear::new(builder, role, narrow, wide)),
            geometry: (values > 0).then(|| Linear::new(builder, "geometry", values, wide)),
            middle: Linear::new(builder, "middle", settings.width, wide),
            dropouts: ["first", "second"].map(|name| Dropout::new(builder, name, settings.width, settings.dropout)),
            out: Linear::zeroed(builder, "out", settings.width, Side::NoneAndPredicates),
        }
    }
}

impl Head for DefaultHead {
    fn encode(&self, objects: &Objects, labels: &Tensor) -> Vec<Tensor> {
        let mut embedded = self.classes.index_select(0, labels);
        if let Some((prompts, project)) = &self.prompts {
            embedded += project.forward(&prompts.index_select(0, labels));
        }
        if let Some(project) = &self.features {
            embedded += project.forward(&objects.standard) * FEATURE_GAIN;
        }
        let embedded = self.object_dropout.forward(embedded, objects.noise.as_ref());
        self.roles.iter().map(|role| role.forward(&embedded)).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let mut x = encoded[0].index_select(0, &pairs.subjects) + encoded[1].index_select(0, &pairs.objects);
        if let Some(geometry) = &self.geometry {
            x += geometry.forward(&pairs.values);
        }
        let x = self.dropouts[0].forward(x.silu(), pairs.noise.as_ref());
        let x = self.dropouts[1].forward(self.middle.forward(&x).silu(), pairs.noise.as_ref());
        let start = pairs.prior.log() * PRIOR_WEIGHT;
        // Relatedness starts from the fact that most pairs are not.
        let _ = start.select(1, 0).fill_(-1.5);
        self.out.forward(&x) + start
    }
}
