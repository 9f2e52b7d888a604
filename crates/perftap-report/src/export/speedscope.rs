//! speedscope's JSON.

use std::io::{self, Write};

use perftap_format::ThreadId;
use serde_json::{Value, json};

use crate::display::escape::printable;
use crate::{Header, Selection, Unit};

/// Writes a sampled profile for each thread, the costliest first, with its samples in time order.
pub fn speedscope(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let (profile, code, header) = (selection.profile, selection.code(), Header::of(selection));
    let mut timelines: Vec<_> = (0..).map(ThreadId).zip(selection.timelines()).collect();
    timelines.retain(|(_, charges)| !charges.is_empty());
    timelines.sort_by_key(|(id, _)| std::cmp::Reverse(selection.by_thread[id.index()].0));

    let name = Value::from(printable(&header.title()));
    let schema = "https://www.speedscope.app/file-format-schema.json";
    write!(out, r#"{{"$schema":"{schema}","exporter":"perftap","name":{name},"profiles":["#)?;
    let mut frames = Vec::new();
    let mut indices = vec![None; code.functions.len()];
    let mut frame_of = |site: u32| {
        let key = code.site(site).function;
        *indices[key as usize].get_or_insert_with(|| {
            let function = code.function(key);
            let name = printable(&function.name);
            frames.push(match function.source {
                Some(at) => {
                    json!({"name": name, "file": printable(code.path(at)), "line": at.line})
                }
                None => json!({"name": name}),
            });
            frames.len() - 1
        })
    };
    let separator = |index: usize| if index == 0 { "" } else { "," };
    for (index, (id, charges)) in timelines.iter().enumerate() {
        let (thread, process) = (&profile.threads[id.index()], profile.process_of(*id));
        let name = format!("{} {}: {} {}", process.name, process.pid, thread.name, thread.tid);
        write!(
            out,
            "{}{{\"type\":\"sampled\",\"name\":{},\"unit\":\"{}\",\"startValue\":0,\
             \"endValue\":{},\"samples\":[",
            separator(index),
            Value::from(printable(&name)),
            match header.unit {
                Unit::Nanoseconds => "nanoseconds",
                Unit::Bytes => "bytes",
                Unit::Count => "none",
            },
            selection.by_thread[id.index()].0,
        )?;
        let mut weights = Vec::<u64>::new();
        for run in charges.chunk_by(|a, b| a.node == b.node) {
            let mut stack: Vec<_> = selection.stacks.path(run[0].node).map(&mut frame_of).collect();
            stack.reverse();
            out.write_all(separator(weights.len()).as_bytes())?;
            serde_json::to_writer(&mut *out, &stack)?;
            weights.push(run.iter().map(|charge| charge.weight).sum());
        }
        write!(out, r#"],"weights":{}}}"#, serde_json::to_string(&weights)?)?;
    }
    writeln!(out, r#"],"shared":{{"frames":{}}}}}"#, Value::from(frames))
}
