//! What the default head is told of where boxes lie. Boxes are fractions of the image, and every value is scaled to
//! spread about as far as a unit normal.

use crate::scene::BBox;

/// Values that describe one box.
pub(super) const BOX: usize = 8;

/// Values that describe how two boxes lie along one axis.
const AXIS: usize = 18;

/// Values that describe a pair: each box, each axis, and four of overlap and distance.
pub(super) const PAIR: usize = 2 * BOX + 2 * AXIS + 4;

/// Keeps ratios finite.
const THINNEST: f32 = 1e-3;

pub(super) fn sides(bbox: BBox) -> [f32; 2] {
    [bbox.width().max(THINNEST), bbox.height().max(THINNEST)]
}

/// `aspect` is the logarithm of the image's width over its height.
pub(super) fn describe_box(bbox: BBox, aspect: f32) -> [f32; BOX] {
    let [width, height] = sides(bbox);
    let [x1, y1, x2, y2] = <[f32; 4]>::from(bbox).map(|edge| 4.0 * edge - 2.0);
    let (ln_width, ln_height) = (width.ln(), height.ln());
    [
        x1,
        y1,
        x2,
        y2,
        ln_width + 1.5,
        ln_height + 1.5,
        ln_width - ln_height + aspect,
        2.0 * (width * height).sqrt() - 1.0,
    ]
}

/// Writes all of a pair's values but the two boxes' own, which come first.
pub(super) fn describe_pair(s: BBox, o: BBox, out: &mut [f32]) {
    let ((sx, sy), (ox, oy)) = (s.center(), o.center());
    let distance = ((ox - sx).powi(2) + (oy - sy).powi(2)).sqrt() + 1e-6;
    let ([subject, object], both) = ([s, o].map(|bbox| sides(bbox).iter().product::<f32>()), s.overlap(&o) as f32);
    let axes =
        [describe_axis([s.x1, s.x2], [o.x1, o.x2], distance), describe_axis([s.y1, s.y2], [o.y1, o.y2], distance)];
    let iou = both / (subject + object - both);
    out[..2 * AXIS].copy_from_slice(axes.as_flattened());
    out[2 * AXIS..].copy_from_slice(&[
        4.0 * iou,
        3.0 * both / subject - 1.0,
        3.0 * both / object - 1.0,
        4.0 * distance - 1.0,
    ]);
}

/// The inverse hyperbolic sine: linear near 0, where touching and not touching differ, and logarithmic far away.
fn squash(x: f32) -> f32 {
    (x.abs() + (x * x + 1.0).sqrt()).ln().copysign(x)
}

fn describe_axis([s1, s2]: [f32; 2], [o1, o2]: [f32; 2], distance: f32) -> [f32; AXIS] {
    let [subject, object, union] = [s2 - s1, o2 - o1, s2.max(o2) - s1.min(o1)].map(|length| length.max(THINNEST));
    let (shift, near_edges, far_edges) = ((o1 + o2 - s1 - s2) / 2.0, o1 - s1, o2 - s2);
    // Negative for a gap.
    let overlap = s2.min(o2) - s1.max(o1);
    let (over_subject, over_object) = ((union / subject).ln(), (union / object).ln());
    [
        squash(shift / subject),
        squash(shift / object),
        over_subject - over_object,
        over_subject,
        over_object,
        4.0 * shift,
        1.5 * shift / distance,
        4.0 * shift.abs() / union - 1.0,
        2.0 * near_edges / union,
        2.0 * far_edges / union,
        squash(10.0 * near_edges),
        squash(10.0 * far_edges),
        2.0 * (o1 - s2) / union,
        2.0 * (o2 - s1) / union,
        2.0 * overlap.max(0.0) / subject - 1.0,
        2.0 * overlap.max(0.0) / object - 1.0,
        3.0 * overlap / union,
        squash(20.0 * overlap),
    ]
}
