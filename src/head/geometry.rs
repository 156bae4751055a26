//! What the default head is told of where boxes lie. Boxes are fractions of the image, and every value is scaled to
//! spread about as far as a unit normal.

use crate::scene::BBox;

/// Values that describe one box.
pub(super) const BOX: usize = 8;

/// Values that describe a pair.
pub(super) const PAIR: usize = 2 * BOX + 40;

fn sides(a: BBox) -> [f32; 2] {
    [a.width().max(1e-3), a.height().max(1e-3)]
}

/// `aspect` is the logarithm of the image's width over its height.
pub(super) fn describe_box(a: BBox, aspect: f32) -> [f32; BOX] {
    let [w, h] = sides(a);
    let [x1, y1, x2, y2] = <[f32; 4]>::from(a).map(|edge| 4.0 * edge - 2.0);
    [x1, y1, x2, y2, w.ln() + 1.5, h.ln() + 1.5, (w / h).ln() + aspect, 2.0 * (w * h).sqrt() - 1.0]
}

pub(super) fn describe_pair(s: BBox, o: BBox, aspect: f32, out: &mut [f32]) {
    let (ws, wo, wu) = (sides(s), sides(o), sides(s.union(&o)));
    let (es, eo) = (<[f32; 4]>::from(s), <[f32; 4]>::from(o));
    let d = [0, 1].map(|i| (eo[i] + eo[i + 2] - es[i] - es[i + 2]) / 2.0);
    let ov = [0, 1].map(|i| es[i + 2].min(eo[i + 2]) - es[i].max(eo[i]));
    let wi = ov.map(|v| v.max(0.0));
    let (both, area_s, area_o) = (wi[0] * wi[1], ws[0] * ws[1], wo[0] * wo[1]);
    let n = d[0].hypot(d[1]) + 1e-6;
    let mut values = Vec::with_capacity(PAIR);
    values.extend(describe_box(s, aspect));
    values.extend(describe_box(o, aspect));
    values.extend([
        4.0 * both / (area_s + area_o - both),
        3.0 * both / area_s - 1.0,
        3.0 * both / area_o - 1.0,
        4.0 * n - 1.0,
    ]);
    for i in 0..2 {
        let (near, far) = (eo[i] - es[i], eo[i + 2] - es[i + 2]);
        values.extend([
            (d[i] / ws[i]).asinh(),
            (d[i] / wo[i]).asinh(),
            (wo[i] / ws[i]).ln(),
            (wu[i] / ws[i]).ln(),
            (wu[i] / wo[i]).ln(),
            4.0 * d[i],
        ]);
        values.extend([2.0 * near / wu[i], 2.0 * far / wu[i], (10.0 * near).asinh(), (10.0 * far).asinh()]);
        values.extend([
            2.0 * (eo[i] - es[i + 2]) / wu[i],
            2.0 * (eo[i + 2] - es[i]) / wu[i],
            2.0 * wi[i] / ws[i] - 1.0,
            2.0 * wi[i] / wo[i] - 1.0,
        ]);
        values.extend([3.0 * ov[i] / wu[i], (20.0 * ov[i]).asinh(), 1.5 * d[i] / n, 4.0 * d[i].abs() / wu[i] - 1.0]);
    }
    out.copy_from_slice(&values);
}
