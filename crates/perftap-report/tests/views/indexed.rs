//! A recording that is read through its index gives the answers of one that is read record by record.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use perftap_format::index::IndexLimits;
use perftap_format::*;
use perftap_report::diff::{By, Comparison};
use perftap_report::{Filter, IntervalUse, Metric, MyCode, Profile, Selection, View};

use crate::recording::{MS, Recording};
use crate::simulation::{MACHINE, Machine, Step, bare, convoy, simulate};
use crate::{ALL, file_of, folded, json, load, view};

const LIMITS: IndexLimits =
    IndexLimits { unindexed: 200, block: 400, per_sum: 1, window: 200, calls_size: 1 };
const LENGTH: u64 = 20_000;
/// As in a session, each chunk has this much time, and an open interval continues in the next.
const FLUSH_PERIOD: Nanos = 100 * MS;

/// The same recording, with an index of small blocks.
fn indexed(bytes: &[u8]) -> Vec<u8> {
    let (mut samples, mut intervals, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for record in Reader::new(bytes).unwrap() {
        match record.unwrap() {
            Record::Samples(rows) => samples.extend(rows),
            Record::Intervals(rows) => intervals.extend(rows),
            other => others.push(other),
        }
    }
    let end = others.pop().filter(|it| matches!(it, Record::End(_))).unwrap();
    let mut chunks =
        vec![(Vec::new(), Vec::new()); (end.latest_time() / FLUSH_PERIOD + 1) as usize];
    samples.into_iter().for_each(|it| chunks[(it.time / FLUSH_PERIOD) as usize].0.push(it));
    for mut rest in intervals {
        while let flush = (rest.start / FLUSH_PERIOD + 1) * FLUSH_PERIOD
            && flush < rest.end
            && !matches!(rest.state, State::Paused | State::Lost)
        {
            chunks[(rest.start / FLUSH_PERIOD) as usize].1.push(Interval { end: flush, ..rest });
            (rest.start, rest.onset) = (flush, Onset::Continued);
        }
        chunks[(rest.end.max(rest.start + 1) - 1) as usize / FLUSH_PERIOD as usize].1.push(rest);
    }
    let mut encoder = Encoder::with_limits(Vec::new(), LIMITS).unwrap();
    encoder.write(others);
    for (samples, mut intervals) in chunks {
        intervals.sort_by_key(|it| it.thread);
        encoder.write([Record::Samples(samples), Record::Intervals(intervals)]);
    }
    encoder.write([end]);
    encoder.finish().unwrap()
}

fn load_part(mut file: &File, filter: &Filter, usage: IntervalUse) -> Profile {
    file.rewind().unwrap();
    Profile::load_part(file, file, filter, usage).unwrap()
}

/// Six threads of two programs run, wait, are paused and get lost at random.
fn random_recording(mut it: Recording, has_waits: bool) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let processes = [it.process(10, "app"), it.process(20, "db")];
    let threads = [0, 1, 2, 3, 4, 5].map(|n| it.thread(processes[n % 2], 100 + n as u32, "worker"));
    let calls: [&[&str]; 4] = [
        &["main"],
        &["main", "parse"],
        &["main", "libc.so.6!write"],
        &["main", "libc.so.6!write", "[kernel]!copy"],
    ];
    let stacks = [&calls.map(|calls| it.stack(calls))[..], &[StackId::TRUNCATED]].concat();
    let categories = [
        WaitCategory::Synchronization,
        WaitCategory::Io,
        WaitCategory::Sleep,
        WaitCategory::Preempted,
    ];
    let waits =
        categories.map(|category| [0, 1].map(|n| it.writer.wait(bare(category, stacks[n]))));
    for thread in threads {
        let (mut start, mut onset) = (0, Onset::Earlier);
        while start < LENGTH * MS {
            let waker = Some(
                it.writer
                    .waker(Waker::Thread { thread: threads[random.usize(..6)], stack: stacks[1] }),
            );
            let (state, longest) = match random.u32(..2000) {
                0 | 3 => (State::Paused, 500 * MS),
                1 => (State::Lost, 50 * MS),
                2 => (State::Waiting { wait: waits[1][0], waker }, 3000 * MS),
                ..1000 => (State::Running { cpu: random.u32(..4) }, 8 * MS),
                _ => (
                    State::Waiting { wait: waits[random.usize(..4)][random.usize(..2)], waker },
                    4 * MS,
                ),
            };
            let end = (start + random.u64(..longest / 1000) * 1000).min(LENGTH * MS);
            if has_waits {
                it.writer.interval(Interval { start, end, thread, state, onset });
            }
            if has_waits && state == State::Paused && random.bool() {
                let (wait, time) = (waits[1][1], (end - start) / 2);
                let waits = vec![SummedWait { wait, waker, count: 100, time, longest: time / 9 }];
                it.writer.add(SummedWaits { thread, start, end, waits });
            }
            for time in
                (start..end).step_by(MS as usize).filter(|_| matches!(state, State::Running { .. }))
            {
                let (stack, weight) =
                    (stacks[random.usize(..stacks.len())], random.u64(MS / 2..2 * MS));
                it.writer.sample(Sample { time, thread, stack, weight, cpu: 0 });
            }
            let is_known = !matches!(state, State::Paused | State::Lost);
            (start, onset) = (end, if is_known { Onset::Seen } else { Onset::Earlier });
        }
    }
    it.gap(threads[0], 3000..3500, GapCause::Lost, 40 * MS);
    it.mark(7777, None, "half");
    indexed(&it.end(LENGTH))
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
