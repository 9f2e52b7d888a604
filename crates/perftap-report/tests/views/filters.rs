//! Metrics and filters.

use perftap_report::{Filter, Metric, MyCode, Selection};

use crate::recording::{MS, Recording, shop};
use crate::{folded, load, select, whole};

fn between(from: &str, to: &str) -> Filter {
    Filter { from: Some(from.into()), to: Some(to.into()), ..Filter::default() }
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

#[test]
fn a_time_range_clips_gaps_and_kernel_cpu_time() {
    let profile = load(shop());
    let selection = select(&profile, &between("0.4s", "500 ms"));
    assert_eq!(folded(&selection), ["server;[lost] 10", "server;start;main;parse 100"]);
    assert_eq!(selection.quality.kernel_cpu_ns, Some(110 * MS));
}

#[test]
fn marks_and_spans_bound_a_range() {
    let profile = load(shop());
    let period = |from, to| select(&profile, &between(from, to)).period();
    assert_eq!(period("warm", "done"), (400 * MS, 700 * MS));
    assert_eq!(period("7", "2s"), (400 * MS, 1000 * MS));
    assert_eq!(period("request", "request"), (500 * MS, 600 * MS));
}

#[test]
fn a_repeated_mark_means_the_next_or_the_numbered_one() {
    let mut it = Recording::new();
    [10, 20, 30].into_iter().for_each(|time| it.mark(time, None, "lap"));
    let profile = load(it.end(40));
    assert_eq!(select(&profile, &between("lap", "lap")).period(), (10 * MS, 20 * MS));
    assert_eq!(select(&profile, &between("lap#2", "lap#3")).period(), (20 * MS, 30 * MS));
}

#[test]
fn tasks_modules_and_patterns_pick_stacks() {
    let profile = load(shop());
    let total = |filter| select(&profile, &filter).total / MS;
    let none = Filter::default;
    assert_eq!(total(Filter { processes: words("server"), ..none() }), 900);
    assert_eq!(total(Filter { threads: words("11 backup"), ..none() }), 350);
    assert_eq!(total(Filter { modules: words("kernel"), ..none() }), 100);
    assert_eq!(total(Filter { focus: words("^p write"), ..none() }), 600);
    assert_eq!(total(Filter { focus: words("[lost]"), ..none() }), 100);
    assert_eq!(total(Filter { focus: words("main"), ignore: words("sc.n"), ..none() }), 400);
}

#[test]
fn a_filter_that_names_nothing_is_an_error() {
    let profile = load(shop());
    let none = Filter::default;
    for (filter, message) in [
        (between("soon", "1s"), "`soon` is neither a time"),
        (between("done", "warm"), "ends at 400 ms, before it begins at 700 ms"),
        (between("5s", "6s"), "only 1.00 s long"),
        (Filter { processes: words("99"), ..none() }, "no process `99`"),
        (Filter { modules: words("libz"), ..none() }, "no module `libz`"),
        (Filter { focus: words("f("), ..none() }, "nor a regular expression"),
    ] {
        let error = Selection::new(&profile, Metric::Cpu, &filter).err().unwrap().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn just_my_code_charges_system_code_to_its_caller() {
    let mut it = Recording::new();
    let thread = it.app();
    let (libc, vector) = ("/usr/lib/libc.so.6", "@/usr/include/c++/vector:5");
    it.run(thread, 0..4, &format!("{libc}!start main {libc}!qsort {libc}!merge compare"));
    it.run(thread, 4..6, &format!("{libc}!start main +push{vector} +grow{vector} [kernel]!fault"));
    it.run(thread, 6..7, &format!("{libc}!start {libc}!exit"));
    let profile = load(it.end(7));
    let keeping = |callers, callees| {
        folded(&select(
            &profile,
            &Filter { my_code: Some(MyCode { callers, callees }), ..Filter::default() },
        ))
    };
    assert_eq!(
        keeping(false, true),
        ["app;[external code] 1", "app;main;push 2", "app;main;qsort;compare 4"]
    );
    assert_eq!(
        keeping(false, false),
        ["app;[external code] 1", "app;main 2", "app;main;compare 4"]
    );
    assert_eq!(
        keeping(true, false),
        ["app;[external code] 1", "app;start;main 2", "app;start;main;merge;compare 4"]
    );
}

#[test]
fn pruning_pools_small_paths_under_their_caller() {
    let profile = load(shop());
    let mut selection = select(&profile, &Filter { processes: words("10"), ..Filter::default() });
    selection.prune(25.0);
    let main = "server;start;main";
    let expected = [
        format!("{main};[other] 250"),
        format!("{main};parse 100"),
        format!("{main};parse;scan 400"),
    ];
    assert_eq!(folded(&selection)[0], "server;[other] 150");
    assert_eq!(folded(&selection)[1..], expected);
}

#[test]
fn gaps_weigh_nothing_as_samples_and_the_report_says_so() {
    let profile = load(shop());
    let counted = Selection::new(&profile, Metric::Samples, &Filter::default()).unwrap();
    assert_eq!((counted.total, whole(&profile).total), (900, 1000 * MS));
    assert!(
        counted.quality.notices[0].starts_with("No samples were taken of 10.0% of the CPU time")
    );
    assert!(
        Metric::choose(&profile, Some("events"))
            .unwrap_err()
            .to_string()
            .ends_with("cpu and samples")
    );
}

#[test]
fn a_thread_filter_mentions_the_gaps_that_it_cannot_place() {
    let profile = load(shop());
    let notices = |threads| {
        select(&profile, &Filter { threads: words(threads), ..Filter::default() }).quality.notices
    };
    assert!(notices("worker")[0].starts_with("Not shown, since its thread is unknown: 100 ms"));
    assert!(notices("backup").is_empty());
}
