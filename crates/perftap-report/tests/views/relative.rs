//! Relative comparisons: the scale, and the verdicts that follow from it.

use fastrand::Rng;
use perftap_format::GapCause;
use perftap_report::diff::{By, Comparison};
use perftap_report::{Filter, Profile, Report};

use crate::recording::{MS, Recording};
use crate::{json, load, rows, select, whole};

fn service<S: AsRef<str>>(work: impl IntoIterator<Item = (u64, S)>) -> Profile {
    let mut it = Recording::new();
    let thread = it.app();
    work.into_iter().for_each(|(length, stack)| it.run(thread, 0..length, stack.as_ref()));
    load(it.end(100_000))
}

fn compare<'p>(base: &'p Profile, new: &'p Profile) -> Report<'p> {
    Comparison::new(&whole(base), &whole(new), None).unwrap().report(By::Function, false, 0.0)
}

fn scale(report: &Report) -> Option<f64> {
    json(report)["scale"].as_f64().map(|it| (it * 1e6).round() / 1e6)
}

fn changed(report: &Report) -> Vec<String> {
    rows(report, "function verdict").into_iter().filter(|row| !row.ends_with("noise")).collect()
}

#[test]
fn a_dominant_function_that_changed_does_not_shift_the_scale() {
    let base = service([(9000, "hot"), (500, "read"), (500, "write")]);
    for (hot, verdict) in [(54_000, "hot more"), (13_500, "hot less")] {
        let new = service([(hot, "hot"), (1500, "read"), (1500, "write")]);
        let report = compare(&base, &new);
        assert_eq!((scale(&report), changed(&report)), (Some(3.0), vec![verdict.into()]));
        assert_eq!(json(&report)["rows"][0]["new_scaled"], hot / 3 * MS);
    }
}

#[test]
fn a_regression_shows_under_less_load() {
    let base = service([(4000, "parse"), (4000, "sort"), (2000, "reply")]);
    let new = service([(4000, "parse"), (2000, "sort"), (1000, "reply")]);
    let (base, new) = (whole(&base), whole(&new));
    let comparison = Comparison::new(&base, &new, None).unwrap();
    let found = comparison.regressions(By::Function, false, 30.0).unwrap();
    assert!(
        found[1].starts_with("parse grew from 4.00 s to 8.00 s at the base's load"),
        "{found:?}"
    );
    assert!(comparison.regressions(By::Function, false, 41.0).unwrap().is_empty());
    let mut svg = Vec::new();
    comparison.svg(0.0, &mut svg).unwrap();
    let svg = String::from_utf8(svg).unwrap();
    assert!(
        svg.contains("parse (4.00 s → 8.00 s at the base") && svg.contains("Comparison: relative")
    );
    assert_eq!(svg.matches(", noise)").count(), 2, "{svg}");
    assert_eq!(
        rows(&comparison.calltree(0.0), "function new_scaled verdict"),
        ["parse 8000000000 more", "reply 2000000000 noise", "sort 4000000000 noise"]
    );
}

#[test]
fn the_system_code_that_one_function_calls_counts_once() {
    let [base, new] = [(1, 1), (2, 6)].map(|(load, flushes)| {
        let kernel = (0..20).map(|index| (500 * flushes, format!("flush [kernel]!k{index}")));
        service(kernel.chain(["parse", "sort"].map(|name| (500 * load, name.into()))))
    });
    let report = compare(&base, &new);
    assert_eq!((scale(&report), changed(&report).len()), (Some(2.0), 20));
}

#[test]
fn a_library_gives_the_scale_of_a_program_of_one_function() {
    let [base, new] = [[1000, 1000, 1000], [2000, 2000, 5000]].map(|costs| {
        service(
            costs.into_iter().zip(["a", "b", "c"].map(|it| format!("main /usr/lib/libz.so!{it}"))),
        )
    });
    let report = compare(&base, &new);
    assert_eq!((scale(&report), changed(&report)), (Some(2.0), vec!["c more".into()]));
}

#[test]
fn the_callers_of_an_allocators_wrapper_give_the_scale() {
    let [base, new] = [[100, 100, 100], [300, 300, 900]].map(|counts| {
        let stacks = [["parse", "get"], ["plan", "get"], ["sort", "get"]];
        let blocks =
            stacks.iter().zip(counts).flat_map(|(it, count)| vec![(&it[..], 64, 1); count]);
        crate::heap::heap(&blocks.collect::<Vec<_>>(), true)
    });
    let report = compare(&base, &new);
    assert_eq!((scale(&report), changed(&report)), (Some(3.0), vec!["get more".into()]));
}

#[test]
fn functions_of_one_side_and_lost_samples_do_not_count() {
    let base = service([(1000, "a"), (1000, "b"), (5000, "old1"), (5000, "old2"), (5000, "old3")]);
    let mut it = Recording::new();
    let thread = it.app();
    [(2000, "a"), (2000, "b"), (600, "fresh")].iter().for_each(|w| it.run(thread, 0..w.0, w.1));
    it.gap(thread, 0..2000, GapCause::Lost, 9000 * MS);
    let new = load(it.end(2000));
    let report = compare(&base, &new);
    assert_eq!(scale(&report), Some(2.0));
    assert_eq!(
        changed(&report),
        ["old1 less", "old2 less", "old3 less", "[lost] unknown", "fresh more"]
    );
    let found = Comparison::new(&whole(&base), &whole(&new), None).unwrap().regressions(
        By::Function,
        false,
        5.0,
    );
    assert!(found.unwrap().is_empty());
}

#[test]
fn filters_on_stacks_leave_the_scale_alone() {
    let base = service([(1000, "parse"), (1000, "sort"), (1000, "reply")]);
    let new = service([(4000, "parse"), (2000, "sort"), (2000, "reply")]);
    let filter = Filter { focus: vec!["parse".into()], ..Filter::default() };
    let (base, new) = (select(&base, &filter), select(&new, &filter));
    let report = Comparison::new(&base, &new, None).unwrap().report(By::Function, false, 0.0);
    assert_eq!((scale(&report), changed(&report)), (Some(2.0), vec!["parse more".into()]));
}

#[test]
fn too_few_functions_give_no_scale_and_no_verdict() {
    let base = service([(1000, "a"), (1000, "b")]);
    assert_eq!(scale(&compare(&base, &service([(3000, "a"), (3000, "b")]))), Some(3.0));
    for new in [service([(3000, "a"), (2000, "b")]), service([(500, "a")])] {
        let report = compare(&base, &new);
        assert_eq!((scale(&report), rows(&report, "verdict")), (None, vec!["unknown".into(); 2]));
        let (base, new) = (whole(&base), whole(&new));
        let analyzed =
            Comparison::new(&base, &new, None).unwrap().regressions(By::Function, false, 5.0);
        assert!(analyzed.unwrap_err().to_string().contains("--compare absolute"));
    }
}

/// Compares 100 pairs of random recordings of 30 functions with Zipf's shares, at loads of 1 and 4.
/// Returns how often `f1`, at `slowdown` times its cost, is called slower; how often another
/// function is called changed; and how often the scale is over three of its standard errors from
/// the truth.
fn trials(slowdown: f64, dispersion: f64) -> [usize; 3] {
    let mut counts = [0; 3];
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        let [base, new] =
            [(1.0, 1.0, 0.0), (4.0, slowdown, dispersion)].map(|(load, slowdown, dispersion)| {
                service((1..=30).map(|rank| {
                    let change = if rank == 1 { slowdown } else { (dispersion * normal()).exp() };
                    let mean = 600.0 * load * change / f64::from(rank);
                    ((mean + mean.sqrt() * normal()).round() as u64, format!("f{rank}"))
                }))
            });
        let report = compare(&base, &new);
        let (changed, error) = (changed(&report), json(&report)["scale_error"].as_f64().unwrap());
        counts[0] += changed.iter().filter(|row| *row == "f1 more").count();
        counts[1] += changed.iter().filter(|row| !row.starts_with("f1 ")).count();
        counts[2] += usize::from((scale(&report).unwrap() / 4.0).ln().abs() > 3.0 * error);
    }
    counts
}

/// Three standard errors leave 3 false alarms in 1,000, so about 9 among these 2,900 rows.
#[test]
fn chance_is_rarely_taken_for_a_change_and_a_change_is_found() {
    let [found, false_alarms, wrong_scales] = trials(1.0, 0.0);
    assert!(
        found + false_alarms <= 15 && wrong_scales <= 2,
        "{found} {false_alarms} {wrong_scales}"
    );
    let [found, false_alarms, wrong_scales] = trials(1.4, 0.0);
    assert!(
        found >= 95 && false_alarms <= 15 && wrong_scales <= 2,
        "{found} {false_alarms} {wrong_scales}"
    );
}

/// Sampling noise alone would call a third of these rows changed.
#[test]
fn the_scatter_of_all_functions_counts_as_noise() {
    let [found, false_alarms, _] = trials(4.0, 0.3);
    assert!(found >= 90 && false_alarms <= 2900 / 20, "{found} {false_alarms}");
}
