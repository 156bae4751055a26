//! What a detector gives for one image, and how it says what it is.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::scene::BBox;
use crate::store::checksum;

/// The architecture of features that another program made.
pub(crate) const IMPORTED: &str = "imported";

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

impl Origin {
    /// Of a cache that holds boxes alone.
    pub fn none() -> Self {
        Self { name: "none".into(), revision: None, architecture: "none".into(), settings: BTreeMap::new() }
    }

    pub fn fingerprint(&self) -> String {
        checksum(json!([self.architecture, self.settings]).to_string().as_bytes())
    }

    /// How `other` differs, a phrase a setting: `size is 512 instead of 768`.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        if self.architecture != other.architecture {
            return vec![format!("the detector is {} instead of {}", other.name, self.name)];
        }
        let show = |origin: &Self, key: &str| match origin.settings.get(key) {
            Some(value) if key == "weights" => format!("{value} ({})", origin.name),
            Some(value) => value.to_string(),
            None => "unset".into(),
        };
        let keys: BTreeSet<&String> = self.settings.keys().chain(other.settings.keys()).collect();
        let differing = keys.into_iter().filter(|&key| self.settings.get(key) != other.settings.get(key));
        differing.map(|key| format!("{key} is {} instead of {}", show(other, key), show(self, key))).collect()
    }
}

/// The sizes of what a detector gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
