//! What a head must provide. Nothing outside a head's own file knows which one it is dealing with.

use tch::Tensor;

use super::inputs::{PairInputs, split};
use super::{Builder, ModelSpec};
use crate::batch::Sampling;
use crate::cache::Layout;
use crate::error::Result;
use crate::settings::{self, Declaration};

/// A head's entry in the list of heads.
pub(crate) struct HeadType {
    pub declaration: Declaration,
    /// From the `[head]` settings and the cache's columns.
    pub configure: fn(&settings::Head, Layout) -> Result<Box<dyn HeadSpec>>,
}

/// A head with its settings, but without tensors, so that any thread may ask it.
pub(crate) trait HeadSpec: Send + Sync {
    fn sampling(&self) -> Sampling {
        Sampling::default()
    }

    fn needs(&self) -> Needs;

    fn footprint(&self) -> Footprint;

    /// Whether a change to this key of `[head]` makes a run's weights useless to start another from.
    fn shapes_weights(&self, key: &str) -> bool {
        key != "dropout"
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head>;
}

/// The inputs that are read or computed only for a head that asks for them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub grid: bool,
    pub prior: bool,
}

/// Roughly how many f32 values the head's layers hold during a training step, for each of these.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub pair: usize,
    pub object: usize,
    pub image: usize,
}

/// A head on the device. One call never mixes annotated objects with detections.
pub(crate) trait Head: Send {
    /// What [`Head::relate`] wants of each pair that depends on no weight. Each tensor has the same number of
    /// rows for every pair, in their order.
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor>;

    /// Whatever [`Head::relate`] needs of the objects.
    fn encode(&self, objects: &Objects) -> Vec<Tensor>;

    /// `[pairs, 1 + predicates]`: the logit that a pair is related, for a sigmoid, then each predicate's if it is,
    /// for a softmax. A pair's row must not depend on which other pairs are asked about.
    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor;
}

/// One set of some images' objects.
pub(crate) struct Objects {
    /// `[objects, width]`, standardised, if the cache has features.
    pub features: Option<Tensor>,
    /// `[objects]`
    pub labels: Tensor,
    /// `[images × cells, grid width]`, if the head needs it and the cache has it.
    pub grid: Option<Tensor>,
    /// `[objects]`, in training.
    pub dropout_masks: Option<Tensor>,
}

/// Some pairs among [`Objects`].
pub(crate) struct Pairs {
    /// These pairs' rows of what [`Head::pair_values`] gave.
    pub values: Vec<Tensor>,
    /// `[pairs]`, in training.
    pub dropout_masks: Option<Tensor>,
}

impl Pairs {
    /// Views of consecutive runs of so many pairs each.
    pub fn split(&self, sizes: &[usize]) -> Vec<Self> {
        let pairs: usize = sizes.iter().sum();
        let rows =
            |values: &Tensor| Vec::from_iter(sizes.iter().map(|size| size * (values.size()[0] as usize / pairs)));
        let mut values: Vec<_> = self.values.iter().map(|values| split(Some(values), &rows(values))).collect();
        let mut masks = split(self.dropout_masks.as_ref(), sizes);
        let next =
            |_| Self { values: values.iter_mut().filter_map(Iterator::next).collect(), dropout_masks: masks.next() };
        sizes.iter().map(next).collect()
    }
}
