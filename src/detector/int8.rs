//! A linear layer that multiplies in 8 bits, with oneDNN on the CPU.
//!
//! Each weight row and each token has a scale of its own, so it needs no calibration, and a token with huge
//! activations, of which a ViT has a few, costs the others no precision.

use tch::{Kind, Tensor};

use super::linear::Affine;
use crate::device::Argument::{Float, Int, Nothing};
use crate::device::call;
use crate::error::Result;

/// Without VNNI, pairs of products are summed in 16 bits, which 2 × 255 × 127 would overflow.
const LARGEST_WEIGHT: f64 = 63.0;

/// `at::kFloat`
const F32: i64 = 6;

pub(super) struct Int8Linear {
    weight: Tensor,
    /// These are `[outputs]`.
    scales: Tensor,
    zero_points: Tensor,
    negated_row_sums: Tensor,
    bias: Tensor,
}

impl Int8Linear {
    pub fn new(Affine { weight, bias }: Affine) -> Result<Self> {
        let scales = (weight.abs().amax(1, false) / LARGEST_WEIGHT).clamp_min(1e-20);
        let steps = (weight / scales.unsqueeze(1)).round_();
        Ok(Self {
            weight: call(c"onednn::qlinear_prepack", c"", &[(&steps.to_kind(Kind::Int8)).into(), Nothing])?,
            zero_points: scales.zeros_like().to_kind(Kind::Int64),
            negated_row_sums: -steps.sum_dim_intlist(1, false, None) * &scales,
            scales,
            bias,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (low, high) = (x.amin(-1, true).clamp_max(0.0), x.amax(-1, true).clamp_min(0.0));
        let step = ((high - &low) / 254.0).clamp_min(1e-20);
        // Zero must fall exactly on a step: most of an MLP's activations are near it, and their errors would add up.
        let zero = (-low / &step).ceil();
        let mut bytes = x * step.reciprocal();
        bytes += &zero + 0.5;
        let bytes = bytes.to_kind(Kind::Uint8);

        let input = [(&bytes).into(), Float(1.0), Int(0)];
        let weight = [(&self.weight).into(), (&self.scales).into(), (&self.zero_points).into(), Nothing];
        let output = [Float(1.0), Int(0), Int(F32), c"none".into(), Nothing, c"".into()];
        let mut y = call(c"onednn::qlinear_pointwise", c"", &[&input[..], &weight, &output].concat())?;
        let y = y.addcmul_(&zero, &self.negated_row_sums);
        Ok(self.bias.addcmul_out(&y, &y, &step))
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn every_token_keeps_its_precision_whatever_its_size_and_sign() {
        let _device = crate::detector::tests::cpu();
        let wave =
            |rows: i64| Tensor::arange(rows * 64, (Kind::Float, tch::Device::Cpu)).square().sin().view([rows, 64]);
        // The last row and token are at their limits throughout, where sums would overflow if they could.
        let (weight, x) = (Tensor::cat(&[wave(15), wave(1).ones_like()], 0), wave(1));
        let x = Tensor::cat(&[&x * 1e4, &x * 1e-3, x.abs(), -x.abs(), x.zeros_like(), x.ones_like()], 0);
        let bias = Tensor::linspace(-1e-3, 1e-3, 16, (Kind::Float, tch::Device::Cpu));
        let expected = x.linear(&weight, Some(&bias));
        let found = Int8Linear::new(Affine { weight, bias }).unwrap().forward(&x).unwrap();
        let errors = (found - &expected).abs().amax(1, false) / expected.abs().amax(1, false);
        assert!(errors.max().double_value(&[]) < 0.02, "{errors}");
    }
}
