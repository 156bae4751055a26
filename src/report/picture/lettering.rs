//! Names as outlines, from fonts inside the program: DejaVu Sans, then GNU Unifont for the scripts that it lacks.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, GlyphId, OutlineCurve};
use tiny_skia::{Path, PathBuilder, Rect};
use unicode_bidi::ParagraphBidiInfo;
use unicode_categories::UnicodeCategories;

/// A longer name loses its middle.
const MOST_CHARACTERS: usize = 36;
/// The side of one of Unifont's 16 × 16 dots, in ems, and the row that stands on the baseline.
const DOT: f32 = 1.1 / 16.0;
const BASELINE_ROW: f32 = 13.0;

static FONT: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(dejavu::sans_condensed::bold()).expect("the embedded font is valid"));

/// One line of text in ems, starting at the origin on its baseline, with y downward.
pub(super) struct Lettering {
    /// None for a blank name.
    pub outline: Option<Path>,
    pub width: f32,
}

impl Lettering {
    pub fn new(text: &str) -> Self {
        let joined = ar_reshaper::reshape_line(spelled_out(&shortened(text)));
        let mut pen = Pen::default();
        for character in ParagraphBidiInfo::new(&joined, None).reorder_line(0..joined.len()).chars() {
            match (outlined(character), unifont::get_glyph(character)) {
                (Some(glyph), _) => pen.trace(glyph),
                (None, Some(glyph)) => pen.stipple(glyph, character.is_mark()),
                (None, None) => {}
            }
        }
        Self { outline: pen.path.finish(), width: pen.x }
    }
}

fn outlined(character: char) -> Option<GlyphId> {
    Some(FONT.glyph_id(character)).filter(|glyph| glyph.0 != 0)
}

fn shortened(text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    if characters.len() > MOST_CHARACTERS {
        characters.splice(MOST_CHARACTERS / 2..characters.len() - MOST_CHARACTERS / 2, ['…']);
    }
    characters.into_iter().collect()
}

/// Puts its code in place of any character that has no picture, so that different names never look alike.
fn spelled_out(text: &str) -> String {
    let drawable = |c: char| !c.is_control() && (outlined(c).is_some() || unifont::get_glyph(c).is_some());
    text.chars().map(|c| if drawable(c) { c.to_string() } else { format!("[U+{:04X}]", u32::from(c)) }).collect()
}

#[derive(Default)]
struct Pen {
    path: PathBuilder,
    x: f32,
}

impl Pen {
    fn trace(&mut self, glyph: GlyphId) {
        let scale = FONT.units_per_em().map_or(1.0, f32::recip);
        let left = self.x;
        let place = |point: ab_glyph::Point| (left + point.x * scale, -point.y * scale);
        let mut position = None;
        for curve in FONT.outline(glyph).map(|outline| outline.curves).unwrap_or_default() {
            let points = match curve {
                OutlineCurve::Line(a, b) => vec![a, b],
                OutlineCurve::Quad(a, b, c) => vec![a, b, c],
                OutlineCurve::Cubic(a, b, c, d) => vec![a, b, c, d],
            };
            let points: Vec<(f32, f32)> = points.into_iter().map(place).collect();
            if position != Some(points[0]) {
                self.path.move_to(points[0].0, points[0].1);
            }
            match points[1..] {
                [b, c, d] => self.path.cubic_to(b.0, b.1, c.0, c.1, d.0, d.1),
                [b, c] => self.path.quad_to(b.0, b.1, c.0, c.1),
                _ => self.path.line_to(points[1].0, points[1].1),
            }
            position = points.last().copied();
        }
        self.x += FONT.h_advance_unscaled(glyph) * scale;
    }

    /// Draws a bitmap glyph with dots that run into each other. A combining mark goes over the glyph before it.
    fn stipple(&mut self, glyph: &unifont::Glyph, combining: bool) {
        let width = glyph.get_width() as f32 * DOT;
        if !combining || self.x < width {
            self.x += width;
        }
        for (column, row) in (0..16).flat_map(|column| (0..16).map(move |row| (column, row))) {
            let (x, y) = (self.x - width + column as f32 * DOT, (row as f32 - BASELINE_ROW - 0.5) * DOT);
            if let Some(dot) = Rect::from_xywh(x, y, 1.4 * DOT, 1.25 * DOT).filter(|_| glyph.get_pixel(column, row)) {
                self.path.push_rect(dot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_names_look_different_in_every_script() {
        let names =
            ["a&b", "<b>", "кот", "γάτα", "猫", "犬", "ねこ", "고양이", "แมว", "बिल्ली", "قط", "חתול", "𠮷", "𠮸", "\n"];
        let outlines = names.map(|name| Lettering::new(name).outline.unwrap());
        for (i, outline) in outlines.iter().enumerate() {
            assert!(!outlines[..i].contains(outline), "{}", names[i]);
        }
        assert_eq!(spelled_out("猫𠮷\n"), "猫[U+20BB7][U+000A]");
    }

    #[test]
    fn hebrew_runs_from_the_right() {
        let mut pen = Pen::default();
        "בא".chars().for_each(|character| pen.trace(outlined(character).unwrap()));
        assert_eq!(Lettering::new("אב").outline, pen.path.finish());
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        let short = shortened(&format!("start{}end", "é".repeat(10_000)));
        assert!(short.starts_with("start") && short.ends_with("end") && short.chars().count() == MOST_CHARACTERS + 1);
    }
}
