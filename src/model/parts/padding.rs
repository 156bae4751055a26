//! Rows of several images, laid side by side at one length.

use tch::{Device, Kind, Tensor};

use crate::device::upload;

pub(in crate::model) struct Padding {
    /// `[rows]`: each one's place among the padded ones.
    slots: Tensor,
    /// The images that have rows, and the most rows of any.
    shape: [i64; 2],
}

impl Padding {
    /// For each image, the place of each of its rows within it. An image without rows is left out.
    pub fn ordered(places: impl Iterator<Item = Vec<usize>>, device: Device) -> Self {
        let places = Vec::from_iter(places.filter(|own| !own.is_empty()));
        let most = places.iter().map(Vec::len).max().unwrap_or(0);
        let slots = places
            .iter()
            .enumerate()
            .flat_map(|(image, own)| own.iter().map(move |place| (image * most + place) as i64));
        Self { slots: upload(&Vec::from_iter(slots), &[-1], device), shape: [places.len() as i64, most as i64] }
    }

    pub fn new(counts: impl Iterator<Item = usize>, device: Device) -> Self {
        Self::ordered(counts.map(|count| Vec::from_iter(0..count)), device)
    }

    /// `[rows, width]` to `[images, most, width]`, with zeros after each image's own.
    pub fn pad(&self, rows: &Tensor) -> Tensor {
        let ([images, most], width) = (self.shape, rows.size()[1]);
        let zeros = Tensor::zeros([images * most, width], (rows.kind(), rows.device()));
        zeros.index_copy(0, &self.slots, rows).view([images, most, width])
    }

    pub fn unpad(&self, padded: &Tensor) -> Tensor {
        padded.flatten(0, 1).index_select(0, &self.slots)
    }

    /// `[images, 1, 1, most]`: which places hold a row, as attention takes it.
    pub fn mask(&self) -> Tensor {
        let [images, most] = self.shape;
        let mut none = Tensor::zeros([images * most], (Kind::Bool, self.slots.device()));
        none.index_fill_(0, &self.slots, 1).view([images, 1, 1, most])
    }
}
