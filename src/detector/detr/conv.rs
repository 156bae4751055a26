//! A convolution with its batch norm folded in, on channels-last activations.

use std::ffi::CStr;

use tch::Tensor;

use crate::detector::linear::Target;
use crate::detector::weights::Module;
use crate::device::Argument::{Int, Nothing, Pair};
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

impl Shape {
    fn padding(&self) -> i64 {
        self.kernel / 2 * self.dilation
    }
}

/// What follows a convolution. oneDNN does it while each tile of the output is still in registers.
pub(super) enum Then {
    Nothing,
    Relu,
    /// Adds the output to this, which is overwritten, then applies ReLU.
    AddAndRelu(Tensor),
}

pub(super) struct Conv {
    weight: Tensor,
    bias: Tensor,
    shape: Shape,
    packed: bool,
}

impl Conv {
    pub fn load([conv, norm]: [Module; 2], shape: Shape, target: Target) -> Result<Self> {
        let Shape { inputs, outputs, kernel, stride, dilation } = shape;
        let statistic = |name| norm.tensor(name, &[outputs]);
        let scale = statistic("weight")? * (statistic("running_var")? + 1e-5).rsqrt();
        let bias = statistic("bias")? - statistic("running_mean")? * &scale;
        let weight = conv.tensor("weight", &[outputs, inputs, kernel, kernel])? * scale.view([-1, 1, 1, 1]);
        let mut weight = target.place(&weight.permute([0, 2, 3, 1]).contiguous()).permute([0, 3, 1, 2]);
        if target.packed {
            let arguments = [(&weight).into(), Pair(shape.padding()), Pair(stride), Pair(dilation), Int(1), Nothing];
            weight = call(c"mkldnn::_reorder_convolution_weight", c"", &arguments)?;
        }
        Ok(Self { weight, bias: target.place(&bias), shape, packed: target.packed })
    }

    /// `x` and the result are `[images, channels, height, width]`, with channels last in memory.
    pub fn forward(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        let (Self { weight, bias, .. }, padding) = (self, self.shape.padding());
        let Shape { stride, dilation, .. } = self.shape;
        if !self.packed {
            let mut y = x.conv2d(weight, Some(bias), [stride; 2], [padding; 2], [dilation; 2], 1);
            return Ok(match then {
                Then::Nothing => y,
                Then::Relu => y.relu_(),
                Then::AddAndRelu(mut sum) => sum.g_add_(&y).relu_(),
            });
        }
        let conv = [x.into(), weight.into(), bias.into(), Pair(padding), Pair(stride), Pair(dilation), Int(1)];
        let unary = |name: &'static CStr| [name.into(), Nothing, Nothing];
        match &then {
            Then::Nothing => call(c"mkldnn::_convolution_pointwise", c"", &[&conv[..], &unary(c"none")].concat()),
            Then::Relu => call(c"mkldnn::_convolution_pointwise", c"", &[&conv[..], &unary(c"relu")].concat()),
            Then::AddAndRelu(sum) => {
                let arguments = [&[sum.into()], &conv[..], &[c"add".into(), Nothing], &unary(c"relu")].concat();
                call(c"mkldnn::_convolution_pointwise_", c"binary", &arguments)
            }
        }
    }
}
