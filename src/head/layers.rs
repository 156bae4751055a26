//! The few layers that heads are made of.

use tch::Tensor;

use super::parameters::{Builder, Group, Init, Side};
use crate::device::upload;
use crate::random::Random;

pub(super) struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    pub fn new(builder: &mut Builder, name: &str, inputs: usize, outputs: Side) -> Self {
        Self::with(builder, name, inputs, outputs, Init::Within((inputs.max(1) as f32).sqrt().recip()), Group::Weights)
    }

    /// For a last layer that is added to something which already makes sense.
    pub fn zeroed(builder: &mut Builder, name: &str, inputs: usize, outputs: Side) -> Self {
        Self::with(builder, name, inputs, outputs, Init::Constant(0.0), Group::Weights)
    }

    pub fn with(builder: &mut Builder, name: &str, inputs: usize, outputs: Side, init: Init, group: Group) -> Self {
        Self {
            weight: builder.add(&format!("{name}.weight"), &[outputs, Side::Plain(inputs)], init, group),
            bias: builder.add(&format!("{name}.bias"), &[outputs], Init::Constant(0.0), Group::Biases),
        }
    }

    pub fn outputs(&self) -> i64 {
        self.bias.size()[0]
    }

    /// `[rows, inputs]` to `[rows, outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight, Some(&self.bias))
    }
}

/// How many different masks a [`Dropout`] has.
pub(super) const MASKS: usize = 1 << 14;

/// Dropout whose masks are windows into one fixed random strip. Each row brings the number of its mask, so a row is
/// treated the same however its step is cut, and nothing is drawn while training.
pub(super) struct Dropout {
    /// `[MASKS, width]`, overlapping.
    masks: Option<Tensor>,
}

impl Dropout {
    pub fn new(builder: &Builder, name: &str, width: usize, rate: f64) -> Self {
        let masks = (rate > 0.0 && width > 0).then(|| {
            let (mut random, rate) = (Random::keyed(name, &[]), rate as f32);
            let strip: Vec<f32> = (1..MASKS + width).map(|_| f32::from(random.unit() >= rate) / (1.0 - rate)).collect();
            upload(&strip, &[-1], builder.device).unfold(0, width as i64, 1)
        });
        Self { masks }
    }

    /// `noise` is each row's mask number, and `None` outside training.
    pub fn forward(&self, x: Tensor, noise: Option<&Tensor>) -> Tensor {
        match self.masks.as_ref().zip(noise) {
            Some((masks, noise)) => x * masks.index_select(0, noise),
            None => x,
        }
    }
}
