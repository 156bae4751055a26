//! The prior alone.

use tch::Tensor;

use super::{Head, Objects, Pairs};

pub(super) struct Frequency;

impl Head for Frequency {
    fn encode(&self, _: &Objects, _: &Tensor) -> Vec<Tensor> {
        Vec::new()
    }

    fn relate(&self, _: &[Tensor], pairs: &Pairs) -> Tensor {
        let predicates = pairs.prior.size()[1] - 1;
        Tensor::cat(&[pairs.prior.narrow(1, 0, 1).logit(None), pairs.prior.narrow(1, 1, predicates).log()], 1)
    }
}
