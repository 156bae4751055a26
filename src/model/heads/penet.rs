//! PE-Net (Zheng et al., CVPR 2023): a pair is matched with a prototype of each predicate, with no frequency table.

use tch::{Kind, Tensor};

use crate::batch::{Sampling, Weighting};
use crate::cache::Layout;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs, Outcome};
use crate::model::inputs::PairInputs;
use crate::model::layers::{Dropout, Linear, Mlp, Norm};
use crate::model::parameters::Init;
use crate::model::parts::{
    Appearance, ClassEmbedding, Next, Union, from_one_softmax, nearest_wrong, similarity, squared_distances, unit,
};
use crate::model::{Axis, Builder, Group, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "penet",
        settings: "embedding_width = 64",
        recipes: &[("penet", include_str!("../../../configs/penet.toml"))],
    },
    configure: |head, layout| {
        Ok(Box::new(Spec { width: head.width, embedding: head.size("embedding_width", 8192)?, layout }))
    },
};

/// The squared distance that prototypes keep from each other, and by which a pair is nearer its own than the wrong ones.
const PROTOTYPE_MARGIN: f64 = 7.0;
const PAIR_MARGIN: f64 = 1.0;

#[derive(Clone, Copy)]
struct Spec {
    width: usize,
    embedding: usize,
    layout: Layout,
}

/// R(v) = LayerNorm(v + dropout(ReLU(L v)))
struct Residual(Linear, Dropout, Norm);

impl Residual {
    fn new(builder: &mut Builder, name: &str, width: usize, dropout: f64) -> Self {
        let layer = Linear::new(builder, &format!("{name}.layer"), width, Axis::Plain(width));
        Self(layer, Dropout::new(builder, name, width, dropout), Norm::layer(builder, &format!("{name}.norm"), width))
    }

    fn forward(&self, v: &Tensor, masks: Option<&Tensor>) -> Tensor {
        self.2.forward(&(v + self.1.forward(self.0.forward(v).relu_(), masks)))
    }
}

/// The subject's or the object's: its class's prototype t, and a gate that lets its appearance add to that.
struct Role {
    prototype: Mlp,
    gate: Linear,
    residual: Residual,
}

struct PeNet {
    appearance: Appearance,
    classes: ClassEmbedding,
    /// h, from appearance to meaning.
    to_semantic: (Mlp, Dropout),
    roles: [Role; 2],
    union: Union,
    union_down: Mlp,
    gate: Linear,
    residual: Residual,
    /// Q
    project: (Dropout, Mlp),
    predicates: Tensor,
    predicate_prototype: Mlp,
    /// τ
    log_scale: Tensor,
}

impl HeadSpec for Spec {
    fn sampling(&self) -> Sampling {
        Sampling { weighting: Weighting::Mean, ..Sampling::default() }
    }

    fn needs(&self) -> Needs {
        Needs { grid: true, prior: false, images: true }
    }

    fn footprint(&self) -> Footprint {
        let cells = self.layout.grid_side.pow(2);
        Footprint { pair: 40 * self.width + 4 * cells, object: 40 * self.width, image: 4 * cells * self.width }
    }

    fn loss_names(&self) -> &'static [&'static str] {
        &["prototype_similarity", "prototype_distance", "pair_distance"]
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head> {
        let (Self { width, embedding, layout }, head) = (*self, &spec.settings.head);
        let prototype = [embedding, width.div_ceil(2), width];
        let role = |name: &str| Role {
            prototype: Mlp::new(builder, &format!("{name}.prototype"), prototype),
            gate: Linear::new(builder, &format!("{name}.gate"), 2 * width, Axis::Plain(width)),
            residual: Residual::new(builder, &format!("{name}.residual"), width, head.dropout),
        };
        let (roles, table) = (["subject", "object"].map(role), [Axis::NoneAndPredicates, Axis::Plain(embedding)]);
        Box::new(PeNet {
            roles,
            appearance: Appearance::new(builder, 2 * width, spec),
            classes: ClassEmbedding::new(builder, "classes", embedding, spec),
            to_semantic: (
                Mlp::new(builder, "to_semantic", [width, 2 * width, width]),
                Dropout::new(builder, "h", 2 * width, head.dropout),
            ),
            union: Union::new(builder, width, head.spatial, layout),
            union_down: Mlp::new(builder, "union_down", [width; 3]),
            gate: Linear::new(builder, "gate", 2 * width, Axis::Plain(width)),
            residual: Residual::new(builder, "residual", width, head.dropout),
            project: (
                Dropout::new(builder, "project", width, head.dropout),
                Mlp::new(builder, "project", [width, width, 2 * width]),
            ),
            predicates: builder.add("predicates", &table, Init::Within(1.7), Group::Weights),
            predicate_prototype: Mlp::new(builder, "predicate_prototype", prototype),
            log_scale: builder.add("log_scale", &[Axis::Plain(1)], Init::Constant(-0.07f32.ln()), Group::Biases),
        })
    }
}

impl PeNet {
    fn semantic(&self, x: &Tensor, masks: Option<&Tensor>) -> Tensor {
        self.to_semantic.0.forward_with(x, |inner| self.to_semantic.1.forward(inner, masks))
    }

    fn project(&self, x: &Tensor, masks: Option<&Tensor>) -> Tensor {
        self.project.1.forward(&self.project.0.forward(x.relu(), masks))
    }

    fn prototypes(&self) -> Tensor {
        self.project(&self.predicate_prototype.forward(&self.predicates), None)
    }
}

impl Head for PeNet {
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        pairs.ends.tr().contiguous().unbind(0).into_iter().chain(self.union.pair_values(pairs)).collect()
    }

    /// s, o, the prototypes, and the union's grid.
    fn encode(&self, objects: &Objects) -> Vec<Tensor> {
        let (classes, masks) = (self.classes.forward(&objects.labels), objects.dropout_masks.as_ref());
        let entities = self.roles.iter().zip(self.appearance.forward(objects).chunk(2, 1)).map(|(role, x)| {
            let (t, h) = (role.prototype.forward(&classes), self.semantic(&x, masks));
            role.residual.forward(&(role.gate.forward(&Tensor::cat(&[&t, &h], 1)).sigmoid() * h + t), masks)
        });
        entities.chain([self.prototypes()]).chain(self.union.encode(objects)).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let (encoded, values, masks) = (&mut encoded.iter(), &mut pairs.values.iter(), pairs.dropout_masks.as_ref());
        let [s, o] = [0, 1].map(|_| encoded.take_next().index_select(0, values.take_next()));
        let (fused, prototypes) = ((&s + &o).relu_() - (s - o).square(), encoded.take_next());
        let u = self.union.forward(encoded, values).expand_as(&fused);
        let v = self.semantic(&self.union_down.forward(&u), masks);
        let gate = self.gate.forward(&Tensor::cat(&[&fused, &v], 1)).sigmoid();
        let r = self.project(&self.residual.forward(&(fused - gate * v), masks), masks);
        let logits = from_one_softmax(&(unit(&r).mm(&unit(prototypes).tr()) * self.log_scale.exp()));
        if masks.is_some() { Tensor::cat(&[logits, squared_distances(&r, prototypes)], 1) } else { logits }
    }

    fn losses(&self, outcome: &Outcome) -> Vec<Option<Tensor>> {
        let (prototypes, images) = (self.prototypes(), outcome.images as f64);
        let units = unit(&prototypes);
        // Each one's nearest is itself.
        let (nearest, _) = squared_distances(&prototypes, &prototypes.detach()).topk(2, 1, false, true);
        let crowding = (PROTOTYPE_MARGIN - nearest.select(1, 1)).relu().mean(Kind::Float);
        let of_pairs = outcome.pairs.as_ref().map(|pairs| {
            pairs.cost(&(&pairs.columns - nearest_wrong(&pairs.columns, &pairs.targets) + PAIR_MARGIN).relu())
        });
        vec![Some(similarity(&units, &units.detach()) * images), Some(crowding * images), of_pairs]
    }
}
