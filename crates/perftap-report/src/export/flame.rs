//! Flame graphs as SVG.

use std::hash::BuildHasher;
use std::io::{self, Write};

use crate::display::escape::markup;
use crate::display::{short_name, units};
use crate::{Header, Selection};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW_HEIGHT: u32 = 17;
const CHARACTER_WIDTH: f64 = 7.25;
/// Frames below this percentage, a tenth of a pixel, are not drawn.
pub(crate) const MIN_DRAWN_PERCENT: f64 = 0.01;

/// A frame of a flame graph. They are listed depth first.
pub(crate) struct FlameFrame<'a> {
    pub(crate) depth: u32,
    pub(crate) name: &'a str,
    pub(crate) cost: u64,
    /// The tooltip text after the name.
    pub(crate) details: String,
    /// Red, green and blue.
    pub(crate) color: [u8; 3],
}

/// Writes a flame graph. In a browser a click zooms, and frames can be searched.
pub fn svg(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let (profile, code, header) = (selection.profile, selection.code(), Header::of(selection));
    let tree = selection.tree_by_program();
    let name = |node| match tree.parent(node) {
        crate::model::ROOT => &profile.processes[tree.label(node) as usize].name,
        _ => &code.function(tree.label(node)).name,
    };
    let tree_rows = tree.rows(selection.cost_at_percent(MIN_DRAWN_PERCENT), name);
    let frames = tree_rows.iter().filter(|tree_row| !tree_row.is_pool()).map(|tree_row| {
        let function = tree_row.function().map(|key| code.function(key).display_name());
        let (name, cost) = (function.unwrap_or(tree_row.name(profile)), tree_row.cost.total);
        let shade = (rustc_hash::FxBuildHasher.hash_one(name) % 64) as u8;
        let color = match tree_row.function() {
            Some(function) if code.module_of(function).is_none() => [200, 200, 200],
            Some(function) if code.in_kernel(function) => [120 + shade, 170 + shade / 2, 235],
            Some(_) => [245, 130 + shade + shade / 2, 70 + shade / 2],
            None => [170, 210, 160],
        };
        let details =
            format!("{}, {}", units::cost(cost, header.unit), units::share(cost, header.total));
        FlameFrame { depth: tree_row.depth, name, cost, details, color }
    });
    let heading = [vec![header.title(), header.method()], header.warnings()].concat();
    draw(&heading, &frames.collect::<Vec<_>>(), header.total, out)
}

/// Draws the frames upwards from their roots, under the lines of a heading.
pub(crate) fn draw(
    heading: &[String],
    frames: &[FlameFrame],
    total: u64,
    out: &mut impl Write,
) -> io::Result<()> {
    let levels = frames.iter().map(|frame| frame.depth + 1).max().unwrap_or(0);
    let floor = (heading.len() as u32 + levels + 1) * ROW_HEIGHT;
    let height = floor + ROW_HEIGHT;
    writeln!(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"12\">\n\
         <style>g, #search {{ cursor: pointer }} g:hover rect {{ stroke: #000 }} .match rect {{ \
         fill: #d6f }}</style>\n\
         <rect id=\"background\" width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text id=\"search\" x=\"{}\" y=\"{ROW_HEIGHT}\" text-anchor=\"end\" fill=\"#06c\"></text>",
        WIDTH - MARGIN
    )?;
    for (row, line) in (1..).zip(heading) {
        let weight = if row == 1 { "bold" } else { "normal" };
        let (y, line) = (row * ROW_HEIGHT, markup(line));
        writeln!(out, r#"<text x="{MARGIN}" y="{y}" font-weight="{weight}">{line}</text>"#)?;
    }
    let scale = (WIDTH - 2.0 * MARGIN) / total.max(1) as f64;
    // Where the next frame of each level begins.
    let mut starts = vec![0];
    for frame in frames {
        starts.truncate(frame.depth as usize + 1);
        let start = starts[frame.depth as usize];
        starts[frame.depth as usize] += frame.cost;
        starts.push(start);
        let (x, width) = (MARGIN + start as f64 * scale, frame.cost as f64 * scale);
        let y = floor - (frame.depth + 1) * ROW_HEIGHT;
        let (short, [red, green, blue]) = (short_name(frame.name), frame.color);
        writeln!(
            out,
            "<g data-start=\"{start}\" data-cost=\"{}\" data-label=\"{}\"><title>{} ({})</title>\
             <rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"{}\" \
             fill=\"#{red:02x}{green:02x}{blue:02x}\"/><text x=\"{:.2}\" y=\"{}\">{}</text></g>",
            frame.cost,
            markup(&short),
            markup(frame.name),
            markup(&frame.details),
            ROW_HEIGHT - 1,
            x + 3.0,
            y + 12,
            markup(&label(&short, width)),
        )?;
    }
    let script = include_str!("flame.js");
    let call =
        format!("initFlameGraph({total}, {MARGIN}, {}, {CHARACTER_WIDTH});", WIDTH - 2.0 * MARGIN);
    writeln!(out, "<script><![CDATA[\n{script}{call}\n]]></script>\n</svg>")
}

/// Shortens a name to fit a width, dropping outer scopes first. `flame.js` does the same on zoom.
fn label(mut name: &str, width: f64) -> String {
    let room = ((width - 4.0) / CHARACTER_WIDTH) as usize;
    let fits = |name: &str| name.chars().nth(room).is_none();
    while let Some((_, rest)) = name.split_once("::").filter(|_| !fits(name)) {
        name = rest;
    }
    match room {
        _ if fits(name) => name.into(),
        0..3 => String::new(),
        _ => name.chars().take(room - 1).chain(['…']).collect(),
    }
}
