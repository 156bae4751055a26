//! What is worked out on the host of an image's detections: how each stands among the others, which true object it
//! stands for, and which label it ends up with.

use super::geometry::sides;
use crate::cache::Image;
use crate::scene::{BBox, Object};

/// Two boxes are the same thing from this overlap on.
pub(super) const MATCH: f64 = 0.5;

/// Values that describe a detection's standing.
pub(super) const STANDING: usize = 12;

/// How detection `me` stands among the others: its score, and the better or like-labelled ones that crowd it.
/// `boxes` is the image's detections as fractions of it.
pub(super) fn standing(image: &Image, boxes: &[BBox], me: usize) -> [f32; STANDING] {
    let score = |i: usize| image.detection_scores[i].clamp(1e-6, 1.0 - 1e-6);
    let area = |bbox: BBox| sides(bbox)[0] * sides(bbox)[1];
    let (mine, my_score, my_area) = (boxes[me], score(me), area(boxes[me]));
    let [mut better, mut alike, mut rivals, mut larger, mut best_alike] = [0f32; 5];
    let [mut better_iou, mut rival_iou, mut inside_rival, mut holds_rival, mut holds, mut inside] = [0f32; 6];
    for (other, &theirs) in boxes.iter().enumerate() {
        let (their_score, their_area, both) = (score(other), area(theirs), mine.overlap(&theirs) as f32);
        let (is_better, is_alike) =
            (their_score > my_score, image.detection_labels[other] == image.detection_labels[me]);
        let (if_better, if_alike, if_rival) =
            (f32::from(is_better), f32::from(is_alike), f32::from(is_better && is_alike));
        better += if_better;
        alike += if_alike;
        rivals += if_rival;
        larger += if_alike * f32::from(their_area > my_area);
        best_alike = best_alike.max(if_alike * their_score);
        if both > 0.0 {
            let (iou, of_mine, of_theirs) = (both / (my_area + their_area - both), both / my_area, both / their_area);
            better_iou = better_iou.max(if_better * iou);
            rival_iou = rival_iou.max(if_rival * iou);
            inside_rival = inside_rival.max(if_rival * of_mine);
            holds_rival = holds_rival.max(if_rival * of_theirs);
            holds += of_theirs * their_score;
            inside += of_mine * their_score;
        }
    }
    [
        (my_score / (1.0 - my_score)).ln() + 2.0,
        rivals.ln_1p(),
        better.ln_1p() - 2.0,
        alike.ln(),
        (best_alike / my_score).ln(),
        3.0 * better_iou,
        3.0 * rival_iou,
        2.0 * inside_rival,
        2.0 * holds_rival,
        larger.ln_1p(),
        holds.ln_1p(),
        inside.ln_1p(),
    ]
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
