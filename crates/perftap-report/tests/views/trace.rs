//! The report header of a trace.

use perftap_format::{Calls, Move};
use perftap_report::{Header, Profile};

use crate::recording::{MS, Recording};
use crate::{ALL, during, load, rows, view, whole};

/// A call in each 100 ms, with probes of 1 ms. The second waits 70 ms for the recorder, and drops
/// events.
fn five_calls() -> Profile {
    let mut it = Recording::of_agent("trace", "call");
    let (thread, stack) = (it.app(), it.stack(&["work"]));
    for start in (0..500).step_by(100) {
        let mut calls = Calls::new(thread, start * MS, 1_000_000_000);
        calls.push(start * MS, Move::Enter(stack));
        if start == 100 {
            calls.push(110 * MS, Move::Stall);
            calls.push(180 * MS, Move::Resume);
            calls.dropped = 7;
        }
        calls.push((start + 90) * MS, Move::Leave);
        it.writer.add(calls);
    }
    load(it.end(500))
}

#[test]
fn a_wait_for_the_recorder_is_not_the_cost_of_probes() {
    let profile = five_calls();
    let head = Header::of(&whole(&profile));
    assert_eq!((head.overhead_ns, head.stalled_ns), (Some(5 * MS), Some(70 * MS)));
    let method = head.method();
    assert!(method.contains("5.00 ms in all") && method.contains("70.0 ms in which"), "{method}");
    let statistics = view("statistics", &whole(&profile), ALL).unwrap();
    assert_eq!(rows(&statistics, "elapsed_ns overhead_ns stalled_ns"), ["375 5 70"]);
}

#[test]
fn dropped_events_are_reported_only_for_their_time() {
    let profile = five_calls();
    let warnings = |from, to| Header::of(&during(&profile, from, to)).warnings().join("\n");
    assert!(warnings(150, 160).starts_with("7 entries and exits were dropped"));
    assert_eq!(warnings(0, 50) + &warnings(300, 500), "");
}
