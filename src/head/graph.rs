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
    /// Whether the classifier is to judge all of the image's detections, in the graph or not.
    pub with_detections: bool,
}

impl<'a> Graph<'a> {
    /// `rows` is empty where the cache has no features of annotated boxes.
    pub fn annotated(image: Image<'a>, boxes: Vec<BBox>, rows: &[u32], labels: Vec<u32>) -> Self {
        let rows = (0..boxes.len()).map(|i| Row::Annotated(rows.get(i).copied().unwrap_or(0))).collect();
        Self { image, boxes, rows, labels, with_detections: false }
    }

    pub fn detected(image: Image<'a>) -> Self {
        let boxes = image.detection_boxes.to_vec();
        Self {
            image,
            rows: (0..boxes.len() as u32).map(Row::Detected).collect(),
            labels: vec![0; boxes.len()],
            with_detections: true,
            boxes,
        }
    }

    pub fn len(&self) -> usize {
        self.boxes.len()
    }

    pub fn is_detected(&self, object: u32) -> bool {
        matches!(self.rows[object as usize], Row::Detected(_))
    }

    /// Boxes of this image, as fractions of it.
    pub(super) fn fractions(&self, boxes: &[BBox]) -> Vec<BBox> {
        let [x, y] = self.image.size.map(|side| 1.0 / side.max(1) as f32);
        boxes.iter().map(|bbox| bbox.scaled(x, y)).collect()
    }

    /// The logarithm of the image's width over its height.
    pub(super) fn aspect(&self) -> f32 {
        let [width, height] = self.image.size.map(|side| side.max(1) as f32);
        (width / height).ln()
    }

    /// Every ordered pair of different objects.
    pub fn all_pairs(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let count = self.len() as u32;
        (0..count).flat_map(move |s| (0..count).filter(move |&o| o != s).map(move |o| [s, o]))
    }
}
