//! Neural Motifs (Zellers et al., CVPR 2018): objects take their context from two bidirectional LSTMs.

use tch::Tensor;

use crate::batch::Sampling;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs};
use crate::model::inputs::PairInputs;
use crate::model::parts::{Predictor, SequenceContext, Sizes, from_one_softmax, sized_settings};
use crate::model::{Builder, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "motifs",
        settings: sized_settings!(),
        recipes: &[("motifs", include_str!("../../../configs/motifs.toml"))],
    },
    configure: |head, layout| Ok(Box::new(Spec(Sizes::read(head, layout)?))),
};

struct Spec(Sizes);

struct Motifs {
    context: SequenceContext,
    predictor: Predictor,
}

impl HeadSpec for Spec {
    fn sampling(&self) -> Sampling {
        Sizes::SAMPLING
    }

    fn needs(&self) -> Needs {
        Sizes::NEEDS
    }

    fn footprint(&self) -> Footprint {
        self.0.footprint(60)
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head> {
        let context = SequenceContext::new(builder, &self.0, spec);
        Box::new(Motifs { context, predictor: Predictor::new(builder, &self.0, false) })
    }
}

impl Head for Motifs {
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        self.predictor.pair_values(pairs)
    }

    fn encode(&self, objects: &Objects) -> Vec<Tensor> {
        let (inputs, orders) = (self.context.input.forward(objects), SequenceContext::orders(objects));
        let c = self.context.object_context(&inputs.z, &orders, objects);
        let d = self.context.edge_context(&inputs.again, &c, &orders, objects);
        self.predictor.encode(&self.predictor.pair.roles(&d), objects)
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        from_one_softmax(&self.predictor.logits(&mut encoded.iter(), pairs))
    }
}
