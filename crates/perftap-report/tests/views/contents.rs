//! What a recording holds, and recordings in which the sampler ran beside the agent.

use perftap_format::*;
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::views::Detail;
use perftap_report::{Filter, Header, Metric, Profile, Selection, View, export};
use serde_json::json;

use crate::recording::{MS, Recording};
use crate::{ALL, folded, json, load, rows, table, text, view, whole};

/// A call of `work` that takes 100 ms, and a function that could not be patched.
fn add_calls(it: &mut Recording, thread: ThreadId) {
    let mut calls = Calls::new(thread, 0, 0);
    calls.push(0, Move::Enter(it.stack(&["work", "+prologue"])));
    calls.push(100 * MS, Move::Leave);
    it.writer.add(calls);
    let [module, function, reason] = ["app", "tiny", "it is too short"].map(String::from);
    it.writer.add(Skipped { module, function, reason });
}

/// Two blocks of 1 MiB, allocated through Rust's allocator shim and through a wrapper.
fn add_allocations(it: &mut Recording, thread: ThreadId) {
    let mut changes = HeapChanges::new(0);
    let stacks = [it.stack(&["work", "__rust_alloc"]), it.stack(&["work", "xmalloc"])];
    for (slot, stack) in (0..).zip(stacks) {
        let block = Block { thread, stack, size: 1 << 20, interval: 4096 };
        changes.push(0, slot, HeapChange::Allocate(block));
    }
    it.writer.add(changes);
    it.writer.add(Wrappers(vec![(stacks[1], 1)]));
}

/// 1,000 ms of CPU time, 100 ms of it lost, partly on the very stacks of the allocations.
fn add_samples(it: &mut Recording, thread: ThreadId) {
    it.run(thread, 0..100, "work +scan@work.c:25");
    it.run(thread, 100..300, "work __rust_alloc");
    it.run(thread, 300..900, "work xmalloc");
    it.gap(thread, 900..1000, GapCause::Lost, 100 * MS);
    let process = ProcessId(0);
    it.writer.add(CpuTime { start: 0, end: 1000 * MS, process, total: 1000 * MS, system: 0 });
}

type Records = fn(&mut Recording, ThreadId);

/// Each mode of the agent, with its event, its records, its default metric and its own view.
const MODES: [(&str, &str, Records, Metric, &str); 2] = [
    ("trace", "call", add_calls, Metric::Elapsed, "path-statistics"),
    ("memory", "allocation", add_allocations, Metric::Bytes, "allocations"),
];

fn profile_of(mut it: Recording, records: &[Records]) -> Profile {
    let thread = it.app();
    records.iter().for_each(|add| add(&mut it, thread));
    load(it.end(1000))
}

fn in_metric(profile: &Profile, metric: Metric) -> Selection<'_> {
    Selection::new(profile, metric, &Filter::default()).unwrap()
}

fn metric_names(profile: &Profile) -> String {
    Metric::available(profile).iter().map(|it| it.name()).collect::<Vec<_>>().join(" ")
}

/// Both selections have the same stacks, and the same header, tables and advice in these views.
#[track_caller]
fn assert_same_reports(combined: &Selection, alone: &Selection, views: &[&str]) {
    assert_eq!(folded(combined), folded(alone));
    let brief = Detail { min_percent: 1.0, brief: true };
    for (name, detail) in views.iter().flat_map(|name| [(name, ALL), (name, brief)]) {
        let [combined, alone] = [combined, alone].map(|selection| {
            let mut report = view(name, selection, detail).unwrap();
            let header = &mut report.header;
            (header.mode, header.also_recorded, header.quality.kernel_cpu_ns) = (None, None, None);
            json(&report)
        });
        assert_eq!(combined, alone, "{name}");
    }
}

#[test]
fn a_recording_without_records_has_the_views_and_messages_of_its_mode() {
    let trace = profile_of(Recording::of_agent("trace", "call"), &[]);
    assert_eq!(metric_names(&trace), "elapsed application calls");
    assert_eq!(rows(&view("statistics", &whole(&trace), ALL).unwrap(), "calls"), [""; 0]);
    let summary = text(&view("summary", &whole(&trace), ALL).unwrap());
    assert!(summary.contains("No traced function was called"), "{summary}");
    assert!(!summary.contains("also recorded"), "{summary}");
    let refusal = view("growth", &whole(&trace), ALL).err().unwrap().to_string();
    assert!(refusal.ends_with("record with `--mode memory`"), "{refusal}");

    let applying = |it: Recording| {
        let profile = profile_of(it, &[]);
        let names = ["functions", "wakers", "statistics", "growth", "types"].into_iter();
        names.filter(|it| View::named(it).unwrap().applies_to(&profile)).collect::<Vec<_>>()
    };
    assert_eq!(applying(Recording::new()), ["functions"]);
    assert_eq!(applying(Recording::in_mode("of a later version")), ["functions"]);
    assert_eq!(applying(Recording::concurrency()), ["functions", "wakers"]);
    assert_eq!(applying(Recording::of_agent("trace", "call")), ["functions", "statistics"]);
    assert_eq!(applying(Recording::of_agent("memory", "allocation")), ["functions", "growth"]);
}

#[test]
fn the_sampler_adds_its_metrics_after_those_of_the_mode() {
    let names = |mode| metric_names(&profile_of(Recording::in_mode(mode), &[]));
    assert_eq!(names("trace"), "elapsed application calls cpu samples");
    assert_eq!(names("memory"), "bytes allocations live-bytes peak-bytes cpu samples");
}

#[test]
fn samples_do_not_change_the_figures_of_calls_or_allocations() {
    for (mode, event, add_records, _, own_view) in MODES {
        let combined = profile_of(Recording::in_mode(mode), &[add_records, add_samples]);
        let alone = profile_of(Recording::of_agent(mode, event), &[add_records]);
        let views = ["summary", "functions", "calltree", "threads", own_view];
        for metric in Metric::available(&alone) {
            let (combined, alone) = (in_metric(&combined, metric), in_metric(&alone, metric));
            assert!(alone.total > 0);
            assert_same_reports(&combined, &alone, &views);
        }
    }
}

#[test]
fn calls_and_allocations_do_not_change_the_figures_of_samples() {
    let alone = profile_of(Recording::new(), &[add_samples]);
    for (mode, _, add_records, ..) in MODES {
        let combined = profile_of(Recording::in_mode(mode), &[add_samples, add_records]);
        for metric in [Metric::Cpu, Metric::Samples] {
            let (combined, alone) = (in_metric(&combined, metric), in_metric(&alone, metric));
            assert_same_reports(&combined, &alone, &["summary", "functions", "lines", "threads"]);
        }
        let summary = view("summary", &in_metric(&combined, Metric::Cpu), ALL).unwrap();
        assert_eq!(
            table(&summary, "top_self", "function self"),
            ["xmalloc 600", "__rust_alloc 200", "[lost] 100", "scan 100"]
        );
    }
}

#[test]
fn a_traced_call_has_no_inlined_frames_and_an_allocation_no_allocator_frames() {
    let trace = profile_of(Recording::in_mode("trace"), &[add_calls, add_samples]);
    assert_eq!(folded(&whole(&trace)), ["app;work 100"]);
    let memory = profile_of(Recording::in_mode("memory"), &[add_allocations, add_samples]);
    assert_eq!(folded(&whole(&memory)), ["app;work 1048576", "app;work;xmalloc 1048576"]);
}

#[test]
fn a_view_of_calls_or_of_the_heap_is_not_weighted_by_cpu_time() {
    for (mode, _, add_records, default, own_view) in MODES {
        let profile = profile_of(Recording::in_mode(mode), &[add_records, add_samples]);
        let [by_cpu, by_default] = [Metric::Cpu, default]
            .map(|metric| json(&view(own_view, &in_metric(&profile, metric), ALL).unwrap()));
        assert_eq!(by_cpu, by_default);
    }
}

#[test]
fn the_header_names_both_events() {
    for (mode, event, add_records, default, _) in MODES {
        let profile = profile_of(Recording::in_mode(mode), &[add_records, add_samples]);
        let own = view("functions", &whole(&profile), ALL).unwrap();
        let method = own.header.method();
        assert!(method.ends_with("; also recorded: CPU samples (--metric cpu)"), "{method}");
        let sampler = json!({ "event": "timer", "interval": MS, "metric": "cpu" });
        assert_eq!((&json(&own)["event"], &json(&own)["also_recorded"]), (&json!(event), &sampler));

        assert_eq!(
            Header::of(&in_metric(&profile, Metric::Cpu)).method(),
            format!(
                "900 samples; event: timer, at 1000 Hz; collector: perf; also recorded: {event}s \
                 (--metric {})",
                default.name()
            )
        );
    }
}

#[test]
fn the_cpu_time_is_exported_and_compared_with_a_sampled_recording() {
    let mut base = Recording::new();
    let thread = base.app();
    base.run(thread, 0..100, "work xmalloc");
    let base = load(base.end(1000));
    let base = whole(&base);
    for (mode, _, add_records, ..) in MODES {
        let profile = profile_of(Recording::in_mode(mode), &[add_records, add_samples]);
        let cpu = in_metric(&profile, Metric::Cpu);
        let mut speedscope = Vec::new();
        export::speedscope(&cpu, &mut speedscope).unwrap();
        let speedscope: serde_json::Value = serde_json::from_slice(&speedscope).unwrap();
        assert_eq!(speedscope["profiles"][0]["endValue"], 1000 * MS);

        let comparison = Comparison::new(&base, &cpu, Some(Compare::Absolute)).unwrap();
        let changes = rows(&comparison.report(By::Function, false, 0.0), "function base new");
        assert_eq!(changes[0], "xmalloc 100 600");
        assert!(Comparison::new(&base, &whole(&profile), None).is_err());
    }
}
