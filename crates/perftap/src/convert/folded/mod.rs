//! Reads folded stacks: a line for each, `root;…;leaf weight`.

use std::fs::File;
use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use perftap_binary::names::Search;
use perftap_format::{Origin, Process, Sample, Setup, StackId, Thread, Weight};
use perftap_stacks::Recorder;

const LONGEST_LINE: u64 = 16 << 20;
const LONGEST_NAME: usize = 1 << 20;

pub(super) fn convert(
    mut input: impl BufRead,
    output: File,
    search: Search,
) -> Result<Recorder<File>> {
    let origin = Origin { version: env!("CARGO_PKG_VERSION").into(), ..Origin::default() };
    let mut recorder = Recorder::new(output, origin, search, None)?;
    let writer = recorder.writer();
    writer.setup(Setup {
        mode: "sample".into(),
        collector: "folded stacks".into(),
        event: "unknown".into(),
        label: None,
        weight: Weight::Events,
        interval: 0,
        kernel: true,
    });
    // The format does not say whether a first frame is a process, so all are kept as frames.
    let process = writer.process(Process { pid: 0, parent_pid: 0, name: String::new(), start: 0 });
    let thread = writer.thread(Thread { process, tid: 0, name: String::new(), start: 0 });

    let (mut line, mut stacks, mut total) = (Vec::new(), 0u64, 0i64);
    for number in 1.. {
        line.clear();
        if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let text = String::from_utf8_lossy(&line);
        let Some((frames, weight)) = parse(&text).with_context(|| format!("line {number}"))? else {
            continue;
        };
        total = total
            .checked_add_unsigned(weight)
            .with_context(|| format!("line {number}: the weights are too large"))?;
        let stack =
            frames.fold(StackId::WHOLE, |parent, name| recorder.labelled_stack(parent, name));
        recorder.writer().sample(Sample { time: 0, thread, stack, weight, cpu: 0 });
        stacks += 1;
    }
    ensure!(stacks > 0, "it holds no stacks; expected lines such as `main;work 12`");
    Ok(recorder)
}

/// `None` for a blank line or a comment.
fn parse(line: &str) -> Result<Option<(impl Iterator<Item = &str>, u64)>> {
    ensure!(
        !line.contains('\0'),
        "it is neither a perf.data file nor UTF-8 text; save folded stacks as UTF-8"
    );
    ensure!((line.len() as u64) < LONGEST_LINE, "it is longer than 16 MiB");
    let line = line.trim_start_matches('\u{feff}').trim();
    ensure!(
        !line.contains('\r'),
        "it has a carriage return inside; save the file with LF or CRLF line ends"
    );
    if line.is_empty() || line == "#" || line.starts_with("# ") {
        return Ok(None);
    }
    let (stack, weight) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    // Some tools write `12.0`.
    let whole = weight
        .split_once('.')
        .filter(|(_, rest)| matches!(*rest, "0" | "00"))
        .map_or(weight, |it| it.0);
    let weight = whole.parse().ok().with_context(|| {
        let shown: String = weight.chars().take(40).collect();
        format!(
            "it ends in `{shown}`, not in a whole number; expected a line such as `main;work 12`"
        )
    })?;
    let frames = stack.split(';').map(str::trim).filter(|frame| !frame.is_empty());
    ensure!(
        frames.clone().all(|frame| frame.len() <= LONGEST_NAME),
        "a name in it is longer than 1 MiB"
    );
    Ok(Some((frames, weight)))
}
