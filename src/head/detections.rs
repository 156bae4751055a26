//! What is worked out on the host of an image's detections: how each stands among the others, which true object it
//! stands for, and which label it ends up with.

use super::geometry::sides;
use crate::cache::Image;
use crate::scene::{BBox, Object};

/// Two boxes are the same thing from this overlap on.
pub(super) const MATCH: f64 = 0.5;

/// Values that describe a detection's standing.
pub(super) const STANDING: usize = 12;

/// Detections that are worked on at once, as the lanes of a vector.
const LANES: usize = 8;

/// Writes how each detection stands among the others: its score, and the better or like-labelled ones that crowd it.
/// `boxes` is the image's detections as fractions of it.
pub(super) fn standings<'a>(image: &Image, boxes: &[BBox], mut out: impl Iterator<Item = &'a mut [f32]>) {
    let scores: Vec<f32> = image.detection_scores.iter().map(|score| score.clamp(1e-6, 1.0 - 1e-6)).collect();
    let areas: Vec<f32> = boxes.iter().map(|&bbox| sides(bbox).iter().product()).collect();
    // Unlike `f32::max`, these are one instruction for all the lanes.
    let (max, min) = (|a: f32, b: f32| if a > b { a } else { b }, |a: f32, b: f32| if a < b { a } else { b });
    for first in (0..boxes.len()).step_by(LANES) {
        let mine: [usize; LANES] = std::array::from_fn(|lane| (first + lane).min(boxes.len() - 1));
        let [x1, y1, x2, y2] = [0, 1, 2, 3].map(|side| mine.map(|me| <[f32; 4]>::from(boxes[me])[side]));
        let (score, area, label) =
            (mine.map(|me| scores[me]), mine.map(|me| areas[me]), mine.map(|me| image.detection_labels[me]));
        let [mut better, mut alike, mut rivals, mut larger, mut best_alike] = [[0f32; LANES]; 5];
        let [mut better_iou, mut rival_iou, mut inside_rival, mut holds_rival, mut holds, mut inside] =
            [[0f32; LANES]; 6];
        for (other, theirs) in boxes.iter().enumerate() {
            let (their_score, their_area, their_label) = (scores[other], areas[other], image.detection_labels[other]);
            for i in 0..LANES {
                let (if_better, if_alike) = (f32::from(their_score > score[i]), f32::from(their_label == label[i]));
                let if_rival = if_better * if_alike;
                let both = max(min(x2[i], theirs.x2) - max(x1[i], theirs.x1), 0.0)
                    * max(min(y2[i], theirs.y2) - max(y1[i], theirs.y1), 0.0);
                let (iou, of_mine, of_theirs) =
                    (both / (area[i] + their_area - both), both / area[i], both / their_area);
                better[i] += if_better;
                alike[i] += if_alike;
                rivals[i] += if_rival;
                larger[i] += if_alike * f32::from(their_area > area[i]);
                best_alike[i] = max(best_alike[i], if_alike * their_score);
                better_iou[i] = max(better_iou[i], if_better * iou);
                rival_iou[i] = max(rival_iou[i], if_rival * iou);
                inside_rival[i] = max(inside_rival[i], if_rival * of_mine);
                holds_rival[i] = max(holds_rival[i], if_rival * of_theirs);
                holds[i] += of_theirs * their_score;
                inside[i] += of_mine * their_score;
            }
        }
        for (i, out) in (0..LANES).zip(out.by_ref()) {
            out.copy_from_slice(&[
                (score[i] / (1.0 - score[i])).ln() + 2.0,
                (1.0 + rivals[i]).ln(),
                (1.0 + better[i]).ln() - 2.0,
                alike[i].ln(),
                (best_alike[i] / score[i]).ln(),
                3.0 * better_iou[i],
                3.0 * rival_iou[i],
                2.0 * inside_rival[i],
                2.0 * holds_rival[i],
                (1.0 + larger[i]).ln(),
                (1.0 + holds[i]).ln(),
                (1.0 + inside[i]).ln(),
            ]);
        }
    }
}

/// For each detection, the true object that it stands for. No object has two: a duplicate stands for none.
/// Both sides prefer a partner with their own label; then a detection prefers overlap, and an object score.
pub(super) fn match_one_to_one(
    boxes: &[BBox],
    scores: &[f32],
    labels: &[Option<u32>],
    truth: &[Object],
) -> Vec<Option<u32>> {
    let mut winners: Vec<Option<((bool, f32), usize)>> = vec![None; truth.len()];
    for (detection, bbox) in boxes.iter().enumerate() {
        let fits =
            truth.iter().map(|object| (labels[detection] == Some(object.label), object.bbox.iou(bbox))).enumerate();
        let claim =
            fits.filter(|(_, fit)| fit.1 >= MATCH).reduce(|best, next| if next.1 > best.1 { next } else { best });
        if let Some((object, (same_label, _))) = claim {
            let merit = (same_label, scores[detection]);
            if winners[object].is_none_or(|(best, _)| merit > best) {
                winners[object] = Some((merit, detection));
            }
        }
    }
    let mut matches = vec![None; boxes.len()];
    for (winner, object) in winners.into_iter().zip(0..) {
        winner.into_iter().for_each(|(_, detection)| matches[detection] = Some(object));
    }
    matches
}

/// The greatest of some scores, and the first place that has it.
pub(super) fn best(scores: &[f32]) -> (f32, u32) {
    scores.iter().copied().zip(0..).fold((0.0, 0), |best, next| if next.0 > best.0 { next } else { best })
}

/// Each detection's score and label, from `[detections, classes]` scores. The best remaining one takes its label and
/// bars it to the boxes that are the same thing, so that a duplicate offers its second guess instead.
pub(super) fn relabel(scores: &mut [f32], boxes: &[BBox]) -> Vec<(f32, u32)> {
    let classes = scores.len() / boxes.len().max(1);
    let mut labelled: Vec<(f32, u32)> = scores.chunks(classes.max(1)).map(best).collect();
    let mut left: Vec<usize> = (0..boxes.len()).collect();
    while let Some(place) = (0..left.len()).rev().max_by(|&a, &b| labelled[left[a]].0.total_cmp(&labelled[left[b]].0)) {
        let winner = left.remove(place);
        for &other in left.iter().filter(|&&other| boxes[other].iou(&boxes[winner]) > MATCH) {
            let row = &mut scores[other * classes..][..classes];
            row[labelled[winner].1 as usize] = 0.0;
            labelled[other] = best(row);
        }
    }
    labelled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boxes() -> [BBox; 3] {
        [BBox::new(0.0, 0.0, 10.0, 10.0), BBox::new(1.0, 0.0, 10.0, 10.0), BBox::new(20.0, 0.0, 30.0, 10.0)]
    }

    #[test]
    fn an_object_keeps_the_detection_with_its_label_over_a_better_one() {
        let truth = [Object { label: 7, bbox: boxes()[0], score: None }];
        assert_eq!(
            match_one_to_one(&boxes(), &[0.9, 0.2, 0.9], &[Some(1), Some(7), Some(7)], &truth),
            [None, Some(0), None]
        );
        assert_eq!(match_one_to_one(&boxes(), &[0.9, 0.2, 0.9], &[None; 3], &truth), [Some(0), None, None]);
    }

    #[test]
    fn a_duplicate_takes_its_second_guess() {
        assert_eq!(relabel(&mut [0.5, 0.25, 0.75, 0.125, 0.5, 0.25], &boxes()), [(0.25, 1), (0.75, 0), (0.5, 0)]);
    }
}
