//! The pre-norm transformer layer that OWL-ViT's towers and DINOv2 stack.

use tch::Tensor;

use super::layers::{Activation, FeedForward, LayerNorm, attend};
use super::linear::{Affine, Linear, Target};
use super::weights::Module;
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct EncoderConfig {
    pub width: i64,
    pub inner: i64,
    pub layers: i64,
    pub heads: i64,
    pub activation: Activation,
    pub epsilon: f64,
}

impl EncoderConfig {
    pub fn norm(&self, module: &Module, target: Target) -> Result<LayerNorm> {
        LayerNorm::load(module, self.width, self.epsilon, target)
    }
}

pub(super) struct Layer {
    pub norm1: LayerNorm,
    pub query_key_value: Linear,
    pub out: Linear,
    pub heads: i64,
    pub norm2: LayerNorm,
    pub mlp: FeedForward,
}

impl Layer {
    /// Under CLIP's names.
    pub fn load(tower: &Module, index: i64, config: &EncoderConfig, target: Target) -> Result<Self> {
        let layer = tower.at("encoder.layers").at(index);
        let projection = |name| Affine::load(&layer.at("self_attn").at(name), config.width, config.width);
        let query_key_value = Affine::joined(&[projection("q_proj")?, projection("k_proj")?, projection("v_proj")?]);
        Ok(Self {
            norm1: config.norm(&layer.at("layer_norm1"), target)?,
            query_key_value: query_key_value.on(target)?,
            out: projection("out_proj")?.on(target)?,
            heads: config.heads,
            norm2: config.norm(&layer.at("layer_norm2"), target)?,
            mlp: FeedForward::load(&layer.at("mlp"), config.width, config.inner, config.activation, target)?,
        })
    }

    /// Updates `[sequences, tokens, width]` in place. With `causal`, a token sees none after it.
    pub fn update(&self, x: &mut Tensor, causal: bool) -> Result<()> {
        *x += self.attention(&self.norm1.forward(x), causal)?;
        *x += self.mlp.forward(&self.norm2.forward(x))?;
        Ok(())
    }

    fn attention(&self, x: &Tensor, causal: bool) -> Result<Tensor> {
        let parts = self.query_key_value.forward(x)?.chunk(3, 2);
        self.out.forward(&attend(&parts[0], &parts[1], &parts[2], self.heads, causal))
    }
}
