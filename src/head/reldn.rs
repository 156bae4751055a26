//! RelDN (Zhang et al., CVPR 2019): visual, spatial and semantic logits, added before one softmax.

use tch::Tensor;

use super::layers::Linear;
use super::parameters::{Builder, Group, Init, Side};
use super::{Blueprint, Head, Objects, Pairs, Prior};
use crate::scene::BBox;

/// Values in a pair's spatial vector.
pub(super) const SPATIAL: usize = 28;

pub(super) struct Reldn {
    visual: Option<Visual>,
    spatial: Option<[Linear; 3]>,
    /// `[1 + related pairs of classes, 1 + predicates]`. Classes that training never relates share row 0.
    semantic: Tensor,
}

struct Visual {
    project_box: Linear,
    project_grid: Option<Linear>,
    pair: [Linear; 3],
    subject: Linear,
    object: Linear,
}

fn leaky(x: Tensor) -> Tensor {
    // tch's leaky_relu has a fixed slope.
    x.lerp(&x.relu(), 0.9)
}

fn perceptron(builder: &mut Builder, name: &str, [a, b, c]: [usize; 3]) -> [Linear; 3] {
    let layer =
        |builder: &mut Builder, i, inputs, outputs| Linear::new(builder, &format!("{name}.{i}"), inputs, outputs);
    [
        layer(builder, 0, a, Side::Plain(b)),
        layer(builder, 1, b, Side::Plain(c)),
        layer(builder, 2, c, Side::NoneAndPredicates),
    ]
}

fn through([first, second, last]: &[Linear; 3], x: &Tensor) -> Tensor {
    last.forward(&leaky(second.forward(&leaky(first.forward(x)))))
}

impl Reldn {
    pub fn new(builder: &mut Builder, blueprint: &Blueprint) -> Self {
        let (layout, width) = (blueprint.layout, blueprint.settings.head.width);
        let visual = (layout.width > 0).then(|| Visual {
            project_box: Linear::new(builder, "visual.project_box", layout.width, Side::Plain(width)),
            project_grid: (layout.grid_side > 0)
                .then(|| Linear::new(builder, "visual.project_grid", layout.grid_width, Side::Plain(width))),
            pair: perceptron(builder, "visual.pair", [3 * width, 3 * width / 2, width]),
            subject: Linear::zeroed(builder, "visual.subject", width, Side::NoneAndPredicates),
            object: Linear::zeroed(builder, "visual.object", width, Side::NoneAndPredicates),
        });
        let spatial = blueprint.settings.head.spatial.then(|| perceptron(builder, "spatial", [SPATIAL, 64, 64]));
        let table = Init::Values(log_frequencies(&blueprint.prior));
        Self {
            visual,
            spatial,
            semantic: builder.add("semantic", &[Side::ClassPairs, Side::NoneAndPredicates], table, Group::Biases),
        }
    }
}

impl Head for Reldn {
    fn encode(&self, objects: &Objects, _: &Tensor) -> Vec<Tensor> {
        let Some(visual) = &self.visual else { return Vec::new() };
        let features = visual.project_box.forward(&objects.standard);
        let (subject, object) = (visual.subject.forward(&features), visual.object.forward(&features));
        // Pooling is linear, so the grid is projected once an image and not once a pair.
        let grid = visual.project_grid.as_ref().zip(objects.grid.as_ref()).map(|(project, grid)| project.forward(grid));
        [features, subject, object].into_iter().chain(grid).collect()
    }

    fn relate(&self, encoded: &[Tensor], pairs: &Pairs) -> Tensor {
        let mut logits = self.semantic.index_select(0, &pairs.class_pairs);
        if let Some(spatial) = &self.spatial {
            logits += through(spatial, &pairs.values.narrow(1, 0, SPATIAL as i64));
        }
        if let Some(visual) = &self.visual {
            let [subject, object] = [&pairs.subjects, &pairs.objects].map(|rows| encoded[0].index_select(0, rows));
            let union = encoded.get(3).map_or_else(|| (&subject + &object) / 2.0, |grid| pool_unions(grid, pairs));
            logits = logits
                + through(&visual.pair, &Tensor::cat(&[subject, union, object], 1))
                + encoded[1].index_select(0, &pairs.subjects)
                + encoded[2].index_select(0, &pairs.objects);
        }
        from_one_softmax(&logits)
    }
}

/// `grid` is `[images, cells, width]`; the result is `[pairs, width]`.
fn pool_unions(grid: &Tensor, pairs: &Pairs) -> Tensor {
    let weights = pairs.values.narrow(1, SPATIAL as i64, grid.size()[1]).split_with_sizes(&*pairs.per_image, 0);
    Tensor::cat(&Vec::from_iter(weights.iter().zip(grid.unbind(0)).map(|(weights, cells)| weights.mm(&cells))), 0)
}

/// From logits for one softmax, with "no relation" first, to the same probabilities as [`Head::relate`] gives them.
pub(super) fn from_one_softmax(logits: &Tensor) -> Tensor {
    let predicates = logits.narrow(1, 1, logits.size()[1] - 1);
    Tensor::cat(&[predicates.logsumexp(1, true) - logits.narrow(1, 0, 1), predicates], 1)
}

fn log_frequencies(prior: &Prior) -> Vec<f32> {
    let never_related = Default::default();
    let rows = std::iter::once(&never_related).chain(&prior.pairs).flat_map(|pair| {
        let mut counts = vec![0.0; 1 + prior.totals.len()];
        counts[0] = 1.0 + pair.overlapping as f32;
        pair.predicates.iter().for_each(|&(predicate, count)| counts[1 + predicate as usize] = count as f32);
        let sum: f32 = counts.iter().sum();
        counts.into_iter().map(move |count| (count / sum + 0.001).ln())
    });
    rows.collect()
}

/// Writes the spatial vector of two boxes, given as fractions of the image, then the share of their union that lies
/// in each cell of the grid.
pub(super) fn describe(subject: BBox, object: BBox, grid_side: usize, out: &mut [f32]) {
    let delta = |a: BBox, b: BBox| {
        let ((ax, ay), (bx, by)) = (a.center(), b.center());
        let [aw, ah, bw, bh] = [a.width(), a.height(), b.width(), b.height()].map(|side| side.max(1e-3));
        [(bx - ax) / aw, (by - ay) / ah, (bw / aw).ln(), (bh / ah).ln(), (ax - bx) / bw, (ay - by) / bh]
    };
    let place = |a: BBox| [a.x1, a.y1, a.x2, a.y2, a.area() as f32];
    let union = subject.union(&object);
    let (spatial, cells) = out.split_at_mut(SPATIAL);
    spatial[..18].copy_from_slice([delta(subject, object), delta(subject, union), delta(union, object)].as_flattened());
    spatial[18..].copy_from_slice([place(subject), place(object)].as_flattened());

    let union = union.scaled(grid_side as f32, grid_side as f32);
    for (cell, share) in cells.iter_mut().enumerate() {
        let (x, y) = ((cell % grid_side) as f32, (cell / grid_side) as f32);
        *share = (union.overlap(&BBox::new(x, y, x + 1.0, y + 1.0)) / union.area().max(1e-12)) as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_worked_by_hand() {
        let mut out = [0.0; SPATIAL + 4];
        describe(BBox::new(0.0, 0.0, 0.25, 0.5), BBox::new(0.25, 0.25, 0.75, 0.5), 2, &mut out);
        let (ln2, ln3) = (2f32.ln(), 3f32.ln());
        let expected = [
            &[1.5, 0.25, ln2, -ln2, -0.75, -0.5][..],
            &[1.0, 0.0, ln3, 0.0, -1.0 / 3.0, 0.0],
            &[1.0 / 6.0, 0.25, ln2 - ln3, -ln2, -0.25, -0.5],
            &[0.0, 0.0, 0.25, 0.5, 0.125],
            &[0.25, 0.25, 0.75, 0.5, 0.125],
            &[2.0 / 3.0, 1.0 / 3.0, 0.0, 0.0],
        ];
        for (i, (found, expected)) in out.iter().zip(expected.concat()).enumerate() {
            assert!((found - expected).abs() < 1e-6, "value {i} is {found}, not {expected}");
        }
    }
}
