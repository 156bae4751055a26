//! The prior alone.

use tch::Tensor;

use crate::batch::Sampling;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs};
use crate::model::inputs::PairInputs;
use crate::model::{Builder, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "frequency",
        settings: "",
        recipes: &[("frequency", include_str!("../../../configs/frequency.toml"))],
    },
    configure: |_, _| Ok(Box::new(Frequency)),
};

struct Frequency;

impl HeadSpec for Frequency {
    fn sampling(&self) -> Sampling {
        Sampling { pairs: false, ..Default::default() }
    }

    fn needs(&self) -> Needs {
        Needs { prior: true, ..Default::default() }
    }

    fn footprint(&self) -> Footprint {
        Footprint::default()
    }

    fn build(&self, _: &mut Builder, _: &ModelSpec) -> Box<dyn Head> {
        Box::new(Self)
    }
}

impl Head for Frequency {
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        let prior = pairs.prior();
        vec![Tensor::cat(&[prior.related().logit(None).unsqueeze(1), prior.predicates.log()], 1)]
    }

    fn encode(&self, _: &Objects) -> Vec<Tensor> {
        Vec::new()
    }

    fn relate(&self, _: &[Tensor], pairs: &Pairs) -> Tensor {
        pairs.values[0].shallow_clone()
    }
}
