//! Draws spend by day as stacked bars.

use plotters::prelude::*;

use crate::spend::{CHARTED_TABLES, Day};
use crate::text;

/// One for each charted table, and the last for all else. They suit both a light and a dark page, and
/// the style sheet colours the text and the grid.
const COLOURS: [RGBColor; CHARTED_TABLES + 1] = [
    RGBColor(0x3b, 0x74, 0xe0),
    RGBColor(0xee, 0x9b, 0x2f),
    RGBColor(0x22, 0xa8, 0x8f),
    RGBColor(0xb8, 0x6b, 0xd6),
    RGBColor(0x98, 0xa2, 0xb3),
];
const PIXELS_PER_DATE: u32 = 80;

/// The colour of the bars of the charted table in this place, as CSS writes it.
pub fn colour(place: usize) -> String {
    let RGBColor(red, green, blue) = COLOURS[place.min(CHARTED_TABLES)];
    format!("#{red:02X}{green:02X}{blue:02X}")
}

pub fn other_colour() -> String {
    colour(CHARTED_TABLES)
}

/// An `<svg>` that holds no text from the account. `None` if nothing was spent.
pub fn spend_by_day(days: &[Day], width: u32, height: u32) -> Option<String> {
    let highest = days
        .iter()
        .filter_map(|day| day.spend.usd)
        .fold(0.0, f64::max);
    if !highest.is_normal() {
        return None;
    }
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(8)
            .margin_right(18)
            .x_label_area_size(26)
            .y_label_area_size(52)
            .build_cartesian_2d(-0.5..days.len() as f64 - 0.5, 0.0..highest.max(0.05) * 1.05)
            .ok()?;
        let date = |place: &f64| {
            let day = days
                .get(place.round() as usize)
                .filter(|_| (place - place.round()).abs() < 0.01);
            day.map(|day| day.date.format("%-d %b").to_string())
                .unwrap_or_default()
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .set_all_tick_mark_size(4)
            .label_style(("sans-serif", 15))
            .x_labels((width / PIXELS_PER_DATE) as usize)
            .y_labels(6)
            .x_label_formatter(&date)
            .y_label_formatter(&|usd| text::usd(usd).replace(".00", ""))
            .draw()
            .ok()?;
        let bars = days
            .iter()
            .enumerate()
            .flat_map(|(place, day)| bar(place as f64, day));
        chart.draw_series(bars).ok()?;
        area.present().ok()?;
    }
    Some(svg)
}

fn bar(middle: f64, day: &Day) -> impl Iterator<Item = Rectangle<(f64, f64)>> {
    let other_usd = day.spend.usd.unwrap_or_default() - day.charted_usd.iter().sum::<f64>();
    let parts = day.charted_usd.into_iter().chain([other_usd]).zip(COLOURS);
    parts
        .filter(|(usd, _)| *usd > 1e-9)
        .scan(0.0, move |top, (usd, colour)| {
            let bottom = *top;
            *top += usd;
            Some(Rectangle::new(
                [(middle - 0.38, bottom), (middle + 0.38, *top)],
                colour.filled(),
            ))
        })
}
