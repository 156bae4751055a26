//! The pairs that a model is shown: described on the host by any thread, then moved to the device in a few copies.

use rayon::prelude::*;
use tch::{Device, Tensor};

use super::layers::noise;
use super::prior::ImagePrior;
use super::{Blueprint, Graph, geometry, reldn};
use crate::device::upload;
use crate::scene::BBox;
use crate::settings::HeadKind;

/// A labelled graph, with what describing its pairs needs worked out once.
pub(crate) struct Shown<'a> {
    graph: &'a Graph<'a>,
    fractions: Vec<BBox>,
    described: Vec<[f32; geometry::BOX]>,
    prior: ImagePrior<'a>,
}

impl<'a> Shown<'a> {
    /// `own` is the image's triplets, if the prior has counted them.
    pub fn new(blueprint: &'a Blueprint, graph: &'a Graph<'a>, own: &'a [[u32; 3]]) -> Self {
        let (fractions, aspect) = (graph.fractions(&graph.boxes), graph.aspect());
        let described = fractions.iter().map(|&bbox| geometry::describe_box(bbox, aspect)).collect();
        Self { graph, fractions, described, prior: blueprint.prior.for_image(&graph.labels, own) }
    }

    fn describe(&self, blueprint: &Blueprint, ends: [u32; 2], out: &mut [f32]) {
        let [subject, object] = ends.map(|end| self.fractions[end as usize]);
        match blueprint.settings.head.kind {
            HeadKind::Default => {
                let (own, between) = out.split_at_mut(2 * geometry::BOX);
                own.copy_from_slice(ends.map(|end| self.described[end as usize]).as_flattened());
                geometry::describe_pair(subject, object, between);
            }
            HeadKind::Reldn => reldn::describe(subject, object, blueprint.layout.grid_side, out),
            HeadKind::Frequency => {}
        }
    }
}

/// Some pairs among an object batch's objects.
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
