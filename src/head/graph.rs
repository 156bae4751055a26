//! The objects that a head sees of one image.

use crate::cache::Image;
use crate::scene::BBox;

/// Where an object's feature is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Row {
    Annotated(u32),
    Detected(u32),
}

#[derive(Clone)]
pub(crate) struct Graph<'a> {
    pub image: Image<'a>,
    /// In pixels.
    pub boxes: Vec<BBox>,
    pub rows: Vec<Row>,
    /// True ones, or the classifier's once it has run.
    pub labels: Vec<u32>,
}

impl<'a> Graph<'a> {
    /// `rows` is empty where the cache has no features of annotated boxes.
    pub fn annotated(image: Image<'a>, boxes: Vec<BBox>, rows: &[u32], labels: Vec<u32>) -> Self {
        let rows = (0..boxes.len()).map(|i| Row::Annotated(rows.get(i).copied().unwrap_or(0))).collect();
        Self { image, boxes, rows, labels }
    }

    pub fn detected(image: Image<'a>) -> Self {
        let boxes = image.detection_boxes.to_vec();
        Self { image, rows: (0..boxes.len() as u32).map(Row::Detected).collect(), labels: vec![0; boxes.len()], boxes }
    }

    pub fn len(&self) -> usize {
        self.boxes.len()
    }

    pub fn is_detected(&self, object: u32) -> bool {
        matches!(self.rows[object as usize], Row::Detected(_))
    }

    /// The boxes as fractions of the image.
    pub(super) fn fractions(&self) -> Vec<BBox> {
        let [x, y] = self.image.size.map(|side| 1.0 / side.max(1) as f32);
        self.boxes.iter().map(|bbox| bbox.scaled(x, y)).collect()
    }

    /// Every ordered pair of different objects.
    pub fn all_pairs(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let count = self.len() as u32;
        (0..count).flat_map(move |s| (0..count).filter(move |&o| o != s).map(move |o| [s, o]))
    }
}
