//! A feature for any box. Boxes here are corners, as fractions of the photo.

use tch::{Kind, Tensor};

use super::Seen;

pub(super) const GRID_SIDE: usize = 6;

/// Boxes of each photo that are pooled at a time, which bounds the memory of a crowded one.
const BOXES_AT_ONCE: i64 = 256;

/// How sharply [`by_overlap`] prefers the candidates that fit a box best.
const SHARPNESS: f64 = 20.0;

/// What a box's feature is made of.
#[derive(Clone, Copy)]
pub(super) enum Pooling {
    Tokens,
    TokensThenMap,
    Map,
}

impl Pooling {
    /// Part of a cache's fingerprint: the wording never changes.
    pub fn describe(self) -> String {
        match self {
            Self::Tokens => format!("tokens by softmax({SHARPNESS} IoU)"),
            Self::TokensThenMap => format!("{}, then the map by area", Self::Tokens.describe()),
            Self::Map => "the map by area".into(),
        }
    }

    /// Values in a feature, where a token and a cell of the map have so many.
    pub fn width(self, token: usize) -> usize {
        if let Self::TokensThenMap = self { 2 * token } else { token }
    }

    /// `[images, boxes, width]` for `[images, boxes, 4]` boxes.
    pub fn features(self, seen: &Seen, boxes: &Tensor) -> Tensor {
        let corners = seen.corners();
        // A candidate that lies wholly in the padding has no part in any feature.
        let in_padding = seen.extent.as_ref().map(|_| corners.narrow(2, 0, 2).amax(2, false).ge(1.0).unsqueeze(1));
        let tokens = |boxes: &Tensor| by_overlap(boxes, &corners, &seen.tokens, in_padding.as_ref());
        let pool = |boxes: &Tensor| match self {
            Self::Tokens => tokens(boxes),
            Self::TokensThenMap => Tensor::cat(&[tokens(boxes), Self::grid(seen, boxes)], 2),
            Self::Map => Self::grid(seen, boxes),
        };
        Tensor::cat(&Vec::from_iter(boxes.split(BOXES_AT_ONCE, 1).iter().map(pool)), 1)
    }

    /// `[images, cells, width]` for `[images, cells, 4]` cells.
    pub fn grid(seen: &Seen, cells: &Tensor) -> Tensor {
        by_area(&seen.on_map(cells), &seen.map)
    }
}

/// For each of `[images, n, 4]` boxes, the mean of its image's `[images, m, width]` tokens under a softmax of their
/// `[images, m, 4]` boxes' IoU with it. `left_out` marks tokens, in `[images, 1, m]`.
fn by_overlap(boxes: &Tensor, token_boxes: &Tensor, tokens: &Tensor, left_out: Option<&Tensor>) -> Tensor {
    // Edges first, so that each kernel's inner loop runs along the tokens.
    let (a, b) = (boxes.permute([2, 0, 1]).unsqueeze(3), token_boxes.permute([2, 0, 1]).contiguous().unsqueeze(2));
    let (starts, ends) = (|x: &Tensor| x.narrow(0, 0, 2), |x: &Tensor| x.narrow(0, 2, 2));
    let area = |starts: Tensor, ends: Tensor| {
        let sides = (ends - starts).relu_();
        sides.get(0) * sides.get(1)
    };
    let both = area(starts(&a).maximum(&starts(&b)), ends(&a).minimum(&ends(&b)));
    let either = area(starts(&a), ends(&a)) + area(starts(&b), ends(&b)) - &both;
    let logits = both / either.clamp_min(1e-12) * SHARPNESS;
    left_out
        .iter()
        .fold(logits, |mut logits, left_out| logits.masked_fill_(left_out, -1e4))
        .softmax(2, Kind::Float)
        .bmm(tokens)
}

/// For each of `[images, n, 4]` boxes, the mean of its image's `[images, rows, columns, width]` map under it: RoIAlign
/// to one cell, with the exact area in place of samples.
fn by_area(boxes: &Tensor, map: &Tensor) -> Tensor {
    // A box without area takes the cell that it lies in.
    const LEAST: f64 = 1e-4;
    let shares = |axis: i64, cells: i64| {
        let start = boxes.narrow(2, axis, 1).clamp(0.0, 1.0 - LEAST);
        let end = boxes.narrow(2, axis + 2, 1).maximum(&(&start + LEAST));
        let edges = Tensor::linspace(0.0, 1.0, cells + 1, (Kind::Float, map.device()));
        let covered = (end.minimum(&edges.narrow(0, 1, cells)) - start.maximum(&edges.narrow(0, 0, cells))).relu_();
        &covered / covered.sum_dim_intlist(2, true, None)
    };
    let size = map.size();
    (shares(1, size[1]).unsqueeze(3) * shares(0, size[2]).unsqueeze(2)).flatten(2, 3).bmm(&map.flatten(1, 2))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::download;

    fn boxes(corners: &[[f32; 4]]) -> Tensor {
        Tensor::from_slice(corners.as_flattened()).view([1, -1, 4])
    }

    #[track_caller]
    fn assert_near(found: &Tensor, expected: &[f32]) {
        let found = download::<f32>(found);
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
            "{found:?}"
        );
    }

    #[test]
    fn a_box_takes_the_tokens_that_predict_it() {
        let token_boxes = boxes(&[[0.0, 0.0, 0.5, 0.5], [0.5, 0.0, 1.0, 0.5]]);
        let tokens = Tensor::from_slice(&[0f32, 1.0]).view([1, 2, 1]);
        let (second, astride, empty) = ([0.5, 0.0, 1.0, 0.5], [0.25, 0.0, 0.75, 0.5], [0.1, 0.1, 0.1, 0.1]);
        let a_tenth_of_the_second = [0.5, 0.0, 0.55, 0.5];
        let pooled = by_overlap(&boxes(&[second, astride, empty, a_tenth_of_the_second]), &token_boxes, &tokens, None);
        assert_near(&pooled, &[1.0, 0.5, 0.5, 1.0 / (1.0 + (-2f32).exp())]);
    }

    #[test]
    fn the_padding_of_a_square_is_in_no_feature_and_no_cell() {
        // The photo is the top half, and each of four tokens predicts its own quarter.
        let centred = [[0.25, 0.25, 0.5, 0.5], [0.75, 0.25, 0.5, 0.5], [0.25, 0.75, 0.5, 0.5], [0.75, 0.75, 0.5, 0.5]];
        let tokens = Tensor::from_slice(&[1f32, 3.0, 100.0, 100.0]).view([1, 4, 1]);
        let extent = Some(boxes(&[[1.0, 0.5, 1.0, 0.5]]));
        let seen = Seen { map: tokens.view([1, 2, 2, 1]), tokens, boxes: boxes(&centred), extent };
        let wanted = boxes(&[[0.5, 0.0, 1.0, 1.0], [0.5, 0.5, 0.5, 0.5]]);
        assert_near(&Pooling::Tokens.features(&seen, &wanted), &[3.0, 2.0]);
        assert_near(&Pooling::grid(&seen, &boxes(&[[0.0, 0.5, 1.0, 1.0]])), &[2.0]);
    }

    #[test]
    fn a_box_takes_the_cells_under_it_by_area() {
        let map = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).view([1, 2, 3, 1]);
        let (whole, top_left, point, outside) =
            ([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.5, 0.5], [0.9, 0.1, 0.9, 0.1], [2.0; 4]);
        assert_near(&by_area(&boxes(&[whole, top_left, point, outside]), &map), &[3.5, 4.0 / 3.0, 3.0, 6.0]);
    }
}
