//! What every detector does around its network: batch, choose detections, and pool features.

use tch::{Kind, Tensor};

use super::linear::Target;
use super::select::Selection;
use super::{Candidates, Detector, Input, Network, Preprocess, pool};
use crate::cache::{ClassLayer, ClassLayerKind, Detection, ImageFeatures};
use crate::class_layer::Classifier;
use crate::device::{download, upload};
use crate::error::Result;
use crate::scene::BBox;

pub(super) const GRID_SIDE: usize = 6;

/// Boxes pooled at a time, which bounds the memory of a crowded photo.
const BOXES_AT_ONCE: i64 = 256;

/// How candidates become detections and features.
#[derive(Clone, Copy)]
pub(super) struct Recipe {
    pub selection: Selection,
    /// Whether a box's feature goes on, after its tokens, with the mean of the map under it.
    pub with_map: bool,
}

pub(super) struct Pipeline {
    pub network: Box<dyn Network>,
    pub class_layer: ClassLayer,
    pub classifier: Classifier,
    pub preprocess: Preprocess,
    pub recipe: Recipe,
    pub target: Target,
}

impl Detector for Pipeline {
    fn class_layer(&self) -> &ClassLayer {
        &self.class_layer
    }

    fn detect(&self, batch: &[(&Input, &[BBox])]) -> Result<Vec<ImageFeatures>> {
        let _no_gradients = tch::no_grad_guard();
        let mut order: Vec<usize> = (0..batch.len()).collect();
        order.sort_by_key(|&i| batch[i].0.size);
        // One photo fills a CPU's cores, and alone it is rounded the same way whatever its batch.
        let together = |&a: &usize, &b: &usize| self.target.device.is_cuda() && batch[a].0.size == batch[b].0.size;
        let mut images = vec![ImageFeatures::default(); batch.len()];
        for group in order.chunk_by(together) {
            let photos: Vec<_> = group.iter().map(|&i| batch[i]).collect();
            for (&i, image) in group.iter().zip(self.detect_alike(&photos)?) {
                images[i] = image;
            }
        }
        Ok(images)
    }
}

impl Pipeline {
    /// Photos of one size, in one pass. It waits for the device twice, however many they are.
    pub fn detect_alike(&self, photos: &[(&Input, &[BBox])]) -> Result<Vec<ImageFeatures>> {
        let inputs: Vec<&Input> = photos.iter().map(|(input, _)| *input).collect();
        let Candidates { tokens, boxes, map } =
            self.network.forward(&self.preprocess.normalised(&inputs, self.target))?;
        let (centres, halves) = (boxes.narrow(2, 0, 2), boxes.narrow(2, 2, 2) / 2.0);
        let corners = Tensor::cat(&[&centres - &halves, &centres + &halves], 2).clamp(0.0, 1.0);
        let (scores, labels) = self.best_labels(&tokens);
        let rows: Vec<f32> = download(&Tensor::cat(&[&corners, &scores, &labels.to_kind(Kind::Float)], 2));

        let cells = upload(bytemuck::cast_slice::<_, f32>(&grid_cells()), &[-1, 4], self.target.device);
        let (mut chosen, mut pooled) = (Vec::new(), Vec::new());
        for (i, (&(input, annotated), rows)) in (0..).zip(photos.iter().zip(rows.chunks(rows.len() / photos.len()))) {
            let [width, height] = input.photo.map(|side| side as f32);
            let candidates = rows.as_chunks().0.iter().map(|&[x1, y1, x2, y2, score, label]| Detection {
                bbox: BBox::new(x1, y1, x2, y2).scaled(width, height),
                label: label as u32,
                score,
            });
            let detections = self.recipe.selection.choose(candidates.collect(), width * height);
            let boxes: Vec<BBox> = (detections.iter().map(|detection| &detection.bbox).chain(annotated))
                .map(|bbox| bbox.scaled(1.0 / width, 1.0 / height))
                .collect();
            let boxes = upload(bytemuck::cast_slice::<_, f32>(&boxes), &[boxes.len() as i64, 4], self.target.device);
            for boxes in boxes.split(BOXES_AT_ONCE, 0) {
                let mut parts = vec![pool::by_overlap(&boxes, &corners.get(i), &tokens.get(i))];
                parts.extend(self.recipe.with_map.then(|| pool::by_area(&boxes, &map.get(i))));
                pooled.push(Tensor::cat(&parts, 1).view(-1));
            }
            pooled.push(pool::by_area(&cells, &map.get(i)).view(-1));
            chosen.push(detections);
        }

        let values: Vec<f32> = download(&Tensor::cat(&pooled, 0));
        let mut rest = values.as_slice();
        let mut take = |count: usize| rest.split_off(..count).expect("as many as were pooled").to_vec();
        let (width, grid_width) = (self.class_layer.weight.columns, map.size()[3] as usize);
        let images = chosen.into_iter().zip(photos).map(|(detections, (_, annotated))| ImageFeatures {
            detection_features: take(detections.len() * width),
            annotated_features: take(annotated.len() * width),
            grid: take(GRID_SIDE * GRID_SIDE * grid_width),
            detections,
        });
        Ok(images.collect())
    }

    /// `[images, candidates, outputs]`, from the tokens alone: the class layer ignores the rest of a feature.
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        self.classifier.logits(&tokens.constant_pad_nd([0, self.class_layer.weight.columns as i64 - tokens.size()[2]]))
    }

    /// Each candidate's best probability, and its label: both `[images, candidates, 1]`.
    fn best_labels(&self, tokens: &Tensor) -> (Tensor, Tensor) {
        let logits = self.logits(tokens);
        match self.class_layer.kind {
            ClassLayerKind::Prompted => {
                let (best, labels) = logits.max_dim(2, true);
                (best.sigmoid(), labels)
            }
            ClassLayerKind::Linear => logits.softmax(2, Kind::Float).slice(2, 0, -1, 1).max_dim(2, true),
        }
    }
}

/// The grid's cells as fractions of the photo, top row first.
fn grid_cells() -> Vec<BBox> {
    let edge = |i: usize| i as f32 / GRID_SIDE as f32;
    let cell = |column, row| BBox::new(edge(column), edge(row), edge(column + 1), edge(row + 1));
    (0..GRID_SIDE * GRID_SIDE).map(|i| cell(i % GRID_SIDE, i / GRID_SIDE)).collect()
}
