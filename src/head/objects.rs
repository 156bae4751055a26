//! The objects that a model is shown: gathered from the cache by any thread, then moved to the device in a few copies.

use rayon::prelude::*;
use tch::{Device, Tensor};

use super::detections::{STANDING, standings};
use super::geometry::{BOX, describe_box};
use super::graph::Row;
use super::layers::noise;
use super::{Blueprint, Graph, Model};
use crate::device::upload;

/// Values of an object: its box, 1 for a detection or 0 for an annotated box, and a constant 1.
pub(super) const OBJECT: usize = BOX + 2;

/// Values of a candidate, which is a detection to be judged: its standing, then its box.
pub(super) const CANDIDATE: usize = STANDING + BOX;

/// The objects of several images, one after another.
#[derive(Default)]
pub(crate) struct ObjectBatch {
    features: Vec<f32>,
    grid: Vec<f32>,
    values: Vec<[f32; OBJECT]>,
    noise: Vec<i64>,
    candidates: Vec<[f32; CANDIDATE]>,
    candidate_labels: Vec<i64>,
    candidate_noise: Vec<i64>,
    images: usize,
}

/// An [`ObjectBatch`] on the device.
pub(crate) struct Objects {
    /// `[objects, width]`, as the detector gave them.
    pub features: Tensor,
    /// The same, centred and scaled.
    pub standard: Tensor,
    /// `[images, cells, grid width]`, if the head reads it.
    pub grid: Option<Tensor>,
    /// `[objects, OBJECT]`
    pub values: Tensor,
    /// `[objects]` mask numbers, in training.
    pub noise: Option<Tensor>,
    /// `[candidates, CANDIDATE]`
    pub candidates: Tensor,
    /// `[candidates]`: one more than the detector's label in the model's vocabulary, or 0.
    pub candidate_labels: Tensor,
    pub candidate_noise: Option<Tensor>,
}

/// Gives `values` room for consecutive parts of these lengths, and returns the parts.
fn divide<T: Copy>(values: &mut Vec<T>, blank: T, lengths: impl Iterator<Item = usize> + Clone) -> Vec<&mut [T]> {
    values.resize(lengths.clone().sum(), blank);
    let mut rest = values.as_mut_slice();
    lengths.map(|length| rest.split_off_mut(..length).expect("the lengths add up")).collect()
}

fn candidates_of(graph: &Graph) -> usize {
    if graph.with_detections { graph.image.detection_boxes.len() } else { 0 }
}

impl ObjectBatch {
    /// Refills the batch, keeping its buffers. `keys` holds each image's random key in training, and is empty outside.
    pub fn gather(&mut self, blueprint: &Blueprint, graphs: &[&Graph], keys: &[u64]) {
        self.images = graphs.len();
        self.gather_features(blueprint, graphs);
        let values = divide(&mut self.values, [1.0; OBJECT], graphs.iter().map(|graph| graph.len()));
        let counts = || graphs.iter().map(|graph| candidates_of(graph));
        let (candidates, labels) =
            (divide(&mut self.candidates, [0.0; CANDIDATE], counts()), divide(&mut self.candidate_labels, 0, counts()));
        (graphs, values, candidates, labels).into_par_iter().with_min_len(16).for_each(
            |(graph, values, candidates, labels)| {
                let (aspect, detections) = (graph.aspect(), graph.fractions(graph.image.detection_boxes));
                for ((out, bbox), object) in values.iter_mut().zip(graph.fractions(&graph.boxes)).zip(0..) {
                    out[..BOX].copy_from_slice(&describe_box(bbox, aspect));
                    out[BOX] = graph.is_detected(object).into();
                }
                for (out, &bbox) in candidates.iter_mut().zip(&detections) {
                    out[STANDING..].copy_from_slice(&describe_box(bbox, aspect));
                }
                if graph.with_detections {
                    standings(&graph.image, &detections, candidates.iter_mut().map(|out| &mut out[..STANDING]));
                }
                for (out, label) in labels.iter_mut().zip(blueprint.detection_labels(&graph.image)) {
                    *out = label.map_or(0, |label| i64::from(label) + 1);
                }
            },
        );
        self.noise = graphs.iter().zip(keys).flat_map(|(graph, &key)| noise(key, 0..graph.len())).collect();
        self.candidate_noise =
            graphs.iter().zip(keys).flat_map(|(graph, &key)| noise(key, 0..candidates_of(graph))).collect();
    }

    pub fn feature_values(&self) -> usize {
        self.features.len() + self.grid.len()
    }

    /// The part of [`ObjectBatch::gather`] that copies out of the cache.
    pub fn gather_features(&mut self, blueprint: &Blueprint, graphs: &[&Graph]) {
        let (width, grid) = (blueprint.layout.width, blueprint.cells() * blueprint.layout.grid_width);
        let features = divide(&mut self.features, 0.0, graphs.iter().map(|graph| graph.len() * width));
        let grids = divide(&mut self.grid, 0.0, graphs.iter().map(|_| grid));
        (graphs, features, grids).into_par_iter().with_min_len(16).for_each(|(graph, features, grid)| {
            graph.image.grid.widen(0, grid);
            for (row, out) in graph.rows.iter().zip(features.chunks_mut(width.max(1))) {
                let (rows, row) = match *row {
                    Row::Annotated(row) => (graph.image.annotated_features, row),
                    Row::Detected(row) => (graph.image.detection_features, row),
                };
                // Shuffled features come from an image that may have fewer boxes.
                rows.widen(row as usize % rows.len(), out);
            }
        });
    }

    pub fn upload(&self, blueprint: &Blueprint, model: &Model, device: Device) -> Objects {
        let (objects, candidates, layout) = (self.values.len() as i64, self.candidates.len() as i64, blueprint.layout);
        let grid_shape = [self.images, blueprint.cells(), layout.grid_width].map(|side| side as i64);
        let masks = |noise: &[i64]| (!noise.is_empty()).then(|| upload(noise, &[-1], device));
        let features = upload(&self.features, &[objects, layout.width as i64], device);
        Objects {
            standard: model.feature_shift.addcmul(&features, &model.feature_scale),
            features,
            grid: (blueprint.cells() > 0).then(|| upload(&self.grid, &grid_shape, device)),
            values: upload(self.values.as_flattened(), &[objects, OBJECT as i64], device),
            noise: masks(&self.noise),
            candidates: upload(self.candidates.as_flattened(), &[candidates, CANDIDATE as i64], device),
            candidate_labels: upload(&self.candidate_labels, &[candidates], device),
            candidate_noise: masks(&self.candidate_noise),
        }
    }
}
