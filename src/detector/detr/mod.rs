//! DETR (Carion et al., 2020): a ResNet, a transformer over its last map, and learned queries that each predict a
//! box and one of the checkpoint's own labels.

mod conv;
mod resnet;
mod transformer;
mod winograd;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use self::resnet::{BackboneSpec, ResNet, SavedBackbone};
use self::transformer::Transformer;
use super::checkpoint::{Architecture, Options, matrix};
use super::files::{Files, read_json};
use super::layers::{Activation, check_heads, check_size};
use super::linear::{Affine, Linear, Target};
use super::pool::Pooling;
use super::preprocess::{Filter, Fit};
use super::propose::Selection;
use super::weights::Weights;
use super::{Network, Preprocess, Seen};
use crate::cache::{ClassLayer, ClassLayerKind, Matrix};
use crate::device::{download, upload};
use crate::error::{Result, bail};
use crate::scene::Vocabulary;

#[derive(Deserialize)]
#[serde(default)]
struct Config {
    d_model: i64,
    num_queries: i64,
    encoder_layers: i64,
    encoder_attention_heads: i64,
    encoder_ffn_dim: i64,
    decoder_layers: i64,
    decoder_attention_heads: i64,
    decoder_ffn_dim: i64,
    activation_function: Activation,
    position_embedding_type: String,
    id2label: BTreeMap<usize, String>,
    backbone_config: Option<SavedBackbone>,
    /// These two describe the backbone where there is no `backbone_config`.
    backbone: Option<String>,
    dilation: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            d_model: 256,
            num_queries: 100,
            encoder_layers: 6,
            encoder_attention_heads: 8,
            encoder_ffn_dim: 2048,
            decoder_layers: 6,
            decoder_attention_heads: 8,
            decoder_ffn_dim: 2048,
            activation_function: Activation::Relu,
            position_embedding_type: "sine".into(),
            id2label: (0..2).map(|id| (id, format!("LABEL_{id}"))).collect(),
            backbone_config: None,
            backbone: None,
            dilation: None,
        }
    }
}

impl Config {
    fn check(&self) -> Result<BackboneSpec> {
        check_size("d_model", self.d_model)?;
        check_size("num_queries", self.num_queries)?;
        check_size("the number of labels in id2label", self.id2label.len() as i64)?;
        check_heads("encoder_attention_heads", self.encoder_attention_heads, self.d_model)?;
        check_heads("decoder_attention_heads", self.decoder_attention_heads, self.d_model)?;
        if self.position_embedding_type != "sine" {
            bail!("position_embedding_type is {:?}, expected \"sine\"", self.position_embedding_type);
        }
        if let Some(id) = (0..self.id2label.len()).find(|id| !self.id2label.contains_key(id)) {
            bail!("id2label has no label {id}"; "number the labels from 0, without gaps");
        }
        match &self.backbone_config {
            Some(saved) => BackboneSpec::saved(saved),
            None => BackboneSpec::named(self.backbone.as_deref().unwrap_or("resnet50"), self.dilation == Some(true)),
        }
    }
}

pub(super) struct Detr {
    config: Config,
    backbone: BackboneSpec,
}

impl Detr {
    pub fn read(files: &Files, options: &Options) -> Result<Self> {
        if options.int8 {
            bail!("--quantize is for OWL-ViT, OWLv2 and DINOv2, and this detector is a DETR"; "a smaller --size makes DETR faster");
        }
        let path = files.config()?;
        let config: Config = read_json(&path)?;
        Ok(Self { backbone: config.check().map_err(|error| error.within(path.display()))?, config })
    }
}

impl Architecture for Detr {
    fn preprocess(&self) -> Preprocess {
        Preprocess {
            fit: Fit::Edges { shortest_edge: 800, longest_edge: 1333 },
            filter: Filter::Bilinear,
            mean: [0.485, 0.456, 0.406],
            std: [0.229, 0.224, 0.225],
            canvas: None,
        }
    }

    fn width(&self) -> usize {
        self.config.d_model as usize
    }

    /// DETR seldom repeats itself, so only near copies are suppressed.
    fn selection(&self, detections: usize) -> Option<Selection> {
        Some(Selection { detections, nms: 0.7, area_bonus: 0.0, repeat_penalty: 0.0 })
    }

    /// Its queries know little of objects outside its labels, which the backbone's map makes up for.
    fn pooling(&self) -> Pooling {
        Pooling::TokensThenMap
    }

    fn settings(&self) -> Vec<(&'static str, Value)> {
        vec![("dilation", json!(self.backbone.dilated))]
    }

    fn class_layer(&self, weights: &Weights, _: &Vocabulary, _: tch::Device) -> Result<Option<ClassLayer>> {
        let (labels, width): (Vec<_>, _) = (self.config.id2label.values().cloned().collect(), self.config.d_model);
        let Affine { weight, bias } =
            Affine::load(&weights.at("class_labels_classifier"), labels.len() as i64 + 1, width)?;
        Ok(Some(ClassLayer {
            kind: ClassLayerKind::Linear,
            // Zeros over the half of a feature that comes from the map.
            weight: matrix(&weight.constant_pad_nd([0, width])),
            bias: download(&bias),
            labels,
            embeddings: Matrix::default(),
        }))
    }

    fn network(&self, weights: &Weights, preprocess: &Preprocess, target: Target) -> Result<Box<dyn Network>> {
        let (model, head, width) = (weights.at("model"), weights.at("bbox_predictor.layers"), self.config.d_model);
        let projection = Affine {
            weight: model.tensor("input_projection.weight", &[width, self.backbone.channels(), 1, 1])?.flatten(1, 3),
            bias: model.tensor("input_projection.bias", &[width])?,
        };
        // In f32 on every device: half precision would move a box's edges by a pixel.
        let box_layer = |index, outputs| Linear::load(&head.at(index), outputs, width, Target::plain(target.device));
        Ok(Box::new(Model {
            backbone: ResNet::load(
                &model.at("backbone").either("conv_encoder.model", "model"),
                &self.backbone,
                target,
            )?,
            projection: projection.on(target)?,
            transformer: Transformer::load(&model, &self.config, target)?,
            box_head: [box_layer(0, width)?, box_layer(1, width)?, box_layer(2, 4)?],
            canvas: preprocess.canvas,
        }))
    }
}

struct Model {
    backbone: ResNet,
    projection: Linear,
    transformer: Transformer,
    box_head: [Linear; 3],
    canvas: Option<[u32; 2]>,
}

impl Network for Model {
    fn forward(&self, pixels: &Tensor) -> Result<Seen> {
        let [height, width] = [1, 2].map(|axis| pixels.size()[axis]);
        let [across, down] = self.canvas.map_or([width, height], |[x, y]| [width.max(x.into()), height.max(y.into())]);
        let map = if [across, down] == [width, height] {
            self.backbone.forward(pixels)?
        } else {
            let map = self.backbone.forward(&pixels.constant_pad_nd([0, 0, 0, across - width, 0, down - height]))?;
            // Nothing attends to a cell that begins in the padding, so leaving those out is the same as masking them.
            let inside = |axis: usize, side: i64, padded: i64| (map.size()[axis] * side + padded - 1) / padded;
            map.narrow(1, 0, inside(1, height, down)).narrow(2, 0, inside(2, width, across)).contiguous()
        };
        let map = self.projection.forward(&map)?;
        let tokens = self.transformer.forward(&map)?.to_kind(Kind::Float);
        let [first, second, last] = &self.box_head;
        let mut boxes = last.forward(&second.forward(&first.forward(&tokens)?.relu_())?.relu_())?.sigmoid();
        if [across, down] != [width, height] {
            // Training made its boxes fractions of the padded picture.
            let stretch = [across as f32 / width as f32, down as f32 / height as f32];
            boxes *= upload(&stretch.repeat(2), &[4], boxes.device());
        }
        Ok(Seen { tokens, boxes, map: map.to_kind(Kind::Float), extent: None })
    }
}
