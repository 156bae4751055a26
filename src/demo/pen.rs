//! Filled shapes, in the coordinates that a thing was designed in.

use tiny_skia::{
    Color, FillRule, GradientStop, LineCap, LineJoin, LinearGradient, Paint, Path, PathBuilder, Pixmap, Point, Rect,
    Shader, SpreadMode, Stroke, Transform,
};

/// `0xRRGGBB`.
pub(super) type Rgb = u32;

#[derive(Clone, Copy)]
pub(super) enum Ink {
    Flat(Rgb),
    /// From the first colour at the shape's top to the second at its bottom.
    Shaded(Rgb, Rgb),
    /// With an opacity from 0 to 1.
    Glazed(Rgb, f32),
}

/// The colour that is `share` of the way from `from` to `to`.
pub(super) fn mix(from: Rgb, to: Rgb, share: f32) -> Rgb {
    let (from, to) = (from.to_be_bytes().map(f32::from), to.to_be_bytes().map(f32::from));
    Rgb::from_be_bytes([0, 1, 2, 3].map(|channel| (from[channel] + share * (to[channel] - from[channel])) as u8))
}

/// `colour`, as if lit from above.
pub(super) fn lit(colour: Rgb) -> Ink {
    Ink::Shaded(mix(colour, 0xffffff, 0.2), mix(colour, 0, 0.25))
}

fn color(rgb: Rgb, opacity: f32) -> Color {
    let [_, red, green, blue] = rgb.to_be_bytes();
    Color::from_rgba8(red, green, blue, (opacity * 255.0) as u8)
}

impl Ink {
    fn paint(self, bounds: Rect) -> Paint<'static> {
        let shader = match self {
            Self::Flat(rgb) => Shader::SolidColor(color(rgb, 1.0)),
            Self::Glazed(rgb, opacity) => Shader::SolidColor(color(rgb, opacity)),
            Self::Shaded(top, bottom) => {
                let (from, to) = (Point::from_xy(0.0, bounds.top()), Point::from_xy(0.0, bounds.bottom()));
                let stops = vec![GradientStop::new(0.0, color(top, 1.0)), GradientStop::new(1.0, color(bottom, 1.0))];
                let gradient = LinearGradient::new(from, to, stops, SpreadMode::Pad, Transform::identity());
                gradient.unwrap_or(Shader::SolidColor(color(top, 1.0)))
            }
        };
        Paint { shader, ..Paint::default() }
    }
}

pub(super) struct Pen<'a> {
    pub canvas: &'a mut Pixmap,
    pub transform: Transform,
}

impl Pen<'_> {
    fn fill(&mut self, path: Option<Path>, ink: Ink) {
        if let Some(path) = path {
            self.canvas.fill_path(&path, &ink.paint(path.bounds()), FillRule::Winding, self.transform, None);
        }
    }

    pub fn rect(&mut self, [x1, y1, x2, y2]: [f32; 4], ink: Ink) {
        self.fill(Rect::from_ltrb(x1, y1, x2, y2).map(PathBuilder::from_rect), ink);
    }

    pub fn oval(&mut self, [x1, y1, x2, y2]: [f32; 4], ink: Ink) {
        self.fill(Rect::from_ltrb(x1, y1, x2, y2).and_then(PathBuilder::from_oval), ink);
    }

    pub fn disc(&mut self, [x, y]: [f32; 2], radius: f32, ink: Ink) {
        self.fill(PathBuilder::from_circle(x, y, radius), ink);
    }

    /// A polygon whose corners are rounded off, from up to `radius` before each to as far after it.
    pub fn shape(&mut self, corners: &[[f32; 2]], radius: f32, ink: Ink) {
        let mut path = PathBuilder::new();
        for (index, &[x, y]) in corners.iter().enumerate() {
            let towards = |step: usize| {
                let [other_x, other_y] = corners[(index + step) % corners.len()];
                let share = (radius / (other_x - x).hypot(other_y - y)).min(0.5);
                [x + share * (other_x - x), y + share * (other_y - y)]
            };
            let (before, after) = (towards(corners.len() - 1), towards(1));
            if index == 0 {
                path.move_to(before[0], before[1]);
            }
            path.line_to(before[0], before[1]);
            path.quad_to(x, y, after[0], after[1]);
        }
        path.close();
        self.fill(path.finish(), ink);
    }

    pub fn line(&mut self, from: [f32; 2], to: [f32; 2], width: f32, colour: Rgb) {
        let mut path = PathBuilder::new();
        path.move_to(from[0], from[1]);
        path.line_to(to[0], to[1]);
        if let Some(path) = path.finish() {
            let stroke = Stroke { width, line_cap: LineCap::Round, line_join: LineJoin::Round, ..Stroke::default() };
            self.canvas.stroke_path(&path, &Ink::Flat(colour).paint(path.bounds()), &stroke, self.transform, None);
        }
    }
}
