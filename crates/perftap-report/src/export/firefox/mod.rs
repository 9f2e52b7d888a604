//! The Firefox Profiler's processed format.

mod markers;

use std::io::{self, Write};

use perftap_format::{Nanos, ThreadId};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use self::markers::MarkerTables;
use super::StringTable;
use crate::display::escape::printable;
use crate::display::units::hex;
use crate::model::{Code, Module, ROOT, Site};
use crate::query::TimelinePoint;
use crate::{Header, Selection, Unit};

/// The versions of the processed format and of the underlying Gecko format. The Firefox Profiler
/// upgrades older ones.
const PROCESSED_VERSION: u32 = 70;
const GECKO_VERSION: u32 = 36;
/// The categories. One of them must be grey.
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange")];

/// Writes the threads with their samples, states, wake-ups, marks, spans, pauses and logged events.
pub fn firefox(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let code = selection.code();
    let (mut strings, markers) = (StringTable::new(), MarkerTables::new(selection));
    // The flow IDs are numbered after all other strings.
    let shared = code_tables(code, &mut strings).to_string();
    markers.add_names(&mut strings);
    let stack_of = stack_rows(selection);
    let libs: Vec<_> = code.modules.iter().map(|module| lib(selection, module)).collect();
    write!(out, r#"{{"meta":{},"libs":{},"threads":["#, meta(selection), Value::from(libs))?;
    let has_data = |&it: &ThreadId| selection.by_thread[it.index()].0 > 0 || markers.has(it);
    let threads = Vec::from_iter(selection.profile.schedule.threads().filter(has_data));
    selection.for_each_timeline(&threads, |id, points| {
        out.write_all(if id == threads[0] { b"" } else { b"," })?;
        begin_object(&thread(selection, id).to_string(), out)?;
        write_samples(selection, points, &stack_of, out)?;
        markers.write(id, &mut strings, out)?;
        out.write_all(b"}")
    })?;
    out.write_all(br#"],"shared":"#)?;
    begin_object(&shared, out)?;
    write_stack_table(selection, &stack_of, out)?;
    write_column("stringArray", strings.all.into_iter().chain(markers.flow_ids()), out)?;
    writeln!(out, "}}}}")
}

/// Writes an object that is not empty, without its closing brace.
fn begin_object(text: &str, out: &mut impl Write) -> io::Result<()> {
    out.write_all(&text.as_bytes()[..text.len() - 1])
}

/// Writes a further field of an object, without keeping its cells in memory.
fn write_column(
    key: &str,
    cells: impl Iterator<Item: Serialize>,
    out: &mut impl Write,
) -> io::Result<()> {
    write!(out, r#","{key}":"#)?;
    Ok(serde_json::Serializer::new(out).collect_seq(cells)?)
}

fn milliseconds(time: Nanos) -> f64 {
    time as f64 / 1e6
}

/// One column of a table.
fn column<T, V: Into<Value>>(rows: &[T], cell: impl FnMut(&T) -> V) -> Value {
    rows.iter().map(cell).collect()
}

fn meta(selection: &Selection) -> Value {
    let (header, origin) = (Header::of(selection), &selection.profile.origin);
    let entry =
        |label, text: &str| json!({"label": label, "format": "string", "value": printable(text)});
    let mut entries = vec![entry("Samples", &header.method())];
    entries.extend(header.warnings().iter().map(|warning| entry("Quality", warning)));
    let schema = |name, display: &[&str]| {
        let fields = [
            json!({"key": "text", "label": "Details", "format": "string"}),
            json!({"key": "flow", "label": "Wake-up", "format": "flow-id"}),
        ];
        json!({
            "name": name, "display": display, "tableLabel": "{marker.data.text}", "fields": fields
        })
    };
    let is_timed = header.unit == Unit::Nanoseconds && header.samples > 0;
    json!({
        "version": GECKO_VERSION,
        "preprocessedProfileVersion": PROCESSED_VERSION,
        "product": printable(header.programs.first().map_or("perftap", |name| name)),
        "importedFrom": "perftap",
        "interval": if is_timed {
            milliseconds((selection.mean_weight() as u64).max(1))
        } else {
            1.0
        },
        "startTime": milliseconds(origin.unix_time),
        "profilingStartTime": milliseconds(header.from_ns),
        "profilingEndTime": milliseconds(header.from_ns + header.duration_ns),
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": column(&CATEGORIES, |(name, color)| {
            json!({"name": name, "color": color, "subcategories": ["Other"]})
        }),
        "markerSchema": [
            schema("Mark", &["marker-chart", "marker-table", "timeline-overview"]),
            schema("State", &["marker-chart", "marker-table"]),
            schema("WakeUp", &["marker-chart", "marker-table"]),
            schema("Event", &["marker-chart", "marker-table"]),
        ],
        "extra": [{"label": "perftap", "entries": entries}],
    })
}

fn lib(selection: &Selection, module: &Module) -> Value {
    // A Breakpad id is the first 16 bytes of the build id, read as a little-endian GUID, and an
    // age.
    let mut guid = module.file.build_id.clone();
    guid.resize(16, 0);
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    let (name, path) = (printable(&module.name), printable(&module.file.path));
    json!({
        "arch": selection.profile.origin.architecture,
        "name": name, "path": path, "debugName": name, "debugPath": path,
        "breakpadId": hex(&guid).to_uppercase() + "0",
        "codeId": Some(hex(&module.file.build_id)).filter(|id| !id.is_empty()),
    })
}

/// Each node's row in the stack table.
fn stack_rows(selection: &Selection) -> Vec<u32> {
    let mut rows = vec![0; selection.stacks.links.len()];
    selection.stacks.nodes().zip(0..).for_each(|(node, row)| rows[node as usize] = row);
    rows
}

/// The frame table is indexed by site.
fn write_stack_table(selection: &Selection, rows: &[u32], out: &mut impl Write) -> io::Result<()> {
    let stacks = &selection.stacks;
    let offset = |node: u32| match stacks.parent(node) {
        ROOT => 0,
        parent => rows[node as usize] - rows[parent as usize],
    };
    write!(out, r#","stackTable":{{"length":{}"#, stacks.nodes().count())?;
    write_column("frame", stacks.nodes().map(|node| stacks.label(node)), out)?;
    write_column("prefixOffset", stacks.nodes().map(offset), out)?;
    out.write_all(b"}")
}

fn code_tables(code: &Code, strings: &mut StringTable) -> Value {
    let (sites, functions, modules, files) =
        (&code.sites, &code.functions, &code.modules, &code.files);
    let same = |length: usize, value: Value| Value::from(vec![value; length]);
    let none = |length| same(length, Value::Null);
    let module_of = |key| code.function(key).module.map_or(-1, |module| i64::from(module.0));
    let category = |site: &Site| match code.in_kernel(site.function) {
        true => 2,
        false => i32::from(module_of(site.function) >= 0),
    };
    // In this format a frame has no file: its line refers to its function's file.
    let mut file_of: Vec<_> = functions.iter().map(|it| it.source.map(|at| at.file)).collect();
    for site in sites {
        let file = &mut file_of[site.function as usize];
        *file = file.or(site.at.map(|at| at.file));
    }
    let line = |site: &Site| {
        site.at
            .filter(|at| at.line > 0 && Some(at.file) == file_of[site.function as usize])
            .map(|at| at.line)
    };
    json!({
        "frameTable": {
            "address":
                column(sites, |it| it.address.and_then(|it| i32::try_from(it).ok()).unwrap_or(-1)),
            "lib": column(sites, |it| module_of(it.function)),
            "inlineDepth": column(sites, |it| it.inline_depth.min(u8::MAX.into())),
            "category": column(sites, category),
            "subcategory": same(sites.len(), 0.into()),
            "func": column(sites, |it| it.function),
            "line": column(sites, line),
            "nativeSymbol": none(sites.len()), "innerWindowID": none(sites.len()),
            "column": none(sites.len()), "originalLocation": none(sites.len()),
            "length": sites.len(),
        },
        "funcTable": {
            "name": column(functions, |it| strings.index(&it.name)),
            "resource": column(functions, |it| it.module.map_or(-1, |module| i64::from(module.0))),
            "source": column(&file_of, |file| file.map(|file| file.0)),
            "lineNumber":
                column(functions, |it| it.source.map(|at| at.line).filter(|&line| line > 0)),
            "isJS": same(functions.len(), false.into()),
            "relevantForJS": same(functions.len(), false.into()),
            "columnNumber": none(functions.len()), "originalLocation": none(functions.len()),
            "length": functions.len(),
        },
        "resourceTable": {
            "name": column(modules, |it| strings.index(&it.name)),
            "type": same(modules.len(), 1.into()), "host": none(modules.len()),
            "length": modules.len(),
        },
        "sources": {
            "filename": column(files, |it| strings.index(&it.path)),
            "startLine": same(files.len(), 1.into()), "startColumn": same(files.len(), 1.into()),
            "id": none(files.len()), "sourceMapURL": none(files.len()),
            "content": none(files.len()),
            "length": files.len(),
        },
        "nativeSymbols":
            {"libIndex": [], "address": [], "name": [], "functionSize": [], "length": 0},
        "sourceLocationTable": {"source": [], "line": [], "column": [], "length": 0},
    })
}

fn thread(selection: &Selection, id: ThreadId) -> Value {
    let (thread, process) =
        (&selection.profile.threads[id.index()], selection.profile.process_of(id));
    json!({
        "name": printable(&thread.name),
        "processName": printable(&process.name),
        "processType": "default",
        "pid": process.pid.to_string(),
        "tid": thread.tid,
        "isMainThread": thread.tid == process.pid,
        "processStartupTime": milliseconds(process.start),
        "processShutdownTime": process.end.map(milliseconds),
        "registerTime": milliseconds(thread.start),
        "unregisterTime": thread.end.map(milliseconds),
        "showMarkersInTimeline": true,
        "pausedRanges": [],
    })
}

fn write_samples(
    selection: &Selection,
    points: &[TimelinePoint],
    stack_of: &[u32],
    out: &mut impl Write,
) -> io::Result<()> {
    let (unit, length) = (selection.metric.unit(), points.len());
    let weight_type = match unit {
        Unit::Nanoseconds => "tracing-ms",
        Unit::Bytes => "bytes",
        Unit::Count => "samples",
    };
    write!(out, r#","samples":{{"length":{length},"weightType":"{weight_type}""#)?;
    write_column("stack", points.iter().map(|it| stack_of[it.node as usize]), out)?;
    write_column("time", points.iter().map(|it| milliseconds(it.time)), out)?;
    match unit {
        Unit::Nanoseconds => {
            write_column("weight", points.iter().map(|it| milliseconds(it.weight)), out)
        }
        _ => write_column("weight", points.iter().map(|it| it.weight), out),
    }?;
    out.write_all(b"}")
}
