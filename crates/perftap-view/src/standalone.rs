//! The page as one file that needs no server: it embeds the responses to all its queries.

use std::io::{self, Write};

use perftap_report::Selection;
use perftap_report::views::{self, Detail};
use serde_json::{Map, Value, json};

use crate::CodeFinder;
use crate::assets::{FILES, percent_encoded};
use crate::queries::{QueryKind, exported_views, source_queries};

/// How many functions get their source embedded, in order of self cost.
const FUNCTIONS_WITH_SOURCE: usize = 100;

/// Writes the page for a selection. It holds source text only `with_source`.
pub fn html(
    selection: &Selection,
    code: &dyn CodeFinder,
    with_source: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    // Each query as the page will look it up, and an extra parameter for computing its response.
    let mut queries = vec![
        (json!({ "view": "about" }), None),
        (json!({ "view": "timeline" }), Some(("buckets", json!(1000)))),
    ];
    let tree = |it| (json!({ "view": "tree", "inverted": it }), Some(("whole", json!(true))));
    queries.extend([false, true].map(tree));
    let report = |name| (json!({ "view": "report", "name": name }), None);
    queries.extend(exported_views(selection.profile).map(report));
    if with_source {
        let table = views::functions(selection, Detail::default()).tables.remove(0);
        let functions = (0..table.rows).filter_map(|row| table.column("function")?.function(row));
        let sources = source_queries(selection.profile, functions).take(FUNCTIONS_WITH_SOURCE);
        queries.extend(sources.map(|it| (it, None)));
    }
    let mut answers = Vec::new();
    for (query, more) in queries {
        let mut whole = query.clone();
        more.into_iter().for_each(|(key, value)| whole[key] = value);
        let answer = serde_json::from_value::<QueryKind>(whole)?.answer(selection, code);
        let answer = answer.map_err(io::Error::other)?;
        answers.push([query, answer]);
    }
    // Escape `<`, so that no name can close the `<script>` element.
    let answers = serde_json::to_string(&answers)?.replace('<', "\\u003c");

    let with_ending = |ending| FILES.iter().filter(move |file| file.0.ends_with(ending));
    let style: String = with_ending(".css").map(|file| file.1).collect();
    let imports: Map<_, _> = with_ending(".js").map(|file| module(file.0, file.1)).collect();
    let (imports, nonce) = (json!({ "imports": imports }), crate::random_token()?);
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width">
<title>perftap</title>
<link rel="icon" href="data:,">
<style nonce="{nonce}">{style}</style>
<script type="application/json" id="answers">{answers}</script>
<script type="importmap" nonce="{nonce}">{imports}</script>
<script type="module" nonce="{nonce}">import 'main.js';</script>
<body><noscript>This profile needs JavaScript.</noscript></body>
</html>
"#
    )
}

/// A module's entry in the import map. A `data:` URL cannot resolve relative paths, so imports use
/// the base name.
fn module(path: &str, text: &str) -> (String, Value) {
    let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let line = |line: &str| match line.split_once(" from '.") {
        Some((start, path)) if path.ends_with(';') => format!("{start} from '{}\n", name(path)),
        _ => format!("{}\n", line.trim_start()),
    };
    let text = percent_encoded(&text.lines().map(line).collect::<String>());
    (name(path), format!("data:text/javascript;charset=utf-8,{text}").into())
}
