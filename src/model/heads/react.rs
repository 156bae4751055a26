//! REACT++ (Neau et al.): objects attend to the classes' meanings, a pair attends to the grid, and each predicate's
//! prototype is a running mean of its pairs.

use tch::{Kind, Tensor};

use crate::batch::{Sampling, Weighting};
use crate::cache::Layout;
use crate::device::upload;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs, Outcome};
use crate::model::inputs::{PairGeometry, PairInputs};
use crate::model::layers::{Dropout, Linear, Mlp, Norm};
use crate::model::parameters::Init;
use crate::model::parts::{
    Appearance, Attention, ClassEmbedding, Next, Padding, RunningMeans, from_one_softmax, nearest_wrong, similarity,
    squared_distances, unit,
};
use crate::model::{Axis, Builder, Group, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "react",
        settings: "embedding_width = 64\nheads = 4\nshare_power = 0.5",
        recipes: &[("react", include_str!("../../../configs/react.toml"))],
    },
    configure: |head, layout| {
        let (embedding, heads) = (head.size("embedding_width", 8192)?, Attention::heads(head, 2)?);
        Ok(Box::new(Spec { width: head.width, embedding, heads, share_power: head.weight("share_power")?, layout }))
    },
};

/// An unrelated pair whose classes have n triplets gives this share, times n / (n + 10), of its target to their predicates.
const SOFTNESS: f64 = 0.4;

#[derive(Clone, Copy)]
struct Spec {
    width: usize,
    embedding: usize,
    heads: usize,
    /// In training, each predicate's logit gains this times the logarithm of its share of the triplets.
    share_power: f64,
    layout: Layout,
}

struct SwiGlu([Linear; 2]);

impl SwiGlu {
    fn new(builder: &mut Builder, name: &str, [inputs, inner, outputs]: [usize; 3]) -> Self {
        let first = Linear::unbiased(builder, &format!("{name}.0"), inputs, 2 * inner);
        Self([first, Linear::unbiased(builder, &format!("{name}.1"), inner, outputs)])
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let halves = self.0[0].forward(x).chunk(2, 1);
        self.0[1].forward(&(halves[0].silu() * &halves[1]))
    }
}

/// N(a + W a)
struct FeedForward(SwiGlu, Dropout, Norm);

impl FeedForward {
    fn new(builder: &mut Builder, name: &str, width: usize, dropout: f64) -> Self {
        let layers = SwiGlu::new(builder, &format!("{name}.layers"), [width, (width * 43).div_ceil(32), width]);
        Self(layers, Dropout::new(builder, name, width, dropout), Norm::rms(builder, &format!("{name}.norm"), width))
    }

    fn forward(&self, a: &Tensor, masks: Option<&Tensor>) -> Tensor {
        self.2.forward(&(a + self.1.forward(self.0.forward(a), masks)))
    }
}

struct Role {
    norms: [Norm; 2],
    attention: Attention,
    feed_forward: FeedForward,
}

/// One pre-norm encoder layer over the grid's cells, and the gated attention by which a pair reads them.
struct SceneContext {
    cells: i64,
    norms: [Norm; 3],
    narrow: Linear,
    among_cells: Attention,
    feed_forward: Mlp,
    widen: Linear,
    attention: Attention,
    gate: (Norm, Linear),
}

impl SceneContext {
    fn new(builder: &mut Builder, &Spec { width, heads, layout, .. }: &Spec) -> Self {
        let half = width / 2;
        Self {
            cells: layout.grid_side.pow(2) as i64,
            norms: [(0, layout.grid_width), (1, half), (2, half)]
                .map(|(i, width)| Norm::layer(builder, &format!("scene.norm{i}"), width)),
            narrow: Linear::unbiased(builder, "scene.narrow", layout.grid_width, half),
            among_cells: Attention::new(builder, "scene.among_cells", half, heads, true),
            feed_forward: Mlp::new(builder, "scene.feed_forward", [half, width, half]),
            widen: Linear::unbiased(builder, "scene.widen", half, width),
            attention: Attention::new(builder, "scene.attention", width, heads, false),
            gate: (Norm::rms(builder, "scene.gate_norm", width), Linear::unbiased(builder, "scene.gate", width, width)),
        }
    }

    /// `[images, cells, 2 × width]`
    fn encode(&self, grid: &Tensor) -> Tensor {
        let images = grid.size()[0] / self.cells;
        let padding = Padding::new((0..images).map(|_| self.cells as usize), grid.device());
        let x = self.narrow.forward(&self.norms[0].forward(grid));
        let x = self.among_cells.among(&self.norms[1].forward(&x), &padding, None) + x;
        let x = self.feed_forward.forward(&self.norms[2].forward(&x)) + x;
        self.attention.memory(&self.widen.forward(&x)).unflatten(0, [images, self.cells])
    }

    fn forward(&self, r: Tensor, memory: &Tensor, pairs: &Pairs, dropout: &Dropout) -> Tensor {
        let by_image = || pairs.images.chunk_by(|a, b| a == b);
        let images = upload(&Vec::from_iter(by_image().map(|own| own[0] as i64)), &[-1], r.device());
        let padding = Padding::new(by_image().map(<[usize]>::len), r.device());
        let k = dropout.forward(
            self.attention.forward(&r, &padding, &memory.index_select(0, &images), None),
            pairs.dropout_masks.as_ref(),
        );
        self.gate.1.forward(&self.gate.0.forward(&(&r + &k))).sigmoid() * k + r
    }
}

struct React {
    appearance: Appearance,
    classes: ClassEmbedding,
    /// `[classes]`, for looking all of them up.
    every_class: Tensor,
    /// T
    meanings: SwiGlu,
    roles: [Role; 2],
    geometry: Option<(PairGeometry, Mlp)>,
    feed_forward: FeedForward,
    scene: Option<SceneContext>,
    dropout: Dropout,
    /// Q
    project: (Linear, Norm, Linear),
    /// m, and what stands for it before a predicate has been seen, and always for "no relation".
    means: RunningMeans,
    unseen: Tensor,
    /// τ
    log_scale: Tensor,
    /// `[1 + predicates]`: what the logits gain in training.
    adjustment: Tensor,
}

impl HeadSpec for Spec {
    fn sampling(&self) -> Sampling {
        Sampling { weighting: Weighting::Favouring(6), ..Sampling::default() }
    }

    fn needs(&self) -> Needs {
        Needs { grid: true, prior: true, images: true }
    }

    fn footprint(&self) -> Footprint {
        let cells = self.layout.grid_side.pow(2);
        Footprint {
            pair: 50 * self.width,
            object: 50 * self.width,
            image: cells * (20 * self.width + 2 * self.layout.grid_width),
        }
    }

    fn shapes_weights(&self, key: &str) -> bool {
        !["dropout", "share_power"].contains(&key)
    }

    fn loss_names(&self) -> &'static [&'static str] {
        &["predicates", "prototype_similarity", "prototype_distance", "pair_distance"]
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head> {
        let (Self { width, embedding, heads, .. }, head, device) = (*self, &spec.settings.head, builder.device);
        let role = |name: &str| Role {
            norms: [0, 1].map(|i| Norm::rms(builder, &format!("{name}.norm{i}"), width)),
            attention: Attention::new(builder, &format!("{name}.attention"), width, heads, false),
            feed_forward: FeedForward::new(builder, &format!("{name}.feed_forward"), width, head.dropout),
        };
        let (roles, totals) = (["subject", "object"].map(role), &spec.prior.totals);
        let all: f32 = totals.iter().map(|count| count + 1.0).sum();
        let adjustment =
            [0.0].into_iter().chain(totals.iter().map(|count| self.share_power as f32 * ((count + 1.0) / all).ln()));
        Box::new(React {
            roles,
            appearance: Appearance::new(builder, 2 * width, spec),
            classes: ClassEmbedding::new(builder, "classes", embedding, spec),
            every_class: Tensor::arange(spec.vocabulary.classes.len() as i64, (Kind::Int64, device)),
            meanings: SwiGlu::new(builder, "meanings", [embedding, 2 * embedding, width]),
            geometry: (head.spatial).then(|| {
                (PairGeometry::new(device), Mlp::new(builder, "geometry", [PairGeometry::WIDTH, width, width]))
            }),
            feed_forward: FeedForward::new(builder, "feed_forward", width, head.dropout),
            scene: (self.layout.grid_side > 0).then(|| SceneContext::new(builder, self)),
            dropout: Dropout::new(builder, "attended", width, head.dropout),
            project: (
                Linear::unbiased(builder, "project.0", width, 2 * width),
                Norm::rms(builder, "project.norm", 2 * width),
                Linear::unbiased(builder, "project.1", 2 * width, width),
            ),
            means: RunningMeans::new(builder, "means", Axis::NoneAndPredicates, width),
            unseen: builder.add(
                "unseen",
                &[Axis::NoneAndPredicates, Axis::Plain(width)],
                Init::Within(1.0),
                Group::Biases,
            ),
            log_scale: builder.add("log_scale", &[Axis::Plain(1)], Init::Constant(-0.07f32.ln()), Group::Biases),
            adjustment: upload(&Vec::from_iter(adjustment), &[-1], device),
        })
    }
}

impl React {
    /// Of unit length.
    fn project(&self, x: &Tensor) -> Tensor {
        unit(&self.project.2.forward(&self.project.1.forward(&self.project.0.forward(x)).silu()))
    }

    fn prototypes(&self) -> Tensor {
        self.project(&unit(&self.means.means().where_self(&self.means.has_seen(), &self.unseen)))
    }
}

impl Head for React {
    /// The ends, the soft target of an unrelated pair, and the geometry.
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        let (prior, ends) = (pairs.prior(), pairs.ends.tr().contiguous().unbind(0));
        let moved = prior.seen() / (prior.seen() + 10.0) * SOFTNESS;
        let soft = Tensor::cat(&[-&moved, moved * &prior.predicates], 1);
        ends.into_iter()
            .chain([soft])
            .chain(self.geometry.iter().map(|(geometry, _)| geometry.describe(pairs)))
            .collect()
    }

    /// s, o, the prototypes, and the cells.
    fn encode(&self, objects: &Objects) -> Vec<Tensor> {
        let (meanings, masks) =
            (self.meanings.forward(&self.classes.forward(&self.every_class)), objects.dropout_masks.as_ref());
        // Every object attends to the same classes, so all are one sequence.
        let (own, all) = (
            meanings.index_select(0, &objects.labels),
            Padding::new([objects.labels.numel()].into_iter(), meanings.device()),
        );
        let entities = self.roles.iter().zip(self.appearance.forward(objects).chunk(2, 1)).map(|(role, x)| {
            let a = role.norms[0].forward(&x);
            let attended = role.attention.forward(&a, &all, &role.attention.memory(&meanings).unsqueeze(0), None);
            role.feed_forward.forward(&role.norms[1].forward(&(a + self.dropout.forward(attended, masks))), masks)
                + &own
        });
        let cells = self.scene.as_ref().zip(objects.grid.as_ref()).map(|(scene, grid)| scene.encode(grid));
        entities.chain([self.prototypes()]).chain(cells).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let (encoded, values, masks) = (&mut encoded.iter(), &mut pairs.values.iter(), pairs.dropout_masks.as_ref());
        let [s, o] = [0, 1].map(|_| encoded.take_next().index_select(0, values.take_next()));
        let (prototypes, soft) = (encoded.take_next(), values.take_next());
        let r =
            self.geometry.iter().fold(&s * &o + s - o, |r: Tensor, (_, layers)| r + layers.forward(values.take_next()));
        let r: Tensor = self.feed_forward.forward(&r, masks);
        let r = self.project(
            &self.scene.iter().fold(r, |r, scene| scene.forward(r, encoded.take_next(), pairs, &self.dropout)),
        );
        let logits = r.mm(&prototypes.tr()) * self.log_scale.exp().clamp_max(100.0);
        match masks {
            Some(_) => Tensor::cat(
                &[&from_one_softmax(&logits), &logits, soft, &squared_distances(&r, &prototypes.detach()), &r],
                1,
            ),
            None => from_one_softmax(&logits),
        }
    }

    fn losses(&self, outcome: &Outcome) -> Vec<Option<Tensor>> {
        let (prototypes, images) = (self.prototypes(), outcome.images as f64);
        // Each one's nearest is itself.
        let (nearest, _) =
            squared_distances(&prototypes, &prototypes).topk(prototypes.size()[0].min(3), 1, false, true);
        let crowding = (-nearest.sum_dim_intlist(1, false, None) + 1.5).softplus().mean(Kind::Float);
        let of_pairs = outcome.pairs.as_ref().map(|pairs| {
            let [slots, width] = [0, 1].map(|axis| prototypes.size()[axis]);
            let [logits, soft, distances, r] = &pairs.columns.split_with_sizes([slots, slots, slots, width], 1)[..]
            else {
                unreachable!("there are four sizes")
            };
            let unrelated = pairs.targets.narrow(1, 0, 1);
            let targets = &pairs.targets + &unrelated * soft.detach();
            let surprise =
                -((logits + &self.adjustment).log_softmax(1, None) * targets).sum_dim_intlist(1, false, None);
            let seen = self.means.observe(r, &(&pairs.targets * (1.0 - unrelated)));
            let margins = (distances - nearest_wrong(distances, &pairs.targets) + 0.4).softplus();
            (surprise.dot(&pairs.weights) + seen, pairs.cost(&margins) * 0.5)
        });
        let (predicates, pair_distance) = of_pairs.unzip();
        vec![
            predicates,
            Some(similarity(&prototypes, &prototypes) * images),
            Some(crowding * (0.1 * images)),
            pair_distance,
        ]
    }
}
