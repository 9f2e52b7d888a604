//! Reads folded stacks: a line for each, `root;…;leaf weight`.

mod counts;
mod line;

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use counts::Column;
use encoding_rs_io::DecodeReaderBytes;
use line::{Decimal, Line, MAX_LINE, ONE, split_number};
use perftap_format::{Notice, Process, Sample, Setup, StackId, Thread, UNITLESS_EVENTS, Weight};
use perftap_stacks::Recorder;
use rustc_hash::FxHashSet;

use super::destination::Destination;

/// A parsed line. Its leaf and weight are interpreted only after the whole file has been read, when
/// it is known whether lines have one count or two.
struct Stack {
    line: u64,
    callers: StackId,
    leaf: Box<str>,
    /// Whether the line begins with a space, and has no callers.
    is_indented_root: bool,
    weight: Decimal,
}

pub(super) fn convert(
    input: impl Read,
    destination: Destination,
    event: Option<&str>,
) -> Result<Recorder> {
    let mut recorder = destination.begin(0)?;
    let (stacks, numbered_callers) = read(input, &mut recorder)?;
    ensure!(!stacks.is_empty(), "it holds no stacks; expected lines such as `main;work 12`");
    let column = Column::choose(&stacks, &numbered_callers, event)?;
    let (unit, multiplier) =
        unit_of(stacks.iter().map(|stack| (stack.line, column.read(stack).1)))?;

    let writer = recorder.writer();
    writer.setup(Setup {
        mode: "sample".into(),
        collector: "folded stacks".into(),
        event: unit.into(),
        label: None,
        weight: Weight::Events,
        interval: 0,
        kernel: true,
    });
    let scaled = (multiplier > 1)
        .then(|| format!("The weights have decimals, so they are counted in {unit}."));
    column.notice().into_iter().chain(scaled).for_each(|text| writer.add(Notice { text }));
    // The format does not say whether a first frame is a process, so all are kept as frames.
    let process = writer.process(Process { pid: 0, parent_pid: 0, name: String::new(), start: 0 });
    let thread = writer.thread(Thread { process, tid: 0, name: String::new(), start: 0 });
    for it in &stacks {
        let (leaf, weight) = column.read(it);
        let weight = scale_weight(weight, multiplier) as u64;
        if weight > 0 {
            let stack = if leaf.is_empty() {
                it.callers
            } else {
                recorder.labelled_stack(it.callers, leaf)
            };
            recorder.writer().sample(Sample { time: 0, thread, stack, weight, cpu: 0 });
        }
    }
    Ok(recorder)
}

/// The lines, and the callers whose names end in a number.
fn read(input: impl Read, recorder: &mut Recorder) -> Result<(Vec<Stack>, FxHashSet<String>)> {
    // PowerShell's `>` writes UTF-16, with a byte order mark.
    let mut input = BufReader::new(DecodeReaderBytes::new(input));
    let (mut bytes, mut stacks, mut numbered_callers) =
        (Vec::new(), Vec::new(), FxHashSet::default());
    for number in 1.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let text = String::from_utf8_lossy(&bytes);
        let Some(line) = Line::parse(&text).with_context(|| format!("line {number}"))? else {
            continue;
        };
        let mut callers = StackId::WHOLE;
        for name in line.callers() {
            callers = recorder.labelled_stack(callers, name);
            if split_number(name).is_some() && !numbered_callers.contains(name) {
                numbered_callers.insert(name.to_owned());
            }
        }
        let is_indented_root = text.starts_with(' ') && callers == StackId::WHOLE;
        stacks.push(Stack {
            line: number,
            callers,
            leaf: line.leaf.into(),
            is_indented_root,
            weight: line.weight,
        });
    }
    Ok((stacks, numbered_callers))
}

/// The largest unit in which all weights are integers, or else the smallest in which their sum does
/// not overflow.
fn unit_of(weights: impl Iterator<Item = (u64, Decimal)> + Clone) -> Result<(&'static str, u64)> {
    let mut chosen = UNITLESS_EVENTS[0];
    for (unit, multiplier) in UNITLESS_EVENTS {
        let mut sum = 0;
        let overflow = weights.clone().find(|&(_, weight)| {
            sum += scale_weight(weight, multiplier);
            sum > i64::MAX as u128
        });
        if let Some((line, _)) = overflow {
            ensure!(
                multiplier > 1,
                "line {line}: the weights are too large; divide them all by 1,000"
            );
            break;
        }
        chosen = (unit, multiplier);
        if weights.clone().all(|(_, weight)| weight % (ONE / Decimal::from(multiplier)) == 0) {
            break;
        }
    }
    Ok(chosen)
}

/// A weight times a multiplier, rounded.
fn scale_weight(weight: Decimal, multiplier: u64) -> u128 {
    let unit = ONE / Decimal::from(multiplier);
    (weight + unit / 2) / unit
}
