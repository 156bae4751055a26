//! Choosing which of a network's candidates to keep.

use crate::cache::Detection;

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
    use crate::scene::BBox;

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
