//! State that a head keeps without learning it.

use tch::{Kind, Tensor};

use crate::model::parameters::Init;
use crate::model::{Axis, Builder, Group};

/// Running means of some rows of values.
///
/// They are stored as weights, and what a step has seen travels as their gradient. So they change once a step however
/// it is divided, and are saved, resumed and carried over with the rest.
pub(in crate::model) struct RunningMeans {
    /// `[rows, width + 1]`: each one's sums, then its count.
    totals: Tensor,
}

impl RunningMeans {
    pub fn new(builder: &mut Builder, name: &str, rows: Axis, width: usize) -> Self {
        Self { totals: builder.add(name, &[rows, Axis::Plain(width + 1)], Init::Constant(0.0), Group::Means) }
    }

    /// Adds `[n, width]` values to the rows that `[n, rows]` weights say. The result is 0, and must be added to a loss.
    pub fn observe(&self, values: &Tensor, weights: &Tensor) -> Tensor {
        let seen = weights.tr().mm(&values.detach().to_kind(Kind::Float).pad([0, 1], "constant", 1.0));
        let carrier = (&self.totals * seen).sum(None);
        &carrier - carrier.detach()
    }

    /// `[rows, width]`, with zeros where nothing has been seen.
    pub fn means(&self) -> Tensor {
        let totals = self.totals.detach();
        totals.slice(1, 0, -1, 1) / totals.slice(1, -1, None, 1).clamp_min(1e-30)
    }

    /// `[rows, 1]`
    pub fn has_seen(&self) -> Tensor {
        self.totals.detach().slice(1, -1, None, 1).gt(1e-20)
    }
}
