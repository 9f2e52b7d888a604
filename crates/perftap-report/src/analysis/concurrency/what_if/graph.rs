//! The wait-for graph in time: each thread's steps, which either take time of their own or end when
//! another thread gets somewhere.

use std::ops::Range;

use perftap_format::{Nanos, ResourceId, ThreadId};
use rustc_hash::FxHashMap;

use super::CostKind;
use super::holds::{HolderRole, Holds};
use super::timelines::{Timeline, Timelines};
use super::wait_roles::{WaitRole, WaitRoles};
use crate::model::{FunctionKey, Interval, OwnPaths, Schedule, ThreadActivity, WaitReason};
use crate::names::starts_with_any;

/// A shorter run has too few samples of its own, and shares those of the runs like it.
const MIN_SAMPLED_RUN: Nanos = 3_000_000;
const OPENMP_RUNTIMES: [&str; 3] = ["libgomp", "libomp", "libiomp"];

/// What a thread spends time on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cause {
    pub(super) kind: CostKind,
    pub(super) leaf_stack: Option<u32>,
    pub(super) resource: Option<ResourceId>,
    /// The function that holds a contended lock meanwhile.
    pub(super) holder: Option<FunctionKey>,
}

/// What a step's time goes to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    One(Cause),
    /// The short runs that follow a wait at this leaf stack, under this holder's lock or none.
    ShortRuns(Option<u32>, Option<FunctionKey>),
    /// All that is done under this holder's lock.
    HoldsOf(FunctionKey),
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// An index into [`Graph::labels`].
    Spend(u32),
    Follow {
        waker: ThreadId,
        is_barrier: bool,
    },
    Unfinished,
    /// It busy-waits for more work, and so follows the thread that has some.
    Spin,
    Unobserved,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) start: Nanos,
    pub(super) end: Nanos,
    pub(super) action: Action,
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) steps: Vec<Vec<Step>>,
    /// The causes of each label, with shares that add up to 1.
    pub(super) labels: Vec<Vec<(Cause, f64)>>,
    /// Each thread's time that is surely the program's work: on a CPU, in I/O, or holding others up.
    pub(super) work: Vec<f64>,
    /// Whether each thread runs the program's own code, and not only a runtime's or a library's.
    pub(super) has_own_code: Vec<bool>,
    /// The time that threads have spent themselves on each label.
    pub(super) spent: Vec<f64>,
    /// The CPU time of all [`Action::Spin`] steps, which a faster run could use.
    pub(super) spinning: f64,
}

struct Builder<'a, 'p> {
    graph: Graph,
    holds: &'a Holds,
    paths: &'a mut OwnPaths<'p>,
    ids: FxHashMap<Label, u32>,
    /// The number of samples of each label and leaf stack.
    samples: FxHashMap<(u32, u32), u32>,
}

/// The thread whose steps are being added.
struct Cursor<'a> {
    thread: ThreadId,
    timeline: &'a Timeline,
    /// The first of its holds that has not ended.
    hold: usize,
    last_wait: Option<u32>,
}

impl Graph {
    pub(super) fn new(
        schedule: &Schedule,
        timelines: &Timelines,
        holds: &Holds,
        roles: &mut WaitRoles,
        paths: &mut OwnPaths,
    ) -> Self {
        let count = timelines.threads.len();
        let graph = Self {
            steps: vec![Vec::new(); count],
            work: vec![0.0; count],
            has_own_code: vec![false; count],
            ..Self::default()
        };
        let (ids, samples) = Default::default();
        let mut builder = Builder { graph, holds, paths, ids, samples };
        for (thread, timeline) in timelines.iter() {
            let waits = timeline.intervals.iter().filter_map(|it| it.wait());
            let mut stacks = waits
                .map(|it| schedule.wait(it).stack.leaf_stack)
                .chain(timeline.samples.iter().map(|it| it.1));
            builder.graph.has_own_code[thread.index()] =
                stacks.any(|it| !builder.paths.of(it).is_empty());
            let mut cursor = Cursor { thread, timeline, hold: 0, last_wait: None };
            for interval in &timeline.intervals {
                builder.add(&mut cursor, interval, schedule, roles);
            }
        }
        builder.finish()
    }
}

impl Builder<'_, '_> {
    fn add(
        &mut self,
        at: &mut Cursor,
        interval: &Interval,
        schedule: &Schedule,
        roles: &mut WaitRoles,
    ) {
        let (thread, period) = (at.thread, interval.start..interval.end);
        let bare = |kind| Cause { kind, leaf_stack: None, resource: None, holder: None };
        let wait = match (interval.activity, interval.wait()) {
            (ThreadActivity::Running, _) => return self.add_run(at, period),
            (ThreadActivity::Preempted, _) => {
                return self.add_fixed(at, period, bare(CostKind::Core), 0.0);
            }
            (_, None) => return self.push(thread, period, Action::Unobserved),
            (_, Some(wait)) => schedule.wait(wait),
        };
        at.last_wait = Some(wait.stack.leaf_stack);
        match roles.of(thread, interval, wait, self.paths) {
            WaitRole::Follows(waker) => {
                let is_barrier = wait.reason == WaitReason::Barrier;
                self.push(thread, period, Action::Follow { waker, is_barrier })
            }
            WaitRole::Unfinished => self.push(thread, period, Action::Unfinished),
            WaitRole::LockWait(release) => {
                let holder = self.holds.released_at(release).map(|it| Label::HoldsOf(it.function));
                let label = self.label(holder.unwrap_or(Label::One(bare(CostKind::Idle))));
                self.push(thread, period, Action::Spend(label))
            }
            WaitRole::Fixed(kind, weight) => {
                let cause =
                    Cause { leaf_stack: at.last_wait, resource: wait.resource, ..bare(kind) };
                self.add_fixed(at, period, cause, weight)
            }
        }
    }

    fn add_fixed(&mut self, at: &mut Cursor, mut period: Range<Nanos>, cause: Cause, weight: f64) {
        while !period.is_empty() {
            let (part, holder) = self.next_part(at, &mut period, cause.leaf_stack);
            let weight =
                if holder.is_some() && cause.kind != CostKind::Core { 1.0 } else { weight };
            self.spend(at.thread, part, Label::One(Cause { holder, ..cause }), weight);
        }
    }

    fn add_run(&mut self, at: &mut Cursor, mut period: Range<Nanos>) {
        while !period.is_empty() {
            let (part, holder) = self.next_part(at, &mut period, None);
            let (samples, length) = (at.timeline.samples_in(&part), part.end - part.start);
            if length < MIN_SAMPLED_RUN || samples.is_empty() {
                let label =
                    self.spend(at.thread, part, Label::ShortRuns(at.last_wait, holder), 1.0);
                samples.iter().for_each(|it| *self.samples.entry((label, it.1)).or_default() += 1);
                continue;
            }
            let edge = |index: usize| part.start + length / samples.len() as u64 * index as u64;
            for (index, &(_, leaf_stack)) in samples.iter().enumerate() {
                let end = if index + 1 == samples.len() { part.end } else { edge(index + 1) };
                if self.is_spinning(leaf_stack) {
                    self.graph.spinning += (end - edge(index)) as f64;
                    self.push(at.thread, edge(index)..end, Action::Spin);
                } else {
                    let cause = self.running(Some(leaf_stack), holder);
                    self.spend(at.thread, edge(index)..end, Label::One(cause), 1.0);
                }
            }
        }
    }

    /// An OpenMP worker that is in no function of the program is between two parallel regions.
    fn is_spinning(&mut self, leaf_stack: u32) -> bool {
        let module = self.paths.leaf(leaf_stack).and_then(|it| self.paths.code().module_of(it));
        module.is_some_and(|it| starts_with_any(&it.name, &OPENMP_RUNTIMES))
            && self.paths.of(leaf_stack).is_empty()
    }

    fn running(&self, leaf_stack: Option<u32>, holder: Option<FunctionKey>) -> Cause {
        Cause { kind: CostKind::Cpu, leaf_stack, resource: None, holder }
    }

    /// Takes the start of a period off it, up to where a hold begins or ends.
    fn next_part(
        &mut self,
        at: &mut Cursor,
        period: &mut Range<Nanos>,
        leaf_stack: Option<u32>,
    ) -> (Range<Nanos>, Option<FunctionKey>) {
        let holds = &self.holds.of_thread[at.thread.index()];
        at.hold += holds[at.hold..].iter().take_while(|it| it.period.end <= period.start).count();
        let (end, holder) = match holds.get(at.hold) {
            Some(hold) if hold.period.start > period.start => (hold.period.start, None),
            Some(hold) => {
                // It may have released the lock when nobody waited, and taken it again.
                let mut is_elsewhere =
                    |function| leaf_stack.is_some_and(|it| !self.paths.of(it).has(function));
                let holder = self.holds.holder(hold);
                let holder = holder
                    .filter(|it| !(it.role == HolderRole::Holds && is_elsewhere(it.function)));
                (hold.period.end, holder.map(|it| it.function))
            }
            None => (period.end, None),
        };
        let part = period.start..end.min(period.end);
        period.start = part.end;
        (part, holder)
    }

    fn spend(&mut self, thread: ThreadId, period: Range<Nanos>, label: Label, weight: f64) -> u32 {
        let (label, length) = (self.label(label), (period.end - period.start) as f64);
        self.graph.work[thread.index()] += length * weight;
        self.graph.spent[label as usize] += length;
        self.push(thread, period, Action::Spend(label));
        label
    }

    fn push(&mut self, thread: ThreadId, Range { start, end }: Range<Nanos>, action: Action) {
        self.graph.steps[thread.index()].push(Step { start, end, action });
    }

    fn label(&mut self, label: Label) -> u32 {
        *self.ids.entry(label).or_insert_with(|| {
            self.graph.spent.push(0.0);
            self.graph.spent.len() as u32 - 1
        })
    }

    fn finish(mut self) -> Graph {
        let mut keys = Vec::from_iter(std::mem::take(&mut self.ids));
        keys.sort_unstable_by_key(|it| it.1);
        let mut labels = vec![Vec::new(); keys.len()];
        let mut samples = Vec::from_iter(std::mem::take(&mut self.samples));
        samples.sort_unstable();
        for ((label, leaf_stack), count) in samples {
            let Label::ShortRuns(_, holder) = keys[label as usize].0 else { continue };
            labels[label as usize].push((self.running(Some(leaf_stack), holder), count.into()));
        }
        let mut held = FxHashMap::<_, Vec<_>>::default();
        for ((&(key, _), causes), &spent) in keys.iter().zip(&mut labels).zip(&self.graph.spent) {
            match key {
                Label::One(cause) => causes.push((cause, 1.0)),
                Label::ShortRuns(wait, holder) if causes.is_empty() => causes.push((
                    Cause { kind: CostKind::Cpu, leaf_stack: wait, resource: None, holder },
                    1.0,
                )),
                _ => {}
            }
            normalize(causes);
            for &(cause, share) in causes.iter().filter(|it| it.0.holder.is_some()) {
                held.entry(cause.holder).or_default().push((cause, share * spent));
            }
        }
        for (&(key, _), causes) in keys.iter().zip(&mut labels) {
            if let Label::HoldsOf(holder) = key {
                *causes = held.remove(&Some(holder)).unwrap_or_default();
                normalize(causes);
            }
        }
        Graph { labels, ..self.graph }
    }
}

fn normalize(causes: &mut [(Cause, f64)]) {
    let sum = causes.iter().map(|it| it.1).sum::<f64>().max(1.0);
    causes.iter_mut().for_each(|it| it.1 /= sum);
}
