//! Finds code that often runs alone, while threads that work in parallel at other times wait.

use std::cell::OnceCell;
use std::ops::Range;

use perftap_format::{Nanos, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::BottleneckKind;
use super::siblings::{ForkEvidence, finished_siblings, holds_up_next_job, woken_by};
use crate::analysis::concurrency::{DurationStats, ranked, slice_edges};
use crate::display::units::percent;
use crate::model::{FunctionKey, OwnPath, OwnPaths, ThreadActivity, WaitReason};
use crate::{Profile, Selection};

/// The number of moments at which the threads are examined.
const MOMENTS: usize = 1000;
const MIN_ALONE_PERCENT: f64 = 20.0;
const MIN_PARALLEL_PERCENT: f64 = 2.0;
/// A thread has phases if it spends at least one part in this many outside the function.
const MAX_PHASE_RATIO: usize = 12;
/// A thread that runs for less than its lifetime and the busiest one's time, divided by this, is a helper.
const HELPER_DIVISOR: u64 = 50;
/// A barrier counts if the waits at it take the selected time divided by this.
const BARRIER_DIVISOR: u64 = 200;
/// A runnable thread is in the code of its next sample, if that comes this soon and before it blocks.
const MAX_SAMPLE_DELAY: Nanos = 20_000_000;
/// At most this many of the threads that work at a moment are compared.
const MAX_COMPARED: usize = 16;
/// How many moments are searched for a common start.
const MAX_PROBES: usize = 20;

pub(super) struct Imbalance {
    /// Serial or uneven.
    pub(super) kind: BottleneckKind,
    /// The thread that is alone, unless several take turns at that.
    pub(super) thread: Option<ThreadId>,
    pub(super) alone_percent: f64,
    pub(super) function: FunctionKey,
}

/// The threads that work at one time, with their stacks if those are known.
struct Moment<'p> {
    time: Nanos,
    working: Vec<(ThreadId, Option<OwnPath<'p>>)>,
    /// Whether another one runs, but in no function of the program, as OpenMP's do while they wait.
    has_spinner: bool,
}

/// What runs the parts of a job.
#[derive(Clone, Copy)]
pub(super) enum WorkerKind {
    Threads,
    /// That threads began to run goroutines together does not show that those are parts of one job.
    /// That their creator waits for them does.
    Goroutines {
        is_awaited: bool,
    },
}

/// A function that often runs alone.
struct LoneFunction<'a, 'p> {
    selection: &'a Selection<'p>,
    workers: &'a [ThreadId],
    moments: &'a [Moment<'p>],
    function: FunctionKey,
    /// The moments at which it does, each with its thread.
    alone: Vec<(&'a Moment<'p>, ThreadId)>,
    /// The most common of those threads.
    lead: ThreadId,
    /// The thread and the time of each of the function's samples, sorted.
    samples: OnceCell<Vec<(ThreadId, Nanos)>>,
}

/// `function` defaults to the one that most often runs alone. `threads` are sorted.
pub(super) fn imbalance(
    selection: &Selection,
    threads: &[ThreadId],
    function: Option<FunctionKey>,
    tasks: WorkerKind,
) -> Option<Imbalance> {
    let workers = &workers(selection, threads);
    let moments = &moments(selection, workers);
    let alone = moments.iter().filter_map(|it| match &it.working[..] {
        [(thread, Some(path))] => Some((it, *thread, path)),
        _ => None,
    });
    let function = function
        .or_else(|| most_common(alone.clone().filter_map(|it| it.2.innermost())).map(|it| it.0))?;
    // After a run's last sample its stack is unknown.
    let scale = moments.iter().filter(|it| it.working.len() == 1).count() as f64
        / alone.clone().count().max(1) as f64;
    let alone = Vec::from_iter(alone.filter(|it| it.2.has(function)).map(|it| (it.0, it.1)));
    let share = percent(alone.len() as u64, moments.len() as u64);
    let (lead, count) =
        most_common(alone.iter().map(|it| it.1)).filter(|_| share >= MIN_ALONE_PERCENT)?;
    let thread = Some(lead).filter(|_| count * 10 >= alone.len() * 7);
    let samples = OnceCell::new();
    let solo = LoneFunction { selection, workers, moments, function, alone, lead, samples };
    let kind = solo.kind(tasks, thread.is_some())?;
    let is_told = kind == BottleneckKind::SerialPhase
        || !matches!(tasks, WorkerKind::Goroutines { is_awaited: false });
    is_told.then_some(Imbalance { kind, thread, alone_percent: share * scale, function })
}

impl<'p> LoneFunction<'_, 'p> {
    fn kind(&self, tasks: WorkerKind, has_one_lead: bool) -> Option<BottleneckKind> {
        let function = self.function;
        let has_siblings = match tasks {
            // They need not run the same code, if one `go` statement has started them.
            WorkerKind::Goroutines { is_awaited: true } => {
                self.is_often(|it| it.has_same_entry(function))
            }
            _ => false,
        };
        // A stage of a pipeline may run a little of the others' code, on a runtime's thread.
        let elsewhere = self.paths_of(true).filter(|it| !it.has(function)).count();
        // Without wakers, no other evidence of phases will follow.
        let has_phases = has_one_lead
            && (elsewhere * MAX_PHASE_RATIO >= self.paths_of(true).count()
                || !self.selection.profile.schedule.has_wakers());
        if has_siblings || self.is_often(|it| it.has_pair(&|_, path| path.has(function))) {
            self.is_one_job(tasks).then_some(BottleneckKind::UnevenWork)
        } else if has_phases && takes_part(self.paths_of(true), self.paths_of(false), function) {
            // OpenMP's master thread has another entry function than its workers, and a leader's turn
            // lies between two barriers.
            let is_peer = self.entry(true) == self.entry(false) && self.barriers() < 2;
            Some(if is_peer { BottleneckKind::UnevenWork } else { BottleneckKind::SerialPhase })
        } else if self.is_often(|it| it.has_pair(&|_, _| true))
            && alternates(self.moments, function)
            || has_one_lead
                && self.is_often(|it| it.is_parallel_without(self.lead))
                && !self.has_sibling_runs()
        {
            Some(BottleneckKind::SerialPhase)
        } else {
            // The workers may share one CPU, or run different functions. So may a pipeline's stages.
            let is_shared = self.is_frequent(self.paths_of(false).filter(|it| it.has(function)));
            let is_uneven = is_shared
                && self.is_forked(ForkEvidence::ByOneThread, |it| self.has_run(it))
                || self.has_sibling_runs()
                || self.barriers() > 0 && self.is_forked(ForkEvidence::AtOneTime, |_| true);
            is_uneven.then_some(BottleneckKind::UnevenWork)
        }
    }

    /// Whether one thread has started it together with other work, which is done.
    fn has_sibling_runs(&self) -> bool {
        self.is_forked(ForkEvidence::ByOneThread, |(thread, period)| {
            let first = self.moments.partition_point(|it| it.time < period.start);
            let mut during = self.moments[first..].iter().take_while(|it| it.time < period.end);
            during.any(|it| {
                it.working.len() > 1 && it.working.iter().any(|it| it.0 == thread && it.1.is_some())
            })
        })
    }

    fn is_one_job(&self, tasks: WorkerKind) -> bool {
        match tasks {
            // A function that starts a goroutine for each request waits too, but at times none works.
            WorkerKind::Goroutines { .. } => {
                !self.is_often(|it| it.working.is_empty() && !it.has_spinner)
            }
            WorkerKind::Threads => {
                let is_forked = |start| self.is_forked(start, |it| self.has_run(it));
                let (profile, workers) = (self.selection.profile, self.workers);
                let is_joined = |time, thread| {
                    let woken = woken_by(profile, workers, thread, time);
                    holds_up_next_job(profile, workers, thread, time)
                        || woken.into_iter().any(|it| self.has_run(it))
                };
                is_forked(ForkEvidence::AtOneTime)
                    || is_forked(ForkEvidence::ByOneThread)
                    || self.overlaps()
                        && self.mostly(|moment, thread| is_joined(moment.time, thread))
            }
        }
    }

    /// Whether two threads are on CPUs in the function at once, and not only by the guess from their next
    /// samples. Workers that take one client's jobs in turn never are.
    fn overlaps(&self) -> bool {
        const CLOSE: Nanos = 2_000_000;
        self.is_often(|Moment { time, working, .. }| {
            let [before, after] = [time.saturating_sub(CLOSE)..*time, *time..time + CLOSE];
            let runs = |thread| {
                self.has_run((thread, before.clone())) && self.has_run((thread, after.clone()))
            };
            working.iter().filter(|it| runs(it.0)).count() > 1
        })
    }

    fn is_frequent<T>(&self, occurrences: impl Iterator<Item = T>) -> bool {
        percent(occurrences.count() as u64, self.moments.len() as u64) >= MIN_PARALLEL_PERCENT
    }

    fn is_often(&self, test: impl Fn(&Moment) -> bool) -> bool {
        self.is_frequent(self.moments.iter().filter(|it| test(it)))
    }

    /// Whether the thread that is alone mostly has a finished sibling whose run passes the test.
    fn is_forked(
        &self,
        start: ForkEvidence,
        test: impl Fn((ThreadId, Range<Nanos>)) -> bool,
    ) -> bool {
        let profile = self.selection.profile;
        self.mostly(|moment, thread| {
            let siblings = finished_siblings(profile, self.workers, thread, moment.time, start);
            start == ForkEvidence::AtOneTime && moment.has_spinner
                || siblings.into_iter().any(&test)
        })
    }

    /// Whether most of the moments at which a thread is alone pass a test.
    fn mostly(&self, test: impl Fn(&Moment, ThreadId) -> bool) -> bool {
        let probes = self.alone.iter().step_by(self.alone.len().div_ceil(MAX_PROBES));
        probes.clone().filter(|it| test(it.0, it.1)).count() * 2 > probes.len()
    }

    /// Whether a thread has a sample of the function in a period.
    fn has_run(&self, (thread, period): (ThreadId, Range<Nanos>)) -> bool {
        let samples = self.samples.get_or_init(|| samples_in(self.selection, self.function));
        let next = samples.get(samples.partition_point(|&it| it < (thread, period.start)));
        next.is_some_and(|&it| it < (thread, period.end))
    }

    /// The stacks of the leading thread, or of the others.
    fn paths_of(&self, is_lead: bool) -> impl Iterator<Item = &OwnPath<'p>> + Clone {
        let all = self.moments.iter().flat_map(|it| &it.working);
        all.filter(move |it| (it.0 == self.lead) == is_lead).filter_map(|it| it.1.as_ref())
    }

    fn entry(&self, is_lead: bool) -> Option<FunctionKey> {
        most_common(self.paths_of(is_lead).filter_map(|it| it.functions().next())).map(|it| it.0)
    }

    /// The most call sites at which one thread waits at a barrier. A compiler may copy one call into
    /// branches that different threads take.
    fn barriers(&self) -> usize {
        // A runtime's brief safepoints are barriers too.
        let range = self.selection.range();
        let read_time = (range.end - range.start) as f64 * self.selection.read_share();
        let min_time = read_time as u64 / BARRIER_DIVISOR;
        let barriers = self.selection.waits_by(|it, wait| {
            (wait.reason == WaitReason::Barrier).then_some((it.thread, wait.stack.leaf_stack))
        });
        let mut paths = OwnPaths::new(self.selection.profile);
        let mut sites = FxHashMap::<_, FxHashSet<_>>::default();
        for ((thread, stack), _) in barriers.into_iter().filter(|it| it.1.time >= min_time) {
            let call = paths.of(stack).sites().last().map(|it| (it.function, it.address));
            sites.entry(thread).or_default().insert(call);
        }
        sites.values().map(FxHashSet::len).max().unwrap_or(0)
    }
}

fn samples_in(selection: &Selection, function: FunctionKey) -> Vec<(ThreadId, Nanos)> {
    let (mut paths, mut samples) = (OwnPaths::new(selection.profile), Vec::new());
    for period in selection.sampled_periods() {
        selection.profile.samples.for_each_in(period, |time, thread, leaf_stack, _| {
            samples.extend(paths.of(leaf_stack).has(function).then_some((thread, time)));
        });
    }
    samples.sort_unstable();
    samples
}

fn most_common<K: Copy + Ord + std::hash::Hash>(
    keys: impl Iterator<Item = K>,
) -> Option<(K, usize)> {
    ranked(keys.map(|it| (it, DurationStats::of(1)))).first().map(|it| (it.0, it.1.count as usize))
}

/// The workers of a parallel phase may live only that long.
fn workers(selection: &Selection, threads: &[ThreadId]) -> Vec<ThreadId> {
    let lane = |it: &ThreadId| selection.profile.schedule.lane(*it);
    let running = |it: &ThreadId| lane(it).times(&selection.range())[ThreadActivity::Running];
    let most = threads.iter().map(running).max().unwrap_or(0);
    let lifetime = |it: &ThreadId| lane(it).lifetime().end - lane(it).lifetime().start;
    threads
        .iter()
        .copied()
        .filter(|it| running(it) > most.min(lifetime(it)) / HELPER_DIVISOR)
        .collect()
}

fn moments<'p>(selection: &Selection<'p>, workers: &[ThreadId]) -> Vec<Moment<'p>> {
    let periods = selection.sampled_periods();
    let all: Nanos = periods.iter().map(|it| it.end - it.start).sum();
    let of_period = |it: Range<Nanos>| {
        let count = (it.end - it.start) as f64 / all.max(1) as f64 * MOMENTS as f64;
        moments_in(selection.profile, workers, it, (count as usize).max(1))
    };
    periods.into_iter().flat_map(of_period).collect()
}

fn moments_in<'p>(
    profile: &'p Profile,
    workers: &[ThreadId],
    range: Range<Nanos>,
    count: usize,
) -> Vec<Moment<'p>> {
    // Evenly spaced moments would fall into step with periodic work.
    let jitter = |index: usize| (index as f64 * (5f64.sqrt() - 1.0) / 2.0).fract();
    let edges = slice_edges(&range, count);
    let time = |(index, &[start, end]): (_, &[Nanos; 2])| {
        start + ((end - start) as f64 * jitter(index)) as u64
    };
    let times = Vec::from_iter(edges.array_windows().enumerate().map(time));
    // The first sample of each thread after each moment.
    let mut samples = FxHashMap::<_, (Nanos, u32)>::default();
    profile.samples.for_each_in(range, |time, thread, leaf_stack, _| {
        let next = times.partition_point(|&it| it <= time);
        let earlier = (0..next).rev().take_while(|&it| time - times[it] < MAX_SAMPLE_DELAY);
        for index in earlier.take_while(|_| workers.binary_search(&thread).is_ok()) {
            let known = samples.entry((thread, index)).or_insert((time, leaf_stack));
            if known.0 < time {
                break;
            }
            *known = (time, leaf_stack);
        }
    });
    let (mut paths, mut is_seen) = (OwnPaths::new(profile), vec![false; count]);
    let mut moments = Vec::from_iter(times.iter().map(|&time| Moment {
        time,
        working: Vec::new(),
        has_spinner: false,
    }));
    for &thread in workers {
        let lane = profile.schedule.lane(thread);
        let [first, end] = [lane.lifetime().start, lane.lifetime().end]
            .map(|time| times.partition_point(|&it| it < time));
        for (index, activity) in
            (first..end).filter_map(|it| Some((it, lane.at(times[it])?.activity)))
        {
            is_seen[index] |= activity < ThreadActivity::Paused;
            let is_of_this_run =
                |it: &&(Nanos, u32)| lane.times(&(times[index]..it.0)).blocked() == 0;
            let path =
                samples.get(&(thread, index)).filter(is_of_this_run).map(|it| paths.of(it.1));
            match (activity.is_runnable(), path.as_ref().is_some_and(OwnPath::is_empty)) {
                (true, false) => moments[index].working.push((thread, path)),
                (true, true) => moments[index].has_spinner = true,
                (false, _) => {}
            }
        }
    }
    moments.into_iter().zip(is_seen).filter(|it| it.1).map(|it| it.0).collect()
}

impl Moment<'_> {
    /// Whether the thread that runs a function has begun in the same code as another.
    fn has_same_entry(&self, function: FunctionKey) -> bool {
        let paths = self.working.iter().filter_map(|it| it.1.as_ref());
        let entry = |path: &OwnPath| path.functions().next();
        let own = paths.clone().find(|it| it.has(function));
        own.is_some_and(|own| paths.filter(|it| entry(it) == entry(own)).count() > 1)
    }

    /// A pipeline's slowest stage never waits for the others.
    fn is_parallel_without(&self, thread: ThreadId) -> bool {
        let known = self.working.iter().filter(|it| it.1.is_some());
        known.count() > 1 && self.working.iter().all(|it| it.0 != thread)
    }

    /// Whether a thread that passes the test runs the same code as another.
    fn has_pair(&self, test: &dyn Fn(ThreadId, &OwnPath) -> bool) -> bool {
        let known = self.working.iter().filter_map(|it| Some((it.0, it.1.as_ref()?)));
        let mut tested = known.clone().filter(|it| test(it.0, it.1)).take(MAX_COMPARED);
        tested
            .any(|a| known.clone().take(MAX_COMPARED).any(|b| a.0 != b.0 && is_same_code(a.1, b.1)))
    }
}

/// Two stages may share a helper, so the callers have to match too, unless one is a thread's entry.
fn is_same_code(a: &OwnPath, b: &OwnPath) -> bool {
    let caller = |it: &OwnPath| it.functions().rev().nth(1).filter(|_| it.len() > 2);
    a.innermost() == b.innermost() && caller(a).zip(caller(b)).is_none_or(|(a, b)| a == b)
}

/// Whether a thread also runs most of the others' code, while they do not run its `function`. On a busy
/// machine they may never do so at the same time.
fn takes_part<'a, 'p: 'a>(
    own: impl Iterator<Item = &'a OwnPath<'p>>,
    others: impl Iterator<Item = &'a OwnPath<'p>> + Clone,
    function: FunctionKey,
) -> bool {
    let own = FxHashMap::from_iter(own.map(|it| (it.innermost(), it)));
    let shared = others
        .clone()
        .filter(|it| own.get(&it.innermost()).is_some_and(|own| is_same_code(own, it)));
    let count = others.clone().count();
    shared.count() * 2 > count && others.filter(|it| it.has(function)).count() * 10 < count
}

/// Whether the parallel work stops for a function. A producer that goes on beside its consumers is a stage
/// of a pipeline, and no serial phase.
fn alternates(moments: &[Moment], function: FunctionKey) -> bool {
    let parallel = moments.iter().filter(|it| it.has_pair(&|_, _| true));
    let lacks_it = |it: &&Moment| {
        it.working.iter().all(|it| !it.1.as_ref().is_some_and(|it| it.has(function)))
    };
    parallel.clone().filter(lacks_it).count() * 4 > parallel.count()
}
