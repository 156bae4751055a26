//! How two boxes lie, for heads that are written in Python. `docs/python.md` lists the values, which never change.

use crate::scene::BBox;

pub(super) const WIDTH: usize = 28;

/// No side counts as shorter than this share of the image, which keeps ratios finite.
const THINNEST: f32 = 1e-3;

/// The boxes are fractions of the image.
pub(super) fn describe(subject: BBox, object: BBox) -> [f32; WIDTH] {
    let (s, o) = (<[f32; 4]>::from(subject), <[f32; 4]>::from(object));
    let [(across, x), (down, y)] = [0, 1].map(|axis| {
        let (s1, s2, o1, o2) = (s[axis], s[axis + 2], o[axis], o[axis + 2]);
        let (s_side, o_side) = ((s2 - s1).max(THINNEST), (o2 - o1).max(THINNEST));
        let (shift, shared) = ((o1 + o2 - s1 - s2) / 2.0, (s2.min(o2) - s1.max(o1)).max(0.0));
        let values = [
            4.0 * s1 - 2.0,
            4.0 * s2 - 2.0,
            4.0 * o1 - 2.0,
            4.0 * o2 - 2.0,
            s_side.ln() + 1.5,
            o_side.ln() + 1.5,
            (shift / s_side).asinh(),
            (shift / o_side).asinh(),
            (10.0 * (o1 - s1)).asinh(),
            (10.0 * (o2 - s2)).asinh(),
            shared / s_side,
            shared / o_side,
        ];
        (values, shift)
    });
    let both = [subject.iou(&object) as f32, across[10] * down[10], across[11] * down[11], x.hypot(y)];
    let mut values = across.into_iter().chain(down).chain(both);
    std::array::from_fn(|_| values.next().expect("two axes and the rest fill it"))
}
