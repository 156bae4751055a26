//! Proposing boxes: scoring a network's candidates on the device, and choosing among them on the host.

use tch::{Device, Kind, Tensor};

use super::Seen;
use crate::cache::{ClassLayer, ClassLayerKind, Detection};
use crate::class_layer::Classifier;
use crate::scene::BBox;

pub(super) struct Proposer {
    classifier: Classifier,
    kind: ClassLayerKind,
    /// Values in a feature, of which a token may be only the first.
    width: i64,
    selection: Selection,
}

impl Proposer {
    /// The layer's labels number the detections.
    pub fn new(layer: &ClassLayer, selection: Selection, device: Device) -> Self {
        Self {
            classifier: Classifier::new(layer, device),
            kind: layer.kind,
            width: layer.weight.columns as i64,
            selection,
        }
    }

    /// `[images, candidates, outputs]`, from the tokens alone: the class layer ignores the rest of a feature.
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        self.classifier.logits(&tokens.constant_pad_nd([0, self.width - tokens.size()[2]]))
    }

    /// `[images, candidates, 6]`: each one's corners, its best probability, and that one's label.
    pub fn candidates(&self, seen: &Seen) -> Tensor {
        let logits = self.logits(&seen.tokens);
        let (scores, labels) = match self.kind {
            ClassLayerKind::Prompted => {
                let (best, labels) = logits.max_dim(2, true);
                (best.sigmoid(), labels)
            }
            ClassLayerKind::Linear => logits.softmax(2, Kind::Float).slice(2, 0, -1, 1).max_dim(2, true),
        };
        Tensor::cat(&[seen.corners(), scores, labels.to_kind(Kind::Float)], 2)
    }

    /// The detections of a photo of this size, from its rows of [`Proposer::candidates`].
    pub fn choose(&self, rows: &[f32], size: [u32; 2]) -> Vec<Detection> {
        let [width, height] = size.map(|side| side as f32);
        let candidates = rows.as_chunks().0.iter().map(|&[x1, y1, x2, y2, score, label]| Detection {
            bbox: BBox::new(x1, y1, x2, y2).scaled(width, height),
            label: label as u32,
            score,
        });
        self.selection.choose(candidates.collect(), width * height)
    }
}

/// Which candidates are kept.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    /// The most to keep.
    pub detections: usize,
    /// A candidate is dropped if its IoU with a better one of its label is above this.
    pub nms: f64,
    /// Relations are mostly between large things, and seldom with a label's twentieth box. These weigh the logarithms
    /// of a box's area, and of its rank within its label, against its logit.
    pub area_bonus: f32,
    pub repeat_penalty: f32,
}

impl Selection {
    /// Part of a cache's fingerprint: the wording never changes.
    pub fn ranking(&self) -> String {
        format!("logit + {} ln area - {} ln rank", self.area_bonus, self.repeat_penalty)
    }

    /// The best of the candidates that have area and survive suppression, in the order of [`Self::ranking`].
    pub fn choose(&self, mut candidates: Vec<Detection>, photo_area: f32) -> Vec<Detection> {
        candidates.retain(|candidate| !candidate.bbox.is_empty());
        candidates.sort_by(|a, b| a.label.cmp(&b.label).then(b.score.total_cmp(&a.score)));
        let mut kept: Vec<(f32, Detection)> = Vec::new();
        for label in candidates.chunk_by(|a, b| a.label == b.label) {
            let first = kept.len();
            for &candidate @ Detection { bbox, score, .. } in label {
                if kept[first..].iter().all(|(_, better)| better.bbox.iou(&bbox) <= self.nms) {
                    let logit = (score / (1.0 - score)).ln();
                    let (area, rank) = ((bbox.area() as f32 / photo_area).max(1e-5), (kept.len() - first + 1) as f32);
                    kept.push((logit + self.area_bonus * area.ln() - self.repeat_penalty * rank.ln(), candidate));
                }
            }
        }
        kept.sort_by(|a, b| b.0.total_cmp(&a.0));
        kept.into_iter().take(self.detections).map(|(_, detection)| detection).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_SCORE: Selection = Selection { detections: 3, nms: 0.5, area_bonus: 0.0, repeat_penalty: 0.0 };

    fn square(x: f32, side: f32, label: u32, score: f32) -> Detection {
        Detection { bbox: BBox::new(x, 0.0, x + side, side), label, score }
    }

    #[test]
    fn a_candidate_suppresses_only_its_own_label() {
        let kept = [square(0.0, 10.0, 0, 0.9), square(1.0, 10.0, 1, 0.7), square(20.0, 10.0, 0, 0.2)];
        let (copy, flat, weak) = (square(1.0, 10.0, 0, 0.8), square(5.0, 0.0, 0, 1.0), square(40.0, 10.0, 0, 0.1));
        assert_eq!(BY_SCORE.choose(vec![copy, weak, kept[2], flat, kept[1], kept[0]], 1e4), kept);
    }

    #[test]
    fn size_and_novelty_decide_between_close_scores() {
        let (best, repeat) = (square(0.0, 10.0, 0, 0.9), square(20.0, 10.0, 0, 0.42));
        let (novel, large) = (square(40.0, 10.0, 1, 0.41), square(0.0, 90.0, 2, 0.4));
        let selection = Selection { area_bonus: 0.15, repeat_penalty: 0.3, ..BY_SCORE };
        assert_eq!(selection.choose(vec![best, repeat, novel, large], 1e4), [best, large, novel]);
    }
}
