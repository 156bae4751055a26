//! VCTree (Tang et al., CVPR 2019): objects take their context along a tree, which a supervised network scores.

use tch::{Device, Kind, Reduction, Tensor};

use crate::batch::Sampling;
use crate::device::{download, upload};
use crate::error::bail;
use crate::model::head::{Footprint, Head, HeadSpec, HeadType, Needs, Outcome};
use crate::model::inputs::PairInputs;
use crate::model::layers::{Dropout, Linear};
use crate::model::parameters::Init;
use crate::model::parts::{Next, ObjectInput, Padding, Predictor, Sizes, from_one_softmax, sized_settings};
use crate::model::{Axis, Builder, Group, Image, ModelSpec, Objects, Pairs};
use crate::settings::Declaration;

pub(super) const TYPE: HeadType = HeadType {
    declaration: Declaration {
        kind: "vctree",
        settings: sized_settings!(),
        recipes: &[("vctree", include_str!("../../../configs/vctree.toml"))],
    },
    configure: |head, layout| match head.width.is_multiple_of(2) {
        true => Ok(Box::new(Spec(Sizes::read(head, layout)?))),
        false => bail!("head.width is {}, expected an even number: each direction of the tree has half", head.width),
    },
};

/// Values in k.
const OVERLAPS: usize = 6;

struct Spec(Sizes);

/// Gives every two objects of an image the logit S that they are related.
struct Scorer {
    /// For x, e, the box and its overlaps.
    parts: Vec<Linear>,
    join: Linear,
    /// a, then a′.
    sides: Linear,
    /// M, by the two classes.
    classes: Tensor,
    /// Over a ⊙ a′, a and a′, then over m, and the bias.
    weights: Tensor,
    scalars: Tensor,
}

/// k: how many of its image's boxes each one meets, their intersections and IoUs as sums and as means, and its area.
fn overlaps(objects: &Objects) -> Tensor {
    let values = objects.images.iter().flat_map(|Image { boxes, .. }| {
        boxes.iter().flat_map(|own| {
            let met =
                boxes.iter().map(|other| (own.overlap(other), own.iou(other))).filter(|(shared, _)| *shared > 0.0);
            let (count, shared, iou) =
                met.fold((0.0, 0.0, 0.0), |sums, (shared, iou)| (sums.0 + 1.0, sums.1 + shared, sums.2 + iou));
            [count, shared, iou, shared / f64::max(count, 1.0), iou / f64::max(count, 1.0), own.area()]
                .map(|value| value.ln_1p() as f32)
        })
    });
    upload(&Vec::from_iter(values), &[-1, OVERLAPS as i64], objects.labels.device())
}

impl Scorer {
    fn new(builder: &mut Builder, sizes: &Sizes) -> Self {
        let (width, part) = (sizes.width, sizes.width.div_ceil(4));
        let inputs = [("x", sizes.appearance), ("e", sizes.embedding), ("box", 9), ("overlaps", OVERLAPS)];
        let inputs = &inputs[..if sizes.spatial { 4 } else { 2 }];
        let bound = Init::Within((3.0 * width as f32).sqrt().recip());
        Self {
            parts: inputs
                .iter()
                .map(|(name, inputs)| Linear::new(builder, &format!("scorer.{name}"), *inputs, Axis::Plain(part)))
                .collect(),
            join: Linear::new(builder, "scorer.join", inputs.len() * part, Axis::Plain(width)),
            sides: Linear::new(builder, "scorer.sides", width, Axis::Plain(2 * width)),
            classes: builder.add("scorer.classes", &[Axis::Classes; 2], Init::Within(0.01), Group::Biases),
            weights: builder.add("scorer.weights", &[Axis::Plain(3), Axis::Plain(width)], bound, Group::Weights),
            scalars: builder.add("scorer.scalars", &[Axis::Plain(2)], Init::Constant(0.0), Group::Biases),
        }
    }

    /// `[images, most, most]`. The last layer is linear in a ⊙ a′, so no pair's vector is ever built.
    fn forward(&self, [x, e, b]: [&Tensor; 3], objects: &Objects, padding: &Padding) -> Tensor {
        let mut parts = vec![self.parts[0].forward(&x.detach()), self.parts[1].forward(&e.detach())];
        if let [of_box, of_overlaps] = &self.parts[2..] {
            parts.extend([of_box.forward(b).relu_(), of_overlaps.forward(&overlaps(objects)).relu_()]);
        }
        let sides = self.sides.forward(&self.join.forward(&Tensor::cat(&parts, 1)).relu_()).relu_();
        let (sides, weights) = (padding.pad(&sides.to_kind(Kind::Float)).chunk(2, 2), self.weights.unbind(0));
        let (columns, rows) = (&sides[0], &sides[1]);
        let gate = (rows * &weights[0] + &weights[1]).bmm(&columns.transpose(1, 2))
            + (rows * &weights[2]).sum_dim_intlist(2, true, None);
        let labels = padding.pad(&objects.labels.unsqueeze(1));
        let m = self.classes.take(&(&labels * self.classes.size()[0] + labels.transpose(1, 2)));
        (gate + &m * self.scalars.get(0) + self.scalars.get(1)).sigmoid() * m
    }
}

/// Each node's parent in the binary tree, and whether it is the right child; `None` for the root.
///
/// The root is the node that the others like best, and Prim's rule attaches them. A node's first child then goes left,
/// and each later one to the right of the one before.
fn binary_tree(count: usize, score: impl Fn(usize, usize) -> f32) -> Vec<Option<(usize, bool)>> {
    let first_best =
        |values: &mut dyn Iterator<Item = (usize, f32)>| values.reduce(|a, b| if b.1 > a.1 { b } else { a });
    let liking = |node| (node, (0..count).map(|other| 1.0 / (1.0 + (-score(node, other)).exp())).sum());
    let (mut parents, mut last_child) = (vec![None; count], vec![None; count]);
    let Some((root, _)) = first_best(&mut (0..count).map(liking)) else { return parents };
    // Each node outside the tree, with the node inside that scores it highest.
    let mut outside =
        Vec::from_iter((0..count).filter(|&node| node != root).map(|node| (node, root, score(root, node))));
    while let Some((place, _)) = first_best(&mut outside.iter().map(|&(.., score)| score).enumerate()) {
        let (node, parent, _) = outside.remove(place);
        parents[node] = Some(last_child[parent].replace(node).map_or((parent, false), |sibling| (sibling, true)));
        for entry in outside.iter_mut().filter(|entry| score(node, entry.0) > entry.2) {
            *entry = (entry.0, node, score(node, entry.0));
        }
    }
    parents
}

/// All images' trees, a level at a time from the roots.
struct Forest {
    sizes: Vec<i64>,
    /// `[objects]`: the objects in the order of their levels, and the reverse.
    order: Tensor,
    places: Tensor,
    /// By level: each node's parent in the level above, and its two children in the one below, or one past its end.
    parents: Vec<Tensor>,
    children: Vec<Tensor>,
}

impl Forest {
    /// `scores` is from [`Scorer::forward`].
    fn new(scores: &Tensor, images: &[Image], device: Device) -> Self {
        let (most, scores) = (scores.size()[1] as usize, download::<f32>(&scores.detach().to_kind(Kind::Float)));
        let (mut level, mut below) = (Vec::new(), Vec::new());
        for (image, own) in images.iter().filter(|image| !image.boxes.is_empty()).zip(scores.chunks(most * most)) {
            let first = below.len();
            below.resize(first + image.boxes.len(), [None; 2]);
            for (node, parent) in binary_tree(image.boxes.len(), |i, j| own[i * most + j]).into_iter().enumerate() {
                match parent {
                    Some((parent, is_right)) => below[first + parent][usize::from(is_right)] = Some(first + node),
                    None => level.push(first + node),
                }
            }
        }
        let (mut sizes, mut order, mut parents, mut children) =
            (Vec::new(), Vec::new(), vec![0; level.len()], Vec::new());
        while !level.is_empty() {
            let (mut next, absent) = (Vec::new(), level.iter().flat_map(|&node| below[node]).flatten().count());
            for (place, child) in
                level.iter().enumerate().flat_map(|(place, &node)| below[node].map(|child| (place, child)))
            {
                children.push(child.map_or(absent, |_| next.len()) as i64);
                parents.extend(child.map(|_| place as i64));
                next.extend(child);
            }
            sizes.push(level.len() as i64);
            order.extend(std::mem::replace(&mut level, next).into_iter().map(|node| node as i64));
        }
        let count = order.len() as i64;
        let all =
            upload(&[order, parents, children].concat(), &[-1], device).split_with_sizes([count, count, 2 * count], 0);
        let twice = Vec::from_iter(sizes.iter().map(|size| 2 * size));
        Self {
            places: all[0].argsort(0, false),
            parents: all[1].split_with_sizes(&*sizes, 0),
            children: all[2].split_with_sizes(&*twice, 0),
            order: all[0].shallow_clone(),
            sizes,
        }
    }
}

/// A highway LSTM cell whose state comes from one neighbour or from two, each with a forget gate of its own.
struct Cell {
    /// The input, output and highway gates, the forget gates, the candidate, and the highway's own projection.
    from_input: Linear,
    from_state: Linear,
    /// `[gates]`: 1 for the forget gates.
    bias: Tensor,
    neighbours: i64,
    width: i64,
}

impl Cell {
    fn new(builder: &mut Builder, name: &str, [inputs, width, neighbours]: [usize; 3]) -> Self {
        let bias = [vec![0f32; 3 * width], vec![1.0; neighbours * width], vec![0.0; 2 * width]].concat();
        Self {
            from_input: Linear::new(builder, &format!("{name}.input"), inputs, Axis::Plain(bias.len())),
            from_state: Linear::unbiased(builder, &format!("{name}.state"), neighbours * width, bias.len() - width),
            bias: upload(&bias, &[-1], builder.device),
            neighbours: neighbours as i64,
            width: width as i64,
        }
    }

    /// By level: the input's part of the gates, and its projection.
    fn prepare(&self, x: &Tensor, forest: &Forest) -> Vec<(Tensor, Tensor)> {
        let parts = (self.from_input.forward(x) + &self.bias)
            .split_with_sizes([(4 + self.neighbours) * self.width, self.width], 1);
        let [gates, highway] = [0, 1].map(|part| parts[part].split_with_sizes(&*forest.sizes, 0));
        gates.into_iter().zip(highway).collect()
    }

    /// A level's outputs and memories. `near` is its nodes' neighbours', side by side, unless none has any.
    fn step(&self, (gates, highway): &(Tensor, Tensor), near: Option<[Tensor; 2]>) -> [Tensor; 2] {
        let gates = near.as_ref().map_or(gates.shallow_clone(), |[outputs, _]| self.from_state.add_to(gates, outputs));
        // Mixed precision gives the product in bfloat16, and the state stays in f32.
        let parts = gates.to_kind(Kind::Float).split_with_sizes([(3 + self.neighbours) * self.width, self.width], 1);
        let gates =
            parts[0].sigmoid().split_with_sizes([self.width, self.width, self.width, self.neighbours * self.width], 1);
        let fresh = &gates[0] * parts[1].tanh();
        let memory = match near {
            None => fresh,
            Some([_, memories]) if self.neighbours == 1 => fresh.addcmul(&gates[3], &memories),
            Some([_, memories]) => {
                fresh + (&gates[3] * memories).view([-1, 2, self.width]).sum_dim_intlist(1, false, None)
            }
        };
        [highway.lerp_tensor(&(&gates[1] * memory.tanh()), &gates[2]), memory]
    }
}

/// From the leaves to the root, and from the root to the leaves.
struct TreeLstm {
    up: Cell,
    down: Cell,
    dropout: Dropout,
}

impl TreeLstm {
    fn new(builder: &mut Builder, name: &str, inputs: usize, sizes: &Sizes) -> Self {
        let [down, up] = [("down", 1), ("up", 2)]
            .map(|(way, n)| Cell::new(builder, &format!("{name}.{way}"), [inputs, sizes.width / 2, n]));
        Self { up, down, dropout: Dropout::new(builder, name, sizes.width, sizes.dropout) }
    }

    fn forward(&self, x: &Tensor, forest: &Forest, objects: &Objects) -> Tensor {
        let x = x.index_select(0, &forest.order);
        let (mut upward, mut state) = (Vec::new(), None::<[Tensor; 2]>);
        for (level, children) in self.up.prepare(&x, forest).iter().zip(&forest.children).rev() {
            let gather = |rows: Tensor| {
                rows.constant_pad_nd([0, 0, 0, 1]).index_select(0, children).view([-1, 2 * self.up.width])
            };
            let near = state.take().map(|below| below.map(gather));
            upward.push(state.insert(self.up.step(level, near))[0].shallow_clone());
        }
        upward.reverse();
        let (mut downward, mut state) = (Vec::new(), None::<[Tensor; 2]>);
        for (level, parents) in self.down.prepare(&x, forest).iter().zip(&forest.parents) {
            let near = state.take().map(|above| above.map(|rows| rows.index_select(0, parents)));
            downward.push(state.insert(self.down.step(level, near))[0].shallow_clone());
        }
        let both =
            Tensor::cat(&[Tensor::cat(&upward, 0), Tensor::cat(&downward, 0)], 1).index_select(0, &forest.places);
        self.dropout.forward(both, objects.dropout_masks.as_ref())
    }
}

struct VcTree {
    input: ObjectInput,
    scorer: Scorer,
    object_context: TreeLstm,
    edge_context: TreeLstm,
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

    fn loss_names(&self) -> &'static [&'static str] {
        &["tree"]
    }

    fn build(&self, builder: &mut Builder, spec: &ModelSpec) -> Box<dyn Head> {
        let (sizes, input) = (&self.0, ObjectInput::new(builder, &self.0, spec));
        Box::new(VcTree {
            scorer: Scorer::new(builder, sizes),
            object_context: TreeLstm::new(builder, "object_context", input.widths[0], sizes),
            edge_context: TreeLstm::new(builder, "edge_context", input.widths[1] + sizes.width, sizes),
            predictor: Predictor::new(builder, sizes, true),
            input,
        })
    }
}

impl Head for VcTree {
    fn pair_values(&self, pairs: &PairInputs) -> Vec<Tensor> {
        self.predictor.pair_values(pairs)
    }

    /// The scores come first.
    fn encode(&self, objects: &Objects) -> Vec<Tensor> {
        let (inputs, device) = (self.input.forward(objects), objects.labels.device());
        let padding = Padding::new(objects.images.iter().map(|image| image.boxes.len()), device);
        let scores = self.scorer.forward([&inputs.x, &inputs.e, &inputs.b], objects, &padding);
        let forest = Forest::new(&scores, &objects.images, device);
        let c = self.object_context.forward(&inputs.z, &forest, objects);
        let d = self.edge_context.forward(&Tensor::cat(&[inputs.again, c], 1), &forest, objects);
        [scores].into_iter().chain(self.predictor.encode(&self.predictor.pair.roles(&d), objects)).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        from_one_softmax(&self.predictor.logits(&mut encoded[1..].iter(), pairs))
    }

    /// Each image's mean binary cross-entropy of S against "related in either direction".
    fn losses(&self, outcome: &Outcome) -> Vec<Option<Tensor>> {
        let of_set = |(objects, encoded): &(&Objects, &[Tensor])| {
            let scores = encoded.iter().take_next().to_kind(Kind::Float);
            let (most, mut targets, mut weights) =
                (scores.size()[1] as usize, vec![0f32; scores.numel()], vec![0f32; scores.numel()]);
            for (nth, image) in objects.images.iter().filter(|image| !image.boxes.is_empty()).enumerate() {
                let (row, count) = (|node: usize| (nth * most + node) * most, image.boxes.len());
                for &[a, b] in image.related.iter().flatten() {
                    (targets[row(a as usize) + b as usize], targets[row(b as usize) + a as usize]) = (1.0, 1.0);
                }
                let each = f32::from(image.related.is_some()) / count.pow(2) as f32;
                (0..count).for_each(|node| weights[row(node)..][..count].fill(each));
            }
            let [targets, weights] = [targets, weights].map(|values| upload(&values, &scores.size(), scores.device()));
            scores.binary_cross_entropy_with_logits(&targets, Some(&weights), None, Reduction::Sum)
        };
        vec![outcome.sets.iter().map(of_set).reduce(|a, b| a + b)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_child_goes_left_and_its_siblings_to_the_right_of_it() {
        // Node 2 likes all the others, 0 best and then 3. Only node 0 likes 1 better than that.
        let scores = [[0.0, 3.0, -9.0, -9.0], [-9.0; 4], [5.0, 1.0, 0.0, 4.0], [-9.0; 4]];
        assert_eq!(binary_tree(4, |i, j| scores[i][j]), [Some((2, false)), Some((0, false)), None, Some((0, true))]);
        assert_eq!(binary_tree(1, |_, _| f32::NAN), [None]);
    }
}
