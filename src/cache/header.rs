//! `cache.json`: what the features are. It is written once.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HEADER, Layout, Origin, Storage};
use crate::error::Result;
use crate::scene::Exif;
use crate::store::{checksum, sealed};

const FORMAT: &str = "relcache-cache";
const VERSION: u64 = 1;

pub(super) const DETECTION_FEATURES: &str = "detection_features";
pub(super) const ANNOTATED_FEATURES: &str = "annotated_features";
pub(super) const GRID: &str = "grid";

/// A feature column's type, and the values in each of its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ColumnType {
    pub storage: Storage,
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    format: String,
    pub version: u64,
    pub fingerprint: String,
    pub detector: Origin,
    pub exif: Exif,
    /// The feature columns that every shard has.
    pub columns: BTreeMap<String, ColumnType>,
    pub grid_side: usize,
}

impl Header {
    pub fn new(detector: Origin, layout: Layout, storage: Storage, exif: Exif) -> Self {
        let widths = [
            (DETECTION_FEATURES, layout.width),
            (ANNOTATED_FEATURES, if layout.annotated { layout.width } else { 0 }),
            (GRID, if layout.grid_side > 0 { layout.grid_width } else { 0 }),
        ];
        let present = widths.into_iter().filter(|&(_, width)| width > 0);
        Self {
            format: FORMAT.into(),
            version: VERSION,
            fingerprint: detector.fingerprint(),
            detector,
            exif,
            columns: present.map(|(name, width)| (name.into(), ColumnType { storage, width })).collect(),
            grid_side: layout.grid_side,
        }
    }

    pub fn read(cache: &Path) -> Result<Self> {
        sealed::read_versioned(&cache.join(HEADER), FORMAT, VERSION)
    }

    pub fn layout(&self) -> Layout {
        let width = |name| self.columns.get(name).map_or(0, |column: &ColumnType| column.width);
        Layout {
            width: width(DETECTION_FEATURES),
            annotated: width(ANNOTATED_FEATURES) > 0,
            grid_side: self.grid_side,
            grid_width: width(GRID),
            boxes: self.detector.boxes(),
        }
    }

    /// `None` for boxes alone.
    pub fn storage(&self) -> Option<Storage> {
        self.columns.values().next().map(|column| column.storage)
    }

    /// Stamped on every record, so that a file from another cache is known for what it is.
    pub(super) fn stamp(&self) -> String {
        checksum(json!([self.fingerprint, self.exif, self.columns, self.grid_side]).to_string().as_bytes())
    }

    /// Why features made as `other` says cannot join this cache's; empty if they can.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut differences = self.detector.differences(&other.detector);
        if self.exif != other.exif {
            differences.push(format!("exif is {} instead of {}", json!(other.exif), json!(self.exif)));
        }
        if let Some((ours, theirs)) = self.storage().zip(other.storage()).filter(|(ours, theirs)| ours != theirs) {
            differences.push(format!("storage is {} instead of {}", json!(theirs), json!(ours)));
        }
        if differences.is_empty() && self.layout() != other.layout() {
            differences.push(format!("the columns are {} instead of {}", json!(other.columns), json!(self.columns)));
        }
        differences
    }
}
