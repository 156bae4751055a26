//! The ResNet backbone, as timm or transformers lays it out.

use serde::Deserialize;
use tch::Tensor;

use super::conv::{Conv, Shape, Then};
use crate::detector::linear::Target;
use crate::detector::weights::Module;
use crate::error::{Result, bail};

/// `backbone_config` in `config.json`.
#[derive(Deserialize)]
pub(super) struct SavedBackbone {
    model_type: String,
    backbone: Option<String>,
    output_stride: Option<i64>,
    embedding_size: Option<i64>,
    hidden_sizes: Option<[i64; 4]>,
    depths: Option<[usize; 4]>,
    layer_type: Option<String>,
    hidden_act: Option<String>,
    downsample_in_first_stage: Option<bool>,
    downsample_in_bottleneck: Option<bool>,
}

pub(super) struct BackboneSpec {
    /// Whether the tensors have timm's names, or else transformers'.
    timm: bool,
    stem: i64,
    widths: [i64; 4],
    depths: [usize; 4],
    bottleneck: bool,
    /// Whether the last stage dilates where it would stride ("DC5").
    pub dilated: bool,
}

impl BackboneSpec {
    /// One of timm's (`resnet50`, `resnet50.a1_in1k`) or of transformers' (`microsoft/resnet-50`).
    pub fn named(name: &str, dilated: bool) -> Result<Self> {
        let timm = name.trim_start_matches("timm/").strip_prefix("resnet").and_then(|rest| rest.split('.').next());
        let (depths, bottleneck) = match timm.or(name.strip_prefix("microsoft/resnet-")) {
            Some("18") => ([2, 2, 2, 2], false),
            Some("34") => ([3, 4, 6, 3], false),
            Some("50") => ([3, 4, 6, 3], true),
            Some("101") => ([3, 4, 23, 3], true),
            Some("152") => ([3, 8, 36, 3], true),
            _ => bail!("the backbone is {name:?}, expected a ResNet of 18, 34, 50, 101 or 152 layers";
                "`relcache import` builds a cache from any other detector's features"),
        };
        let (timm, widths) =
            (timm.is_some(), [64, 128, 256, 512].map(|width| if bottleneck { 4 * width } else { width }));
        Ok(Self { timm, stem: 64, widths, depths, bottleneck, dilated: dilated && timm })
    }

    pub fn saved(saved: &SavedBackbone) -> Result<Self> {
        match (saved.model_type.as_str(), saved.output_stride) {
            ("resnet", _) => {}
            ("timm_backbone", None | Some(16 | 32)) => {
                return Self::named(saved.backbone.as_deref().unwrap_or_default(), saved.output_stride == Some(16));
            }
            ("timm_backbone", Some(other)) => bail!("the backbone's output_stride is {other}, expected 16 or 32"),
            (other, _) => return Self::named(other, false),
        }
        for (key, is_usual) in [
            ("hidden_act", saved.hidden_act.as_deref().is_none_or(|activation| activation == "relu")),
            ("downsample_in_first_stage", saved.downsample_in_first_stage != Some(true)),
            ("downsample_in_bottleneck", saved.downsample_in_bottleneck != Some(true)),
        ] {
            if !is_usual {
                bail!("the backbone's {key} is not that of a standard ResNet";
                    "`relcache import` builds a cache from any other detector's features");
            }
        }
        let usual = Self::named("microsoft/resnet-50", false)?;
        Ok(Self {
            stem: saved.embedding_size.unwrap_or(usual.stem),
            widths: saved.hidden_sizes.unwrap_or(usual.widths),
            depths: saved.depths.unwrap_or(usual.depths),
            bottleneck: saved.layer_type.as_deref() != Some("basic"),
            ..usual
        })
    }

    /// Of the last map.
    pub fn channels(&self) -> i64 {
        self.widths[3]
    }

    /// The convolutions on a block's main path, and that of its shortcut if it needs one.
    fn block(&self, stage: usize, index: usize) -> (Vec<Shape>, Option<Shape>) {
        let outputs = self.widths[stage];
        let inputs = match (stage, index) {
            (0, 0) => self.stem,
            (_, 0) => self.widths[stage - 1],
            _ => outputs,
        };
        let (shrinks, dilates) = (stage > 0 && index == 0, self.dilated && stage == 3);
        let (stride, dilation) = (if shrinks && !dilates { 2 } else { 1 }, if dilates { 2 } else { 1 });
        let point = |inputs, outputs, stride| Shape { inputs, outputs, kernel: 1, stride, dilation: 1 };
        // The convolution that would have strided still reads the dense map, so it is not dilated.
        let first = |inputs, outputs| Shape {
            inputs,
            outputs,
            kernel: 3,
            stride,
            dilation: if shrinks { 1 } else { dilation },
        };
        let path = if self.bottleneck {
            vec![point(inputs, outputs / 4, 1), first(outputs / 4, outputs / 4), point(outputs / 4, outputs, 1)]
        } else {
            vec![first(inputs, outputs), Shape { inputs: outputs, outputs, kernel: 3, stride: 1, dilation }]
        };
        (path, (inputs != outputs || shrinks).then(|| point(inputs, outputs, stride)))
    }
}

struct Block {
    /// The main path, but for its last convolution.
    path: Vec<Conv>,
    last: Conv,
    shortcut: Option<Conv>,
}

impl Block {
    fn forward(&self, x: Tensor) -> Result<Tensor> {
        let inner = self.path.iter().try_fold(x.shallow_clone(), |inner, conv| conv.forward(&inner, Then::Relu))?;
        let shortcut = match &self.shortcut {
            Some(conv) => conv.forward(&x, Then::Nothing)?,
            None => x,
        };
        self.last.forward(&inner, Then::AddAndRelu(shortcut))
    }
}

pub(super) struct ResNet {
    stem: Conv,
    blocks: Vec<Block>,
}

impl ResNet {
    pub fn load(root: &Module, spec: &BackboneSpec, target: Target) -> Result<Self> {
        // timm's names for a convolution and its norm, and transformers' for the module that holds both.
        let conv = |parent: &Module, timm: [&str; 2], transformers: &str, shape| {
            let modules = match spec.timm {
                true => timm.map(|name| parent.at(name)),
                false => ["convolution", "normalization"].map(|name| parent.at(transformers).at(name)),
            };
            Conv::load(modules, shape, target)
        };
        let stem = Shape { inputs: 3, outputs: spec.stem, kernel: 7, stride: 2, dilation: 1 };
        let stem = conv(root, ["conv1", "bn1"], "embedder.embedder", stem)?;
        let mut blocks = Vec::new();
        for (stage, &depth) in spec.depths.iter().enumerate() {
            for index in 0..depth.max(1) {
                let block = root.at(match spec.timm {
                    true => format!("layer{}.{index}", stage + 1),
                    false => format!("encoder.stages.{stage}.layers.{index}"),
                });
                let (shapes, shortcut) = spec.block(stage, index);
                let nth = |n: usize| {
                    conv(&block, [&format!("conv{}", n + 1), &format!("bn{}", n + 1)], &format!("layer.{n}"), shapes[n])
                };
                let shortcut = shortcut.map(|shape| conv(&block, ["downsample.0", "downsample.1"], "shortcut", shape));
                blocks.push(Block {
                    path: (0..shapes.len() - 1).map(nth).collect::<Result<_>>()?,
                    last: nth(shapes.len() - 1)?,
                    shortcut: shortcut.transpose()?,
                });
            }
        }
        Ok(Self { stem, blocks })
    }

    /// `[images, height, width, 3]` to `[images, rows, columns, channels]`.
    pub fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let x = self.stem.forward(&pixels.permute([0, 3, 1, 2]), Then::Relu)?.max_pool2d(3, 2, 1, 1, false);
        Ok(self.blocks.iter().try_fold(x, |x, block| block.forward(x))?.permute([0, 2, 3, 1]))
    }
}
