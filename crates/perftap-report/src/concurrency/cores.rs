//! What ran on each core.

use std::ops::Range;

use perftap_format::{Nanos, ThreadId};

use crate::Profile;
use crate::model::Schedule;

/// A thread's stay on a core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Its start.
    pub start: Nanos,
    /// The first moment after it.
    pub end: Nanos,
    /// The thread.
    pub thread: ThreadId,
}

/// A core in a slice of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreSlice {
    /// How long the targets ran on it.
    pub busy: Nanos,
    /// The thread that ran in the middle of the slice, or else one that ran near it.
    pub thread: Option<ThreadId>,
}

const BLOCK: usize = 32;

/// The runs on one core.
#[derive(Default)]
pub(crate) struct Core {
    /// Each run's thread and its index in that thread's lane, in order of time.
    runs: Vec<(ThreadId, u32)>,
    /// The busy time before each `BLOCK` runs.
    busy_before: Vec<Nanos>,
}

/// An index of a profile's runs by core. It is made once, by reading every interval.
pub struct CoreLanes<'p> {
    schedule: &'p Schedule,
    cores: &'p [Core],
}

impl<'p> CoreLanes<'p> {
    /// Indexes a profile.
    pub fn new(profile: &'p Profile) -> Self {
        let schedule = &profile.schedule;
        Self { schedule, cores: schedule.cores.get_or_init(|| Self::index(schedule)) }
    }

    fn index(schedule: &Schedule) -> Vec<Core> {
        let mut runs: Vec<Vec<_>> = Vec::new();
        for thread in schedule.threads() {
            for (index, interval) in (0..).zip(schedule.lane(thread).intervals(&(0..Nanos::MAX))) {
                if let Some(cpu) = interval.cpu().map(|cpu| cpu as usize) {
                    runs.resize_with(runs.len().max(cpu + 1), Vec::new);
                    runs[cpu].push((interval.start, interval.end, thread, index));
                }
            }
        }
        let core = |mut runs: Vec<(Nanos, Nanos, ThreadId, u32)>| {
            runs.sort_unstable();
            let (mut core, mut busy) = (Core::default(), 0);
            for block in runs.chunks(BLOCK) {
                core.busy_before.push(busy);
                busy += block.iter().map(|run| run.1 - run.0).sum::<Nanos>();
            }
            core.runs = runs.iter().map(|run| (run.2, run.3)).collect();
            core
        };
        runs.into_iter().map(core).collect()
    }

    /// The numbers of the cores on which a target ran.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        (0..).zip(self.cores).filter(|(_, core)| !core.runs.is_empty()).map(|it| it.0)
    }

    fn run(&self, &(thread, index): &(ThreadId, u32)) -> Run {
        let interval = self.schedule.lane(thread).get(index as usize);
        Run { start: interval.start, end: interval.end, thread }
    }

    /// The runs on a core that overlap a period, whole. Finding and counting them takes no scan.
    pub fn runs(
        &self,
        cpu: u32,
        period: &Range<Nanos>,
    ) -> impl ExactSizeIterator<Item = Run> + use<'_> {
        let runs = self.cores.get(cpu as usize).map_or(&[][..], |core| &core.runs);
        let runs = &runs[..runs.partition_point(|run| self.run(run).start < period.end)];
        runs[runs.partition_point(|run| self.run(run).end <= period.start)..]
            .iter()
            .map(|run| self.run(run))
    }

    /// A core between each two of some ascending moments. The work grows with their number.
    pub fn slices(&self, cpu: u32, moments: &[Nanos]) -> Vec<CoreSlice> {
        let busy: Vec<_> = moments.iter().map(|&time| self.busy_until(cpu, time)).collect();
        let slice = |(edges, busy): (&[Nanos], &[Nanos])| {
            let first = |start| self.runs(cpu, &(start..edges[1])).next().map(|run| run.thread);
            let thread = first(edges[0].midpoint(edges[1])).or_else(|| first(edges[0]));
            CoreSlice { busy: busy[1].saturating_sub(busy[0]), thread }
        };
        moments.windows(2).zip(busy.windows(2)).map(slice).collect()
    }

    fn busy_until(&self, cpu: u32, time: Nanos) -> Nanos {
        let Some(core) = self.cores.get(cpu as usize) else { return 0 };
        let begun = core.runs.partition_point(|run| self.run(run).start < time);
        let Some(block) = begun.checked_sub(1).map(|last| last / BLOCK) else { return 0 };
        let runs = core.runs[block * BLOCK..begun].iter().map(|run| self.run(run));
        core.busy_before[block]
            + runs.map(|run| run.end.min(time).saturating_sub(run.start)).sum::<Nanos>()
    }
}
