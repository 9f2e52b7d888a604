//! speedscope's JSON.

use std::io::{self, Write};

use perftap_format::ThreadId;
use serde_json::{Value, json};

use crate::display::escape::printable;
use crate::{Header, Selection, Unit};

/// Writes a sampled profile for each thread, the costliest first, with its samples in time order.
pub fn speedscope(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let (profile, code, header) = (selection.profile, selection.code(), Header::of(selection));
    let cost = |id: &ThreadId| selection.by_thread[id.index()].0;
    let mut threads = Vec::from_iter(profile.schedule.threads().filter(|it| cost(it) > 0));
    threads.sort_by_key(|it| std::cmp::Reverse(cost(it)));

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
    let separator = |is_first| if is_first { "" } else { "," };
    selection.for_each_timeline(&threads, |id, charges| {
        let (thread, process) = (&profile.threads[id.index()], profile.process_of(id));
        let name = format!("{} {}: {} {}", process.name, process.pid, thread.name, thread.tid);
        write!(
            out,
            "{}{{\"type\":\"sampled\",\"name\":{},\"unit\":\"{}\",\"startValue\":0,\
             \"endValue\":{},\"samples\":[",
            separator(id == threads[0]),
            Value::from(printable(&name)),
            match header.unit {
                Unit::Nanoseconds => "nanoseconds",
                Unit::Bytes => "bytes",
                Unit::Count => "none",
            },
            cost(&id),
        )?;
        let mut weights = Vec::<u64>::new();
        for run in charges.chunk_by(|a, b| a.node == b.node) {
            let mut stack: Vec<_> = selection.stacks.path(run[0].node).map(&mut frame_of).collect();
            stack.reverse();
            out.write_all(separator(weights.is_empty()).as_bytes())?;
            serde_json::to_writer(&mut *out, &stack)?;
            weights.push(run.iter().map(|charge| charge.weight).sum());
        }
        write!(out, r#"],"weights":{}}}"#, serde_json::to_string(&weights)?)
    })?;
    writeln!(out, r#"],"shared":{{"frames":{}}}}}"#, Value::from(frames))
}
