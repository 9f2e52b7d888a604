//! A recording that is read through its index gives the answers of one that is read record by record.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use perftap_format::*;
use perftap_report::diff::{By, Comparison};
use perftap_report::{Filter, IntervalUse, Metric, MyCode, Profile, Selection, View};

use crate::recording::Recording;
use crate::simulation::{MACHINE, Machine, Step, convoy, simulate};
use crate::small_blocks::{LENGTH, indexed, random_recording};
use crate::{ALL, file_of, folded, json, load, view};

fn load_part(mut file: &File, filter: &Filter, usage: IntervalUse) -> Profile {
    file.rewind().unwrap();
    Profile::load_part(file, file, filter, usage).unwrap()
}

fn filters() -> Vec<Filter> {
    let (all, text) = (Filter::default(), |it: &str| it.to_owned());
    let range = |from, to| Filter { from: Some(text(from)), to: Some(text(to)), ..all.clone() };
    vec![
        range("1234567us", "18765432us"),
        range("half", "8s"),
        Filter { processes: vec![text("db")], ..range("1s", "19s") },
        Filter { threads: vec![text("102")], ..all.clone() },
        Filter { focus: vec![text("parse")], ..all.clone() },
        Filter { my_code: Some(MyCode::default()), ..all.clone() },
        all,
    ]
}

/// Whether the profile has taken some intervals by their sums.
fn is_summed(profile: &Profile, filter: &Filter) -> bool {
    view("cores", &Selection::new(profile, Metric::Blocked, filter).unwrap(), ALL).is_err()
}

#[track_caller]
fn assert_same_views(bytes: &[u8], metrics: &[Metric]) {
    let (file, plain) = (file_of(bytes), load(bytes.into()));
    for filter in filters() {
        for usage in [IntervalUse::Sums, IntervalUse::InRange, IntervalUse::All] {
            let part = load_part(&file, &filter, usage);
            let views =
                View::ALL.iter().filter(|it| it.interval_use() == usage && it.applies_to(&plain));
            for (named, &metric) in
                views.flat_map(|it| metrics.iter().map(move |metric| (it, metric)))
            {
                let [seen, wanted] = [&part, &plain].map(|profile| {
                    let selection = Selection::new(profile, metric, &filter).unwrap();
                    let mut report = view(named.name, &selection, ALL).map(|it| json(&it)).ok()?;
                    // The verdict on a long recording is drawn from windows.
                    if plain.holds.waits && ["summary", "what-if"].contains(&named.name) {
                        for key in ["advice", "bottleneck", "rows", "callers"] {
                            report[key].take();
                        }
                    }
                    Some(report)
                });
                assert_eq!(seen, wanted, "{} by {metric:?} of {filter:?}", named.name);
            }
            for &metric in metrics {
                let [seen, wanted] =
                    [&part, &plain].map(|it| Selection::new(it, metric, &filter).unwrap());
                assert_eq!(folded(&seen), folded(&wanted), "{metric:?} of {filter:?}");
                let whole = Selection::new(&plain, metric, &Filter::default()).unwrap();
                let [seen, wanted] = [&seen, &wanted].map(|it| {
                    json(&Comparison::new(&whole, it, None).unwrap().report(
                        By::Function,
                        true,
                        0.0,
                    ))
                });
                assert_eq!(seen, wanted, "{metric:?} of {filter:?}");
            }
        }
    }
}

#[test]
fn every_view_of_samples_is_the_same() {
    assert_same_views(&random_recording(Recording::new(), false), &[Metric::Cpu, Metric::Samples]);
}

#[test]
fn every_view_of_intervals_is_the_same() {
    let bytes = random_recording(Recording::concurrency(), true);
    let file = file_of(&bytes);
    let summed =
        filters().into_iter().map(|it| is_summed(&load_part(&file, &it, IntervalUse::Sums), &it));
    assert_eq!(Vec::from_iter(summed), [true, false, true, false, false, true, true]);
    assert_same_views(&bytes, &[Metric::Blocked, Metric::Io, Metric::Wall, Metric::Cpu]);
}

#[test]
fn a_file_that_is_cut_or_damaged_has_all_that_came_before() {
    let bytes = random_recording(Recording::concurrency(), true);
    for length in (1..40).map(|it| bytes.len() * it / 40) {
        let mut damaged = bytes.clone();
        damaged[length] ^= 1;
        for bytes in [&bytes[..length], &damaged] {
            let part = load_part(&file_of(bytes), &Filter::default(), IntervalUse::Sums);
            let plain = load(bytes.into());
            assert!(part.partial.is_some());
            assert_eq!((&part.partial, part.duration), (&plain.partial, plain.duration));
            for metric in [Metric::Cpu, Metric::Wall] {
                let [seen, wanted] = [&part, &plain]
                    .map(|it| Selection::new(it, metric, &Filter::default()).unwrap());
                assert_eq!(folded(&seen), folded(&wanted), "{metric:?} of {length} bytes");
            }
        }
    }
}

#[test]
fn a_query_reads_only_the_chunks_that_it_needs_and_fails_if_one_has_changed() {
    let bytes = random_recording(Recording::new(), false);
    let (file, plain) = (file_of(&bytes), load(bytes.clone()));
    let profile = load_part(&file, &Filter::default(), IntervalUse::Sums);
    file.write_all_at(&vec![0; bytes.len() / 5], bytes.len() as u64 * 2 / 5).unwrap();
    for (from, to) in [(0, LENGTH), (1234, 18_765), (15_000, 15_001)] {
        let [seen, wanted] = [&profile, &plain].map(|it| crate::during(it, from, to));
        assert_eq!(
            json(&view("functions", &seen, ALL).unwrap()),
            json(&view("functions", &wanted, ALL).unwrap())
        );
    }
    let filter = Filter { from: Some("10050ms".into()), ..Filter::default() };
    let error = Selection::new(&profile, Metric::Cpu, &filter).err().unwrap();
    assert!(error.to_string().contains("overwritten"), "{error}");
}

#[test]
fn a_time_series_from_the_index_has_the_same_cost_of_each_kind() {
    let bytes = random_recording(Recording::new(), false);
    let (file, plain) = (file_of(&bytes), load(bytes));
    let profile = load_part(&file, &Filter::default(), IntervalUse::Sums);
    for filter in filters() {
        let [seen, wanted] =
            [&profile, &plain].map(|it| crate::select(it, &filter).time_series(10));
        for (seen, wanted) in seen.as_flattened().iter().zip(wanted.as_flattened()) {
            // A slice that a bucket's edge cuts is divided by time.
            assert!(seen.abs_diff(*wanted) <= wanted / 25, "{seen}, not {wanted}, of {filter:?}");
        }
    }
    file.set_len(0).unwrap();
    crate::whole(&profile).time_series(10);
    assert!(profile.check_file().is_ok());
}

#[test]
fn windows_give_the_same_bottleneck() {
    use Step::*;
    let machine = Machine { length: 6 * LENGTH, ..MACHINE };
    let [short, long] =
        [&[Work(1, "main small"), Barrier(3)], &[Work(6, "main large"), Barrier(3)]];
    let uneven = simulate(machine, &[("a", long), ("b", short), ("c", short)]);
    let reader = [Work(1, "main parse"), Call(3, WaitCategory::Io, "read")];
    let reading = simulate(machine, &[("a", &reader)]);
    for (bytes, kind) in [(convoy(machine), "lock"), (uneven, "uneven"), (reading, "io")] {
        let bytes = indexed(&bytes);
        let part = load_part(&file_of(&bytes), &Filter::default(), IntervalUse::Sums);
        assert!(is_summed(&part, &Filter::default()));
        let [seen, wanted] =
            [&part, &load(bytes)].map(|it| json(&view("what-if", &crate::whole(it), ALL).unwrap()));
        assert_eq!(wanted["bottleneck"]["kind"], kind, "{wanted}");
        for key in ["kind", "function"] {
            assert_eq!(seen["bottleneck"][key], wanted["bottleneck"][key], "{seen}");
        }
        let [seen, wanted] =
            [seen, wanted].map(|it| it["rows"][0]["gain_percent"].as_f64().unwrap());
        assert!((seen - wanted).abs() < 3.0, "{kind}: {seen}, not {wanted}");
    }
}
