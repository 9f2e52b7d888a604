//! The threads, functions and waits on the critical path.

use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::{Detail, WaitKey, report, top};
use crate::analysis::concurrency::{CriticalPath, DurationStats, Segment, ranked};
use crate::display::units;
use crate::model::{FunctionKey, PseudoFrame, ThreadActivity, Times};
use crate::report::{Hyperlink, IgnoredFilters, Rows};
use crate::{Cell, Metric, Report, Selection};

/// The sums over a path.
struct Sums {
    threads: Vec<Times>,
    /// For each wait: its own time on the path, and the time it spent blocked on the path's thread.
    waits: Vec<[DurationStats; 2]>,
    /// Each thread's samples that the path has not yet passed, in time order.
    samples: Vec<Vec<(Nanos, u32)>>,
    /// The number of samples on the path, by thread and leaf stack.
    hits: FxHashMap<(ThreadId, u32), u64>,
}

impl Sums {
    fn of(selection: &Selection) -> Self {
        let profile = selection.profile;
        let mut sums = Self {
            threads: vec![Times::default(); profile.threads.len()],
            waits: vec![Default::default(); profile.schedule.waits.len()],
            samples: vec![Vec::new(); profile.threads.len()],
            hits: FxHashMap::default(),
        };
        profile.samples.for_each_in(selection.range(), |time, thread, leaf_stack, _| {
            sums.samples[thread.index()].push((time, leaf_stack))
        });
        sums.samples.iter_mut().for_each(|samples| samples.sort_unstable());
        CriticalPath::of(selection).for_each(|segment| sums.add(segment));
        sums
    }

    fn add(&mut self, Segment { thread, interval, blocked_wait }: Segment) {
        self.threads[thread.index()][interval.activity] += interval.length();
        for (role, wait) in [interval.wait(), blocked_wait].into_iter().enumerate() {
            if let Some(wait) = wait {
                self.waits[wait.index()][role].add(DurationStats::of(interval.length()));
            }
        }
        while let Some((time, leaf_stack)) =
            self.samples[thread.index()].pop_if(|it| it.0 >= interval.start)
        {
            if time < interval.end && interval.activity == ThreadActivity::Running {
                *self.hits.entry((thread, leaf_stack)).or_default() += 1;
            }
        }
    }

    /// Distributes each thread's running time on the path over the functions sampled there.
    fn functions(&self, selection: &Selection) -> Vec<(FunctionKey, DurationStats)> {
        let mut hits: Vec<_> = self
            .hits
            .iter()
            .map(|(&(thread, leaf_stack), &count)| (thread, leaf_stack, count))
            .collect();
        hits.sort_unstable();
        let mut left: Vec<_> =
            self.threads.iter().map(|times| (times[ThreadActivity::Running], 0)).collect();
        hits.iter().for_each(|hit| left[hit.0.index()].1 += hit.2);
        let mut parts = Vec::new();
        for (thread, leaf_stack, count) in hits {
            let (time, samples) = &mut left[thread.index()];
            let part = (u128::from(*time) * u128::from(count) / u128::from(*samples)) as u64;
            (*time, *samples) = (*time - part, *samples - count);
            parts.extend(
                selection
                    .node_of(leaf_stack)
                    .map(|node| (selection.site(node).function, DurationStats::of(part))),
            );
        }
        parts.extend(
            left.iter()
                .filter(|it| it.0 > 0)
                .map(|it| (PseudoFrame::Unsampled.function(), DurationStats::of(it.0))),
        );
        ranked(parts)
    }
}

/// What the elapsed time depended on: the threads, functions and waits along the wake-ups that lead
/// to the end of the selected time range.
pub fn critical_path<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, sums) = (selection.profile, Sums::of(selection));
    let all: Times = sums.threads.iter().copied().sum();
    let share = move |time| Cell::percent(time, all.total());

    let mut threads: Vec<_> = (0..)
        .map(ThreadId)
        .zip(sums.threads.iter().copied())
        .filter(|it| it.1.total() > 0)
        .collect();
    threads.sort_by_key(|row| std::cmp::Reverse(row.1.total()));
    let title = format!("Threads on the critical path of {}", units::duration(all.total()));
    let title = top(&mut threads, &title, detail, |row| row.1.total());
    let threads = Rows::new(threads)
        .column("percent", "Share", move |row| share(row.1.total()))
        .column("time_ns", "Time", |row| Cell::Duration(row.1.total()))
        .times(detail, |row| row.1)
        .thread(profile, |row| row.0);
    let mut tables = vec![threads.table().titled("threads", title)];

    let mut functions = sums.functions(selection);
    let title = top(&mut functions, "Functions that ran on it", detail, |row| row.1.time);
    let functions = Rows::new(functions)
        .column("percent", "Share", move |row| share(row.1.time))
        .column("time_ns", "Time", |row| Cell::Duration(row.1.time))
        .function(&profile.code, |row| row.0)
        // The path leads through any thread.
        .row_links(|row| {
            Some(Hyperlink::function(row.0).ignoring(IgnoredFilters::OfStacksAndTasks))
        });
    tables.push(functions.table().titled("functions", title).by(Metric::Cpu));

    let titles =
        [("waits", "Waits on it, which no thread ended"), ("held_up", "Waits that it kept going")];
    for (role, (key, title)) in titles.into_iter().enumerate() {
        let waits =
            profile.schedule.waits.iter().zip(&sums.waits).filter(|it| it.1[role].count > 0);
        let mut rows = ranked(waits.map(|(wait, sums)| (WaitKey::of(wait), sums[role])));
        let title = top(&mut rows, title, detail, |row| row.1.time);
        let mut table = WaitKey::table(profile, rows, all.total()).titled(key, title);
        // The path splits waits into segments, so their count and maximum are meaningless.
        table.columns.retain(|column| !["waits", "longest_ns"].contains(&&*column.key));
        tables.push(table);
    }
    let mut report = report("critical-path", selection, tables);
    if all[ThreadActivity::Unknown] > 0 {
        report.advice.push(
            "Where wake-ups were not recorded, the path cannot leave the thread that waited."
                .into(),
        );
    }
    report
}
