//! The files of the page.

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../page/", $path))),)*] };
}

/// Each file's path and text. Base names must be unique: [`html`](crate::html) identifies modules
/// by them.
pub(crate) const FILES: &[(&str, &str)] = files![
    "index.html",
    "theme.css",
    "layout.css",
    "url.js",
    "links.js",
    "api.js",
    "clock.js",
    "dom.js",
    "main.js",
    "units.js",
    "concurrency/lanes.js",
    "concurrency/moment.js",
    "concurrency/paint.js",
    "control/home.js",
    "control/launch.js",
    "control/processes.js",
    "control/session.js",
    "control/settings.js",
    "explore/calltree.js",
    "explore/compare.js",
    "explore/explorer.js",
    "explore/filters.js",
    "explore/flame.js",
    "explore/function.js",
    "explore/heatmap.js",
    "explore/marks.js",
    "explore/offers.js",
    "explore/reports.js",
    "explore/tabs.js",
    "explore/timeline.js",
    "explore/tree.js",
    "trace/chart.js",
    "widgets/axis.js",
    "widgets/canvas.js",
    "widgets/dialog.js",
    "widgets/grid.js",
    "widgets/table.js",
];

/// The media type and the text of the file at a path.
pub(crate) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let (path, text) = FILES.iter().find(|file| file.0 == path)?;
    let kind = match path.rsplit_once('.')?.1 {
        "html" => "text/html",
        "css" => "text/css",
        _ => "text/javascript",
    };
    Some((kind, text))
}

/// The text as a part of a URL.
pub(crate) fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.(),;:*".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
