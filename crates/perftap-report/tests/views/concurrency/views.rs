//! Each view, on two workers that take turns at a lock.

use perftap_format::*;
use perftap_report::analysis::concurrency::utilization;
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::views::{self, Detail};
use perftap_report::{Filter, Metric, Profile, Selection};

use crate::recording::{MS, Recording};
use crate::simulation::{MACHINE, Machine, bare, convoy};
use crate::{ALL, during, folded, load, rows, select, table, whole};

fn between(from: &str, to: &str) -> Filter {
    Filter { from: Some(from.into()), to: Some(to.into()), ..Filter::default() }
}

#[test]
fn metrics_weigh_the_stacks_of_their_waits() {
    let profile = load(convoy(MACHINE));
    let stacks = |name| {
        let metric = Metric::choose(&profile, name).unwrap();
        let mut lines = folded(&Selection::new(&profile, metric, &Filter::default()).unwrap());
        lines.sort();
        lines
    };
    let poll = "app;start;do_epoll_wait;epoll_wait;[epoll_wait] 1000";
    let job = "app;start;next_job;pthread_cond_wait;[futex] 1000";
    let lock = "app;start;update;pthread_mutex_lock;[futex] 1000";
    let work = "app;start;update;rehash 1000";
    assert_eq!(stacks(None), [poll, job, lock]);
    assert_eq!(stacks(Some("synchronization")), [job, lock]);
    assert_eq!(stacks(Some("io")), [poll]);
    assert_eq!(stacks(Some("cpu")), [work]);
    assert_eq!(stacks(Some("wall")), [poll, job, lock, work]);
    assert!(stacks(Some("preempted")).is_empty());
}

#[test]
fn idle_waits_are_ranked_apart() {
    let profile = load(convoy(MACHINE));
    let summary = views::summary(&whole(&profile), ALL);
    assert_eq!(table(&summary, "waits", "kind resource time_ns"), ["lock cache_lock 1000"]);
    assert_eq!(
        table(&summary, "idle_waits", "kind function waits"),
        ["condition next_job 1", "poll do_epoll_wait 3"]
    );
    let report = views::contention(&whole(&profile), ALL);
    let columns = "resource waits time_ns longest_ns threads function waker_function";
    assert_eq!(rows(&report, columns), ["cache_lock 100 1000 10 2 update publish"]);
    assert_eq!(table(&report, "idle", columns), ["has_jobs 1 1000 1000 1 next_job -"]);
}

#[test]
fn blocking_has_a_tree_for_each_category_and_obeys_filters() {
    let profile = load(convoy(MACHINE));
    let filter = Filter { ignore: vec!["next_job".into()], ..between("5ms", "28ms") };
    let report = views::blocking(&select(&profile, &filter), ALL);
    let mut found = rows(&report, "category depth function waits total");
    found.retain(|row| row.contains('[') || row.contains(" 0 "));
    assert_eq!(
        found,
        [
            "synchronization 0 synchronization 3 23",
            "synchronization 4 [futex] 3 23",
            "io 0 io 1 23",
            "io 4 [epoll_wait] 1 23"
        ]
    );
}

#[test]
fn wakers_leave_out_what_is_woken_after_the_range() {
    let profile = load(convoy(MACHINE));
    let report = views::wakers(&select(&profile, &between("0", "405ms")), ALL);
    assert_eq!(
        rows(&report, "waker waker_function name waits time_ns"),
        [
            "[interrupt] - poller 1 400",
            "left (10) publish right 20 200",
            "right (11) publish left 20 200"
        ]
    );
}

#[test]
fn the_critical_path_follows_the_lock_from_holder_to_holder() {
    let profile = load(convoy(MACHINE));
    let report = views::critical_path(&whole(&profile), ALL);
    assert_eq!(
        table(&report, "threads", "name time_ns running_ns"),
        ["left 500 500", "right 500 500"]
    );
    assert_eq!(table(&report, "functions", "function time_ns"), ["rehash 1000"]);
    assert_eq!(table(&report, "held_up", "resource time_ns"), ["cache_lock 990"]);
}

#[test]
fn the_default_function_is_the_one_that_waits_longest_and_is_not_idle() {
    let profile = load(convoy(Machine { length: 100, ..MACHINE }));
    let found = views::find_functions(&whole(&profile), None).unwrap();
    assert_eq!(profile.code.function(found[0]).name, "update");
}

#[test]
fn utilization_splits_the_cores() {
    let profile = load(convoy(Machine { taken: 2, ..MACHINE }));
    let report = views::utilization(&whole(&profile), Detail { brief: true, ..ALL });
    assert_eq!(rows(&report, "target others idle runnable"), ["1 2 3 0"; 20]);
}

#[test]
fn a_diff_finds_one_wait_that_grew() {
    let [base, new] = [500, 1000].map(|length| load(convoy(Machine { length, ..MACHINE })));
    let filter = Filter { threads: vec!["spare".into()], ..Filter::default() };
    let (base, new) = (select(&base, &filter), select(&new, &filter));
    let comparison = Comparison::new(&base, &new, Some(Compare::Absolute)).unwrap();
    assert!(
        comparison
            .regressions(By::Function, true, 10.0)
            .unwrap()
            .iter()
            .any(|it| it.contains("next_job"))
    );
}

#[test]
fn an_old_files_sums_give_their_share_of_a_time_range_as_an_estimate() {
    let mut it = Recording::concurrency();
    let (thread, (resource, _)) =
        (it.app(), it.writer.resource(Resource::File("/data/log".into())));
    for (start, operation) in
        [(0, Operation::Write), (100, Operation::Write), (100, Operation::Read)]
    {
        let (start, end) = (start * MS, (start + 100) * MS);
        it.writer.add(Transfers {
            start,
            end,
            thread,
            resource,
            operation,
            calls: 10,
            bytes: 800,
            latency: 20 * MS,
            longest: 7 * MS,
        });
    }
    let profile = load(it.end(200));
    assert_eq!(
        rows(
            &views::files(&select(&profile, &between("50ms", "1s")), ALL),
            "name operation calls bytes time_ns mean_ns longest_ns"
        ),
        ["/data/log write 15 1200 30 2 7", "/data/log read 10 800 20 2 7"]
    );
    let warnings =
        |from| views::files(&during(&profile, from, 200), ALL).header.warnings().join("\n");
    assert!(warnings(50).contains("These figures are estimates"), "{}", warnings(50));
    assert!(!warnings(100).contains("estimates"));
}

/// A thread in these states for 100 ms each, on two CPUs that are read once and otherwise idle.
fn one_reading(states: &[&str], throttled: u64) -> Profile {
    let mut it = Recording::concurrency();
    let thread = it.app();
    for (start, name) in (0..).step_by(100).zip(states) {
        let mut waiting = |category| State::Waiting {
            wait: it.writer.wait(bare(category, StackId::WHOLE)),
            waker: None,
        };
        let state = match *name {
            "running" => State::Running { cpu: 0 },
            "asleep" => waiting(WaitCategory::Sleep),
            "preempted" => waiting(WaitCategory::Preempted),
            _ => State::Paused,
        };
        let (start, end) = (start * MS, (start + 100) * MS);
        it.writer.interval(Interval { start, end, thread, state, onset: Onset::Seen });
    }
    let (end, runs) =
        (states.len() as u64 * 100 * MS, states.iter().filter(|it| **it == "running"));
    it.writer.add(CoreUse {
        start: 0,
        end,
        cores: 2,
        idle: 2 * end - runs.count() as u64 * 100 * MS,
    });
    it.writer.add(Throttling { start: 0, end, cgroup: "/pod".into(), millicores: 0, throttled });
    load(it.end(end / MS))
}

#[test]
fn idle_and_throttled_time_fall_where_the_threads_allow_them() {
    let profile = one_reading(&["running", "preempted", "asleep"], 100 * MS);
    let usage = |from| {
        let it = utilization(&during(&profile, from, from + 100), 1)[0];
        [it.target, it.others.unwrap(), it.idle.unwrap(), it.throttled]
    };
    assert_eq!([0, 100, 200].map(usage), [[1., 0., 1., 0.], [0., 0., 2., 1.], [0., 0., 2., 0.]]);
}

#[test]
fn time_that_was_not_collected_is_not_in_the_utilization() {
    let profile = one_reading(&["paused", "running"], 0);
    assert_eq!(utilization(&whole(&profile), 1)[0].target, 1.0);
    let report = views::utilization(&whole(&profile), Detail { brief: true, ..ALL });
    assert_eq!(rows(&report, "target"), ["1"; 10]);
}
