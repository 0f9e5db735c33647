//! Latencies as lines, on two logarithmic axes.

use anyhow::{Context, Result};
use plotters::prelude::*;
use serde::Deserialize;

const SIZE: (u32, u32) = (800, 460);
const FONT: &str = "sans-serif";
// There is no background, so each colour has a contrast of 3.5 or more with both white and black.
const INK: RGBColor = RGBColor(0x76, 0x7e, 0x89);
const COLOURS: [RGBColor; 2] = [RGBColor(0xd9, 0x5f, 0x02), RGBColor(0x2f, 0x81, 0xf7)];

#[derive(Deserialize)]
pub struct Chart {
    title: String,
    x_axis: Axis,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Axis {
    /// Requests a second.
    Load,
    /// `x` stands for the latency that one request in `x` exceeds.
    Percentile,
}

#[derive(Deserialize)]
struct Line {
    name: String,
    colour: usize,
    faint: bool,
    /// The second of each pair is in microseconds.
    points: Vec<(f64, f64)>,
}

impl Chart {
    pub fn draw(&self) -> Result<String> {
        let points = || self.lines.iter().flat_map(|line| &line.points);
        let (left, right) = bounds(points().map(|point| point.0))?;
        let (low, high) = bounds(points().map(|point| point.1))?;
        let (low, high) = (10_f64.powf(low.log10().floor()), 10_f64.powf(high.log10().ceil()));
        let text = |size: u32| (FONT, size).into_font().color(&INK);

        let mut svg = String::new();
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let (plot, legend) = page.split_vertically(SIZE.1 - 30);
        let mut chart = ChartBuilder::on(&plot)
            .caption(&self.title, text(22))
            .margin(12)
            .margin_right(36)
            .x_label_area_size(48)
            .y_label_area_size(64)
            .build_cartesian_2d((left / 1.2..right * 1.2).log_scale(), (low..high).log_scale())?;
        chart
            .configure_mesh()
            .axis_style(INK)
            .bold_line_style(INK.mix(0.3))
            .light_line_style(INK.mix(0.1))
            .label_style(text(17))
            .x_desc(self.x_axis.name())
            .x_label_formatter(&|&x| self.x_axis.label(x))
            .y_label_formatter(&|&micros| scaled(micros, [" µs", " ms", " s"]))
            .draw()?;

        for (line, cell) in self.lines.iter().zip(legend.split_evenly((1, self.lines.len()))) {
            let colour = COLOURS[line.colour % COLOURS.len()];
            let style = colour.filled().stroke_width(if line.faint { 1 } else { 3 });
            let dot = if matches!(self.x_axis, Axis::Load) { 3 } else { 0 };
            chart.draw_series(LineSeries::new(line.points.clone(), style).point_size(dot))?;
            cell.draw(&PathElement::new([(30, 12), (54, 12)], style))?;
            cell.draw_text(&line.name, &text(17), (62, 6))?;
        }
        page.present()?;
        drop(chart);
        drop((page, plot, legend));
        Ok(svg)
    }
}

impl Axis {
    fn name(self) -> &'static str {
        match self {
            Self::Load => "requests offered a second",
            Self::Percentile => "percentile",
        }
    }

    fn label(self, x: f64) -> String {
        match self {
            Self::Load => scaled(x, ["", " k", " M"]),
            Self::Percentile => format!("{}%", tidy(100.0 - 100.0 / x)),
        }
    }
}

fn bounds(values: impl Iterator<Item = f64>) -> Result<(f64, f64)> {
    let bounds = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    bounds.filter(|&(least, _)| least > 0.0).context("a chart needs points, all above zero")
}

/// Each unit is a thousand of the one before.
fn scaled(value: f64, units: [&str; 3]) -> String {
    match tidy(value) {
        ..1e3 => format!("{}{}", tidy(value), units[0]),
        ..1e6 => format!("{}{}", tidy(value / 1e3), units[1]),
        _ => format!("{}{}", tidy(value / 1e6), units[2]),
    }
}

/// Rounds away what floating point adds to a short decimal.
fn tidy(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}
