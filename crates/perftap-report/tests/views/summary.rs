//! The head, the summary and its advice.

use perftap_format::{GapCause, Weight};
use perftap_report::{Head, views};

use crate::recording::{MS, Recording, shop};
use crate::{ALL, load, table, whole};

#[test]
fn the_head_says_what_was_measured_and_how_well() {
    let head = Head::of(&whole(&load(shop())));
    assert_eq!(head.title(), "server, backup: 1.00 s of CPU time in 1.00 s");
    assert_eq!(head.method(), "900 samples; event: timer, at 1000 Hz; collector: perf");
    assert_eq!(
        head.warnings(),
        [
            "Samples account for 900 ms (90.0%) of the 1.00 s of CPU time that the kernel counted.",
            "Without samples: 10.0% lost.",
            "Stacks: 5.0% truncated.",
        ]
    );
}

#[test]
fn another_event_is_counted_under_its_name() {
    let mut it = Recording::of("page-faults", Weight::Events, 0);
    let thread = it.app();
    it.run(thread, 0..2, "main");
    let head = Head::of(&whole(&load(it.end(2))));
    assert_eq!(head.title(), "app: 2,000,000 page-faults in 2.00 ms");
    assert!(head.warnings().is_empty());
}

#[test]
fn the_hot_path_ends_where_the_work_is_done() {
    let profile = load(shop());
    let report = views::summary(&whole(&profile), ALL);
    assert_eq!(
        table(&report, "hot_path", "function total"),
        ["server 900", "start 750", "main 750", "parse 500", "scan 400"]
    );
    assert_eq!(table(&report, "top_self", "function")[..2], ["scan", "sort"]);
    assert_eq!(table(&report, "top_total", "function")[..3], ["start", "main", "parse"]);
}

#[test]
fn advice_comes_only_with_its_evidence() {
    let advice = |busy: u64, stack: &str, kernel_gap: u64| {
        let mut it = Recording::new();
        let thread = it.app();
        it.run(thread, 0..busy, stack);
        it.gap(thread, 0..2000, GapCause::Kernel, kernel_gap * MS);
        views::summary(&whole(&load(it.end(2000))), ALL).advice.join("\n")
    };
    assert_eq!(advice(1000, "main", 0), "");
    assert!(advice(0, "main", 0).starts_with("No samples were taken"));
    assert!(advice(100, "main", 0).contains("off by 10 points"));
    assert!(
        advice(450, "main", 0)
            .starts_with("The targets mostly waited: they ran for 450 ms of 2.00 s.")
    );
    assert!(advice(1000, "main [kernel]!read", 0).contains("in the kernel. --just-my-code"));
    assert!(
        advice(500, "main", 1500)
            .starts_with("75.0% of the CPU time is spent in the kernel. Record as root")
    );
    assert!(
        advice(1000, "main /lib/libz.so.1!?", 0).starts_with("100.0% is in functions of libz.so.1")
    );
}

#[test]
fn a_person_is_spared_start_up_frames_and_repetition() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..600, "_start main hot");
    it.run(thread, 600..900, "_start main side wrapper leaf");
    let profile = load(it.end(900));
    let report = views::summary(&whole(&profile), views::Detail { brief: true, ..ALL });
    assert_eq!(table(&report, "hot_path", "skipped function"), ["- app", "… main", "- hot"]);
    assert_eq!(table(&report, "top_total", "function"), ["side"]);
}
