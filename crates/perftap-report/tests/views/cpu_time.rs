//! Reconciliation of the samples with the kernel's CPU time accounting.

use std::ops::Range;

use perftap_format::{CpuTime, GapCause, ProcessId};
use perftap_report::{Filter, Header, Profile, Selection};

use crate::recording::{MS, Recording};
use crate::{during, load, select, whole};

/// Readings every 250 ms of a process that ran in these milliseconds.
fn add_readings(it: &mut Recording, process: ProcessId, length: u64, runs: &[Range<u64>]) {
    for start in (0..length).step_by(250) {
        let ran = (start..start + 250).filter(|time| runs.iter().any(|run| run.contains(time)));
        let (start, end, total) = (start * MS, (start + 250) * MS, ran.count() as u64 * MS);
        it.writer.add(CpuTime { start, end, process, total, system: 0 });
    }
}

fn warnings(selection: &Selection) -> String {
    Header::of(selection).warnings().join("\n")
}

/// A second of work, of which these milliseconds have no samples.
fn with_hole(hole: Range<u64>, has_gap: bool) -> Profile {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..hole.start, "main");
    it.run(thread, hole.end..1000, "main");
    add_readings(&mut it, ProcessId(0), 1000, std::slice::from_ref(&(0..1000)));
    if has_gap {
        it.gap(thread, 250..500, GapCause::Lost, (hole.end - hole.start) * MS);
    }
    load(it.end(1000))
}

#[test]
fn no_part_of_a_whole_recording_of_bursts_warns() {
    let (mut it, runs) = (Recording::new(), [10..60, 240..270, 600..900]);
    let thread = it.app();
    runs.iter().for_each(|run| it.run(thread, run.clone(), "main"));
    add_readings(&mut it, ProcessId(0), 1000, &runs);
    let profile = load(it.end(1000));
    for from in (0..1000).step_by(35) {
        for length in [5, 100, 400] {
            let selection = during(&profile, from, from + length);
            assert_eq!(warnings(&selection), "", "from {from} for {length}");
            assert_eq!(selection.quality.kernel_cpu_ns, Some(selection.total));
        }
    }
}

#[test]
fn missing_samples_warn_between_the_readings_around_them_and_nowhere_else() {
    let profile = with_hole(300..400, false);
    assert!(warnings(&whole(&profile)).starts_with("Samples account for 900 ms (90.0%)"));
    assert_eq!(
        warnings(&during(&profile, 280, 420)),
        "Between the kernel's readings at 0.250 s and 0.500 s, samples account for 150 ms (60.0%) \
         of the 250 ms of CPU time that the kernel counted."
    );
    assert_eq!(warnings(&during(&profile, 100, 250)) + &warnings(&during(&profile, 510, 530)), "");
}

#[test]
fn a_scheduler_tick_is_not_reported_as_loss() {
    assert_eq!(warnings(&during(&with_hole(300..309, false), 250, 500)), "");
}

#[test]
fn a_gap_that_the_time_cuts_is_called_an_estimate() {
    let profile = with_hole(300..400, true);
    let cut = warnings(&during(&profile, 450, 600));
    assert!(cut.contains("is an estimate: 100 ms fell") && cut.contains("20.0 ms of it"), "{cut}");
    assert!(!warnings(&during(&profile, 250, 600)).contains("estimate"));
}

#[test]
fn short_runs_warn_only_beyond_chance() {
    // A hundred samples are expected, give or take ten.
    let warns = |samples: u64| {
        let mut it = Recording::new();
        let thread = it.app();
        (0..samples).for_each(|index| it.run(thread, index * 7..index * 7 + 1, "main"));
        let process = ProcessId(0);
        it.writer.add(CpuTime { start: 0, end: 1000 * MS, process, total: 100 * MS, system: 0 });
        !warnings(&whole(&load(it.end(1000)))).is_empty()
    };
    assert_eq!([50, 80, 120].map(warns), [true, false, false]);
}

#[test]
fn neither_an_exec_nor_samples_after_the_last_reading_warn() {
    let mut it = Recording::new();
    let [shell, program] = ["sh", "app"].map(|name| it.process(10, name));
    let [before, after] = [shell, program].map(|process| it.thread(process, 10, "main"));
    it.run(before, 0..100, "main");
    it.run(after, 100..400, "main");
    add_readings(&mut it, program, 250, std::slice::from_ref(&(0..400)));
    let profile = load(it.end(400));
    let filter = Filter { processes: vec!["app".into()], ..Filter::default() };
    assert_eq!(warnings(&whole(&profile)) + &warnings(&select(&profile, &filter)), "");
}
