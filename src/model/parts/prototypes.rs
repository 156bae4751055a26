//! The losses that keep predicates' prototypes apart, and pairs near their own.

use tch::{Kind, Tensor};

/// A pair is set against so many wrong prototypes.
const WRONG: i64 = 10;

const FAR: f64 = 1e9;

pub(in crate::model) fn unit(rows: &Tensor) -> Tensor {
    let rows = rows.to_kind(Kind::Float);
    &rows * (rows.square().sum_dim_intlist(1, true, None) + 1e-12).rsqrt()
}

/// `[n, m]`, by a matrix product.
pub(in crate::model) fn squared_distances(a: &Tensor, b: &Tensor) -> Tensor {
    let [a, b] = [a, b].map(|rows| rows.to_kind(Kind::Float));
    let squares = |rows: &Tensor| rows.square().sum_dim_intlist(1, true, None);
    squares(&a) + squares(&b).tr() - a.mm(&b.tr()) * 2.0
}

/// How alike two sets of the same unit prototypes are: the sum of each one's norm of cosines, over their number squared.
pub(in crate::model) fn similarity(a: &Tensor, b: &Tensor) -> Tensor {
    a.mm(&b.tr()).norm_scalaropt_dim(2, [1], false).sum(None) / a.size()[0].pow(2) as f64
}

/// `[pairs, 1]`: the mean of each pair's least `[pairs, slots]` distances to the slots that are not its `targets`.
pub(in crate::model) fn nearest_wrong(distances: &Tensor, targets: &Tensor) -> Tensor {
    let (nearest, _) = (distances + targets * FAR).topk(WRONG.min(targets.size()[1] - 1), 1, false, false);
    let is_wrong = nearest.detach().lt(FAR / 2.0).to_kind(Kind::Float);
    (nearest * &is_wrong).sum_dim_intlist(1, true, None) / is_wrong.sum_dim_intlist(1, true, None)
}
