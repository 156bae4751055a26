//! Plates, lines and curves, as the layout measures them.

use tiny_skia::Point;

use crate::scene::BBox;

pub(super) fn point(x: f32, y: f32) -> Point {
    Point::from_xy(x, y)
}

pub(super) fn middle(plate: &BBox) -> Point {
    plate.center().into()
}

/// The point `share` of the way from `a` to `b`.
pub(super) fn between(a: Point, b: Point, share: f32) -> Point {
    point(a.x + (b.x - a.x) * share, a.y + (b.y - a.y) * share)
}

pub(super) fn plate_at(middle: Point, [width, height]: [f32; 2]) -> BBox {
    BBox::new(middle.x - width / 2.0, middle.y - height / 2.0, middle.x + width / 2.0, middle.y + height / 2.0)
}

pub(super) fn grown(plate: &BBox, margin: f32) -> BBox {
    BBox::new(plate.x1 - margin, plate.y1 - margin, plate.x2 + margin, plate.y2 + margin)
}

/// The plate, moved the shortest way into `frame`.
pub(super) fn moved_into(plate: BBox, frame: &BBox) -> BBox {
    let dx = (frame.x2 - plate.x2).min(0.0).max(frame.x1 - plate.x1);
    let dy = (frame.y2 - plate.y2).min(0.0).max(frame.y1 - plate.y1);
    BBox::new(plate.x1 + dx, plate.y1 + dy, plate.x2 + dx, plate.y2 + dy)
}

pub(super) fn holds(plate: &BBox, p: Point) -> bool {
    plate.x1 <= p.x && p.x <= plate.x2 && plate.y1 <= p.y && p.y <= plate.y2
}

/// The length of the segment that lies inside the plate.
pub(super) fn length_inside(plate: &BBox, a: Point, b: Point) -> f32 {
    let (mut enters, mut leaves) = (0.0_f32, 1.0_f32);
    for (from, to, low, high) in [(a.x, b.x, plate.x1, plate.x2), (a.y, b.y, plate.y1, plate.y2)] {
        if from.max(to) < low || from.min(to) > high {
            return 0.0;
        }
        if from != to {
            let (first, second) = ((low - from) / (to - from), (high - from) / (to - from));
            (enters, leaves) = (enters.max(first.min(second)), leaves.min(first.max(second)));
        }
    }
    (leaves - enters).max(0.0) * a.distance(b)
}

/// Whether two segments cross. Sharing an end is no crossing.
pub(super) fn cross([a, b]: [Point; 2], [c, d]: [Point; 2]) -> bool {
    let apart =
        |from: Point, to: Point, p: Point, q: Point| (to - from).cross(p - from) * (to - from).cross(q - from) < 0.0;
    apart(a, b, c, d) && apart(c, d, a, b)
}

/// Points along the cubic Bézier curve with these controls, about `step` apart.
pub(super) fn curve([a, b, c, d]: [Point; 4], step: f32) -> Vec<Point> {
    let steps = ((a.distance(b) + b.distance(c) + c.distance(d)) / step).ceil().max(1.0) as usize;
    let at = |t: f32| {
        let middle = between(b, c, t);
        between(between(between(a, b, t), middle, t), between(middle, between(c, d, t), t), t)
    };
    (0..=steps).map(|i| at(i as f32 / steps as f32)).collect()
}
