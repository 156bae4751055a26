//! Linear layers, where nearly all of a transformer's time goes.

use tch::{Kind, Tensor};

use super::int8::Int8Linear;
use super::weights::Module;
use crate::device::{Argument, Device, call};
use crate::error::Result;

/// Where a network runs, and in what precision.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub device: tch::Device,
    pub kind: Kind,
    /// Whether to call oneDNN directly, which lets weights be packed ahead and operators be fused.
    pub onednn: bool,
    /// Whether oneDNN's linear layers multiply in 8 bits.
    pub int8: bool,
}

impl Target {
    pub fn fastest(device: &Device) -> Self {
        Self {
            device: device.torch,
            kind: if device.fast_in_half() { Kind::Half } else { Kind::Float },
            onednn: device.torch == tch::Device::Cpu && cfg!(target_arch = "x86_64") && tch::utils::has_mkldnn(),
            int8: false,
        }
    }

    pub fn plain(device: tch::Device) -> Self {
        Self { device, kind: Kind::Float, onednn: false, int8: false }
    }

    pub fn place(&self, tensor: &Tensor) -> Tensor {
        tensor.to_kind(self.kind).to_device(self.device)
    }
}

/// A linear layer's parameters while they are still on the CPU, in f32.
pub(super) struct Affine {
    /// `[outputs, inputs]`
    pub weight: Tensor,
    /// `[outputs]`
    pub bias: Tensor,
}

impl Affine {
    pub fn load(module: &Module, outputs: i64, inputs: i64) -> Result<Self> {
        Ok(Self { weight: module.tensor("weight", &[outputs, inputs])?, bias: module.tensor("bias", &[outputs])? })
    }

    /// One layer that gives the outputs of all `parts`, in order.
    pub fn joined(parts: &[Self]) -> Self {
        let join = |field: fn(&Self) -> &Tensor| Tensor::cat(&parts.iter().map(field).collect::<Vec<_>>(), 0);
        Self { weight: join(|part| &part.weight), bias: join(|part| &part.bias) }
    }

    pub fn on(self, target: Target) -> Result<Linear> {
        if target.onednn && target.int8 {
            return Ok(Linear::Int8(Int8Linear::new(self)?));
        }
        let (weight, bias) = (target.place(&self.weight), target.place(&self.bias));
        if !target.onednn {
            return Ok(Linear::Plain { weight, bias });
        }
        let typical_rows = Argument::Int(577);
        let weight = call(c"mkldnn::_reorder_linear_weight", c"", &[(&weight).into(), typical_rows])?;
        Ok(Linear::Packed { weight, bias })
    }
}

pub(super) enum Linear {
    Plain { weight: Tensor, bias: Tensor },
    Packed { weight: Tensor, bias: Tensor },
    Int8(Int8Linear),
}

impl Linear {
    pub fn load(module: &Module, outputs: i64, inputs: i64, target: Target) -> Result<Self> {
        Affine::load(module, outputs, inputs)?.on(target)
    }

    /// `[.., inputs]` to a new `[.., outputs]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        use Argument::Nothing;
        match self {
            Self::Plain { weight, bias } => Ok(x.linear(weight, Some(bias))),
            Self::Int8(layer) => layer.forward(x),
            Self::Packed { weight, bias } => {
                let arguments = [x.into(), weight.into(), bias.into(), c"none".into(), Nothing, Nothing];
                call(c"mkldnn::_linear_pointwise", c"", &arguments)
            }
        }
    }
}
