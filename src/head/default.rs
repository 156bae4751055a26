//! The default head: a small network over two objects' classes, features and geometry, added to the prior.

use tch::Tensor;

use super::layers::{Dropout, Linear};
use super::parameters::{Builder, Group, Init, Side};
use super::{Blueprint, Head, Objects, Pairs};

/// Values that stand for an object.
const EMBEDDING: usize = 64;

pub(super) struct DefaultHead {
    classes: Tensor,
    features: Option<Linear>,
    object_dropout: Dropout,
    roles: [Linear; 2],
    geometry: Option<Linear>,
    hidden: Linear,
    dropouts: [Dropout; 2],
    out: Linear,
}

impl DefaultHead {
    pub fn new(builder: &mut Builder, blueprint: &Blueprint) -> Self {
        let (settings, features, values) = (&blueprint.settings.head, blueprint.layout.width, blueprint.pair_width());
        let (wide, embedding) = (Side::Plain(settings.width), Side::Plain(EMBEDDING));
        Self {
            classes: builder.add("classes", &[Side::Classes, embedding], Init::Within(0.5), Group::Weights),
            features: (features > 0).then(|| Linear::new(builder, "features", features, embedding)),
            object_dropout: Dropout::new(builder, "objects", EMBEDDING, settings.dropout),
            roles: ["subject", "object"].map(|role| Linear::new(builder, role, EMBEDDING, wide)),
            geometry: (values > 0).then(|| Linear::new(builder, "geometry", values, wide)),
            hidden: Linear::new(builder, "hidden", settings.width, wide),
            dropouts: ["first", "second"].map(|name| Dropout::new(builder, name, settings.width, settings.dropout)),
            out: Linear::zeroed(builder, "out", settings.width, Side::NoneAndPredicates),
        }
    }
}

impl Head for DefaultHead {
    fn encode(&self, objects: &Objects, labels: &Tensor) -> Vec<Tensor> {
        let mut embedded = self.classes.index_select(0, labels);
        if let Some(project) = &self.features {
            let features = objects.features.layer_norm([objects.features.size()[1]], None::<Tensor>, None, 1e-5, false);
            embedded = embedded + project.forward(&features) * 0.2;
        }
        let embedded = self.object_dropout.forward(embedded, objects.noise.as_ref());
        self.roles.iter().map(|role| role.forward(&embedded)).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let mut x = encoded[0].index_select(0, &pairs.subjects) + encoded[1].index_select(0, &pairs.objects);
        if let Some(geometry) = &self.geometry {
            x = x + geometry.forward(&pairs.values);
        }
        let x = self.dropouts[0].forward(x.silu(), pairs.noise.as_ref());
        let x = self.dropouts[1].forward(self.hidden.forward(&x).silu(), pairs.noise.as_ref());
        let prior = pairs.prior.narrow(1, 1, self.out.outputs() - 1).log() * 0.3;
        self.out.forward(&x) + prior.constant_pad_nd([1, 0])
    }
}
