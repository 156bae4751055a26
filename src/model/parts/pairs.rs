//! What is known of a pair: its two objects' encodings, its union, and the frequency of its classes' predicates.
//!
//! Each part adds its own to the lists of [`crate::model::Head::pair_values`] and of `encode`, and takes them from
//! those lists again in the same order.

use std::slice::Iter;

use tch::{Kind, Tensor};

use super::{FEATURE_GAIN, Sizes};
use crate::cache::Layout;
use crate::model::inputs::{Edges, PairGeometry, PairInputs};
use crate::model::layers::{Dropout, Embedding, Linear, Mlp, sum_rows};
use crate::model::parameters::Init;
use crate::model::{Axis, Builder, Group, Objects, Pairs};

pub(in crate::model) trait Next<'a> {
    fn take_next(&mut self) -> &'a Tensor;
}

impl<'a> Next<'a> for Iter<'a, Tensor> {
    fn take_next(&mut self) -> &'a Tensor {
        self.next().expect("the same head made the list")
    }
}

/// From logits for one softmax, with "no relation" first, to the same probabilities as a head gives them.
pub(crate) fn from_one_softmax(logits: &Tensor) -> Tensor {
    let predicates = logits.narrow(1, 1, logits.size()[1] - 1);
    Tensor::cat(&[predicates.logsumexp(1, true) - logits.narrow(1, 0, 1), predicates], 1)
}

/// `[pairs, cells]`: the share of each pair's union box that lies in each cell of the grid.
pub(in crate::model) fn union_shares(edges: &Edges, side: i64) -> Tensor {
    let [start, end] = edges.union().map(|edge| (edge * side).unsqueeze(2));
    let cells = Tensor::arange(side, (Kind::Float, start.device()));
    let shares = (end.minimum(&(&cells + 1.0)) - start.maximum(&cells)).relu() / (end - start).clamp_min(1e-6);
    (shares.get(1).unsqueeze(2) * shares.get(0).unsqueeze(1)).flatten(1, 2).contiguous()
}

/// `[pairs × cells]` each: the rows of the pairs' grids, and their shares of the union box, as [`sum_rows`] takes them.
pub(in crate::model) fn union_cells(images: &Tensor, edges: &Edges, side: i64) -> [Tensor; 2] {
    let rows = (images * side.pow(2)).unsqueeze(1) + Tensor::arange(side.pow(2), (Kind::Int64, images.device()));
    [rows.view(-1), union_shares(edges, side).view(-1)]
}

/// u: the grid's mean under the union box, and the pair's geometry, where the papers draw the two boxes as masks.
pub(in crate::model) struct Union {
    grid: Option<(Linear, i64)>,
    geometry: Option<(PairGeometry, Mlp)>,
    /// What it is where there is neither.
    constant: Option<Tensor>,
}

impl Union {
    pub fn new(builder: &mut Builder, width: usize, spatial: bool, layout: Layout) -> Self {
        let grid =
            (layout.grid_side > 0).then(|| Linear::new(builder, "union.grid", layout.grid_width, Axis::Plain(width)));
        let geometry = spatial.then(|| Mlp::new(builder, "union.geometry", [PairGeometry::WIDTH, width, width]));
        Self {
            constant: (grid.is_none() && !spatial)
                .then(|| Tensor::ones([1, width as i64], (Kind::Float, builder.device))),
            grid: grid.map(|grid| (grid.times(FEATURE_GAIN), layout.grid_side as i64)),
            geometry: geometry.map(|layers| (PairGeometry::new(builder.device), layers)),
        }
    }

    pub fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        let cells = self
            .grid
            .iter()
            .zip(&pairs.images)
            .flat_map(|((_, side), images)| union_cells(images, &pairs.edges(), *side));
        cells.chain(self.geometry.iter().map(|(geometry, _)| geometry.describe(pairs))).collect()
    }

    /// Pooling is linear, so the grid is projected once an image and not once a pair.
    pub fn encode(&self, objects: &Objects) -> Option<Tensor> {
        self.grid.as_ref().zip(objects.grid.as_ref()).map(|((project, _), grid)| project.forward(grid))
    }

    /// `[pairs, width]`, or one row for all.
    pub fn forward(&self, encoded: &mut Iter<Tensor>, values: &mut Iter<Tensor>) -> Tensor {
        let pooled = |(_, side): &(_, i64)| {
            sum_rows(encoded.take_next(), values.take_next(), side.pow(2), Some(values.take_next()))
        };
        let pooled = self.grid.as_ref().map(pooled);
        let drawn = self.geometry.as_ref().map(|(_, layers)| layers.forward(values.take_next()));
        let constant = self.constant.as_ref().map(Tensor::shallow_clone);
        [pooled, drawn, constant].into_iter().flatten().reduce(|a, b| a + b).expect("it has one of the three").relu()
    }
}

/// B: the logarithms of the prior, and a table of corrections that starts at 0. The papers start the table from the
/// counts themselves, which on a small dataset hold each training image's own answer.
pub(in crate::model) struct FrequencyBias {
    table: Embedding,
    weight: f64,
}

impl FrequencyBias {
    pub fn new(builder: &mut Builder, weight: f64) -> Self {
        let axes = [Axis::ClassPairs, Axis::NoneAndPredicates];
        Self { table: Embedding::new(builder, "frequency", axes, Init::Constant(0.0), Group::Biases), weight }
    }

    pub fn pair_values(&self, pairs: &PairInputs) -> [Tensor; 2] {
        let related = pairs.prior().related().unsqueeze(1);
        let chances = Tensor::cat(&[1.0 - &related, related * &pairs.prior().predicates], 1);
        // Only classes that training relates have a row of their own, so it must not give a training pair away.
        [&pairs.class_pairs * pairs.prior().is_seen(), chances.log() * self.weight]
    }

    pub fn forward(&self, values: &mut Iter<Tensor>) -> Tensor {
        self.table.forward(values.take_next()) + values.take_next()
    }
}

/// q = L[d_s; d_o], where one layer splits an object's context d into those two.
pub(in crate::model) struct PairEncoder {
    split: Linear,
    halves: [Linear; 2],
    /// Whether a ReLU follows the split.
    rectified: bool,
}

impl PairEncoder {
    pub fn new(builder: &mut Builder, sizes: &Sizes, rectified: bool) -> Self {
        let split = Linear::new(builder, "split", sizes.width, Axis::Plain(2 * sizes.width));
        Self { split, halves: Self::halves(builder, "pair", sizes.width, Axis::Plain(sizes.pair)), rectified }
    }

    /// A layer over [d_s; d_o], as one for each. Each is then applied once an object.
    pub fn halves(builder: &mut Builder, name: &str, width: usize, outputs: Axis) -> [Linear; 2] {
        ["subject", "object"].map(|role| Linear::new(builder, &format!("{name}.{role}"), width, outputs))
    }

    pub fn roles(&self, d: &Tensor) -> Vec<Tensor> {
        let roles = self.split.forward(d);
        if self.rectified { roles.relu() } else { roles }.chunk(2, 1)
    }

    /// `[2 × objects, outputs]`: each object as a subject, then as an object. The sum of a pair's two rows is the layer's.
    pub fn apply(halves: &[Linear; 2], roles: &[Tensor]) -> Tensor {
        Tensor::stack(&[0, 1].map(|role| halves[role].forward(&roles[role])), 1).flatten(0, 1)
    }

    pub fn encode(&self, roles: &[Tensor]) -> Tensor {
        Self::apply(&self.halves, roles)
    }
}

/// The logits L(q ⊙ u) + B, which Motifs, VCTree and the Transformer share.
pub(in crate::model) struct Predictor {
    pub pair: PairEncoder,
    union: Union,
    dropout: Dropout,
    out: Linear,
    frequency: FrequencyBias,
}

impl Predictor {
    pub fn new(builder: &mut Builder, sizes: &Sizes, rectified: bool) -> Self {
        Self {
            pair: PairEncoder::new(builder, sizes, rectified),
            union: Union::new(builder, sizes.pair, sizes.spatial, sizes.layout),
            dropout: Dropout::new(builder, "pair", sizes.pair, sizes.dropout),
            out: Linear::new(builder, "out", sizes.pair, Axis::NoneAndPredicates),
            frequency: FrequencyBias::new(builder, sizes.prior_weight),
        }
    }

    /// The first is the pairs' rows of [`PairEncoder::apply`].
    pub fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        [pairs.role_rows()]
            .into_iter()
            .chain(self.union.pair_values(pairs))
            .chain(self.frequency.pair_values(pairs))
            .collect()
    }

    pub fn encode(&self, roles: &[Tensor], objects: &Objects) -> Vec<Tensor> {
        [self.pair.encode(roles)].into_iter().chain(self.union.encode(objects)).collect()
    }

    /// For one softmax.
    pub fn logits(&self, encoded: &mut Iter<Tensor>, pairs: &Pairs) -> Tensor {
        let values = &mut pairs.values.iter();
        let q = sum_rows(encoded.take_next(), values.take_next(), 2, None);
        let both = self.dropout.forward(q * self.union.forward(encoded, values), pairs.dropout_masks.as_ref());
        self.out.add_to(&self.frequency.forward(values), &both)
    }
}
