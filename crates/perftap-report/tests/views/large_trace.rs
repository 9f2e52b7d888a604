//! A trace that is large enough for checkpoints, for sums, and for records that stay in the file.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use perftap_format::index::IndexLimits;
use perftap_format::{
    Calls, Encoder, Exit, Move, Nanos, OpenError, Reader, Task, encode_call_index,
};
use perftap_report::analysis::trace::TracedCall;
use perftap_report::{Filter, IntervalUse, Metric, Profile, Selection};

use crate::recording::{MS, Recording};
use crate::{ALL, file_of, json, load, view};

const END: Nanos = 3000 * MS;
/// The threads exit long before the recording ends. A block then is a short part of a long range,
/// and its sums are used.
const DURATION: Nanos = 1000 * END;
const STACKS: [&[&str]; 3] = [&["main"], &["main", "handle"], &["main", "handle", "parse"]];

/// A time in which a thread is in one of the stacks, and whether that call begins with it.
struct OwnTime {
    stack: usize,
    period: Range<Nanos>,
    begins: bool,
}

/// Two threads call `handle`, which calls `parse`. One `parse` takes 40 ms.
fn without_index() -> (Vec<u8>, Vec<OwnTime>) {
    let (mut it, mut random) = (Recording::of_agent("trace", "call"), fastrand::Rng::with_seed(1));
    let (process, stacks) = (it.process(10, "app"), STACKS.map(|calls| it.stack(calls)));
    let mut truth = Vec::new();
    for tid in [10, 11] {
        let thread = it.thread(process, tid, "worker");
        let (mut calls, mut time) = (Calls::new(thread, 0, 0), 0);
        let cycle = [(1, true), (2, true), (1, false), (0, false)].into_iter().cycle();
        for (step, (stack, begins)) in [(0, true)].into_iter().chain(cycle).enumerate() {
            calls.push(time, if begins { Move::Enter(stacks[stack]) } else { Move::Leave });
            let length = if (tid, step) == (11, 200_002) { 40 * MS } else { random.u64(1..10_000) };
            let end = END.min(time + length);
            truth.push(OwnTime { stack, period: time..end, begins });
            // Small records stay in memory.
            if end == END
                || calls.size() > if step % 3 == 0 { 70_000 } else { 100_000 }
                || step % 90_000 == 0
            {
                it.writer.add(std::mem::replace(&mut calls, Calls::new(thread, time, 0)));
            }
            time = end;
            if time == END {
                break;
            }
        }
        it.writer.add(Exit { time: END, task: Task::Thread(thread) });
    }
    let limits = IndexLimits { unindexed: 1000, calls_size: 64 << 10, ..IndexLimits::default() };
    let mut encoder = Encoder::with_limits(Vec::new(), limits).unwrap();
    encoder.write(Reader::new(&it.end(DURATION / MS)[..]).unwrap().map(Result::unwrap));
    (encoder.finish().unwrap(), truth)
}

fn index_of(bytes: &[u8]) -> Vec<u8> {
    encode_call_index(&file_of(bytes), bytes).unwrap()
}

fn recording() -> (File, Vec<OwnTime>) {
    let (bytes, truth) = without_index();
    (file_of(&[&bytes[..], &index_of(&bytes)].concat()), truth)
}

fn load_file(file: &File, input: impl Read + Send) -> Result<Profile, OpenError> {
    Profile::load_part(file, input, &Filter::default(), IntervalUse::All)
}

fn select(profile: &Profile, metric: Metric, range: Range<Nanos>) -> anyhow::Result<Selection<'_>> {
    let [from, to] = [range.start, range.end].map(|time| Some(format!("{time}ns")));
    Selection::new(profile, metric, &Filter { from, to, ..Filter::default() })
}

#[test]
fn any_time_range_has_its_exact_calls_and_times() {
    let ((file, truth), mut random) = (recording(), fastrand::Rng::with_seed(2));
    let profile = load_file(&file, &file).unwrap();
    let ranges = [DURATION / 2, END / 2, MS].repeat(3).into_iter().map(|length| {
        let start = random.u64(..END);
        start..start + length
    });
    for range in ranges.chain(std::iter::once(0..DURATION)) {
        for metric in [Metric::Elapsed, Metric::Calls] {
            let mut wanted = [0; 3];
            for OwnTime { stack, period, begins } in &truth {
                wanted[*stack] += match metric {
                    Metric::Calls => u64::from(*begins && range.contains(&period.start)),
                    _ => period.end.min(range.end).saturating_sub(period.start.max(range.start)),
                };
            }
            let selection = select(&profile, metric, range.clone()).unwrap();
            let mut folded = Vec::new();
            perftap_report::export::folded(&selection, &mut folded).unwrap();
            let lines = STACKS.iter().zip(wanted).filter(|it| it.1 > 0);
            let lines = lines.map(|(calls, cost)| format!("app;{} {cost}\n", calls.join(";")));
            assert_eq!(String::from_utf8(folded).unwrap(), lines.collect::<String>(), "{range:?}");
        }
    }
}

#[test]
fn the_index_gives_the_same_long_tail_as_a_replay() {
    let (file, _) = recording();
    let profile = load_file(&file, &file).unwrap();
    let advice = |it: &Selection| json(&view("summary", it, ALL).unwrap())["advice"].to_string();
    let indexed = advice(&crate::whole(&profile));
    assert!(indexed.contains("`handle`") && indexed.contains("40.0 ms"), "{indexed}");
    assert_eq!(indexed, advice(&select(&profile, Metric::Elapsed, 0..DURATION).unwrap()));
}

#[test]
fn the_calls_around_a_period_are_whole_and_few() {
    let (file, _) = recording();
    let profile = load_file(&file, &file).unwrap();
    let whole = crate::whole(&profile);
    let thread = whole.traced_threads().last().unwrap();
    for period in [0..MS, 1010 * MS..1011 * MS, END / 2..END / 2 + 300_000, END - MS..END] {
        let [(all, all_count), (around, around_count)] = [false, true].map(|is_around| {
            let (mut calls, mut count) = (Vec::new(), 0);
            let visit = |it: &TracedCall, is_exit| {
                count += 1;
                if is_exit && it.end >= period.start && it.start <= period.end {
                    calls.push((it.function, it.depth, it.start, it.end, it.inclusive));
                }
            };
            match is_around {
                true => whole.for_each_call_around(thread, period.clone(), visit),
                false => whole.for_each_call(thread, visit),
            }
            (calls, count)
        });
        assert!(!all.is_empty() && around_count < all_count / 2, "{around_count} of {all_count}");
        assert_eq!(around, all);
    }
}

/// The summary, and a view that replays every call.
fn views(profile: &Profile) -> [serde_json::Value; 2] {
    ["summary", "statistics"].map(|name| json(&view(name, &crate::whole(profile), ALL).unwrap()))
}

#[test]
fn loading_reads_no_announced_calls_if_the_file_has_an_index() {
    let ((bytes, _), empty) = (without_index(), file_of(&[]));
    assert!(load_file(&empty, &bytes[..]).is_err());
    let indexed = [&bytes[..], &index_of(&bytes)].concat();
    assert!(load_file(&empty, &indexed[..]).is_ok());
    assert!(indexed.len() - bytes.len() < bytes.len() / 100);
}

#[test]
fn views_are_the_same_with_an_index_without_one_and_with_that_of_other_calls() {
    let (bytes, _) = without_index();
    let wanted = views(&load(bytes.clone()));
    let mut half = Encoder::new(Vec::new()).unwrap();
    half.write(Reader::new(&bytes[..bytes.len() / 2]).unwrap().map(Result::unwrap));
    for index in [index_of(&bytes), Vec::new(), index_of(&half.finish().unwrap())] {
        let file = file_of(&[&bytes[..], &index].concat());
        assert_eq!(views(&load_file(&file, &file).unwrap()), wanted);
    }
}

#[test]
fn a_cut_file_has_the_calls_before_the_cut_and_gets_no_index() {
    let (bytes, _) = without_index();
    for cut in [&bytes[..bytes.len() / 3], &bytes[..bytes.len() * 2 / 3]] {
        let file = file_of(cut);
        assert_eq!(views(&load_file(&file, &file).unwrap()), views(&load(cut.into())));
        assert!(index_of(cut).is_empty());
    }
}

#[test]
fn a_file_that_is_cut_after_loading_is_an_error() {
    let (file, _) = recording();
    let profile = load_file(&file, &file).unwrap();
    file.set_len(1000).unwrap();
    let error = select(&profile, Metric::Elapsed, END / 2..END / 2 + 300 * MS).err().unwrap();
    assert!(error.to_string().contains("overwritten or cut"), "{error}");
}

#[test]
fn the_functions_of_a_long_trace_are_counted_from_its_index() {
    const ROUNDS: u64 = 2_000_000;
    let mut it = Recording::of_agent("trace", "call");
    let (process, stacks) = (it.process(10, "app"), STACKS.map(|calls| it.stack(calls)));
    let thread = it.thread(process, 10, "worker");
    let mut calls = Calls::new(thread, 0, 0);
    calls.push(0, Move::Enter(stacks[0]));
    for round in 0..ROUNDS {
        let moves = [Move::Enter(stacks[1]), Move::Enter(stacks[2]), Move::Leave, Move::Leave];
        (1..).zip(moves).for_each(|(step, it)| calls.push((4 * round + step) * 250, it));
        if round % 10_000 == 9999 {
            it.writer.add(std::mem::replace(&mut calls, Calls::new(thread, (round + 1) * 1000, 0)));
        }
    }
    let file = file_of(&it.end(ROUNDS / 1000 + 1));
    let profile = load_file(&file, &file).unwrap();
    for (end, has_mean) in [(1900 * MS, false), (10 * MS, true)] {
        let selection = select(&profile, Metric::Elapsed, 1..end + 1).unwrap();
        let report = json(&perftap_report::views::functions_from_index(&selection, ALL).unwrap());
        for row in report["rows"].as_array().unwrap() {
            assert_eq!(row["calls"], if row["function"] == "main" { 0 } else { end / 1000 });
            assert_eq!(row.get("mean_ns").is_some(), has_mean, "{report}");
        }
        assert_eq!(report["rows"].as_array().unwrap().len(), 3);
    }
}
