//! Properties that hold for any program under any filter.

use fastrand::Rng;
use perftap_format::WaitCategory;
use perftap_report::analysis::concurrency::{CpuLanes, CriticalPath, slice_edges, utilization};
use perftap_report::model::ThreadActivity;
use perftap_report::{Cell, Filter, Metric, Profile, Selection, views};

use crate::recording::MS;
use crate::simulation::{MACHINE, Machine, Step, simulate};
use crate::{ALL, load, select};

fn random_case(seed: u64) -> (Profile, Filter) {
    let mut random = Rng::with_seed(seed);
    let mut script = || {
        let mut steps = vec![Step::Work(random.u64(1..4), "step")];
        for _ in 0..random.u8(1..5) {
            let length = random.u64(1..5);
            let category =
                [WaitCategory::Io, WaitCategory::Sleep, WaitCategory::Paging][random.usize(..3)];
            steps.extend(match random.u8(..5) {
                0 | 1 => vec![Step::Lock, Step::Work(length, "held"), Step::Unlock],
                2 => vec![Step::Take],
                3 => vec![Step::Give(2)],
                _ => vec![Step::Call(length, category, "call")],
            });
        }
        steps
    };
    let scripts = ["a", "b", "c", "d", "e"].map(|name| (name, script()));
    let machine = Machine { cores: random.usize(1..4), attach: random.u64(..50), ..MACHINE };
    let profile =
        load(simulate(machine, &scripts.each_ref().map(|(name, steps)| (*name, &steps[..]))));
    let from = random.u64(..600 * MS);
    let [from, to] = [from, random.u64(from + 1..1100 * MS)].map(|time| Some(format!("{time}ns")));
    let threads = scripts.iter().filter(|_| random.bool()).map(|it| it.0.into()).collect();
    (profile, Filter { from, to, threads, ..Filter::default() })
}

#[test]
fn states_and_metrics_add_up() {
    for (profile, filter) in (0..40).map(random_case) {
        let selection = select(&profile, &filter);
        let (times, range) = (selection.times(), selection.range());
        let threads = if filter.threads.is_empty() { 5 } else { filter.threads.len() as u64 };
        assert_eq!(times.total(), threads * (range.end - range.start));
        for (metric, time) in [
            (Metric::Wall, times.total()),
            (
                Metric::Blocked,
                times.total() - times[ThreadActivity::Running] - times[ThreadActivity::Preempted],
            ),
            (Metric::Synchronization, times[ThreadActivity::Synchronization]),
            (Metric::Io, times[ThreadActivity::Io]),
            (Metric::Sleep, times[ThreadActivity::Sleep]),
            (Metric::Paging, times[ThreadActivity::Paging]),
            (Metric::Preempted, times[ThreadActivity::Preempted]),
        ] {
            let total = |filter: Filter| Selection::new(&profile, metric, &filter).unwrap().total;
            assert_eq!(total(filter.clone()), time, "{metric:?}");
            let pattern = vec!["update|held".to_owned()];
            let with = total(Filter { focus: pattern.clone(), ..filter.clone() });
            assert_eq!(
                with + total(Filter { ignore: pattern, ..filter.clone() }),
                time,
                "{metric:?}"
            );
        }
        let used: f64 = utilization(&selection, 7)
            .iter()
            .map(|it| it.target * (it.end - it.start) as f64)
            .sum();
        assert_eq!(used.round() as u64, times[ThreadActivity::Running]);
    }
}

#[test]
fn no_gain_exceeds_a_half_and_the_verdict_is_the_top_row() {
    for (profile, filter) in (0..100).map(random_case) {
        let report = views::what_if(&select(&profile, &filter), ALL);
        let cells = |key| {
            (0..report.tables[0].rows)
                .map(|row| report.tables[0].column(key).unwrap().cell(row))
                .collect::<Vec<_>>()
        };
        let gain = |it| if let Cell::Percent(gain) = it { gain } else { f64::NAN };
        let gains = Vec::from_iter(cells("gain_percent").into_iter().map(gain));
        assert!(
            gains.is_sorted_by(|a, b| a >= b) && gains.iter().all(|it| (0.0..50.5).contains(it)),
            "{gains:?}"
        );
        if let Some(function) = report.bottleneck.as_ref().unwrap()["function"].as_str() {
            assert_eq!(cells("function")[0], function.into());
        }
    }
}

#[test]
fn the_critical_path_covers_the_range_and_holds_no_wait_that_a_thread_ended() {
    for (profile, filter) in (0..40).map(random_case) {
        let selection = select(&profile, &filter);
        let mut reached = selection.range().end;
        for segment in CriticalPath::of(&selection) {
            let interval = segment.interval;
            assert!(interval.start < interval.end && interval.end == reached, "{segment:?}");
            assert_eq!(
                profile.schedule.lane(segment.thread).at(interval.start).unwrap().activity,
                interval.activity
            );
            assert!(
                interval.waker.is_none_or(|id| profile.schedule.waker(id).thread().is_none()),
                "{segment:?}"
            );
            reached = interval.start;
        }
        assert_eq!(reached, selection.range().start);
    }
}

#[test]
fn the_indexes_agree_with_a_scan() {
    for (seed, (profile, filter)) in (0..20).map(random_case).enumerate() {
        let selection = select(&profile, &Filter { threads: vec![], ..filter });
        let (cores, edges) = (
            CpuLanes::new(&crate::whole(&profile)),
            slice_edges(&selection.range(), 1 + seed * seed),
        );
        let periods = || edges.windows(2).map(|it| it[0]..it[1]);
        let scan = |lane: &perftap_report::model::Lane, period: &std::ops::Range<u64>| {
            let all = lane.intervals(&(0..u64::MAX));
            all.filter(|it| it.start < period.end && it.end > period.start)
                .map(|it| it.clipped(period))
                .collect::<Vec<_>>()
        };
        for (_, lane) in selection.lanes() {
            for (period, times) in periods().zip(lane.slices(&edges)) {
                let found = scan(lane, &period);
                assert_eq!(lane.intervals(&period).len(), found.len());
                for activity in ThreadActivity::ALL {
                    assert_eq!(
                        times[activity],
                        found
                            .iter()
                            .filter(|it| it.activity == activity)
                            .map(|it| it.length())
                            .sum::<u64>()
                    );
                }
            }
        }
        for cpu in cores.cpus() {
            for (period, slice) in periods().zip(cores.slices(cpu, &edges)) {
                let runs: Vec<_> = selection
                    .lanes()
                    .flat_map(|it| scan(it.1, &period))
                    .filter(|it| it.cpu() == Some(cpu))
                    .collect();
                assert_eq!(cores.runs(cpu, &period).len(), runs.len());
                assert_eq!(
                    (slice.busy, slice.thread.is_none()),
                    (runs.iter().map(|it| it.length()).sum::<u64>(), runs.is_empty())
                );
            }
        }
    }
}
