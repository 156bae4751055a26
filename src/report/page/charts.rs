//! Charts as SVG. They hold numbers and our own words only: the template adds whatever users have named.

use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::error::{Context, Result};
use crate::text::grouped;

pub(super) const CURVES_SIZE: (u32, u32) = (300, 230);
pub(super) const SCATTER_SIZE: (u32, u32) = (660, 400);
/// A longer curve has no dot for each epoch.
const MOST_DOTS: usize = 40;

/// Okabe and Ito's colours, which most colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub(super) fn css_colour(run: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[run % COLOURS.len()];
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// One run's values by epoch, and the limit that they had to stay under.
pub(super) struct Curve {
    pub points: Vec<(f64, f64)>,
    pub limits: Vec<(f64, f64)>,
}

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

struct Axis<'a> {
    range: Range<f64>,
    title: &'a str,
    /// The label of a whole number.
    label: fn(f64) -> String,
}

/// A curve for each run, or None if there is no point at all.
pub(super) fn curves(curves: &[Curve]) -> Result<Option<String>> {
    let all = || curves.iter().flat_map(|curve| curve.points.iter().chain(&curve.limits));
    let Some(last) = all().map(|point| point.0).reduce(f64::max) else { return Ok(None) };
    let first = all().map(|point| point.0).fold(last, f64::min);
    let (low, high) = all().fold((f64::MAX, f64::MIN), |(low, high), point| (low.min(point.1), high.max(point.1)));
    let margin = (0.08 * (high - low)).max(0.02 * high.abs()).max(0.01);
    let limited = curves.iter().any(|curve| !curve.limits.is_empty());
    let bottom = if limited { 0.0 } else { (low - margin).max(low.min(0.0)) };
    let x = Axis { range: first - 0.5..last + 0.5, title: "epoch", label: |epoch| format!("{:.0}", epoch.abs()) };
    let svg = chart(CURVES_SIZE, x, bottom..high + margin, |chart| {
        for (curve, colour) in curves.iter().zip(COLOURS.iter().cycle()) {
            let level = curve.limits.iter().flat_map(|&(epoch, limit)| [(epoch - 0.5, limit), (epoch + 0.5, limit)]);
            chart.draw_series(DashedLineSeries::new(level, 6, 4, colour.stroke_width(1))).context("a chart")?;
            let line = LineSeries::new(curve.points.iter().copied(), colour.filled().stroke_width(2));
            chart
                .draw_series(line.point_size(if curve.points.len() <= MOST_DOTS { 2 } else { 0 }))
                .context("a chart")?;
        }
        Ok(())
    });
    svg.map(Some)
}

/// Empty axes for recall in percent against a count, and the pixel at which each `(count, recall)` belongs.
pub(super) fn scatter(points: &[(usize, f64)]) -> Result<(String, Vec<(i32, i32)>)> {
    // A count of 0 has no logarithm, and stands to the left of 1.
    let place = |count: usize| (count as f64).max(0.5).log10();
    let most = points.iter().map(|point| place(point.0)).fold(1.0, f64::max);
    let least = points.iter().map(|point| place(point.0).floor()).fold(most - 1.0, f64::min).max(place(0));
    let label = |power: f64| grouped(10_f64.powf(power).round() as u64);
    let x =
        Axis { range: least - 0.1..most + 0.1 * (most - least + 1.0), title: "triplets in the training split", label };
    let mut pixels = Vec::new();
    let svg = chart(SCATTER_SIZE, x, -4.0..106.0, |chart| {
        pixels.extend(points.iter().map(|&(count, recall)| chart.backend_coord(&(place(count), recall))));
        Ok(())
    })?;
    Ok((svg, pixels))
}

fn chart(size: (u32, u32), x: Axis, y: Range<f64>, draw: impl FnOnce(&mut Chart) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(8).x_label_area_size(38).y_label_area_size(40);
        let mut chart = builder.build_cartesian_2d(x.range, y).context("a chart")?;
        let whole = |value: &f64| (value - value.round()).abs() < 1e-6;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(229, 232, 237))
            .axis_style(RGBColor(190, 196, 205))
            .set_all_tick_mark_size(3)
            .label_style(("sans-serif", 15).into_font().color(&RGBColor(88, 96, 110)))
            .x_desc(x.title)
            .x_labels(9)
            .x_label_formatter(&|value| if whole(value) { (x.label)(*value) } else { String::new() })
            .y_labels(7)
            .y_label_formatter(&|value| ((value * 1e4).round() / 1e4 + 0.0).to_string())
            .draw()
            .context("a chart")?;
        draw(&mut chart)?;
        area.present().context("a chart")?;
    }
    Ok(svg)
}
