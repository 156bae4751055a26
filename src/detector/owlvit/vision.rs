//! The vision tower and the box head.

use tch::{Device, Kind, Tensor};

use crate::detector::encoder::{EncoderConfig, Layer};
use crate::detector::layers::LayerNorm;
use crate::detector::linear::{Affine, Linear, Target};
use crate::detector::weights::{Module, Weights};
use crate::detector::{Network, Seen};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) struct Config {
    pub encoder: EncoderConfig,
    /// Pixels on a side of a patch.
    pub patch: i64,
    /// Patches on a side of the checkpoint's position embedding.
    pub trained_side: i64,
    /// Patches on a side of the input.
    pub side: i64,
    pub int8: bool,
}

pub(super) struct VisionTower {
    config: Config,
    patch_embedding: Linear,
    /// `[1 + patches, width]`. The first row is the whole class token.
    positions: Tensor,
    pre_norm: LayerNorm,
    layers: Vec<Layer>,
    post_norm: LayerNorm,
    merged_norm: LayerNorm,
    box_hidden: [Linear; 2],
    /// In f32 on every device: half precision would move a box's edges by a pixel.
    box_out: Linear,
    /// `[patches, 4]`
    box_bias: Tensor,
}

impl VisionTower {
    pub fn load(weights: &Weights, clip: &Module, config: &Config, target: Target) -> Result<Self> {
        let (tower, head) = (clip.at("vision_model"), weights.at("box_head"));
        let Config { encoder, patch, side, int8, .. } = *config;
        let width = encoder.width;
        // Patches do not overlap, so their convolution is one matrix product.
        let kernel = tower.tensor("embeddings.patch_embedding.weight", &[width, 3, patch, patch])?;
        let patch_embedding = Affine {
            weight: kernel.permute([0, 2, 3, 1]).reshape([width, -1]),
            bias: Tensor::zeros([width], (Kind::Float, Device::Cpu)),
        };
        let hidden = |name| Linear::load(&head.at(name), width, width, target);
        Ok(Self {
            config: *config,
            patch_embedding: patch_embedding.on(target)?,
            positions: target.place(&positions(&tower.at("embeddings"), config)?),
            pre_norm: encoder.norm(&tower.at("pre_layernorm"), target)?,
            layers: (0..encoder.layers)
                .map(|i| Layer::load(&tower, i, &encoder, Target { int8, ..target }))
                .collect::<Result<_>>()?,
            post_norm: encoder.norm(&tower.at("post_layernorm"), target)?,
            merged_norm: encoder.norm(&weights.at("layer_norm"), target)?,
            box_hidden: [hidden("dense0")?, hidden("dense1")?],
            box_out: Linear::load(&head.at("dense2"), 4, width, Target::plain(target.device))?,
            box_bias: box_bias(side).to_device(target.device),
        })
    }

    /// `[images, 1 + patches, width]`
    fn embed(&self, pixels: &Tensor) -> Result<Tensor> {
        let Config { patch, side, .. } = self.config;
        let patches = pixels.view([-1, side, patch, side, patch * 3]).transpose(2, 3);
        let patches = self.patch_embedding.forward(&patches.reshape([-1, side * side, patch * patch * 3]))?;
        Ok(self.pre_norm.forward(&(patches.constant_pad_nd([0, 0, 1, 0]) + &self.positions)))
    }
}

impl Network for VisionTower {
    fn forward(&self, pixels: &Tensor) -> Result<Seen> {
        let side = self.config.side;
        let mut x = self.embed(pixels)?;
        for layer in &self.layers {
            layer.update(&mut x, false)?;
        }
        let x = self.post_norm.forward(&x);
        let tokens = self.merged_norm.forward(&(x.narrow(1, 1, side * side) * x.narrow(1, 0, 1)));

        let hidden = self.box_hidden[0].forward(&tokens)?.gelu_("none");
        let hidden = self.box_hidden[1].forward(&hidden)?.gelu_("none");
        let boxes = (self.box_out.forward(&hidden.to_kind(Kind::Float))? + &self.box_bias).sigmoid();
        let tokens = tokens.to_kind(Kind::Float);
        Ok(Seen { map: tokens.unflatten(1, [side, side]), tokens, boxes, extent: None })
    }
}

/// The position embedding, resampled to the input's patches, with the class token added to its row.
fn positions(embeddings: &Module, config: &Config) -> Result<Tensor> {
    let Config { trained_side: trained, side, encoder: EncoderConfig { width, .. }, .. } = *config;
    let all = embeddings.tensor("position_embedding.weight", &[1 + trained * trained, width])?;
    let class = all.narrow(0, 0, 1) + embeddings.tensor("class_embedding", &[width])?;
    let map = all.narrow(0, 1, trained * trained).tr().reshape([1, width, trained, trained]);
    let patches = map.upsample_bicubic2d([side, side], false, None, None).view([width, -1]).tr();
    Ok(Tensor::cat(&[class, patches], 0))
}

/// The logits of each token's first guess: a box of a patch's size, centred on its patch's lower right corner.
fn box_bias(side: i64) -> Tensor {
    let guesses: Vec<f32> =
        (0..side * side).flat_map(|i| [i % side + 1, i / side + 1, 1, 1]).map(|n| n as f32).collect();
    let guesses = Tensor::from_slice(&guesses).view([-1, 4]) / side as f64;
    (&guesses + 1e-4).log() - (-guesses + 1e-4).log1p()
}
