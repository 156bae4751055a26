//! What a model is shown: gathered on the host by any thread, then moved to the device in a few copies.

use std::ops::Range;

use rayon::prelude::*;
use tch::{Device, Tensor};

use super::graph::Row;
use super::layers::MASKS;
use super::prior::ImagePrior;
use super::{Blueprint, Graph, geometry, reldn};
use crate::device::upload;
use crate::scene::BBox;
use crate::settings::HeadKind;

/// Each row's dropout mask, from its image's key and its own place in the image.
fn noise(key: u64, rows: Range<usize>) -> impl Iterator<Item = i64> {
    rows.map(move |row| (xxhash_rust::xxh3::xxh3_64_with_seed(&(row as u64).to_le_bytes(), key) % MASKS as u64) as i64)
}

/// Divides `values` into consecutive parts of these lengths.
fn divide<T>(mut values: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.map(|length| values.split_off_mut(..length).expect("the lengths add up")).collect()
}

fn aspect(graph: &Graph) -> f32 {
    let [width, height] = graph.image.size.map(|side| side.max(1) as f32);
    (width / height).ln()
}

/// The objects of several images, one after another.
#[derive(Default)]
pub(crate) struct ObjectBatch {
    features: Vec<f32>,
    grid: Vec<f32>,
    values: Vec<f32>,
    noise: Vec<i64>,
    images: usize,
    objects: usize,
}

/// An [`ObjectBatch`] on the device.
pub(crate) struct Objects {
    /// `[objects, width]`
    pub features: Tensor,
    /// `[images, cells, grid width]`, if the head reads it.
    pub grid: Option<Tensor>,
    /// `[objects, OBJECT]`: the box's geometry, then 1 for a detection and 0 for an annotated box.
    pub values: Tensor,
    /// `[objects]` mask numbers, in training.
    pub noise: Option<Tensor>,
}

/// Values that the host computes for each object.
pub(super) const OBJECT: usize = geometry::BOX + 1;

impl ObjectBatch {
    /// Refills the batch, keeping its buffers. `keys` holds each image's random key in training, and is empty outside.
    pub fn gather(&mut self, blueprint: &Blueprint, graphs: &[&Graph], keys: &[u64]) {
        let (width, grid) = (blueprint.layout.width, blueprint.cells() * blueprint.layout.grid_width);
        (self.images, self.objects) = (graphs.len(), graphs.iter().map(|graph| graph.len()).sum());
        self.features.resize(self.objects * width, 0.0);
        self.grid.resize(self.images * grid, 0.0);
        let features = divide(&mut self.features, graphs.iter().map(|graph| graph.len() * width));
        let grids = divide(&mut self.grid, graphs.iter().map(|_| grid));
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
        self.values.clear();
        for graph in graphs {
            let aspect = aspect(graph);
            for (bbox, object) in graph.fractions().into_iter().zip(0..) {
                self.values.extend(geometry::describe_box(bbox, aspect));
                self.values.push(f32::from(graph.is_detected(object)));
            }
        }
        self.noise = graphs.iter().zip(keys).flat_map(|(graph, &key)| noise(key, 0..graph.len())).collect();
    }

    pub fn upload(&self, blueprint: &Blueprint, device: Device) -> Objects {
        let (objects, layout) = (self.objects as i64, blueprint.layout);
        let grid_shape = [self.images, blueprint.cells(), layout.grid_width].map(|side| side as i64);
        Objects {
            features: upload(&self.features, &[objects, layout.width as i64], device),
            grid: (blueprint.cells() > 0).then(|| upload(&self.grid, &grid_shape, device)),
            values: upload(&self.values, &[objects, OBJECT as i64], device),
            noise: (!self.noise.is_empty()).then(|| upload(&self.noise, &[objects], device)),
        }
    }
}

/// A labelled graph, with what describing its pairs needs worked out once.
pub(crate) struct Shown<'a> {
    graph: &'a Graph<'a>,
    fractions: Vec<BBox>,
    aspect: f32,
    prior: ImagePrior<'a>,
}

impl<'a> Shown<'a> {
    /// `own` is the image's triplets, if the prior has counted them.
    pub fn new(blueprint: &'a Blueprint, graph: &'a Graph<'a>, own: &'a [[u32; 3]]) -> Self {
        Self {
            graph,
            fractions: graph.fractions(),
            aspect: aspect(graph),
            prior: blueprint.prior.for_image(&graph.labels, own),
        }
    }

    fn describe(&self, blueprint: &Blueprint, ends: [u32; 2], out: &mut [f32]) {
        let [subject, object] = ends.map(|end| self.fractions[end as usize]);
        match blueprint.settings.head.kind {
            HeadKind::Default => geometry::describe_pair(subject, object, self.aspect, out),
            HeadKind::Reldn => reldn::describe(subject, object, blueprint.layout.grid_side, out),
            HeadKind::Frequency => {}
        }
    }
}

/// Some pairs among an [`ObjectBatch`]'s objects.
pub(crate) struct PairBatch {
    /// Subjects, objects, rows of the prior's class pairs, and mask numbers if there are any, one after another.
    indices: Vec<i64>,
    values: Vec<f32>,
    /// `[pairs, 1 + predicates]`
    pub prior: Vec<f32>,
    per_image: Vec<i64>,
    len: usize,
}

/// A [`PairBatch`] on the device.
pub(crate) struct Pairs {
    /// `[pairs]` rows of the objects.
    pub subjects: Tensor,
    pub objects: Tensor,
    /// `[pairs]`: one more than the two classes' place among the prior's pairs, or 0.
    pub class_pairs: Tensor,
    /// `[pairs]` mask numbers, in training.
    pub noise: Option<Tensor>,
    /// `[pairs, pair width]`: geometry, as the head's kind describes it.
    pub values: Tensor,
    /// `[pairs, 1 + predicates]`: the chance of a relation, then each predicate's if there is one.
    pub prior: Tensor,
    /// How many of the pairs belong to each image, in order.
    pub per_image: Vec<i64>,
}

impl PairBatch {
    /// `pairs` holds some pairs of each image of the object batch. In training, `keys` holds each image's random key,
    /// and `skipped` is how many of an image's pairs came in earlier batches.
    pub fn gather(
        blueprint: &Blueprint,
        images: &[Shown],
        pairs: &[&[[u32; 2]]],
        keys: &[u64],
        skipped: usize,
    ) -> Self {
        let mut rows = Vec::with_capacity(pairs.iter().map(|pairs| pairs.len()).sum());
        let mut first_object = 0;
        for (image, pairs) in images.iter().zip(pairs) {
            rows.extend(pairs.iter().map(|&ends| (image, first_object, ends)));
            first_object += image.graph.len() as i64;
        }
        let mut indices = Vec::with_capacity(4 * rows.len());
        for role in 0..2 {
            indices.extend(rows.iter().map(|(_, first_object, ends)| first_object + i64::from(ends[role])));
        }
        let class_pair =
            |image: &Shown, ends: [u32; 2]| blueprint.prior.row(ends.map(|end| image.graph.labels[end as usize]));
        indices.extend(rows.iter().map(|&(image, _, ends)| class_pair(image, ends).map_or(0, |row| row as i64 + 1)));
        indices.extend(pairs.iter().zip(keys).flat_map(|(pairs, &key)| noise(!key, skipped..skipped + pairs.len())));

        let (width, slots) = (blueprint.pair_width(), 1 + blueprint.vocabulary.predicates.len());
        let (mut values, mut prior) = (vec![0.0; rows.len() * width], vec![0.0; rows.len() * slots]);
        let rows_of = || rows.par_iter().with_min_len(2048);
        rows_of().zip(prior.par_chunks_mut(slots)).for_each(|(&(image, _, ends), out)| image.prior.write(ends, out));
        rows_of()
            .zip(values.par_chunks_mut(width.max(1)))
            .for_each(|(&(image, _, ends), out)| image.describe(blueprint, ends, out));
        Self {
            indices,
            values,
            prior,
            per_image: pairs.iter().map(|pairs| pairs.len() as i64).collect(),
            len: rows.len(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn upload(&self, blueprint: &Blueprint, device: Device) -> Pairs {
        let len = self.len as i64;
        let lists = self.indices.len().checked_div(self.len).unwrap_or(3) as i64;
        let indices = upload(&self.indices, &[lists, len], device);
        Pairs {
            subjects: indices.get(0),
            objects: indices.get(1),
            class_pairs: indices.get(2),
            noise: (lists > 3).then(|| indices.get(3)),
            values: upload(&self.values, &[len, blueprint.pair_width() as i64], device),
            prior: upload(&self.prior, &[len, 1 + blueprint.vocabulary.predicates.len() as i64], device),
            per_image: self.per_image.clone(),
        }
    }
}
