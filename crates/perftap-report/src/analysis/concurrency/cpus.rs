//! What ran on each CPU.

use std::borrow::Cow;
use std::ops::Range;

use perftap_format::{Nanos, ThreadId};

use crate::Selection;
use crate::model::{CpuRuns, Schedule};

/// A period in which a thread ran on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Its start.
    pub start: Nanos,
    /// Its end, exclusive.
    pub end: Nanos,
    /// The thread.
    pub thread: ThreadId,
}

/// One CPU's activity in a slice of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CpuSlice {
    /// How long the targets ran on it.
    pub busy: Nanos,
    /// The thread that ran in the middle of the slice, or else one that ran near it.
    pub thread: Option<ThreadId>,
}

const BLOCK: usize = 32;

/// An index of a profile's runs by CPU, built by scanning every interval.
pub struct CpuLanes<'p> {
    schedule: &'p Schedule,
    cpus: Cow<'p, [CpuRuns]>,
}

impl<'p> CpuLanes<'p> {
    /// Indexes the selected threads. The index of all threads is kept with the profile.
    pub fn new(selection: &Selection<'p>) -> Self {
        let (schedule, scope) = (&selection.profile.schedule, &selection.scope);
        let index = || Self::index(schedule, schedule.threads().filter(|&it| scope.has_thread(it)));
        let cpus = match scope.has_all_threads() {
            true => schedule.cpus.get_or_init(index).into(),
            false => index().into(),
        };
        Self { schedule, cpus }
    }

    fn index(schedule: &Schedule, threads: impl Iterator<Item = ThreadId>) -> Vec<CpuRuns> {
        let mut runs: Vec<Vec<_>> = Vec::new();
        for thread in threads {
            for (index, interval) in (0..).zip(schedule.lane(thread).intervals(&(0..Nanos::MAX))) {
                if let Some(cpu) = interval.cpu().map(|cpu| cpu as usize) {
                    runs.resize_with(runs.len().max(cpu + 1), Vec::new);
                    runs[cpu].push((interval.start, interval.end, thread, index));
                }
            }
        }
        let cpu_runs = |mut runs: Vec<(Nanos, Nanos, ThreadId, u32)>| {
            runs.sort_unstable();
            let (mut cpu_runs, mut busy) = (CpuRuns::default(), 0);
            for block in runs.chunks(BLOCK) {
                cpu_runs.busy_before.push(busy);
                busy += block.iter().map(|run| run.1 - run.0).sum::<Nanos>();
            }
            cpu_runs.runs = runs.iter().map(|run| (run.2, run.3)).collect();
            cpu_runs
        };
        runs.into_iter().map(cpu_runs).collect()
    }

    /// The numbers of the CPUs on which a target ran.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&*self.cpus).filter(|(_, cpu_runs)| !cpu_runs.runs.is_empty()).map(|it| it.0)
    }

    fn run(&self, &(thread, index): &(ThreadId, u32)) -> Run {
        let interval = self.schedule.lane(thread).get(index as usize);
        Run { start: interval.start, end: interval.end, thread }
    }

    /// The runs on a CPU that overlap a period, unclipped. Found and counted by binary search.
    pub fn runs(
        &self,
        cpu: u32,
        period: &Range<Nanos>,
    ) -> impl ExactSizeIterator<Item = Run> + use<'_> {
        let runs = self.cpus.get(cpu as usize).map_or(&[][..], |cpu_runs| &cpu_runs.runs);
        let runs = &runs[..runs.partition_point(|run| self.run(run).start < period.end)];
        runs[runs.partition_point(|run| self.run(run).end <= period.start)..]
            .iter()
            .map(|run| self.run(run))
    }

    /// A CPU's activity between consecutive pairs of ascending timestamps. The cost is proportional
    /// to the number of timestamps.
    pub fn slices(&self, cpu: u32, timestamps: &[Nanos]) -> Vec<CpuSlice> {
        let busy: Vec<_> = timestamps.iter().map(|&time| self.busy_until(cpu, time)).collect();
        let slice = |(edges, busy): (&[Nanos], &[Nanos])| {
            let first = |start| self.runs(cpu, &(start..edges[1])).next().map(|run| run.thread);
            let thread = first(edges[0].midpoint(edges[1])).or_else(|| first(edges[0]));
            CpuSlice { busy: busy[1].saturating_sub(busy[0]), thread }
        };
        timestamps.windows(2).zip(busy.windows(2)).map(slice).collect()
    }

    fn busy_until(&self, cpu: u32, time: Nanos) -> Nanos {
        let Some(cpu_runs) = self.cpus.get(cpu as usize) else { return 0 };
        let begun = cpu_runs.runs.partition_point(|run| self.run(run).start < time);
        let Some(block) = begun.checked_sub(1).map(|last| last / BLOCK) else { return 0 };
        let runs = cpu_runs.runs[block * BLOCK..begun].iter().map(|run| self.run(run));
        cpu_runs.busy_before[block]
            + runs.map(|run| run.end.min(time).saturating_sub(run.start)).sum::<Nanos>()
    }
}
