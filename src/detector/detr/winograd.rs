//! 3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), in a quarter of the multiplications.
//!
//! oneDNN has none for most CPUs. Here each of its three transforms is one matrix product over all tiles.

use tch::Tensor;

/// The paper's Bᵀ, G and Aᵀ, for the points 0, ±1, ±2 and infinity.
const INPUT: [[f32; 6]; 6] = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
const KERNEL: [[f32; 3]; 6] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];
const OUTPUT: [[f32; 6]; 4] = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
    [0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
];

/// With fewer channels, the transforms cost more than they save.
pub(super) const LEAST_CHANNELS: i64 = 128;

/// A transform of a tile's rows and of its columns, as one matrix over the flattened tile.
fn both_ways<const N: usize>(rows: &[[f32; N]]) -> Tensor {
    let one_way = Tensor::from_slice(rows.as_flattened()).view([-1, N as i64]);
    one_way.kron(&one_way)
}

/// Of stride 1 and padding 1, without a bias, in f32 on the CPU.
pub(super) struct Winograd {
    input: Tensor,
    /// `[36, inputs, outputs]`
    kernels: Tensor,
    output: Tensor,
}

impl Winograd {
    /// `weight` is `[outputs, inputs, 3, 3]`.
    pub fn new(weight: &Tensor) -> Self {
        let kernels = both_ways(&KERNEL).matmul(&weight.permute([2, 3, 1, 0]).reshape([9, -1]));
        Self { input: both_ways(&INPUT), kernels: kernels.view([36, weight.size()[1], -1]), output: both_ways(&OUTPUT) }
    }

    /// `x` and the result are `[images, height, width, channels]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        let (images, height, width, channels) = x.size4().expect("four dimensions");
        let (rows, columns) = ((height + 3) / 4, (width + 3) / 4);
        let padded = x.constant_pad_nd([0, 0, 1, 4 * columns + 1 - width, 1, 4 * rows + 1 - height]);
        let tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute([4, 5, 0, 1, 2, 3]).reshape([36, -1]);
        let products = self.input.matmul(&tiles).view([36, -1, channels]).bmm(&self.kernels);
        let tiles = self.output.matmul(&products.view([36, -1])).view([4, 4, images, rows, columns, -1]);
        let whole = tiles.permute([2, 3, 0, 4, 1, 5]).reshape([images, 4 * rows, 4 * columns, -1]);
        whole.narrow(1, 0, height).narrow(2, 0, width)
    }
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind};

    use super::*;

    #[test]
    fn it_is_a_convolution_at_every_remainder_of_a_tile() {
        let _device = crate::detector::tests::cpu();
        let wave = |shape: [i64; 4]| {
            Tensor::arange(shape.iter().product::<i64>(), (Kind::Float, Device::Cpu)).square().sin().view(shape)
        };
        let weight = wave([5, 3, 3, 3]);
        for (height, width) in [(1, 2), (4, 8), (7, 9), (10, 3)] {
            let x = wave([2, height, width, 3]);
            let expected = x.permute([0, 3, 1, 2]).conv2d(&weight, None::<Tensor>, 1, 1, 1, 1).permute([0, 2, 3, 1]);
            assert!(Winograd::new(&weight).forward(&x).allclose(&expected, 0.0, 1e-4, false));
        }
    }
}
