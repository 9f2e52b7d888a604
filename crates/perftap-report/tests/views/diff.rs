//! Comparisons.

use perftap_format::{Sample, Weight};
use perftap_report::diff::Compare::Absolute;
use perftap_report::diff::{By, Comparison};
use perftap_report::{Cell, Profile};

use crate::recording::Recording;
use crate::{load, rows, whole};

fn build(number: u8, work: &[(u64, &str)]) -> Profile {
    let mut it = Recording::of("timer", Weight::CpuTime, number);
    let thread = it.app();
    work.iter().for_each(|(length, stack)| it.run(thread, 0..*length, stack));
    load(it.end(10_000))
}

/// The program was renamed and rebuilt, a library updated, and its functions moved down their file.
fn rebuilt() -> [Profile; 2] {
    [
        build(
            1,
            &[
                (1000, "main parse@a.c:12"),
                (1000, "main sort@a.c:25"),
                (300, "main gone"),
                (200, "main /lib/libz.so.1!?"),
            ],
        ),
        build(
            2,
            &[
                (1600, "/v2!main /v2!parse@a.c:42"),
                (1020, "/v2!main /v2!sort@a.c:55"),
                (100, "/v2!main /v2!fresh"),
                (205, "/v2!main /lib/libz.so.2!?"),
            ],
        ),
    ]
}

#[test]
fn rows_match_across_a_rebuild_and_noise_is_marked() {
    let [base, new] = rebuilt();
    let (base, new) = (whole(&base), whole(&new));
    let comparison = Comparison::new(&base, &new, Some(Absolute)).unwrap();
    assert_eq!(
        rows(&comparison.report(By::Function, false, 0.0), "function base new verdict"),
        [
            "parse 1000 1600 more",
            "gone 300 0 less",
            "fresh 0 100 more",
            "sort 1000 1020 noise",
            "[unnamed code] 200 205 noise"
        ]
    );
    assert_eq!(
        rows(&comparison.report(By::Line, false, 0.0), "file line base new")[0],
        "a.c 42 1000 1600"
    );
    assert!(
        rows(&comparison.report(By::Module, false, 0.0), "module base new")
            .contains(&"libz.so.2 200 205".into())
    );
    assert!(
        rows(&comparison.report(By::Function, true, 0.0), "function base new")
            .contains(&"main 2500 2925".into())
    );
    assert_eq!(
        rows(&comparison.report(By::Function, false, 10.0), "function base new")[3],
        "[other] 200 305"
    );
}

/// The rows of a comparison of two builds, sorted.
fn matched(builds: [u8; 2], work: [&[(u64, &str)]; 2]) -> Vec<String> {
    let [base, new] = [0, 1].map(|side| build(builds[side], work[side]));
    let (base, new) = (whole(&base), whole(&new));
    let report =
        Comparison::new(&base, &new, Some(Absolute)).unwrap().report(By::Function, false, 0.0);
    let table = &report.tables[0];
    let name = |row| match table.column("function").unwrap().display_cell(row) {
        Cell::Text(name) => name,
        other => panic!("{other:?}"),
    };
    let costs = rows(&report, "base new").into_iter().enumerate();
    let mut all: Vec<_> = costs.map(|(row, costs)| format!("{} {costs}", name(row))).collect();
    all.retain(|row| !row.ends_with(" 0 0"));
    all.sort();
    all
}

#[test]
fn functions_of_one_name_are_matched_by_their_files_and_modules() {
    let base = [
        (1, "f@/v1/net/util.c:1"),
        (2, "f@/v1/disk/util.c:1"),
        (3, "/lib/libz.so.1!f@/z/util.c:1"),
    ];
    let new = [
        (30, "/lib/libz.so.2!f@/z/util.c:1"),
        (20, "/v2!f@/v2/disk/util.c:1"),
        (10, "/v2!f@/v2/net/util.c:1"),
    ];
    assert_eq!(
        matched([1, 2], [&base, &new]),
        ["f 3 30", "f@disk/util.c 2 20", "f@net/util.c 1 10"]
    );
    assert_eq!(
        matched([1, 2], [&base[..2], &[(20, "f@/v2/disk/util.c:1")]]),
        ["f@disk/util.c 2 20", "f@net/util.c 1 0"]
    );
    assert_eq!(
        matched([1, 2], [&base[..1], &new[1..]]),
        ["f@disk/util.c 0 20", "f@net/util.c 1 10"]
    );
    assert_eq!(matched([1, 2], [&base[..2], &[(30, "f")]]), ["f 3 30"], "one side is stripped");
}

#[test]
fn only_a_rebuild_moves_a_function_to_another_file() {
    let work: [&[_]; 2] = [&[(1, "f@a.c:1")], &[(2, "f@b.c:1")]];
    assert_eq!(matched([1, 2], work), ["f 1 2"]);
    assert_eq!(matched([1, 1], work), ["f@a.c 1 0", "f@b.c 0 2"]);
}

#[test]
fn every_output_says_which_function_of_a_name_changed() {
    let [base, new] =
        [1000, 2000].map(|cost| build(1, &[(cost, "f@a.c:1"), (3000 - cost, "f@b.c:1")]));
    let (base, new) = (whole(&base), whole(&new));
    let comparison = Comparison::new(&base, &new, Some(Absolute)).unwrap();
    assert!(comparison.regressions(By::Function, false, 5.0).unwrap()[0].starts_with("f@a.c grew"));
    for report in [comparison.report(By::Function, false, 0.0), comparison.calltree(0.0)] {
        assert_eq!(
            rows(&report, "function function_qualified verdict"),
            ["f f@a.c more", "f f@b.c less"]
        );
    }
    let mut svg = Vec::new();
    comparison.svg(0.0, &mut svg).unwrap();
    assert!(String::from_utf8(svg).unwrap().contains("f@a.c (1.00 s → 2.00 s, more)"));
}

#[test]
fn regressions_are_measured_against_the_bases_total() {
    let [base, new] = rebuilt();
    let (base, new) = (whole(&base), whole(&new));
    let found = |percent| {
        Comparison::new(&base, &new, Some(Absolute))
            .unwrap()
            .regressions(By::Function, false, percent)
            .unwrap()
    };
    assert_eq!(
        [found(25.0).len(), found(20.0).len(), found(10.0).len(), found(0.0).len()],
        [0, 1, 2, 3]
    );
    assert!(found(20.0)[0].starts_with("parse grew from 1.00 s to 1.60 s"));
}

#[test]
fn chance_alone_is_rarely_taken_for_a_change() {
    let mut random = fastrand::Rng::with_seed(4);
    let stacks: Vec<_> = (0..200).map(|index| format!("f{index}")).collect();
    let [base, new] = [0, 1].map(|number| {
        let mut work: Vec<_> = stacks.iter().map(|stack| (0, stack.as_str())).collect();
        (0..20_000).for_each(|_| work[random.usize(..200)].0 += 1);
        build(number, &work)
    });
    let (base, new) = (whole(&base), whole(&new));
    let report =
        Comparison::new(&base, &new, Some(Absolute)).unwrap().report(By::Function, false, 0.0);
    let flags = rows(&report, "within_noise share_within_noise");
    assert!(flags.iter().filter(|row| *row == "true true").count() >= 197, "{flags:?}");
}

#[test]
fn the_flame_graph_has_paths_of_both_runs() {
    let [base, new] = rebuilt();
    let mut svg = Vec::new();
    Comparison::new(&whole(&base), &whole(&new), Some(Absolute))
        .unwrap()
        .svg(0.0, &mut svg)
        .unwrap();
    let svg = String::from_utf8(svg).unwrap();
    for title in [
        "main (2.50 s → 2.92 s, more)",
        "gone (300 ms → 0 s, less)",
        "sort (1.00 s → 1.02 s, noise)",
    ] {
        assert!(svg.contains(&format!("<title>{title}</title>")), "{title} is not in {svg}");
    }
}

#[test]
fn different_events_are_not_compared() {
    let faults = load(Recording::of("page-faults", Weight::Events, 0).end(1));
    let calls = load(Recording::of("syscalls", Weight::Events, 0).end(1));
    let error =
        Comparison::new(&whole(&faults), &whole(&calls), Some(Absolute)).err().unwrap().to_string();
    assert!(error.starts_with("the base measures page-faults and the new recording syscalls"));
}

#[test]
fn summed_stacks_are_not_taken_for_single_samples() {
    let [base, new] = [1000, 1500].map(|hot| {
        let mut it = Recording::of("unknown", Weight::Events, 0);
        let thread = it.app();
        for (name, weight) in [("hot", hot), ("rare", 1)] {
            let stack = it.stack(&[name]);
            it.writer.sample(Sample { time: 0, thread, stack, weight, cpu: 0 });
        }
        load(it.end(0))
    });
    let report = Comparison::new(&whole(&base), &whole(&new), Some(Absolute)).unwrap().report(
        By::Function,
        false,
        0.0,
    );
    assert_eq!(rows(&report, "function verdict"), ["hot more", "rare noise"]);
    assert_eq!(report.header.title(), "app: 1,501 events");
}
