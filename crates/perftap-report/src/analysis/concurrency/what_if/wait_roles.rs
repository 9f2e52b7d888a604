//! What each wait means for the replay: whether it follows another thread, and whether it is work.

use perftap_format::{Nanos, Operation, Resource, ThreadId, Waker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::CostKind;
use super::holds::Holds;
use super::timelines::{Timeline, Timelines, is_timeout};
use crate::analysis::concurrency::{DurationStats, ranked};
use crate::model::{FunctionKey, Interval, OwnPaths, Profile, SocketEnd, Wait, WaitReason};
use crate::names::starts_with_any;

/// A thread follows its wakers at a place where it waits for this share of its time. Other wake-ups, as
/// by a garbage collector or a timer thread, would come at other points of a faster run.
const MIN_SHARE: f64 = 0.02;
/// The same for a waker that mostly sleeps.
const MIN_SHARE_FOR_SLEEPER: f64 = 0.25;
/// Threads that each wait for locks for this share of their time keep their order at them.
const MIN_LOCK_SHARE: f64 = 0.05;

/// A longer sleep between a thread's answers is a watchdog's, and a longer request may be a long poll.
const MAX_ANSWER_SLEEP: Nanos = 50_000_000;
const MAX_REQUEST: Nanos = 250_000_000;
/// A terminal that answers less often than this may be a person who types.
const MAX_DEVICE_DELAY: Nanos = 25_000_000;
/// The weight of a wait that has not ended, and may never hold anything up.
const STUCK_WEIGHT: f64 = 0.25;

/// Substrings of the names of the functions that run an event loop's handlers.
const EVENT_LOOPS: [&str; 6] = [
    "tokio::runtime::scheduler",
    "_run_once",
    "uv_run",
    "event_base_loop",
    "NioEventLoop.run",
    "boost::asio::detail::scheduler::run",
];

/// The same for those that wait for a result. A pool's thread that waits for a job behaves no differently.
#[rustfmt::skip]
const FUTURE_WAITS: [&str; 9] = [
    "__atomic_futex_unsigned", "std::__basic_future", "FutureTask.awaitDone", "CompletableFuture.waitingGet",
    "ForkJoinTask.awaitDone", "Task.SpinThenBlockingWait", "Task.InternalWait", "Future.result", "oneshot::Receiver",
];

pub(super) enum WaitRole {
    /// It ends when that thread gets to the same point.
    Follows(ThreadId),
    /// Another thread would have ended it after the replayed time.
    Unfinished,
    /// It is for a lock, and takes as long as the hold that ends at this leaf stack.
    LockWait(u32),
    /// It keeps its length. The weight says how sure it is to be a part of the program's work.
    Fixed(CostKind, f64),
}

/// What is known of a thread as a whole.
#[derive(Default)]
struct ThreadStats {
    lock_time: Nanos,
    hold_time: Nanos,
    /// The time of its waits that no thread has ended.
    fixed_time: Nanos,
    timer_time: Nanos,
    /// It takes requests, so they wait while it sleeps.
    is_server: bool,
    is_event_loop: bool,
    /// Another thread waits for its result, or it reads and writes one end of a socket pair.
    answers: bool,
    /// It sends on a connection that it has made, or to a device.
    is_client: bool,
    /// It sends on a connection that it has accepted.
    responds: bool,
    /// The number of its waits that no thread has ended, and of the others' that it has.
    fixed_waits: u64,
    wake_ups: u64,
}

pub(super) struct WaitRoles<'a> {
    profile: &'a Profile,
    timelines: &'a Timelines,
    stats: Vec<ThreadStats>,
    /// The time that wakers have ended, by thread, function, and whether the waker mostly sleeps.
    woken: FxHashMap<(ThreadId, Option<FunctionKey>, bool), Nanos>,
    /// The places where a timer has ended a thread's wait.
    timed: FxHashSet<(ThreadId, u32)>,
    /// The places where something else has.
    untimed: FxHashSet<(ThreadId, u32)>,
    is_in_event_loop: FxHashMap<u32, bool>,
}

impl<'a> WaitRoles<'a> {
    pub(super) fn new(profile: &'a Profile, timelines: &'a Timelines, holds: &Holds) -> Self {
        let stats = timelines.threads.iter().map(|_| ThreadStats::default()).collect();
        let (woken, timed, untimed, is_in_event_loop) = Default::default();
        let mut roles = Self { profile, timelines, stats, woken, timed, untimed, is_in_event_loop };
        for (thread, timeline) in timelines.iter() {
            roles.stats[thread.index()].hold_time = holds.time_of(thread);
            roles.add_times(thread, timeline);
        }
        roles.add_wakers();
        roles.add_transfers();
        roles
    }

    fn waits(
        &self,
        timeline: &'a Timeline,
    ) -> impl Iterator<Item = (&'a Interval, &'a Wait)> + use<'a> {
        let schedule = &self.profile.schedule;
        let blocked = timeline.intervals.iter().filter(|it| it.activity.is_blocked());
        blocked.filter_map(|it| Some((it, schedule.wait(it.wait()?))))
    }

    fn waker(&self, interval: &Interval) -> Option<ThreadId> {
        let thread = self.profile.schedule.waker(interval.waker?).thread()?;
        (!self.timelines[thread].intervals.is_empty()).then_some(thread)
    }

    fn add_times(&mut self, thread: ThreadId, timeline: &'a Timeline) {
        // A process's exit wakes every thread.
        let last = self.waits(timeline).last().map(|it| it.0.start);
        let is_last = |it: &Interval| Some(it.start) == last;
        for (interval, wait) in self.waits(timeline) {
            let is_fixed = interval.waker.is_some() && self.waker(interval).is_none();
            let (stats, length) = (&mut self.stats[thread.index()], interval.length());
            let call = wait.system_call.as_deref().unwrap_or("");
            stats.is_event_loop |= call.starts_with("epoll_");
            stats.is_server |= call.starts_with("accept");
            if wait.reason == WaitReason::Lock {
                stats.lock_time += length;
                continue;
            }
            if is_timeout(interval, &self.profile.schedule) || wait.reason == WaitReason::Sleep {
                stats.timer_time += length;
                self.timed.insert((thread, wait.stack.leaf_stack));
            } else if interval.waker.is_some() && !is_last(interval) {
                self.untimed.insert((thread, wait.stack.leaf_stack));
            }
            if is_fixed || wait.reason == WaitReason::Sleep {
                stats.fixed_time += length;
                stats.fixed_waits += 1;
            }
        }
    }

    fn add_wakers(&mut self) {
        let mut is_for_result = FxHashMap::default();
        for (thread, timeline) in self.timelines.iter() {
            for (interval, wait) in
                self.waits(timeline).filter(|it| it.1.reason != WaitReason::Lock)
            {
                let Some(waker) = self.waker(interval) else { continue };
                let key = (thread, wait.stack.function, self.mostly_sleeps(waker));
                *self.woken.entry(key).or_default() += interval.length();
                let (profile, stack) = (self.profile, wait.stack.leaf_stack);
                self.stats[waker.index()].answers |= *is_for_result
                    .entry(stack)
                    .or_insert_with(|| profile.has_frame(stack, &FUTURE_WAITS));
                self.stats[waker.index()].wake_ups += 1;
                // A full pipe or socket is a backlog.
                self.stats[waker.index()].is_server |= is_write(wait);
            }
        }
    }

    fn add_transfers(&mut self) {
        let schedule = &self.profile.schedule;
        let calls = schedule.transfer_calls.iter().map(|it| (it.thread, it.resource, it.operation));
        let sums = schedule.transfers.iter().map(|it| (it.thread, it.resource, it.operation));
        let mut first_operations = FxHashMap::default();
        for (thread, resource, operation) in calls.chain(sums) {
            let stats = &mut self.stats[thread.index()];
            match (schedule.socket_end(resource), operation) {
                (Some(SocketEnd::Server), Operation::Read) => stats.is_server = true,
                (Some(SocketEnd::Server), Operation::Write) => stats.responds = true,
                (Some(SocketEnd::Client), Operation::Write) => stats.is_client = true,
                (None, _) if is_terminal(&schedule.resources[resource.index()].0) => {
                    let observed = self.timelines[thread].observed;
                    stats.is_client |= stats.fixed_waits * MAX_DEVICE_DELAY > observed
                        && *first_operations.entry((thread, resource)).or_insert(operation)
                            != operation
                }
                (None, _)
                    if matches!(schedule.resources[resource.index()].0, Resource::Socket(_)) =>
                {
                    stats.answers |=
                        *first_operations.entry((thread, resource)).or_insert(operation)
                            != operation
                }
                _ => {}
            }
        }
    }

    fn share(&self, thread: ThreadId, time: Nanos) -> f64 {
        time as f64 / self.timelines[thread].observed.max(1) as f64
    }

    pub(super) fn mostly_sleeps(&self, thread: ThreadId) -> bool {
        let stats = &self.stats[thread.index()];
        self.share(thread, stats.timer_time.saturating_sub(stats.hold_time)) > 0.8
    }

    /// Whether timers and the outside set a thread's pace, rather than its work or other threads.
    pub(super) fn is_paced(&self, thread: ThreadId) -> bool {
        self.share(thread, self.stats[thread.index()].fixed_time) > 0.5
    }

    /// Whether it spends most of its time in sleeps and timeouts.
    pub(super) fn is_timer_bound(&self, thread: ThreadId) -> bool {
        self.share(thread, self.stats[thread.index()].timer_time) > 0.5
    }

    /// Where a thread waits for a server for so long that it may be a slow request or a long poll.
    pub(super) fn long_request(&self) -> Option<&'a Wait> {
        let schedule = &self.profile.schedule;
        let mut waits = self.timelines.iter().flat_map(|it| self.waits(it.1));
        let is_to_server = |it: &Wait| {
            it.resource.and_then(|it| schedule.socket_end(it)) == Some(SocketEnd::Client)
        };
        waits.find(|it| it.0.length() >= MAX_REQUEST && is_to_server(it.1)).map(|it| it.1)
    }

    /// Where the only thread on an accepted connection waits, if it lets other threads go on after
    /// each exchange and never waits for them. They may be producers whose queue is full.
    pub(super) fn paced_by_peer(&self) -> Option<FunctionKey> {
        const MIN_EXCHANGES: u64 = 20;
        let schedule = &self.profile.schedule;
        let mut on_connections =
            self.timelines.iter().filter(|it| self.stats[it.0.index()].responds);
        let (thread, timeline) =
            on_connections.next().filter(|_| on_connections.next().is_none())?;
        let stats = &self.stats[thread.index()];
        let woken = self.woken.iter().filter(|it| it.0.0 == thread).map(|it| it.1).sum();
        let is_on_connection = |wait: &Wait| match wait.reason {
            WaitReason::Poll => wait.system_call.as_deref().is_some_and(|it| it.ends_with("poll")),
            _ => wait.resource.and_then(|it| schedule.socket_end(it)) == Some(SocketEnd::Server),
        };
        let waits = self.waits(timeline).filter(|it| is_on_connection(it.1));
        let waits = waits.filter(|it| it.0.length() < MAX_REQUEST);
        let places =
            ranked(waits.map(|it| (it.1.stack.function, DurationStats::of(it.0.length()))));
        let (function, DurationStats { count, time, .. }) = *places.first()?;
        let hands_over = count >= MIN_EXCHANGES
            && stats.wake_ups * 2 > count
            && self.share(thread, woken) < MIN_SHARE;
        function.filter(|_| hands_over && self.share(thread, time) > 0.5)
    }

    /// Whether a thread both takes requests and makes them, so that its polls may be for either.
    pub(super) fn is_proxy(&self, thread: ThreadId) -> bool {
        self.stats[thread.index()].is_server && self.stats[thread.index()].is_client
    }

    /// `interval` is one in which `thread` was blocked in `wait`.
    pub(super) fn of(
        &mut self,
        thread: ThreadId,
        interval: &Interval,
        wait: &Wait,
        paths: &mut OwnPaths,
    ) -> WaitRole {
        let woken = |is_sleeper| self.woken.get(&(thread, wait.stack.function, is_sleeper));
        let follows = |is_sleeper| {
            let least = if is_sleeper { MIN_SHARE_FOR_SLEEPER } else { MIN_SHARE };
            woken(is_sleeper).is_some_and(|&it| self.share(thread, it) >= least)
        };
        let is_timed = self.timed.contains(&(thread, wait.stack.leaf_stack));
        match self.waker(interval) {
            _ if wait.reason == WaitReason::Lock => self.of_lock(thread, interval, wait),
            // It has slept for as long as the program should run, and now stops the workers.
            Some(waker)
                if self.is_timer_bound(thread) && self.timelines[waker].is_ending(interval.end) =>
            {
                WaitRole::Fixed(CostKind::Idle, 0.0)
            }
            Some(waker)
                if wait.reason != WaitReason::Sleep && follows(self.mostly_sleeps(waker)) =>
            {
                WaitRole::Follows(waker)
            }

            Some(_) if !is_timed && wait.reason != WaitReason::Paging => {
                WaitRole::Fixed(CostKind::Idle, 0.0)
            }
            None if interval.waker.is_none() && !is_timed && (follows(false) || follows(true)) => {
                WaitRole::Unfinished
            }
            _ => self.of_fixed(thread, interval, wait, paths),
        }
    }

    fn of_lock(&self, thread: ThreadId, interval: &Interval, wait: &Wait) -> WaitRole {
        let contends =
            |it: ThreadId| self.share(it, self.stats[it.index()].lock_time) >= MIN_LOCK_SHARE;
        let holds = |it: ThreadId| self.stats[it.index()].hold_time;
        match (self.waker(interval), interval.waker) {
            (Some(waker), _)
                if contends(thread) && contends(waker) && holds(waker) >= holds(thread) / 10 =>
            {
                WaitRole::Follows(waker)
            }
            (Some(_), Some(id)) => {
                WaitRole::LockWait(self.profile.schedule.waker(id).stack.leaf_stack)
            }
            // A deadlock, or a thread that a lock keeps from starting.
            (_, None) if self.share(thread, interval.length()) > 0.9 => {
                WaitRole::Fixed(CostKind::Lock, STUCK_WEIGHT)
            }
            (_, None) => WaitRole::Unfinished,
            _ if self.profile.schedule.is_for_global_lock(wait) => {
                WaitRole::Fixed(CostKind::Idle, 0.0)
            }
            _ => WaitRole::Fixed(CostKind::Lock, 1.0),
        }
    }

    fn of_fixed(
        &mut self,
        thread: ThreadId,
        interval: &Interval,
        wait: &Wait,
        paths: &mut OwnPaths,
    ) -> WaitRole {
        let (schedule, stats) = (&self.profile.schedule, &self.stats[thread.index()]);
        let call = wait.system_call.as_deref().unwrap_or("");
        let is_timed = is_timeout(interval, schedule)
            || interval.waker.is_none() && self.timed.contains(&(thread, wait.stack.leaf_stack));
        let is_endless = interval.waker.is_none() && self.share(thread, interval.length()) > 0.9;
        // As when the target watches the folder of the recording.
        let is_woken_by_perftap = interval.waker.is_some_and(
            |it| matches!(&schedule.waker(it).cause, Waker::Outside(name) if name == "perftap"),
        );
        let resource = wait.resource.map(|it| &schedule.resources[it.index()].0);
        let is_stream = matches!(resource, Some(Resource::Socket(_) | Resource::Pipe(_)));
        let is_on_disk =
            wait.reason == WaitReason::Paging || matches!(resource, Some(Resource::File(_)));
        let is_request = stats.is_client && interval.length() < MAX_REQUEST;
        let (kind, is_work) = match wait.reason {
            WaitReason::Transfer | WaitReason::Paging if is_endless && is_on_disk => {
                let is_paging = wait.reason == WaitReason::Paging;
                return WaitRole::Fixed(
                    if is_paging { CostKind::Paging } else { CostKind::Io },
                    STUCK_WEIGHT,
                );
            }
            _ if is_endless || is_woken_by_perftap => (CostKind::Idle, false),
            WaitReason::Paging => (CostKind::Paging, true),
            _ if call.starts_with("epoll_") && (is_timed || !stats.is_client) => {
                (CostKind::Idle, false)
            }
            _ if is_timed || wait.reason == WaitReason::Sleep => {
                // A runtime's own threads sleep between their duties, and so does any poll with a timeout.
                let is_poll = self.untimed.contains(&(thread, wait.stack.leaf_stack));
                if is_poll || paths.of(wait.stack.leaf_stack).is_empty() {
                    return WaitRole::Fixed(CostKind::Idle, 0.0);
                }
                let serves = stats.is_server
                    || stats.is_event_loop
                    || stats.answers && interval.length() < MAX_ANSWER_SLEEP;
                (CostKind::Sleep, serves || self.is_in_event_loop(wait.stack.leaf_stack))
            }
            WaitReason::Poll if stats.is_client && !stats.is_server => (CostKind::Io, is_request),
            // Like a read from a socket whose ends are not known.
            WaitReason::Poll if stats.answers && !stats.is_server && call.ends_with("poll") => {
                (CostKind::Io, false)
            }
            WaitReason::Transfer if is_write(wait) || !is_stream => (CostKind::Io, true),
            WaitReason::Transfer => match wait.resource.and_then(|it| schedule.socket_end(it)) {
                Some(SocketEnd::Server) => (CostKind::Idle, false),
                Some(SocketEnd::Client) => (CostKind::Io, is_request),
                None => (CostKind::Io, false),
            },
            WaitReason::Unknown if interval.waker.is_none() => (CostKind::Unknown, false),
            _ => (CostKind::Idle, false),
        };
        WaitRole::Fixed(kind, f64::from(u8::from(is_work)))
    }

    fn is_in_event_loop(&mut self, leaf_stack: u32) -> bool {
        let profile = self.profile;
        *self
            .is_in_event_loop
            .entry(leaf_stack)
            .or_insert_with(|| is_in_event_loop(profile, leaf_stack))
    }
}

pub(in super::super) fn is_in_event_loop(profile: &Profile, leaf_stack: u32) -> bool {
    profile.has_frame(leaf_stack, &EVENT_LOOPS)
}

fn is_write(wait: &Wait) -> bool {
    let call = wait.system_call.as_deref().unwrap_or("");
    call.contains("write") || call.starts_with("send")
}

/// A terminal or a serial line.
fn is_terminal(resource: &Resource) -> bool {
    matches!(resource, Resource::File(path) if starts_with_any(path, &["/dev/tty", "/dev/pts/"]))
}
