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
}

impl Pooling {
    /// Part of a cache's fingerprint: the wording never changes.
    pub fn describe(self) -> String {
        let and_map = if let Self::TokensThenMap = self { ", then the map by area" } else { "" };
        format!("tokens by softmax({SHARPNESS} IoU){and_map}")
    }

    /// Values in a feature, where a token and a cell of the map have so many.
    pub fn width(self, token: usize) -> usize {
        if let Self::TokensThenMap = self { 2 * token } else { token }
    }

    /// `[images, boxes, width]` for `[images, boxes, 4]` boxes.
    pub fn features(self, seen: &Seen, boxes: &Tensor) -> Tensor {
        let corners = seen.corners();
        let pool = |boxes: &Tensor| match (self, by_overlap(boxes, &corners, &seen.tokens)) {
            (Self::Tokens, tokens) => tokens,
            (Self::TokensThenMap, tokens) => Tensor::cat(&[tokens, by_area(boxes, &seen.map)], 2),
        };
        Tensor::cat(&Vec::from_iter(boxes.split(BOXES_AT_ONCE, 1).iter().map(pool)), 1)
    }

    /// `[images, cells, width]` for `[images, cells, 4]` cells.
    pub fn grid(seen: &Seen, cells: &Tensor) -> Tensor {
        by_area(cells, &seen.map)
    }
}

/// For each of `[images, n, 4]` boxes, the mean of its image's `[images, m, width]` tokens under a softmax of their
/// `[images, m, 4]` boxes' IoU with it.
fn by_overlap(boxes: &Tensor, token_boxes: &Tensor, tokens: &Tensor) -> Tensor {
    // Edges first, so that each kernel's inner loop runs along the tokens.
    let (a, b) = (boxes.permute([2, 0, 1]).unsqueeze(3), token_boxes.permute([2, 0, 1]).contiguous().unsqueeze(2));
    let (starts, ends) = (|x: &Tensor| x.narrow(0, 0, 2), |x: &Tensor| x.narrow(0, 2, 2));
    let area = |starts: Tensor, ends: Tensor| {
        let sides = (ends - starts).relu_();
        sides.get(0) * sides.get(1)
    };
    let both = area(starts(&a).maximum(&starts(&b)), ends(&a).minimum(&ends(&b)));
    let either = area(starts(&a), ends(&a)) + area(starts(&b), ends(&b)) - &both;
    (both / either.clamp_min(1e-12) * SHARPNESS).softmax(2, Kind::Float).bmm(tokens)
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
        let pooled = by_overlap(&boxes(&[second, astride, empty, a_tenth_of_the_second]), &token_boxes, &tokens);
        assert_near(&pooled, &[1.0, 0.5, 0.5, 1.0 / (1.0 + (-2f32).exp())]);
    }

    #[test]
    fn a_box_takes_the_cells_under_it_by_area() {
        let map = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).view([1, 2, 3, 1]);
        let (whole, top_left, point, outside) =
            ([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.5, 0.5], [0.9, 0.1, 0.9, 0.1], [2.0; 4]);
        assert_near(&by_area(&boxes(&[whole, top_left, point, outside]), &map), &[3.5, 4.0 / 3.0, 3.0, 6.0]);
    }
}
