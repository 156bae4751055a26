//! Pretrained detectors: photos in, boxes and their features out. `docs/detectors.md` describes them.
//!
//! An architecture (`owlvit`, `detr`) only turns pixels into [`Candidates`]. Choosing detections among those, and
//! pooling features for boxes, is `pipeline`'s work and the same for all.

mod checkpoint;
mod detr;
mod files;
mod int8;
mod layers;
mod linear;
mod owlvit;
mod pipeline;
mod pool;
mod preprocess;
#[cfg(test)]
mod reference;
mod select;
#[cfg(test)]
mod tests;
mod weights;

pub(crate) use checkpoint::{Checkpoint, Options};
pub(crate) use preprocess::{Input, Preprocess};
use tch::Tensor;

use crate::cache::{ClassLayer, ImageFeatures};
use crate::error::Result;
use crate::scene::BBox;

pub(crate) const DEFAULT: &str = "google/owlvit-base-patch32";

/// A detector on its device. Call it inside [`crate::device::guard`].
pub(crate) trait Detector {
    /// Its labels number the detections.
    fn class_layer(&self) -> &ClassLayer;

    /// Takes each photo with its annotated boxes, in the photo's pixels. Photos may differ in size.
    fn detect(&self, batch: &[(&Input, &[BBox])]) -> Result<Vec<ImageFeatures>>;
}

/// The part of a detector that differs by architecture.
trait Network {
    /// `pixels` is `[images, height, width, 3]`, normalised.
    fn forward(&self, pixels: &Tensor) -> Result<Candidates>;
}

/// Every box that a network predicts, in f32.
struct Candidates {
    /// `[images, candidates, width]`: the token or query that predicts each box.
    tokens: Tensor,
    /// `[images, candidates, 4]`: centre x, centre y, width and height, as fractions of the photo.
    boxes: Tensor,
    /// `[images, rows, columns, width]`: a feature map that covers the photo.
    map: Tensor,
}
