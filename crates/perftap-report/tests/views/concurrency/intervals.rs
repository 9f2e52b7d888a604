//! Recordings built from explicit intervals, as a collector may write them.

use perftap_format::*;
use perftap_report::analysis::concurrency::CriticalPath;
use perftap_report::{Profile, views};

use crate::recording::{MS, Recording};
use crate::simulation::bare;
use crate::{ALL, load, rows, table, whole};

const RUNNING: State = State::Running { cpu: 0 };

fn add(it: &mut Recording, thread: ThreadId, [start, end]: [u64; 2], state: State, onset: Onset) {
    it.writer.interval(Interval { start: start * MS, end: end * MS, thread, state, onset });
}

fn waiting(it: &mut Recording, category: WaitCategory, waker: Option<ThreadId>) -> State {
    let waker =
        waker.map(|thread| it.writer.waker(Waker::Thread { thread, stack: StackId::TRUNCATED }));
    State::Waiting { wait: it.writer.wait(bare(category, StackId::TRUNCATED)), waker }
}

fn path(profile: &Profile) -> Vec<(u32, u64, u64)> {
    CriticalPath::of(&whole(profile))
        .map(|it| (it.thread.0, it.interval.start / MS, it.interval.end / MS))
        .collect()
}

#[test]
fn holes_are_lost_and_overlaps_count_once() {
    let mut it = Recording::concurrency();
    let (thread, sleep) = (it.app(), waiting(&mut it, WaitCategory::Sleep, None));
    for (period, state) in
        [([0, 10], RUNNING), ([5, 20], sleep), ([30, 40], State::Paused), ([40, 90], RUNNING)]
    {
        add(&mut it, thread, period, state, Onset::Seen);
    }
    it.writer.add(Span { start: 5 * MS, end: 25 * MS, thread, text: "request".into() });
    let profile = load(it.end(100));
    let (report, columns) =
        (views::threads(&whole(&profile), ALL), "time_ns running_ns sleep_ns paused_ns lost_ns");
    assert_eq!(rows(&report, columns), ["100 60 10 10 20"]);
    assert_eq!(
        report.header.warnings(),
        ["The states of 20.0% of the threads' time (20.0 ms) were lost."]
    );
    assert_eq!(rows(&views::spans(&whole(&profile), ALL), columns), ["20 5 10 0 5"]);
}

#[test]
fn a_long_wait_survives_a_killed_recorder_and_counts_once() {
    let mut it = Recording::concurrency();
    let (thread, wait) = (it.app(), waiting(&mut it, WaitCategory::Synchronization, None));
    for (second, onset) in [(0, Onset::Earlier), (1, Onset::Continued), (2, Onset::Continued)] {
        add(&mut it, thread, [second * 1000, second * 1000 + 1000], wait, onset);
        it.writer.flush().unwrap();
    }
    let mut bytes = it.writer.finish().unwrap();
    bytes.pop();
    let profile = load(bytes);
    assert!(profile.partial.is_some());
    assert_eq!(
        rows(&views::blocking(&whole(&profile), ALL), "function waits total")[1],
        "[synchronization] 1 2000"
    );
}

#[test]
fn cores_count_switches_preemptions_and_migrations() {
    let mut it = Recording::concurrency();
    let thread = it.app();
    let [sleep, preempted] = [WaitCategory::Sleep, WaitCategory::Preempted]
        .map(|category| waiting(&mut it, category, None));
    let other = State::Running { cpu: 2 };
    for (time, state) in
        (0..).zip([RUNNING, sleep, preempted, RUNNING, preempted, other, sleep, other])
    {
        add(
            &mut it,
            thread,
            [time, time + 1],
            state,
            if time == 0 { Onset::Earlier } else { Onset::Seen },
        );
    }
    let profile = load(it.end(8));
    let report = views::cores(&whole(&profile));
    assert_eq!(rows(&report, "switches preemptions migrations"), ["3 1 1"]);
    assert_eq!(table(&report, "cores", "cpu running_ns switches"), ["0 2 1", "2 2 2"]);
}

#[test]
fn the_path_goes_through_a_joined_thread_and_back_to_its_creator() {
    let mut it = Recording::concurrency();
    let main = it.app();
    let child = it.writer.thread(Thread {
        process: ProcessId(0),
        tid: 11,
        name: "child".into(),
        start: 10 * MS,
    });
    let join = waiting(&mut it, WaitCategory::Synchronization, Some(child));
    for (thread, period, state) in [
        (main, [0, 20], RUNNING),
        (main, [20, 81], join),
        (main, [81, 100], RUNNING),
        (child, [10, 80], RUNNING),
    ] {
        add(&mut it, thread, period, state, Onset::Seen);
    }
    it.writer.add(Exit { time: 80 * MS, task: Task::Thread(child) });
    assert_eq!(
        path(&load(it.end(100))),
        [(0, 81, 100), (0, 80, 81), (1, 20, 80), (1, 10, 20), (0, 0, 10)]
    );
}

#[test]
fn the_path_ends_though_two_threads_claim_to_have_woken_each_other() {
    let mut it = Recording::concurrency();
    let threads = [it.app(), it.thread(ProcessId(0), 11, "other")];
    for side in [0, 1] {
        let state = waiting(&mut it, WaitCategory::Synchronization, Some(threads[1 - side]));
        add(&mut it, threads[side], [0, 10], state, Onset::Seen);
    }
    assert_eq!(path(&load(it.end(10))), [(0, 0, 10)]);
}

#[test]
fn total_thread_time_that_overflows_is_rejected() {
    let mut it = Recording::concurrency();
    (0..8).for_each(|_| _ = it.app());
    assert!(
        Profile::load(&it.end((1 << 61) / MS)[..])
            .is_err_and(|error| error.to_string().contains("damaged"))
    );
}

/// A thread runs for 100 ms. The kernel has summed the next 800, and then it runs again.
fn with_summed_waits(sums_end: u64) -> Profile {
    let mut it = Recording::concurrency();
    let (thread, stack) = (it.app(), it.stack(&["main", "fetch"]));
    for (period, state) in
        [([0, 100], RUNNING), ([100, 900], State::Paused), ([900, 1000], RUNNING)]
    {
        add(&mut it, thread, period, state, Onset::Seen);
    }
    let waker = Some(it.writer.waker(Waker::Timer));
    let waits = [(WaitCategory::Io, waker, 400), (WaitCategory::Preempted, None, 200)].map(
        |(category, waker, time)| SummedWait {
            wait: it.writer.wait(bare(category, stack)),
            waker,
            count: 1000,
            time: time * MS,
            longest: 3 * MS,
        },
    );
    it.writer.add(SummedWaits { thread, start: 100 * MS, end: sums_end * MS, waits: waits.into() });
    load(it.end(1000))
}

#[test]
fn summed_waits_count_like_single_ones_and_timelines_leave_them_out() {
    let (profile, columns) = (with_summed_waits(900), "running_ns io_ns preempted_ns paused_ns");
    let (all, half) = (whole(&profile), crate::during(&profile, 500, 1000));
    assert_eq!(rows(&views::threads(&all, ALL), columns), ["400 400 200 0"]);
    assert_eq!(rows(&views::threads(&half, ALL), columns), ["200 200 100 0"]);
    assert_eq!([all.samples, half.samples], [1000, 500]);
    assert_eq!(crate::folded(&half), ["app;main;fetch;[io] 200"]);
    assert_eq!(
        rows(&views::wakers(&all, ALL), "time_ns waits longest_ns waker"),
        ["400 1000 3 [timer]"]
    );
    assert_eq!(table(&views::cores(&all), "cores", "running_ns busy_percent"), ["200 100.0"]);
    assert_eq!(path(&profile), [(0, 900, 1000), (0, 0, 100)]);
    let [all, half] = [all, half].map(|it| it.quality.notices.join(" "));
    assert!(all.contains("for 80.0% of their time") && !all.contains("except"), "{all}");
    assert!(half.contains("except within"), "{half}");
    let within = crate::json(&views::summary(&crate::during(&profile, 200, 800), ALL));
    assert!(within["bottleneck"]["sentence"].to_string().contains("--all-switches"), "{within}");
}

#[test]
fn sums_that_fit_no_pause_are_ignored() {
    let profile = with_summed_waits(950);
    assert_eq!(
        rows(&views::threads(&whole(&profile), ALL), "running_ns io_ns paused_ns"),
        ["200 0 800"]
    );
    assert_eq!(whole(&profile).total, 0);
}
