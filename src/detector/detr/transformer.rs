//! DETR's encoder and decoder. Positions are added to queries and keys in every layer, and never to values.

use std::f64::consts::TAU;

use tch::{Kind, Tensor};

use super::Config;
use crate::detector::layers::{FeedForward, LayerNorm, attend};
use crate::detector::linear::{Linear, Target};
use crate::detector::weights::Module;
use crate::error::Result;

const EPSILON: f64 = 1e-5;

/// Attention, added to its input and normalised.
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
    heads: i64,
    norm: LayerNorm,
}

impl Attention {
    fn load(layer: &Module, name: &str, width: i64, heads: i64, target: Target) -> Result<Self> {
        let module = layer.at(name);
        let linear = |module| Linear::load(&module, width, width, target);
        Ok(Self {
            query: linear(module.at("q_proj"))?,
            key: linear(module.at("k_proj"))?,
            value: linear(module.at("v_proj"))?,
            out: linear(module.either("out_proj", "o_proj"))?,
            heads,
            norm: LayerNorm::load(&layer.at(format!("{name}_layer_norm")), width, EPSILON, target)?,
        })
    }

    fn forward(&self, x: &Tensor, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let (query, key, value) = (self.query.forward(queries)?, self.key.forward(keys)?, self.value.forward(values)?);
        Ok(self.norm.forward(&(self.out.forward(&attend(&query, &key, &value, self.heads, false))? + x)))
    }
}

/// What an encoder layer is, and what a decoder layer has around its attention to the image.
struct Layer {
    attention: Attention,
    mlp: FeedForward,
    norm: LayerNorm,
}

impl Layer {
    fn load(layer: &Module, config: &Config, heads: i64, inner: i64, target: Target) -> Result<Self> {
        let (width, activation) = (config.d_model, config.activation_function);
        Ok(Self {
            attention: Attention::load(layer, "self_attn", width, heads, target)?,
            mlp: FeedForward::load(&layer.within("mlp"), width, inner, activation, target)?,
            norm: LayerNorm::load(&layer.at("final_layer_norm"), width, EPSILON, target)?,
        })
    }

    fn attend_to_self(&self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let placed = x + positions;
        self.attention.forward(x, &placed, &placed, x)
    }

    fn feed_forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.norm.forward(&(self.mlp.forward(x)? + x)))
    }
}

pub(super) struct Transformer {
    encoder: Vec<Layer>,
    decoder: Vec<(Layer, Attention)>,
    /// `[queries, width]`
    query_positions: Tensor,
    norm: LayerNorm,
}

impl Transformer {
    pub fn load(model: &Module, config: &Config, target: Target) -> Result<Self> {
        let width = config.d_model;
        let encoder = (0..config.encoder_layers).map(|index| {
            let layer = model.at("encoder.layers").at(index);
            Layer::load(&layer, config, config.encoder_attention_heads, config.encoder_ffn_dim, target)
        });
        let decoder = (0..config.decoder_layers).map(|index| {
            let (layer, heads) = (model.at("decoder.layers").at(index), config.decoder_attention_heads);
            let to_image = Attention::load(&layer, "encoder_attn", width, heads, target)?;
            Ok((Layer::load(&layer, config, heads, config.decoder_ffn_dim, target)?, to_image))
        });
        let query_positions = model.tensor("query_position_embeddings.weight", &[config.num_queries, width])?;
        Ok(Self {
            encoder: encoder.collect::<Result<_>>()?,
            decoder: decoder.collect::<Result<_>>()?,
            query_positions: target.place(&query_positions),
            norm: LayerNorm::load(&model.at("decoder.layernorm"), width, EPSILON, target)?,
        })
    }

    /// `[images, rows, columns, width]` to `[images, queries, width]`.
    pub fn forward(&self, map: &Tensor) -> Result<Tensor> {
        let positions = sine_positions(map);
        let mut memory = map.flatten(1, 2);
        for layer in &self.encoder {
            memory = layer.feed_forward(&layer.attend_to_self(&memory, &positions)?)?;
        }
        let keys = &memory + positions;
        let mut x = self.query_positions.zeros_like().repeat([map.size()[0], 1, 1]);
        for (layer, to_image) in &self.decoder {
            x = layer.attend_to_self(&x, &self.query_positions)?;
            x = layer.feed_forward(&to_image.forward(&x, &(&x + &self.query_positions), &keys, &memory)?)?;
        }
        Ok(self.norm.forward(&x))
    }
}

/// `[rows × columns, width]`: for the row and then the column, a sine and a cosine at each of `width / 4` rates.
fn sine_positions(map: &Tensor) -> Tensor {
    let (size, options) = (map.size(), (Kind::Float, map.device()));
    let (rows, columns, pairs) = (size[1], size[2], size[3] / 4);
    let rates = (Tensor::arange(pairs, options) * (-10_000f64.ln() / pairs as f64)).exp();
    let waves = |cells: i64| {
        let angles = (Tensor::arange_start(1, cells + 1, options) * (TAU / (cells as f64 + 1e-6))).outer(&rates);
        Tensor::stack(&[angles.sin(), angles.cos()], 2).flatten(1, 2)
    };
    let both = [waves(rows).unsqueeze(1), waves(columns).unsqueeze(0)].map(|x| x.expand([rows, columns, -1], false));
    Tensor::cat(&both, 2).flatten(0, 1).to_kind(map.kind())
}
