//! A feature for any box. Boxes here are corners, as fractions of the photo.

use tch::{Kind, Tensor};

/// How sharply [`by_overlap`] prefers the candidates that fit a box best.
pub(super) const SHARPNESS: f64 = 20.0;

/// For each of `[n, 4]` boxes, the mean of `[m, width]` tokens under a softmax of their `[m, 4]` boxes' IoU with it.
pub(super) fn by_overlap(boxes: &Tensor, token_boxes: &Tensor, tokens: &Tensor) -> Tensor {
    // Edges first, so that each kernel's inner loop runs along the tokens.
    let (a, b) = (boxes.tr().unsqueeze(2), token_boxes.tr().contiguous().unsqueeze(1));
    let (starts, ends) = (|x: &Tensor| x.narrow(0, 0, 2), |x: &Tensor| x.narrow(0, 2, 2));
    let area = |starts: Tensor, ends: Tensor| (ends - starts).relu_().prod_dim_int(0, false, None);
    let both = area(starts(&a).maximum(&starts(&b)), ends(&a).minimum(&ends(&b)));
    let either = area(starts(&a), ends(&a)) + area(starts(&b), ends(&b)) - &both;
    (both / either.clamp_min(1e-12) * SHARPNESS).softmax(1, Kind::Float).matmul(tokens)
}

/// For each of `[n, 4]` boxes, the mean of a `[rows, columns, width]` map under it: RoIAlign to one cell, with the
/// exact area in place of samples.
pub(super) fn by_area(boxes: &Tensor, map: &Tensor) -> Tensor {
    // A box without area takes the cell that it lies in.
    const LEAST: f64 = 1e-4;
    let shares = |axis: i64, cells: i64| {
        let start = boxes.narrow(1, axis, 1).clamp(0.0, 1.0 - LEAST);
        let end = boxes.narrow(1, axis + 2, 1).maximum(&(&start + LEAST));
        let edges = Tensor::linspace(0.0, 1.0, cells + 1, (Kind::Float, map.device()));
        let covered = (end.minimum(&edges.narrow(0, 1, cells)) - start.maximum(&edges.narrow(0, 0, cells))).relu_();
        &covered / covered.sum_dim_intlist(1, true, None)
    };
    let size = map.size();
    (shares(1, size[0]).unsqueeze(2) * shares(0, size[1]).unsqueeze(1)).flatten(1, 2).matmul(&map.flatten(0, 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::download;

    fn boxes(corners: &[[f32; 4]]) -> Tensor {
        Tensor::from_slice(corners.as_flattened()).view([-1, 4])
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
        let tokens = Tensor::from_slice(&[0f32, 1.0]).view([2, 1]);
        let (second, astride, empty) = ([0.5, 0.0, 1.0, 0.5], [0.25, 0.0, 0.75, 0.5], [0.1, 0.1, 0.1, 0.1]);
        let a_tenth_of_the_second = [0.5, 0.0, 0.55, 0.5];
        let pooled = by_overlap(&boxes(&[second, astride, empty, a_tenth_of_the_second]), &token_boxes, &tokens);
        assert_near(&pooled, &[1.0, 0.5, 0.5, 1.0 / (1.0 + (-2f32).exp())]);
    }

    #[test]
    fn a_box_takes_the_cells_under_it_by_area() {
        let map = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).view([2, 3, 1]);
        let (whole, top_left, point, outside) =
            ([0.0, 0.0, 1.0, 1.0], [0.0, 0.0, 0.5, 0.5], [0.9, 0.1, 0.9, 0.1], [2.0; 4]);
        assert_near(&by_area(&boxes(&[whole, top_left, point, outside]), &map), &[3.5, 4.0 / 3.0, 3.0, 6.0]);
    }
}
