//! What concurrency mode adds to a profile: each thread's lane, and the waits that lanes refer to.

use std::mem::replace;
use std::ops::Range;

use perftap_format as format;
use perftap_format::calls::share_within;
use perftap_format::{
    CoreUse, Nanos, Resource, ResourceId, ThreadId, Throttling, TransferCalls, Transfers, WaitId,
    WakerId,
};

use super::{FunctionKey, Lane, ThreadActivity, WaitReason};

/// How the threads spent their time.
#[derive(Default)]
pub struct Schedule {
    pub(crate) lanes: Vec<Lane>,
    /// `None` if each interval of the time range is in the lanes.
    pub(crate) indexed: Option<super::IndexedWaits>,
    /// By thread and time. Each stands for an interval of its lane, and fits into it.
    pub(crate) summed_waits: Vec<format::SummedWaits>,
    pub(crate) waits: Vec<Wait>,
    pub(crate) wakers: Vec<Waker>,
    /// Each resource, and its symbolic name if it has one.
    pub(crate) resources: Vec<(Resource, Option<String>)>,
    /// Reads and writes aggregated over periods. Only present in recordings without individual
    /// calls.
    pub(crate) transfers: Vec<Transfers>,
    pub(crate) transfer_calls: Vec<TransferCalls>,
    pub(crate) estimated_transfers: Vec<format::EstimatedTransfers>,
    pub(crate) goroutines: super::Goroutines,
    pub(crate) cpu_usage: Vec<CoreUse>,
    pub(crate) throttling: Vec<Throttling>,
    /// The runs by CPU, computed on first use.
    pub(crate) cpus: std::sync::OnceLock<Vec<CpuRuns>>,
}

/// The fields of a [`Schedule`] that depend on which of a large recording's intervals were read.
#[derive(Default)]
pub(crate) struct LoadedIntervals {
    pub(crate) lanes: Vec<Lane>,
    pub(crate) indexed: Option<super::IndexedWaits>,
    pub(crate) summed_waits: Vec<format::SummedWaits>,
    pub(crate) cpus: std::sync::OnceLock<Vec<CpuRuns>>,
}

/// The runs on one CPU.
#[derive(Clone, Default)]
pub(crate) struct CpuRuns {
    /// Each run's thread and its index in that thread's lane, in time order.
    pub(crate) runs: Vec<(ThreadId, u32)>,
    /// The cumulative busy time before each block of runs.
    pub(crate) busy_before: Vec<Nanos>,
}

/// A reason for being off-CPU, at one code location.
pub struct Wait {
    /// The category of wait.
    pub activity: ThreadActivity,
    /// The reason for it, from the program's point of view.
    pub reason: WaitReason,
    /// The system call that blocked.
    pub system_call: Option<String>,
    /// What was waited on.
    pub resource: Option<ResourceId>,
    /// The same, unless it is a futex that belongs to the thread.
    pub object: Option<ResourceId>,
    /// Where the thread waited.
    pub stack: CallStack,
}

/// What ended a wait.
pub struct Waker {
    /// A thread, a timer, an interrupt or an outside process.
    pub cause: format::Waker,
    /// The waking thread's stack.
    pub stack: CallStack,
}

/// The stack of a wait or a wake-up.
#[derive(Clone, Copy)]
pub struct CallStack {
    /// Its innermost function that belongs to the program, rather than to the system or a lock
    /// implementation. `None` if there is no stack.
    pub function: Option<FunctionKey>,
    pub(crate) leaf_stack: u32,
}

/// Which end of a connection a socket is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SocketEnd {
    Server,
    Client,
}

impl Waker {
    /// The thread, if it is one of the session.
    pub fn thread(&self) -> Option<ThreadId> {
        match self.cause {
            format::Waker::Thread { thread, .. } => Some(thread),
            _ => None,
        }
    }
}

impl Schedule {
    /// A thread's intervals. Outside concurrency mode there are none.
    pub fn lane(&self, thread: ThreadId) -> &Lane {
        &self.lanes[thread.index()]
    }

    /// Returns those that it had.
    pub(crate) fn replace_intervals(&mut self, new: LoadedIntervals) -> LoadedIntervals {
        LoadedIntervals {
            lanes: replace(&mut self.lanes, new.lanes),
            indexed: replace(&mut self.indexed, new.indexed),
            summed_waits: replace(&mut self.summed_waits, new.summed_waits),
            cpus: replace(&mut self.cpus, new.cpus),
        }
    }

    /// The sums of a thread's short waits that overlap a period, each with its part in that period.
    pub(crate) fn summed_waits_in(
        &self,
        thread: ThreadId,
        period: Range<Nanos>,
    ) -> impl Iterator<Item = (Range<Nanos>, format::SummedWait)> {
        let first =
            self.summed_waits.partition_point(|it| (it.thread, it.end) <= (thread, period.start));
        let later = self.summed_waits[first..].iter();
        later.take_while(move |it| it.thread == thread && it.start < period.end).flat_map(
            move |sums| {
                let part = sums.start.max(period.start)..sums.end.min(period.end);
                sums.waits.iter().map(move |&it| {
                    let share = |weight| share_within(part.clone(), sums.start..sums.end, weight);
                    let (time, count) = (share(it.time), share(it.count.into()) as u32);
                    (
                        part.clone(),
                        format::SummedWait { time, count, longest: it.longest.min(time), ..it },
                    )
                })
            },
        )
    }

    /// A wait.
    pub fn wait(&self, id: WaitId) -> &Wait {
        &self.waits[id.index()]
    }

    /// A waker.
    pub fn waker(&self, id: WakerId) -> &Waker {
        &self.wakers[id.index()]
    }

    /// Every resource.
    pub fn resource_ids(&self) -> impl Iterator<Item = ResourceId> + use<> {
        (0..self.resources.len() as u32).map(ResourceId)
    }

    /// A resource's name: the global variable that contains it, its path, or its address.
    pub fn resource_name(&self, id: ResourceId) -> String {
        match &self.resources[id.index()] {
            (_, Some(name))
            | (
                Resource::File(name)
                | Resource::Pipe(name)
                | Resource::Socket(name)
                | Resource::Other(name),
                _,
            ) => name.clone(),
            (Resource::Futex { address, .. }, None) => format!("{address:#x}"),
        }
    }

    /// `None` for a socket pair, and for what is no socket.
    pub(crate) fn socket_end(&self, id: ResourceId) -> Option<SocketEnd> {
        const FIRST_EPHEMERAL_PORT: u16 = 32768;
        let Resource::Socket(name) = &self.resources[id.index()].0 else { return None };
        let Some((local, _)) = name.split_once(" -> ") else {
            return (!name.starts_with("socket:")).then_some(SocketEnd::Server);
        };
        // A recording that has no single calls is older, and an accepted connection has this arrow too.
        let port = local.rsplit_once(':').and_then(|it| it.1.parse::<u16>().ok());
        let is_server =
            self.transfer_calls.is_empty() && port.is_some_and(|it| it < FIRST_EPHEMERAL_PORT);
        Some(if is_server { SocketEnd::Server } else { SocketEnd::Client })
    }

    /// Whether a wait is for an interpreter's global lock.
    pub(crate) fn is_for_global_lock(&self, wait: &Wait) -> bool {
        let resource = wait.resource.map(|id| &self.resources[id.index()].0);
        matches!(resource, Some(Resource::Other(it)) if it.starts_with(format::GLOBAL_LOCK_PREFIX))
    }

    /// Whether the collector has reported why threads wait and what wakes them, or no thread has waited.
    pub(crate) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
            || self.waits.iter().all(|it| it.activity != ThreadActivity::Unknown)
    }

    /// Every thread.
    pub(crate) fn threads(&self) -> impl Iterator<Item = ThreadId> + Clone + use<> {
        (0..self.lanes.len() as u32).map(ThreadId)
    }
}
