//! What a program would gain if one function took half as long, by a replay of who waited for whom.
//!
//! docs/bottleneck.md describes the method and its limits.

mod changes;
mod functions;
mod graph;
mod groups;
mod holds;
mod ranking;
mod replay;
mod timelines;
mod wait_roles;

use perftap_format::{Nanos, ResourceId, ThreadId};
use rustc_hash::FxHashMap;

use self::changes::{Change, Changes, Demands};
use self::graph::{Action, Graph};
use self::groups::Groups;
pub(crate) use self::holds::HolderRole;
use self::holds::Holds;
use self::replay::{MAX_CHANGES, PerChange, Replay};
use self::timelines::Timelines;
use self::wait_roles::WaitRoles;
pub(super) use self::wait_roles::is_in_event_loop;
use super::goroutines::SlowConsumer;
use super::{DurationStats, Usage, ranked, utilization};
use crate::Selection;
use crate::model::{FunctionKey, OwnPaths, ParkReason, Schedule, Wait, WaitReason};

/// What a thread's time goes to, apart from following other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CostKind {
    Cpu,
    Lock,
    Io,
    Sleep,
    Paging,
    /// Waiting for a CPU.
    Core,
    /// A wait of which only the length is recorded.
    Unknown,
    /// Waiting for something to do.
    Idle,
}

/// A function, and what halving it would gain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gain {
    pub(crate) function: FunctionKey,
    /// The share of the elapsed time that is saved.
    pub(crate) percent: f64,
    /// What most of that time goes to.
    pub(crate) kind: CostKind,
    pub(crate) resource: Option<ResourceId>,
    /// The caller that has most of its time, if one has.
    pub(crate) caller: Option<FunctionKey>,
    /// What is mostly done under the lock that it holds, and in which function.
    pub(crate) under_lock: Option<(CostKind, Option<FunctionKey>)>,
    /// Whether it is the program's, and no library's or runtime's.
    pub(crate) is_own: bool,
}

/// The waits for the locks that one function holds.
#[derive(Clone, Copy)]
pub(crate) struct Contention {
    pub(crate) role: HolderRole,
    pub(crate) stats: DurationStats,
    /// `None` if the waits are on several objects.
    pub(crate) resource: Option<ResourceId>,
    pub(crate) waiter: Option<FunctionKey>,
}

/// The result of a replay.
pub(crate) struct WhatIf {
    /// The greatest gain first.
    pub(crate) rows: Vec<Gain>,
    /// The callers and shared helpers that gain more than the first row, because they include it.
    pub(crate) callers: Vec<Gain>,
    /// Whether the gains are in the time until a launched program exits, rather than in its throughput.
    pub(crate) is_whole_run: bool,
    /// The share of the selected time that was replayed.
    pub(crate) replayed: f64,
    /// How many of the selected threads work on average.
    pub(crate) load: f64,
    pub(crate) usage: Usage,
    /// The threads that wait for each other and do the most work.
    pub(crate) main_group: Vec<ThreadId>,
    /// Whether one of those both takes requests and makes them.
    pub(crate) has_proxy: bool,
    /// A short sleep that other threads wait behind, though nothing shows that they have work.
    pub(crate) ambiguous_sleep: Option<FunctionKey>,
    /// Whether the busiest thread is alone in its group, and its sleeps hold up no requests.
    pub(crate) is_self_paced: bool,
    /// A function that waits long for a server.
    pub(crate) long_request: Option<FunctionKey>,
    /// One that waits on an accepted connection, while other threads may wait for it to take their work.
    pub(crate) paced_by_peer: Option<FunctionKey>,
    pub(crate) contention: FxHashMap<FunctionKey, Contention>,
    of_kinds: [(CostKind, f64); 4],
}

impl CostKind {
    /// Whether a change to the function that spends such time can shorten it.
    fn is_cost(self) -> bool {
        self < Self::Core
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Lock => "lock",
            Self::Io => "io",
            Self::Sleep => "sleep",
            Self::Paging => "paging",
            Self::Core => "core",
            Self::Unknown => "unknown",
            Self::Idle => "idle",
        }
    }
}

impl WhatIf {
    /// Filters on stacks do not change it.
    pub(crate) fn of(selection: &Selection) -> Self {
        let (profile, schedule) = (selection.profile, &selection.profile.schedule);
        let (timelines, paths) = (Timelines::of(selection), &mut OwnPaths::new(profile));
        let holds = Holds::new(&timelines, schedule, paths);
        let mut roles = WaitRoles::new(profile, &timelines, &holds);
        let graph = Graph::new(schedule, &timelines, &holds, &mut roles, paths);
        let groups = Groups::new(selection, &timelines, &graph, &roles);
        let functions = functions::times(&graph, &groups, paths);
        let changes = Changes::choose(&functions);
        let (savings, demands) = changes.savings(&graph, paths);
        let usage = utilization(selection, 1)[0];
        let observed = timelines.iter().map(|it| it.1.observed).max().unwrap_or(0);
        let replayed = timelines.length as f64 / (usage.end - usage.start).max(1) as f64;
        let elapsed = (usage.collected as f64 * replayed).max(observed as f64).max(1.0);

        let replay = Replay::run(&graph, &timelines, &groups, &savings);
        let mut gains = [0.0; MAX_CHANGES];
        for group in &groups.all {
            let own = replay.gains(group);
            gains.iter_mut().zip(own).for_each(|(sum, it)| *sum += (it - own[0]) * group.weight);
        }
        let idle = usage.idle.map(|it| it + graph.spinning / elapsed);
        apply_limits(&mut gains, &changes, &demands, Usage { idle, ..usage }, elapsed);
        let gain = |change| changes.index(change).map_or(0.0, |it| gains[it].max(0.0) * 100.0);
        let (mut rows, mut callers) = ranking::rank(&functions, changes.functions(), gain);
        let contention = contention(&timelines, schedule, &holds);
        for row in rows.iter_mut().filter(|it| it.kind == CostKind::Lock) {
            row.resource = contention.get(&row.function).map_or(row.resource, |it| it.resource);
        }
        add_goroutine_wait(selection, usage, &mut rows, &mut callers);
        let selected = timelines.iter().filter(|it| selection.scope.has_thread(it.0));
        let main_group = groups.all.first();
        let kinds = [CostKind::Cpu, CostKind::Core, CostKind::Unknown, CostKind::Idle];
        Self {
            rows,
            callers,
            is_whole_run: groups.is_whole_run,
            replayed,
            load: selected.map(|it| graph.work[it.0.index()]).sum::<f64>() / elapsed,
            usage,
            has_proxy: main_group.is_some_and(|it| it.workers.iter().any(|&it| roles.is_proxy(it))),
            main_group: main_group.map_or(Vec::new(), |it| it.threads.clone()),
            ambiguous_sleep: ambiguous_sleep(&graph, paths),
            is_self_paced: main_group.is_some_and(|it| {
                matches!(it.threads[..], [only] if graph.work[only.index()] < it.observed / 2.0)
            }),
            long_request: roles.long_request().and_then(|it| it.stack.function),
            paced_by_peer: roles.paced_by_peer(),
            contention,
            of_kinds: kinds.map(|it| (it, gain(Change::All(it)))),
        }
    }

    /// The gain from halving all CPU time, or all waits for a CPU, unknown waits or idle waits.
    pub(crate) fn gain_of(&self, kind: CostKind) -> f64 {
        self.of_kinds.iter().find(|it| it.0 == kind).map_or(0.0, |it| it.1)
    }
}

/// Goroutines are only sampled, so their waits are not replayed. A mutex is held whenever one waits for it,
/// and the workers behind a full channel set the pace.
fn add_goroutine_wait(
    selection: &Selection,
    usage: Usage,
    rows: &mut Vec<Gain>,
    callers: &mut Vec<Gain>,
) {
    let lock = selection.goroutine_lock(usage);
    let lock = lock.map(|it| (it.holder, CostKind::Lock, it.contended_share / 2.0));
    let consumer = || {
        let SlowConsumer { function, reason, share, .. } = selection.slow_consumer()?;
        let kind = if reason == ParkReason::Sleep { CostKind::Sleep } else { CostKind::Io };
        let most = usage.idle.map_or(1.0, |idle| idle / (idle + usage.target));
        Some((Some(function), kind, most.min(share / 2.0)))
    };
    let Some((Some(function), kind, gain)) = lock.or_else(consumer) else { return };
    let mut percent = gain * 100.0;
    for list in [&mut *rows, callers] {
        percent = list
            .extract_if(.., |it| it.function == function)
            .fold(percent, |most, it| most.max(it.percent));
    }
    let (resource, caller, under_lock) = Default::default();
    let row = Gain { function, percent, kind, resource, caller, under_lock, is_own: true };
    rows.insert(rows.partition_point(|it| it.percent > percent), row);
}

/// A run is no shorter than the CPU time that it needs divided by its cores, nor than the holds of a lock.
fn apply_limits(
    gains: &mut PerChange,
    changes: &Changes,
    demands: &Demands,
    usage: Usage,
    elapsed: f64,
) {
    let more_cores = changes.index(Change::All(CostKind::Core));
    // Holds that overlap are of several locks.
    let locks = Vec::from_iter(demands.locks.values().filter(|it| it.time < elapsed * 1.05));
    for (change, gain) in gains.iter_mut().enumerate().filter(|it| Some(it.0) != more_cores) {
        let idle = usage.idle.filter(|_| usage.throttled == 0.0);
        let cpu = idle.map(|idle| demands.cpu.limit(change, demands.cpu.time + idle * elapsed));
        let locks = locks.iter().map(|it| it.limit(change, elapsed));
        *gain = cpu.into_iter().chain(locks).fold(*gain, f64::min);
    }
}

fn contention(
    timelines: &Timelines,
    schedule: &Schedule,
    holds: &Holds,
) -> FxHashMap<FunctionKey, Contention> {
    let mut waits = FxHashMap::<_, (HolderRole, Vec<_>)>::default();
    for interval in timelines.threads.iter().flat_map(|it| &it.intervals) {
        let Some((wait, waker)) = interval.wait().zip(interval.waker) else { continue };
        let (wait, release) = (schedule.wait(wait), schedule.waker(waker).stack.leaf_stack);
        if let Some(holder) = holds.released_at(release).filter(|_| wait.reason == WaitReason::Lock)
        {
            let (role, own) = waits.entry(holder.function).or_insert((holder.role, Vec::new()));
            *role = holder.role.min(*role);
            own.push((wait, DurationStats::of(interval.length())));
        }
    }
    let sum = |(holder, (role, waits)): (_, (_, Vec<(&Wait, DurationStats)>))| {
        let mut stats = DurationStats::default();
        waits.iter().for_each(|it| stats.add(it.1));
        let (resource, of_it) = ranked(waits.iter().map(|it| (it.0.resource, it.1)))[0];
        let resource = resource.filter(|_| of_it.time > stats.time / 3 * 2);
        let waiter = ranked(waits.iter().map(|it| (it.0.stack.function, it.1)))[0].0;
        (holder, Contention { role, stats, resource, waiter })
    };
    waits.into_iter().map(sum).collect()
}

/// A heartbeat that wakes a helper looks like a slow consumer that lets its producer go on. Heartbeats are
/// seldom this frequent.
fn ambiguous_sleep(graph: &Graph, paths: &mut OwnPaths) -> Option<FunctionKey> {
    const MAX_SLEEP: Nanos = 50_000_000;
    const MIN_SLEEPS: usize = 10;
    let wakers = graph.steps.iter().flatten().filter_map(|it| match it.action {
        Action::Follow { waker, .. } => Some(waker),
        _ => None,
    });
    let wakers = std::collections::BTreeSet::from_iter(wakers);
    let steps = wakers.into_iter().flat_map(|it| &graph.steps[it.index()]);
    let sleeps = steps.filter(|it| it.end - it.start < MAX_SLEEP).filter_map(|step| {
        let Action::Spend(label) = step.action else { return None };
        let (cause, _) =
            graph.labels[label as usize].first().filter(|it| it.0.kind == CostKind::Sleep)?;
        Some((paths.function(cause.leaf_stack?)?, DurationStats::of(step.end - step.start)))
    });
    ranked(sleeps).first().filter(|it| it.1.count >= MIN_SLEEPS as u64).map(|it| it.0)
}
