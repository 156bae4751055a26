//! How a file's four numbers make a box, and which picture they measure.

use std::fmt::{self, Display};

use clap::ValueEnum;

use super::BBox;

/// Four numbers that all stay below this are fractions, since a box of a pixel or so in the corner marks nothing.
const MAX_FRACTION: f32 = 1.5;

/// Annotators draw past a picture's edge, but by less than this share of its side.
const OVERSHOOT: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum BoxFormat {
    /// x1, y1, x2, y2
    Xyxy,
    /// x, y, width, height
    Xywh,
    /// centre x, centre y, width, height
    Cxcywh,
    /// ymin, ymax, xmin, xmax
    Yyxx,
}

impl BoxFormat {
    pub fn read(self, [a, b, c, d]: [f32; 4]) -> BBox {
        match self {
            Self::Xyxy => BBox::new(a, b, c, d),
            Self::Xywh => BBox::new(a, b, a + c, b + d),
            Self::Cxcywh => BBox::new(a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0),
            Self::Yyxx => BBox::new(c, a, d, b),
        }
    }

    /// The reverse of [`Self::read`].
    pub fn numbers(self, bbox: BBox) -> [f32; 4] {
        match self {
            Self::Xyxy => bbox.into(),
            Self::Xywh => [bbox.x1, bbox.y1, bbox.width(), bbox.height()],
            Self::Cxcywh => [bbox.center().0, bbox.center().1, bbox.width(), bbox.height()],
            Self::Yyxx => [bbox.y1, bbox.y2, bbox.x1, bbox.x2],
        }
    }

    /// `x, y, width, height`
    pub fn describe(self) -> String {
        self.to_possible_value().and_then(|value| Some(value.get_help()?.to_string())).unwrap_or_default()
    }

    /// Whether these boxes, of which there are some, are too small for pixels.
    pub fn are_fractions(self, boxes: &[BBox]) -> bool {
        let numbers = || boxes.iter().flat_map(|&bbox| self.numbers(bbox));
        numbers().all(|number| number.abs() <= MAX_FRACTION) && numbers().any(|number| number != 0.0)
    }
}

impl Display for BoxFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum BoxUnits {
    /// Pixels from the top left
    Pixels,
    /// From 0 to 1 of the width and the height
    Fractions,
    /// From 0 to 100 of the width and the height
    Percent,
}

/// Whose pixels boxes are in, where a file states another size than the photo has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub(crate) enum BoxFrame {
    /// The stated size is right for the boxes, so they are scaled or turned onto the photo
    Stated,
    /// The boxes are on the photo as it is, and the stated size is wrong
    Photo,
}

impl BoxFrame {
    pub const ADVICE: &str = "`--box-frame stated` moves the boxes from that size onto the photo, and \
                              `--box-frame photo` takes them as they are";

    /// The one of the two sizes that holds the boxes, if only one does.
    pub fn holding(boxes: &[BBox], stated: [u32; 2], photo: [u32; 2]) -> Option<Self> {
        match [stated, photo].map(|size| boxes.iter().all(|bbox| bbox.fits(size.map(|side| side as f32)))) {
            [true, false] => Some(Self::Stated),
            [false, true] => Some(Self::Photo),
            _ => None,
        }
    }
}

/// Whether one picture can be the other resized, with its sides rounded to whole pixels.
pub(crate) fn same_shape(a: [u32; 2], b: [u32; 2]) -> bool {
    let [[a_width, a_height], [b_width, b_height]] = [a, b].map(|size| size.map(f64::from));
    (a_width * b_height - a_height * b_width).abs() <= a_width.max(a_height).max(b_width).max(b_height)
}

impl BBox {
    /// Whether it lies in a picture of this size, but for the usual overshoot.
    pub(crate) fn fits(&self, [width, height]: [f32; 2]) -> bool {
        let within = |edge: f32, side: f32| (-OVERSHOOT * side..=(1.0 + OVERSHOOT) * side).contains(&edge);
        within(self.x1, width) && within(self.x2, width) && within(self.y1, height) && within(self.y2, height)
    }

    pub(crate) fn is_backwards(&self) -> bool {
        self.x2 < self.x1 || self.y2 < self.y1
    }

    /// The box between the same two corners, whichever came first.
    pub(crate) fn ordered(&self) -> Self {
        Self::new(self.x1.min(self.x2), self.y1.min(self.y2), self.x1.max(self.x2), self.y1.max(self.y2))
    }

    /// The same part of a picture that is resized. Fractions are the pixels of a picture of 1×1.
    pub(crate) fn resized(&self, from: [u32; 2], to: [u32; 2]) -> Self {
        self.scaled(to[0] as f32 / from[0] as f32, to[1] as f32 / from[1] as f32)
    }
}
