//! A convolution with its batch norm folded in, on channels-last activations.

use std::ffi::CStr;

use tch::Tensor;

use super::winograd::{LEAST_CHANNELS, Winograd};
use crate::detector::linear::Target;
use crate::detector::weights::Module;
use crate::device::Argument::{self, Int, Nothing, Pair};
use crate::device::call;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub inputs: i64,
    pub outputs: i64,
    pub kernel: i64,
    pub stride: i64,
    pub dilation: i64,
}

/// What follows a convolution. oneDNN does it while each tile of the output is still in registers.
pub(super) enum Then {
    Nothing,
    Relu,
    /// Adds the output to this, which is overwritten, then applies ReLU.
    AddAndRelu(Tensor),
}

impl Then {
    fn apply(self, mut y: Tensor) -> Tensor {
        match self {
            Self::Nothing => y,
            Self::Relu => y.relu_(),
            Self::AddAndRelu(mut sum) => sum.g_add_(&y).relu_(),
        }
    }
}

enum Kernel {
    Plain(Tensor),
    /// Not packed ahead: oneDNN's layout depends on the photo's size, and repacking is far slower than packing.
    OneDnn(Tensor),
    Winograd(Winograd),
}

pub(super) struct Conv {
    kernel: Kernel,
    bias: Tensor,
    shape: Shape,
}

impl Conv {
    pub fn load([conv, norm]: [Module; 2], shape: Shape, target: Target) -> Result<Self> {
        let Shape { inputs, outputs, kernel, stride, dilation } = shape;
        let statistic = |name| norm.tensor(name, &[outputs]);
        let scale = statistic("weight")? * (statistic("running_var")? + 1e-5).rsqrt();
        let bias = statistic("bias")? - statistic("running_mean")? * &scale;
        let weight = conv.tensor("weight", &[outputs, inputs, kernel, kernel])? * scale.view([-1, 1, 1, 1]);
        let weight = target.place(&weight.permute([0, 2, 3, 1]).contiguous()).permute([0, 3, 1, 2]);
        let kernel = match (target.onednn, [kernel, stride, dilation]) {
            (true, [3, 1, 1]) if inputs >= LEAST_CHANNELS => Kernel::Winograd(Winograd::new(&weight)),
            (true, _) => Kernel::OneDnn(weight),
            (false, _) => Kernel::Plain(weight),
        };
        Ok(Self { kernel, bias: target.place(&bias), shape })
    }

    /// `x` and the result are `[images, channels, height, width]`, with channels last in memory.
    pub fn forward(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        let (bias, Shape { kernel, stride, dilation, .. }) = (&self.bias, self.shape);
        let padding = kernel / 2 * dilation;
        match &self.kernel {
            Kernel::Plain(weight) => {
                Ok(then.apply(x.conv2d(weight, Some(bias), [stride; 2], [padding; 2], [dilation; 2], 1)))
            }
            Kernel::Winograd(winograd) => {
                Ok(then.apply((winograd.forward(&x.permute([0, 2, 3, 1])) + bias).permute([0, 3, 1, 2])))
            }
            Kernel::OneDnn(weight) => {
                let conv = [x.into(), weight.into(), bias.into(), Pair(padding), Pair(stride), Pair(dilation), Int(1)];
                fused(&conv, &then)
            }
        }
    }
}

fn fused(conv: &[Argument], then: &Then) -> Result<Tensor> {
    let unary = |name: &'static CStr| [name.into(), Nothing, Nothing];
    match then {
        Then::Nothing => call(c"mkldnn::_convolution_pointwise", c"", &[conv, &unary(c"none")].concat()),
        Then::Relu => call(c"mkldnn::_convolution_pointwise", c"", &[conv, &unary(c"relu")].concat()),
        Then::AddAndRelu(sum) => {
            let arguments = [&[sum.into()], conv, &[c"add".into(), Nothing], &unary(c"relu")].concat();
            call(c"mkldnn::_convolution_pointwise_", c"binary", &arguments)
        }
    }
}
