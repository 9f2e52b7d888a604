//! On random recordings under random filters, every view and export agrees with a plain count.

use std::collections::BTreeMap;

use fastrand::Rng;
use perftap_format::{GapCause, Sample};
use perftap_report::diff::{By, Comparison};
use perftap_report::views::{self, Detail};
use perftap_report::{
    Cell, Filter, Metric, MyCode, Profile, Selection, Table, export, visual_studio,
};
use serde_json::Value;

use crate::recording::{MS, Recording};
use crate::{ALL, json, load, select, whole};

const CALLS: [&str; 8] = [
    "a@a.c:1",
    "a@a.c:2",
    "b@a.c:11",
    "+b@a.c:12",
    "+c@c.h:1",
    "d",
    "/usr/lib/libc.so.6!e",
    "[kernel]!f",
];
const LENGTH: u64 = 100;

/// The ground truth for one sample.
struct Truth {
    millisecond: u64,
    tid: u32,
    functions: Vec<&'static str>,
    weight: u64,
}

fn name_of(call: &'static str) -> &'static str {
    call.rsplit(['!', '+']).next().unwrap().split('@').next().unwrap()
}

fn random_recording(random: &mut Rng, with_gaps: bool) -> (Profile, Vec<Truth>) {
    let mut it = Recording::new();
    let processes = [it.process(1, "one"), it.process(2, "two"), it.process(3, "one")];
    let threads =
        [1, 2, 3, 4].map(|tid| (tid, it.thread(processes[tid as usize % 3], tid, "thread")));
    it.stack(&["d", "[kernel]!f"]);
    let mut truths = Vec::new();
    for _ in 0..random.usize(..60) {
        let mut calls = vec![if random.bool() { "d" } else { "..." }, "a@a.c:1"];
        for _ in 0..random.usize(..7) {
            let call = CALLS[random.usize(..CALLS.len())];
            // A function inlined in another module would be another function.
            if !(call.starts_with('+') && calls.last().unwrap().contains('!')) {
                calls.push(call);
            }
        }
        let ((tid, thread), stack) = (threads[random.usize(..4)], it.stack(&calls));
        let (millisecond, weight) = (random.u64(..LENGTH), random.u64(1..3 * MS));
        it.writer.sample(Sample { time: millisecond * MS, thread, stack, weight, cpu: 0 });
        let functions = calls.into_iter().filter(|call| *call != "...").map(name_of).collect();
        truths.push(Truth { millisecond, tid, functions, weight });
    }
    for cause in
        [GapCause::Lost, GapCause::Kernel, GapCause::Unsampled].into_iter().filter(|_| with_gaps)
    {
        let start = random.u64(..LENGTH);
        it.gap(
            threads[random.usize(..4)].1,
            start..random.u64(start..=LENGTH),
            cause,
            random.u64(..9 * MS),
        );
    }
    (load(it.end(LENGTH)), truths)
}

fn sometimes<T>(random: &mut Rng, choices: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut choices: Vec<_> = choices.into_iter().collect();
    random.shuffle(&mut choices);
    choices.truncate(usize::from(random.u8(..3) == 0));
    choices
}

fn random_filter(random: &mut Rng) -> Filter {
    let mut text = |choices: &[&str]| sometimes(random, choices.iter().map(|it| it.to_string()));
    Filter {
        leaf: None,
        object: None,
        labels: Vec::new(),
        from: text(&["10ms", "33ms"]).pop(),
        to: text(&["50ms", "77ms"]).pop(),
        processes: text(&["one", "2"]),
        threads: text(&["1", "3"]),
        modules: text(&["app", "kernel"]),
        focus: text(&["^b$", "^[ce]$"]),
        ignore: text(&["^f$", "^c$"]),
        no_inline: random.u8(..4) == 0,
        interpreter_frames: false,
        my_code: sometimes(random, [MyCode::default(), MyCode { callers: true, callees: false }])
            .pop(),
    }
}

fn sum(table: &Table, key: &str) -> u64 {
    let cost = |row| match table.column(key).unwrap().cell(row) {
        Cell::Cost(cost) => cost,
        other => panic!("{other:?} is no cost"),
    };
    (0..table.rows).map(cost).sum()
}

fn exported(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    bytes
}

/// Just enough of pprof's and Perfetto's messages to add up their weights.
mod wire {
    #[derive(prost::Message)]
    pub struct Profile(#[prost(message, repeated, tag = 2)] pub Vec<Sample>);
    #[derive(prost::Message)]
    pub struct Sample(#[prost(int64, repeated, tag = 2)] pub Vec<i64>);
    #[derive(prost::Message)]
    pub struct Trace(#[prost(message, repeated, tag = 1)] pub Vec<Packet>);
    #[derive(prost::Message)]
    pub struct Packet(#[prost(message, optional, tag = 11)] pub Option<Event>);
    #[derive(prost::Message)]
    pub struct Event(#[prost(double, tag = 57)] pub f64);
}

fn export_totals(selection: &Selection) -> [u64; 5] {
    use prost::Message;
    let folded = String::from_utf8(exported(|out| export::folded(selection, out))).unwrap();
    let weights = |bytes: Vec<u8>, list: &str, pointer: &str| -> f64 {
        let file: Value = serde_json::from_slice(&bytes).unwrap();
        let parts = file[list].as_array().unwrap().iter();
        parts
            .flat_map(|it| it.pointer(pointer).unwrap().as_array().unwrap())
            .map(|it| it.as_f64().unwrap())
            .sum()
    };
    let gzipped = exported(|out| export::pprof(selection, out));
    let pprof = exported(|out| {
        std::io::copy(&mut flate2::read::GzDecoder::new(&gzipped[..]), out).map(drop)
    });
    let trace = wire::Trace::decode(&exported(|out| export::perfetto(selection, out))[..]).unwrap();
    let scale = if selection.metric == Metric::Cpu { 1e6 } else { 1.0 };
    [
        folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
        weights(exported(|out| export::speedscope(selection, out)), "profiles", "/weights") as u64,
        (weights(exported(|out| export::firefox(selection, out)), "threads", "/samples/weight")
            * scale)
            .round() as u64,
        wire::Profile::decode(&pprof[..]).unwrap().0.iter().map(|sample| sample.0[0] as u64).sum(),
        trace.0.iter().filter_map(|packet| packet.0.as_ref()).map(|event| event.0 as u64).sum(),
    ]
}

#[test]
fn exclusive_costs_sum_to_the_total_everywhere() {
    let mut with_cost = 0;
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (profile, filter) = (random_recording(random, true).0, random_filter(random));
        let metric = Metric::available(&profile)[random.usize(..2)];
        let mut selection = Selection::new(&profile, metric, &filter).unwrap();
        let (total, min_percent) = (selection.total, [0.0, 3.0, 30.0][random.usize(..3)]);
        with_cost += u32::from(total > 0);
        use views::{calltree, functions, ips, lines, modules, processes, threads};
        for view in [functions, calltree, crate::inverted, lines, ips, modules, processes, threads]
        {
            let report = view(&selection, Detail { min_percent, brief: false });
            assert_eq!(sum(&report.tables[0], "self"), total, "{} with seed {seed}", report.view);
        }
        for summary in visual_studio::SUMMARIES.iter().filter(|it| it.types != ["CallerCallee"]) {
            let table = (summary.table)(&selection);
            if table.column("ExclSamples").is_some() {
                assert_eq!(sum(&table, "ExclSamples"), total, "{} with seed {seed}", summary.file);
            }
        }
        let base = Selection::new(&profile, metric, &Filter::default()).unwrap();
        for by in [By::Function, By::Module, By::Line] {
            let report =
                Comparison::new(&base, &selection, None).unwrap().report(by, false, min_percent);
            assert_eq!(["base", "new"].map(|key| sum(&report.tables[0], key)), [base.total, total]);
        }
        selection.prune(min_percent);
        assert_eq!(export_totals(&selection), [total; 5], "seed {seed}");
    }
    assert!(with_cost > 200, "only {with_cost} cases had any cost");
}

#[test]
fn function_costs_equal_a_plain_count() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (profile, truths) = random_recording(random, false);
        let (from, tids) = (random.u64(..LENGTH), sometimes(random, 1..=4u32));
        let (focus, ignore) = (sometimes(random, ["b", "e"]), sometimes(random, ["c", "f"]));
        let exactly = |names: &[&str]| names.iter().map(|name| format!("^{name}$")).collect();
        let filter = Filter {
            from: Some(format!("{from}ms")),
            threads: tids.iter().map(u32::to_string).collect(),
            focus: exactly(&focus),
            ignore: exactly(&ignore),
            ..Filter::default()
        };
        let mut expected = BTreeMap::<&str, (u64, u64)>::new();
        for it in truths
            .iter()
            .filter(|it| it.millisecond >= from && tids.iter().all(|&tid| tid == it.tid))
        {
            let holds = |name| it.functions.contains(name);
            if focus.iter().all(holds) && !ignore.iter().any(holds) {
                expected.entry(it.functions.last().unwrap()).or_default().0 += it.weight;
                let distinct: std::collections::BTreeSet<_> = it.functions.iter().collect();
                distinct
                    .into_iter()
                    .for_each(|name| expected.entry(name).or_default().1 += it.weight);
            }
        }
        let report = json(&views::functions(&select(&profile, &filter), ALL));
        let rows = report["rows"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["function"] != "[truncated]");
        let found = rows.map(|row| {
            (
                row["function"].as_str().unwrap(),
                (row["self"].as_u64().unwrap(), row["total"].as_u64().unwrap()),
            )
        });
        assert_eq!(found.collect::<BTreeMap<_, _>>(), expected, "seed {seed}");
    }
}

#[test]
fn adjacent_time_ranges_add_up_to_the_whole() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let profile = random_recording(random, true).0;
        let cut = Some(format!("{}us", random.u64(..LENGTH * 1000)));
        let before = select(&profile, &Filter { to: cut.clone(), ..Filter::default() });
        let after = select(&profile, &Filter { from: cut, ..Filter::default() });
        assert_eq!(before.total + after.total, whole(&profile).total, "seed {seed}");
    }
}
