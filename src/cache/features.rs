//! What a detector gives for one image, and how it says what it is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scene::BBox;

/// Everything that decides what a detector's features are. Device, precision and prompts do not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The hub id or folder, as the user gave it. Not part of the fingerprint: the same weights may move.
    pub name: String,
    /// The hub commit, if it came from the hub. Not part of the fingerprint either.
    pub revision: Option<String>,
    /// `owlvit`, `detr`, `imported` or `none`.
    pub architecture: String,
    /// A checksum of the weights, the input size, preprocessing, pooling: each under a name that a user would know.
    pub settings: BTreeMap<String, Value>,
}

/// The sizes of what a detector gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// Values in a box's feature; 0 for boxes alone.
    pub width: usize,
    /// Whether annotated boxes have features.
    pub annotated: bool,
    /// Cells on a side of the grid; 0 for none.
    pub grid_side: usize,
    /// Values in a grid cell.
    pub grid_width: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Detection {
    /// In the photo's pixels, inside it, with area.
    pub bbox: BBox,
    /// An index into the detector's labels.
    pub label: u32,
    pub score: f32,
}

/// One image's output, before it is rounded for storage. Matrices are row-major.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ImageFeatures {
    /// Best first.
    pub detections: Vec<Detection>,
    /// `[detections, width]`
    pub detection_features: Vec<f32>,
    /// `[annotated boxes, width]`
    pub annotated_features: Vec<f32>,
    /// `[grid_side, grid_side, grid_width]`, top row first, covering the whole photo.
    pub grid: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<f32>,
}

/// How a detector turns a feature into class logits, which the cache stores in place of the logits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClassLayer {
    pub kind: ClassLayerKind,
    /// `[outputs, width]`
    pub weight: Matrix,
    /// `[outputs]`
    pub bias: Vec<f32>,
    /// The classes that it knows.
    pub labels: Vec<String>,
    /// `[labels, outputs - 2]`, of unit length, for a prompted layer; else empty.
    pub embeddings: Matrix,
}

/// With `y = weight · feature + bias`:
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClassLayerKind {
    /// `y` is an embedding, then a shift and a scale. A label's logit, for a sigmoid, is
    /// `(embedding / (|embedding| + 1e-6) · the label's embedding + shift) × (elu(scale) + 1)`.
    Prompted,
    /// `y` is each label's logit, then that of "no object", for a softmax.
    Linear,
}
