//! OWL-ViT (Minderer et al., 2022): a CLIP vision transformer in which every patch token predicts a box, and is
//! classified by its likeness to the embeddings of text prompts. OWLv2 (Minderer et al., 2023) is the same network on
//! a padded square. Its one addition, the objectness head, has no part in its scores.

mod text;
mod tokenizer;
mod vision;

use serde::Deserialize;
use serde_json::{Value, json};

use self::tokenizer::TokenizerFiles;
use super::checkpoint::{Architecture, Options, matrix};
use super::encoder::EncoderConfig;
use super::files::{Files, read_json};
use super::layers::{Activation, check_heads, check_size};
use super::linear::{Affine, Target};
use super::pool::Pooling;
use super::preprocess::{Filter, Fit};
use super::propose::Selection;
use super::weights::{Module, Weights};
use super::{Network, Preprocess};
use crate::cache::{ClassLayer, ClassLayerKind};
use crate::device::download;
use crate::error::{Result, bail};
use crate::scene::Vocabulary;

/// transformers 4 leaves out of `config.json` whatever has its default, which differs between the towers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    text_config: TowerConfig,
    vision_config: TowerConfig,
}

#[derive(Default, Deserialize)]
struct TowerConfig {
    hidden_size: Option<i64>,
    intermediate_size: Option<i64>,
    num_hidden_layers: Option<i64>,
    num_attention_heads: Option<i64>,
    hidden_act: Option<Activation>,
    layer_norm_eps: Option<f64>,
    vocab_size: Option<i64>,
    max_position_embeddings: Option<i64>,
    image_size: Option<i64>,
    patch_size: Option<i64>,
}

impl TowerConfig {
    fn encoder(&self, default_width: i64) -> Result<EncoderConfig> {
        let encoder = EncoderConfig {
            width: self.hidden_size.unwrap_or(default_width),
            inner: self.intermediate_size.unwrap_or(4 * default_width),
            layers: self.num_hidden_layers.unwrap_or(12),
            heads: self.num_attention_heads.unwrap_or(default_width / 64),
            activation: self.hidden_act.unwrap_or(Activation::QuickGelu),
            epsilon: self.layer_norm_eps.unwrap_or(1e-5),
        };
        check_size("hidden_size", encoder.width)?;
        check_size("num_hidden_layers", encoder.layers)?;
        check_heads("num_attention_heads", encoder.heads, encoder.width)?;
        Ok(encoder)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    First,
    Second,
}

pub(super) struct OwlVit {
    version: Version,
    text: text::Config,
    vision: vision::Config,
    tokenizer: TokenizerFiles,
}

impl OwlVit {
    pub fn read(version: Version, files: &Files, options: &Options) -> Result<Self> {
        let path = files.config()?;
        let (text, mut vision) = Self::towers(&read_json(&path)?).map_err(|error| error.within(path.display()))?;
        options.check_whole_patches(vision.patch)?;
        vision.side = options.size.map_or(vision.side, |size| i64::from(size) / vision.patch);
        vision.int8 = options.int8;
        Ok(Self { version, text, vision, tokenizer: TokenizerFiles::find(files)? })
    }

    /// What holds both towers.
    fn clip<'a>(&self, weights: &'a Weights) -> Module<'a> {
        weights.at(if self.version == Version::First { "owlvit" } else { "owlv2" })
    }

    fn towers(Config { text_config, vision_config }: &Config) -> Result<(text::Config, vision::Config)> {
        let text = text::Config {
            encoder: text_config.encoder(512)?,
            vocabulary: text_config.vocab_size.unwrap_or(49408),
            positions: text_config.max_position_embeddings.unwrap_or(16),
        };
        let (size, patch) = (vision_config.image_size.unwrap_or(768), vision_config.patch_size.unwrap_or(32));
        check_size("max_position_embeddings", text.positions)?;
        check_size("image_size", size)?;
        check_size("patch_size", patch)?;
        if size % patch != 0 {
            bail!("image_size is {size}, expected a multiple of patch_size, {patch}");
        }
        let (encoder, side) = (vision_config.encoder(768)?, size / patch);
        Ok((text, vision::Config { encoder, patch, trained_side: side, side, int8: false }))
    }
}

impl Architecture for OwlVit {
    fn preprocess(&self) -> Preprocess {
        let size = (self.vision.trained_side * self.vision.patch) as u32;
        let (fit, filter) = match self.version {
            Version::First => (Fit::Stretch { width: size, height: size }, Filter::Bicubic),
            Version::Second => (Fit::PaddedSquare { side: size }, Filter::Bilinear),
        };
        Preprocess {
            fit,
            filter,
            mean: [0.48145466, 0.4578275, 0.40821073],
            std: [0.26862954, 0.26130258, 0.27577711],
            canvas: None,
        }
    }

    fn width(&self) -> usize {
        self.vision.encoder.width as usize
    }

    fn selection(&self, detections: usize) -> Option<Selection> {
        Some(Selection { detections, nms: 0.5, area_bonus: 0.15, repeat_penalty: 0.3 })
    }

    fn is_prompted(&self) -> bool {
        true
    }

    fn pooling(&self) -> Pooling {
        Pooling::Tokens
    }

    fn settings(&self) -> Vec<(&'static str, Value)> {
        vec![("prompt template", json!("{}")), ("int8", json!(self.vision.int8))]
    }

    fn class_layer(
        &self,
        weights: &Weights,
        vocabulary: &Vocabulary,
        device: tch::Device,
    ) -> Result<Option<ClassLayer>> {
        if vocabulary.classes.is_empty() {
            bail!("the dataset has no object classes, whose names are what OWL-ViT looks for");
        }
        let (head, width) = (weights.at("class_head"), self.vision.encoder.width);
        let Affine { weight, bias } = Affine::joined(&[
            Affine::load(&head.at("dense0"), self.text.encoder.width, width)?,
            Affine::load(&head.at("logit_shift"), 1, width)?,
            Affine::load(&head.at("logit_scale"), 1, width)?,
        ]);
        // Bare names: "a photo of a …" and its kin find far fewer objects.
        let tokens = self.tokenizer.encode(&vocabulary.class_prompts(), &self.text)?;
        Ok(Some(ClassLayer {
            kind: ClassLayerKind::Prompted,
            weight: matrix(&weight),
            bias: download(&bias),
            labels: vocabulary.classes.clone(),
            embeddings: matrix(&text::embed(&self.clip(weights), &self.text, &tokens, device)?),
        }))
    }

    fn network(&self, weights: &Weights, _: &Preprocess, target: Target) -> Result<Box<dyn Network>> {
        Ok(Box::new(vision::VisionTower::load(weights, &self.clip(weights), &self.vision, target)?))
    }
}
