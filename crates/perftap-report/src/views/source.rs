//! A function's source, with the cost of each line.

use std::collections::BTreeMap;

use perftap_format::{FileId, SourceFile};

use super::listing::abridge;
use super::{Detail, function_lookup};
use crate::analysis::remedies;
use crate::model::FunctionKey;
use crate::names::starts_with_any;
use crate::query::Cost;
use crate::report::Rows;
use crate::{Cell, Layout, Report, Selection};

/// Where source files come from.
pub trait Sources {
    /// Candidate files for a build-time source path, most likely first.
    fn candidates(&self, path: &str) -> Vec<SourceText>;

    /// Why a path has no candidate, and the remedy.
    fn why_missing(&self, path: &str) -> String {
        format!("{path} was not found. --source-path DIR says where its tree is now.")
    }
}

/// A source file as it is today.
pub struct SourceText {
    /// Where it was found.
    pub path: String,
    /// What it holds.
    pub bytes: Vec<u8>,
    /// When it was last written, in seconds since 1970.
    pub modified: u64,
}

/// Lines shown after the last one with cost: the recording does not say where a function ends.
const LINES_AFTER: u32 = 3;

/// Prefixes of the source names of Node's and Python's built-in modules, and of compiler-generated
/// code.
const BUILT_IN_SOURCES: [&str; 2] = ["node:", "<"];

#[derive(Default)]
struct Row {
    file: Option<FileId>,
    line: u32,
    cost: Cost,
    text: Option<String>,
    /// Whether the file differs from the one that was built.
    changed: bool,
}

/// The lines of functions that share a name. A line's inclusive cost holds its calls, inlined or
/// not.
pub fn source<'p>(
    selection: &Selection<'p>,
    functions: &[FunctionKey],
    sources: &dyn Sources,
    detail: Detail,
) -> Report<'p> {
    let code = selection.code();
    let wanted: rustc_hash::FxHashSet<_> = functions.iter().collect();
    let costs = selection.stacks.aggregate(|node| {
        let site = selection.site(node);
        let line = site.at.filter(|at| at.line > 0).map(|at| (at.file, at.line));
        wanted.contains(&site.function).then_some(line)
    });
    let mut files = BTreeMap::<FileId, BTreeMap<u32, Cost>>::new();
    for &(line, cost) in &costs {
        line.map(|(file, line)| files.entry(file).or_default().insert(line, cost));
    }
    let modules = functions.iter().filter_map(|&key| code.module_of(key));
    let built = modules.map(|module| module.file.modified).max().unwrap_or(0);
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    if costs.is_empty() {
        notes.push(
            "This function has no cost here: other times, threads or metrics may have some.".into(),
        );
    } else if files.is_empty() {
        notes.extend(functions.first().map(|&key| remedies::for_lines(code, key)));
    }
    notes.extend(function_lookup::how_to_choose(code, functions));
    let (mut any_changed, several) = (false, files.len() > 1);
    for (file, mut lines) in files {
        let (text, changed) = fetch(&code.files[file.index()], built, sources, &mut notes);
        any_changed |= changed;
        let definitions = functions.iter().filter_map(|&key| code.function(key).source);
        let starts = definitions.filter(|it| it.file == file && it.line > 0).map(|it| it.line);
        let first = starts.chain(lines.keys().copied()).min().unwrap_or(1);
        let last = lines.keys().max().map_or(0, |last| last.saturating_add(LINES_AFTER));
        for line in first..=last.min(text.len() as u32) {
            lines.entry(line).or_default();
        }
        rows.extend(lines.into_iter().map(|(line, cost)| {
            let text = text.get(line as usize - 1).cloned();
            Row { file: Some(file), line, cost, text, changed }
        }));
    }
    let elision = |cost| Row { cost, text: Some("…".into()), ..Row::default() };
    let mut rows = abridge(selection, detail, rows, |row| row.cost, elision);
    let unplaced = costs.iter().filter(|row| row.0.is_none());
    rows.extend(unplaced.map(|row| Row {
        cost: row.1,
        text: Some("[no line]".into()),
        ..Row::default()
    }));
    let flag = if any_changed { ": THE SOURCE HAS CHANGED" } else { "" };
    let layout = if several { Layout::Path } else { Layout::Hidden };
    let table = Rows::new(rows)
        .costs(selection.total, |row| row.cost)
        .laid_out(layout, "file", "File", |row| {
            row.file.map(|file| &*code.files[file.index()].path)
        })
        .column("line", "Line", |row| Cell::id(row.line))
        .hidden("changed", |row| Cell::Flag(row.changed))
        .laid_out(Layout::Code, "text", "Source", |row| row.text.clone())
        .table()
        .titled("rows", format!("{}{flag}", function_lookup::title(code, functions)));
    Report { advice: notes, ..Report::new("source", selection, vec![table]) }
}

/// A file's lines, and whether it differs from the one that was built at the time `built`.
fn fetch(
    file: &SourceFile,
    built: u64,
    sources: &dyn Sources,
    notes: &mut Vec<String>,
) -> (Vec<String>, bool) {
    let is_changed = |text: &SourceText| match file.md5 {
        Some(md5) => md5::compute(&text.bytes).0 != md5,
        None => built > 0 && text.modified > built,
    };
    let candidates = sources.candidates(&file.path);
    // Prefer a later candidate only if its checksum matches: an older file may just have the same
    // name.
    let intact = candidates.iter().find(|text| file.md5.is_some() && !is_changed(text));
    let Some(text) = intact.or(candidates.first()) else {
        notes.push(match starts_with_any(&file.path, &BUILT_IN_SOURCES) {
            true => format!("{} is built into its runtime, and is no file.", file.path),
            false => sources.why_missing(&file.path),
        });
        return (Vec::new(), false);
    };
    let changed = is_changed(text);
    if changed {
        let evidence = if file.md5.is_some() { "has changed since" } else { "was written after" };
        notes.push(format!(
            "{} {evidence} the build, so costs may stand beside the wrong lines.",
            text.path
        ));
    }
    let whole = String::from_utf8_lossy(&text.bytes);
    let lines = whole.trim_start_matches('\u{feff}').lines();
    (lines.map(|line| line.replace('\t', "    ")).collect(), changed)
}
