//! What the scheduler says of one thread: whether it is running, and what a sample of it weighs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use perftap_sys::clock;
use rustix::process::{Resource, getrlimit};

use super::weights::{Round, Weights};
use crate::proc;

const DORMANT_AFTER: u64 = 2_000_000_000;
const NAME_PERIOD: u64 = 100_000_000;
/// Of a thread that wakes less often, the first 0.1 ms of each burst can be missed.
const MAX_BURST_SPACING: u64 = 100_000_000;
/// The CPU time of a wake-up after which a thread sleeps again in the same call, as when another has
/// taken its event. A stop there would start the call's timeout afresh.
const MAX_SPURIOUS_WAKEUP: u64 = 40_000;

pub(super) struct Thread {
    pid: u32,
    tid: u32,
    pub is_on: bool,
    /// Kept open while the thread is active.
    schedstat: Option<File>,
    clocks: Clocks,
    at_stop: Clocks,
    /// Since it was last examined.
    was_stopped: bool,
    last_active: u64,
    /// Whether to ask for its state even if its clocks stand still, as they do between two ticks.
    is_suspect: bool,
    switches: Switches,
    /// Arrivals on a CPU less departures while it is on none. It is 0 unless the kernel skips a count.
    drift: i64,
    /// When it was last examined.
    examined: Clocks,
    /// How many stops in a row have restarted a call, and when the next may.
    restarts: u32,
    no_stop_before: u64,
    /// What was found then, if it had slept and gets a CPU as soon as it wakes.
    between_bursts: Option<Running>,
    /// Whether this round has found its clocks unchanged.
    is_idle: bool,
    weights: Weights,
    is_kernel_worker: Option<bool>,
    name: Vec<u8>,
    first_named: Option<u64>,
    next_name: u64,
}

/// The three figures of `schedstat`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Clocks {
    cpu_time: u64,
    /// The time that it has waited for a CPU.
    pub queued: u64,
    /// 0 on a kernel that does not count.
    pub arrivals: u64,
}

impl Clocks {
    /// Whether the thread gets a CPU as soon as it wakes.
    fn has_hardly_queued_since(self, before: Self) -> bool {
        let queued = self.queued.saturating_sub(before.queued);
        self.arrivals > 0 && queued <= self.cpu_time.saturating_sub(before.cpu_time) / 4
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Switches {
    sleeps: u64,
    preemptions: u64,
}

pub(super) enum Activity {
    Idle,
    /// For so long, as far as its clock shows yet.
    Ran(u64),
    Ended,
}

/// A thread that is worth a sample.
#[derive(Clone, Copy, Default)]
pub(super) struct Running {
    /// Its time in the queue so far, unless it is on a CPU.
    pub queued: Option<u64>,
    /// How often it has come onto a CPU so far.
    pub arrivals: u64,
    /// Whether it may have just woken, rather than been preempted.
    pub has_slept: bool,
    /// Whether it was not seen to have had a CPU since it last slept.
    pub may_be_waking: bool,
    /// Whether it has lately had to wait for a CPU.
    pub is_contended: bool,
    /// How much code its process has mapped, besides the program's.
    pub code_size: u64,
}

impl Thread {
    /// A thread all of whose CPU time is the recording's concern.
    pub fn born(pid: u32, tid: u32, is_on: bool) -> Self {
        Self {
            pid,
            tid,
            is_on,
            schedstat: None,
            clocks: Clocks::default(),
            at_stop: Clocks::default(),
            was_stopped: false,
            last_active: 0,
            is_suspect: true,
            switches: Switches::default(),
            drift: 0,
            examined: Clocks::default(),
            restarts: 0,
            no_stop_before: 0,
            between_bursts: None,
            is_idle: false,
            weights: Weights::default(),
            is_kernel_worker: None,
            name: Vec::new(),
            first_named: None,
            next_name: 0,
        }
    }

    /// One that has been running for a while, and is switched off.
    pub fn found(pid: u32, tid: u32) -> Self {
        let mut thread = Self { is_suspect: false, ..Self::born(pid, tid, false) };
        thread.clocks = thread.read_clocks().unwrap_or_default();
        thread.schedstat = None;
        thread
    }

    pub fn switch(&mut self, is_on: bool) {
        if is_on && !self.is_on {
            self.weights = Weights::starting_at(self.clocks.cpu_time);
        }
        self.is_on = is_on;
    }

    pub fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub fn is_dormant(&self, now: u64) -> bool {
        !self.is_suspect && now > self.last_active + DORMANT_AFTER
    }

    /// Whether it is asleep, but may well begin a burst before this round comes to stop it.
    pub fn may_wake(&self, now: u64) -> bool {
        self.is_idle && self.between_bursts.is_some() && now < self.last_active + MAX_BURST_SPACING
    }

    pub fn look(&mut self, now: u64) -> Activity {
        let Some(clocks) = self.read_clocks() else { return Activity::Ended };
        let before = std::mem::replace(&mut self.clocks, clocks);
        self.is_idle = false;
        if clocks != before {
            self.last_active = now;
        } else if !std::mem::take(&mut self.is_suspect) && clocks.arrivals > 0 {
            self.schedstat.take_if(|_| now > self.last_active + DORMANT_AFTER);
            self.is_idle = true;
            return Activity::Idle;
        }
        // A first thread that has ended stays until the last has.
        if self.tid == self.pid && std::fs::read_link(format!("/proc/{}/exe", self.tid)).is_err() {
            return Activity::Ended;
        }
        Activity::Ran(clocks.cpu_time.saturating_sub(before.cpu_time))
    }

    pub fn new_name(&mut self, now: u64) -> Option<String> {
        if now < self.next_name {
            return None;
        }
        // A thread is mostly named as it starts.
        self.next_name = now + ((now - *self.first_named.get_or_insert(now)) / 8).min(NAME_PERIOD);
        self.name = proc::thread_name(self.pid, self.tid).filter(|name| *name != self.name)?;
        Some(String::from_utf8_lossy(&self.name).into_owned())
    }

    /// Whether it is on a CPU now, or was taken off one. A thread that has been woken and waits for a
    /// CPU is not: a sample would blame its wait.
    ///
    /// A stop ends its turn. So if it queues more than it runs, it first gets to run for a `period`.
    pub fn examine(&mut self, period: u64) -> Option<Running> {
        if let Some(last) = self.between_bursts.filter(|_| self.is_idle) {
            let (queued, arrivals) = (Some(self.clocks.queued), self.clocks.arrivals);
            return Some(Running { queued, arrivals, may_be_waking: true, ..last });
        }
        let clocks = self.read_clocks()?;
        let (is_runnable, now, code_size) = self.read_state()?;
        let before = std::mem::replace(&mut self.switches, now);
        let (has_slept, follows_stop) =
            (now.sleeps != before.sleeps, std::mem::take(&mut self.was_stopped));
        self.weights.sleeps += now.sleeps.saturating_sub(before.sleeps);
        let surplus = clocks.arrivals as i64 - (now.sleeps + now.preemptions) as i64;
        if !is_runnable {
            self.drift = surplus;
        } else if follows_stop && now == before && clocks.cpu_time > self.at_stop.cpu_time {
            // It has run since our stop and has not left its CPU, so it is still there.
            self.drift = self.drift.min(surplus - 1);
        }
        let is_on_cpu = is_runnable && (clocks.arrivals == 0 || surplus > self.drift);
        let was_preempted = is_runnable && now.preemptions != before.preemptions;
        self.is_suspect = is_on_cpu;
        let examined = std::mem::replace(&mut self.examined, clocks);
        let gets_cpu_at_once = clocks.has_hardly_queued_since(examined);
        let running = Running {
            is_contended: !gets_cpu_at_once,
            queued: (!is_on_cpu).then_some(clocks.queued),
            arrivals: clocks.arrivals,
            has_slept,
            may_be_waking: !is_on_cpu && !was_preempted,
            code_size,
        };
        let ran = clocks.cpu_time.saturating_sub(examined.cpu_time);
        let may_be_spurious = ran < MAX_SPURIOUS_WAKEUP * now.sleeps.saturating_sub(before.sleeps);
        let has_bursts = has_slept && !may_be_spurious;
        self.between_bursts = (has_bursts && gets_cpu_at_once).then_some(running);
        let waits_for_cpu = is_runnable && running.may_be_waking && !gets_cpu_at_once;
        if has_bursts && !waits_for_cpu {
            return Some(running);
        }
        if may_be_spurious && clock::now() < self.no_stop_before {
            return None;
        }
        let used = clocks.cpu_time.saturating_sub(self.at_stop.cpu_time);
        let is_starved = clocks.queued.saturating_sub(self.at_stop.queued) > used.max(period);
        if !is_on_cpu && self.weights.has_run_unbroken() && is_starved && used < period {
            return None;
        }
        (is_on_cpu || was_preempted).then_some(running)
    }

    /// A stop misses the start of each burst, for as long as it comes after this reading, and finds the
    /// thread that much more often in its next sleep. So this reads as little as it can. A thread counts
    /// as runnable from its wake-up on, which is also when the kernel begins to charge it.
    pub fn is_runnable_at_last_moment(&self) -> bool {
        let mut text = [0; 64];
        let Some(file) = self.open("stat") else { return false };
        let length = file.read_at(&mut text, 0).unwrap_or(0);
        // `TID (NAME) STATE ...`, where only the name can hold a parenthesis.
        let after_name = text[..length].rsplit(|&byte| byte == b')').next();
        after_name.is_some_and(|rest| rest.starts_with(b" R"))
    }

    /// Notes whether a stop had to restart a call. If one after another does, the thread may never have
    /// left that call, and each restart puts off its timeout. So the stops become ever rarer.
    pub fn note_restart(&mut self, was_restarted: bool, period: u64) {
        self.restarts = if was_restarted { self.restarts + 1 } else { 0 };
        let pause = period << (2 * self.restarts.saturating_sub(1)).min(20);
        self.no_stop_before = clock::now() + pause - period;
    }

    /// Notes that it has been sampled, and returns its clocks. The kernel counts a stop as a sleep.
    pub fn sampled(&mut self, was_stopped: bool) -> Option<Clocks> {
        self.switches.sleeps += u64::from(was_stopped);
        self.was_stopped = was_stopped;
        self.at_stop = self.read_clocks()?;
        Some(self.at_stop)
    }

    pub fn mean_burst(&self, clocks: Clocks) -> u64 {
        self.weights.mean_burst(clocks.cpu_time)
    }

    /// What a sample stands for, given the clocks after it.
    pub fn weigh(&mut self, clocks: Clocks, round: Round) -> u64 {
        self.weights.next(clocks.cpu_time, round)
    }

    fn read_clocks(&mut self) -> Option<Clocks> {
        static SPARE_DESCRIPTORS: LazyLock<u64> =
            LazyLock::new(|| getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2);
        let Some(file) = self.schedstat.take().or_else(|| self.open("schedstat")) else {
            let cpu_time = proc::thread_cpu_time(self.pid, self.tid)?;
            return Some(Clocks { cpu_time, ..Clocks::default() });
        };
        let mut text = [0; 64];
        let length = file.read_at(&mut text, 0).ok()?;
        self.schedstat = Some(file).filter(|it| (it.as_raw_fd() as u64) < *SPARE_DESCRIPTORS);
        let mut figures = str::from_utf8(&text[..length]).ok()?.split_ascii_whitespace();
        let mut figure = || figures.next()?.parse().ok();
        Some(Clocks { cpu_time: figure()?, queued: figure()?, arrivals: figure()? })
    }

    /// The CPU that it last ran on.
    pub fn cpu(&self) -> Option<u32> {
        Some(proc::thread_stat(self.pid, self.tid)?.cpu)
    }

    /// Whether the kernel runs it for the process. A stop would cut its transfer short for good.
    pub fn is_kernel_worker(&mut self) -> bool {
        let read = || proc::thread_stat(self.pid, self.tid).is_none_or(|it| it.is_kernel_worker);
        *self.is_kernel_worker.get_or_insert_with(read)
    }

    fn read_state(&self) -> Option<(bool, Switches, u64)> {
        let status = std::fs::read(format!("/proc/{}/task/{}/status", self.pid, self.tid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let count = |key| {
            let value = status.lines().rev().find_map(|line| line.strip_prefix(key));
            value.and_then(|it| it.split_whitespace().next()?.parse().ok()).unwrap_or_default()
        };
        let switches = Switches {
            sleeps: count("voluntary_ctxt_switches:"),
            preemptions: count("nonvoluntary_ctxt_switches:"),
        };
        Some((status.contains("\nState:\tR"), switches, count("VmLib:")))
    }

    fn open(&self, name: &str) -> Option<File> {
        File::open(format!("/proc/{}/task/{}/{name}", self.pid, self.tid)).ok()
    }
}
