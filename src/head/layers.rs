//! The few layers that heads are made of.

use std::ops::Range;

use tch::Tensor;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::parameters::{Builder, Group, Init, Side};
use crate::device::upload;
use crate::random::Random;

pub(super) struct Linear {
    weight: Tensor,
    bias: Tensor,
}

impl Linear {
    pub fn new(builder: &mut Builder, name: &str, inputs: usize, outputs: Side) -> Self {
        Self::in_group(builder, name, inputs, outputs, Group::Weights)
    }

    pub fn in_group(builder: &mut Builder, name: &str, inputs: usize, outputs: Side, group: Group) -> Self {
        Self::with(builder, name, inputs, outputs, Init::Within((inputs as f32).sqrt().recip()), group)
    }

    /// For a last layer that is added to something which already makes sense.
    pub fn zeroed(builder: &mut Builder, name: &str, inputs: usize, outputs: Side) -> Self {
        Self::with(builder, name, inputs, outputs, Init::Constant(0.0), Group::Weights)
    }

    fn with(builder: &mut Builder, name: &str, inputs: usize, outputs: Side, init: Init, group: Group) -> Self {
        let bias_group = if group == Group::Weights { Group::Biases } else { group };
        Self {
            weight: builder.add(&format!("{name}.weight"), &[outputs, Side::Plain(inputs)], init, group),
            bias: builder.add(&format!("{name}.bias"), &[outputs], Init::Constant(0.0), bias_group),
        }
    }

    /// `[rows, inputs]` to `[rows, outputs]`.
    pub fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight, Some(&self.bias))
    }
}

/// How many different masks a [`Dropout`] has.
const MASKS: usize = 1 << 14;

/// Each row's mask number, from its image's key and its own place in the image.
pub(super) fn noise(key: u64, rows: Range<usize>) -> impl Iterator<Item = i64> {
    rows.map(move |row| (xxh3_64_with_seed(&(row as u64).to_le_bytes(), key) % MASKS as u64) as i64)
}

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
