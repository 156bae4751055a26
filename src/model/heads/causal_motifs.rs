//! Motifs with three branches that are summed: context K, union V and frequency B (Tang et al., CVPR 2020).
//!
//! The total direct effect is its logits less those of an average pair in the same company. V and B cancel in that.

use tch::{Kind, Tensor};

use crate::batch::Sampling;
use crate::device::upload;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs, Outcome};
use crate::model::inputs::{Edges, PairInputs};
use crate::model::layers::{Dropout, Linear, Mlp, sum_rows};
use crate::model::parts::{
    FrequencyBias, Next, PairEncoder, RunningMeans, SequenceContext, Sizes, Union, from_one_softmax, sized_settings,
};
use crate::model::{Axis, Builder, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "causal_motifs",
        settings: sized_settings!(),
        recipes: &[
            ("motifs_tde", include_str!("../../../configs/motifs_tde.toml")),
            ("causal_motifs", include_str!("../../../configs/causal_motifs.toml")),
        ],
    },
    configure: |head, layout| Ok(Box::new(Spec(Sizes::read(head, layout)?))),
};

/// Values in y.
const BOXES: usize = 32;

struct Spec(Sizes);

struct CausalMotifs {
    context: SequenceContext,
    pair: PairEncoder,
    /// G
    gate: Option<Mlp>,
    union: Union,
    frequency: FrequencyBias,
    dropouts: [Dropout; 2],
    context_out: Linear,
    union_out: Linear,
    /// Of [e₂; x] and of y.
    mean_object: RunningMeans,
    mean_boxes: RunningMeans,
}

impl HeadSpec for Spec {
    fn sampling(&self) -> Sampling {
        Sizes::SAMPLING
    }

    fn needs(&self) -> Needs {
        Sizes::NEEDS
    }

    fn footprint(&self) -> Footprint {
        let usual = self.0.footprint(60);
        Footprint { pair: usual.pair + 6 * self.0.pair, ..usual }
    }

    fn loss_names(&self) -> &'static [&'static str] {
        &["context_branch", "union_branch", "frequency_branch"]
    }

    fn has_tde(&self) -> bool {
        true
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head> {
        let (sizes, context) = (&self.0, SequenceContext::new(builder, &self.0, spec));
        Box::new(CausalMotifs {
            pair: PairEncoder::new(builder, sizes, false),
            gate: sizes.spatial.then(|| Mlp::new(builder, "gate", [BOXES, sizes.width, sizes.pair])),
            union: Union::new(builder, sizes.pair, sizes.spatial, sizes.layout),
            frequency: FrequencyBias::new(builder, sizes.prior_weight),
            dropouts: ["pair", "union"].map(|name| Dropout::new(builder, name, sizes.pair, sizes.dropout)),
            context_out: Linear::new(builder, "context_out", sizes.pair, Axis::NoneAndPredicates),
            union_out: Linear::new(builder, "union_out", sizes.pair, Axis::NoneAndPredicates),
            mean_object: RunningMeans::new(builder, "mean_object", Axis::Plain(1), context.input.widths[1]),
            mean_boxes: RunningMeans::new(builder, "mean_boxes", Axis::Plain(1), BOXES),
            context,
        })
    }
}

/// y: the corners, centre and sides of the subject, the object, their union and their intersection, from -2 to 2.
fn boxes(edges: &Edges) -> Tensor {
    let (Edges { s1, s2, o1, o2 }, [u1, u2]) = (edges, edges.union());
    let (i1, i2) = (s1.maximum(o1), s2.minimum(o2));
    let meets = i2.gt_tensor(&i1).all_dim(0, true);
    let describe =
        |(start, end): (&Tensor, &Tensor)| Tensor::cat(&[start, end, &((start + end) / 2.0), &(end - start)], 0);
    let all = [(s1, s2), (o1, o2), (&u1, &u2), (&(i1 * &meets), &(i2 * &meets))].map(describe);
    (Tensor::cat(&all, 0) * 4.0 - 2.0).tr()
}

impl CausalMotifs {
    fn context_logits(&self, objects: &Tensor, rows: &Tensor, y: &Tensor, pairs: &Pairs) -> Tensor {
        let q = sum_rows(objects, rows, 2, None).relu();
        let gated = self.gate.iter().fold(q, |q, gate| q * gate.forward(y).relu_());
        self.context_out.forward(&self.dropouts[0].forward(gated, pairs.dropout_masks.as_ref()))
    }
}

impl Head for CausalMotifs {
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        let own = [pairs.role_rows(), boxes(&pairs.edges())];
        own.into_iter().chain(self.union.pair_values(pairs)).chain(self.frequency.pair_values(pairs)).collect()
    }

    /// The objects' parts of q, and [e₂; x]. Then come the union's grid, or those parts of the counterfactual q.
    fn encode(&self, objects: &Objects) -> Vec<Tensor> {
        let (inputs, orders) = (self.context.input.forward(objects), SequenceContext::orders(objects));
        let c = self.context.object_context(&inputs.z, &orders, objects);
        let encode = |again: &Tensor| {
            self.pair.encode(&self.pair.roles(&self.context.edge_context(again, &c, &orders, objects)))
        };
        let last = match objects.tde {
            true => Some(encode(&self.mean_object.means().expand_as(&inputs.again))),
            false => self.union.encode(objects),
        };
        [encode(&inputs.again), inputs.again.detach()].into_iter().chain(last).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let values = &mut pairs.values.iter();
        let (rows, y) = (values.take_next(), values.take_next());
        let k = self.context_logits(&encoded[0], rows, y, pairs);
        if pairs.tde {
            return from_one_softmax(&(k - self.context_logits(&encoded[2], rows, &self.mean_boxes.means(), pairs)));
        }
        let u = self.union.forward(&mut encoded[2..].iter(), values).expand([y.size()[0], -1], false);
        let v = self.union_out.forward(&self.dropouts[1].forward(u, pairs.dropout_masks.as_ref()));
        let b = self.frequency.forward(values);
        let logits = from_one_softmax(&(&k + &v + &b));
        if pairs.dropout_masks.is_some() { Tensor::cat(&[&logits, &k, &v, &b, y], 1) } else { logits }
    }

    fn losses(&self, outcome: &Outcome) -> Vec<Option<Tensor>> {
        let Some(pairs) = &outcome.pairs else { return Vec::new() };
        let (slots, device) = (pairs.targets.size()[1], pairs.targets.device());
        let columns = pairs.columns.split_with_sizes([slots, slots, slots, BOXES as i64], 1);
        let mut seen =
            self.mean_boxes.observe(&columns[3], &Tensor::ones([columns[3].size()[0], 1], (Kind::Float, device)));
        for (objects, encoded) in &outcome.sets {
            let counts =
                objects.images.iter().flat_map(|image| vec![f32::from(image.related.is_some()); image.boxes.len()]);
            seen += self.mean_object.observe(&encoded[1], &upload(&Vec::from_iter(counts), &[-1, 1], device));
        }
        let [k, v, b] = [0, 1, 2].map(|branch| pairs.cross_entropy(&columns[branch]));
        vec![Some(k + seen), Some(v), Some(b)]
    }
}
