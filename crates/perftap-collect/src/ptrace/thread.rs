//! What the scheduler says of one thread: whether it is running, and what a sample of it weighs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use crate::proc;

const DORMANT_AFTER: u64 = 2_000_000_000;
const NAME_PERIOD: u64 = 100_000_000;
/// The most that one sample stands for, unless that is under two periods. The ledger reports what is
/// more as not sampled.
const HEAVIEST: u64 = 30_000_000;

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
    /// Since its last sample.
    has_slept: bool,
    /// Its CPU time at its last sample.
    sampled_at: Option<u64>,
    /// The reading of its CPU clock that its samples add up to.
    credited: u64,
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
            has_slept: true,
            sampled_at: None,
            credited: 0,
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
            (self.credited, self.sampled_at, self.has_slept) = (self.clocks.cpu_time, None, true);
        }
        self.is_on = is_on;
    }

    pub fn suspect(&mut self) {
        self.is_suspect = true;
    }

    pub fn is_dormant(&self, now: u64) -> bool {
        !self.is_suspect && now > self.last_active + DORMANT_AFTER
    }

    pub fn look(&mut self, now: u64) -> Activity {
        let Some(clocks) = self.read_clocks() else { return Activity::Ended };
        let before = std::mem::replace(&mut self.clocks, clocks);
        if clocks != before {
            self.last_active = now;
        } else if !std::mem::take(&mut self.is_suspect) && clocks.arrivals > 0 {
            self.schedstat.take_if(|_| now > self.last_active + DORMANT_AFTER);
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

    /// Whether it is on a CPU now, or was taken off one. A thread that has only been woken is not:
    /// a sample would blame its wait, and the restart of that would prolong it.
    ///
    /// A stop ends its turn. So if it queues more than it runs, it first gets to run for a `period`.
    pub fn examine(&mut self, period: u64) -> Option<Running> {
        let clocks = self.read_clocks()?;
        let (is_runnable, now, code_size) = self.read_state()?;
        let before = std::mem::replace(&mut self.switches, now);
        let (has_slept, follows_stop) =
            (now.sleeps != before.sleeps, std::mem::take(&mut self.was_stopped));
        self.has_slept |= has_slept;
        let surplus = clocks.arrivals as i64 - (now.sleeps + now.preemptions) as i64;
        if !is_runnable {
            self.drift = surplus;
            return None;
        }
        // If it has run since our stop and has not left its CPU, it is still there.
        if follows_stop && now == before && clocks.cpu_time > self.at_stop.cpu_time {
            self.drift = self.drift.min(surplus - 1);
        }
        let is_on_cpu = clocks.arrivals == 0 || surplus > self.drift;
        self.is_suspect = is_on_cpu;
        let used = clocks.cpu_time.saturating_sub(self.at_stop.cpu_time);
        let is_starved = clocks.queued.saturating_sub(self.at_stop.queued) > used.max(period);
        if !is_on_cpu && !self.has_slept && is_starved && used < period {
            return None;
        }
        let queued = (!is_on_cpu).then_some(clocks.queued);
        (is_on_cpu || now.preemptions != before.preemptions).then_some(Running {
            queued,
            arrivals: clocks.arrivals,
            has_slept,
            code_size,
        })
    }

    /// Notes that it has been sampled, and returns its clocks. The kernel counts a stop as a sleep.
    pub fn sampled(&mut self, was_stopped: bool) -> Option<Clocks> {
        self.switches.sleeps += u64::from(was_stopped);
        self.was_stopped = was_stopped;
        self.at_stop = self.read_clocks()?;
        Some(self.at_stop)
    }

    /// What a sample stands for, in a round that came `gap` after the one before.
    ///
    /// For a thread that has not slept, that is its CPU time since the last sample. For any other,
    /// that time may belong to bursts of other work which were too short to be met, so it counts
    /// only up to the gap; but a thread that was met on a CPU stands for the `pause` between the
    /// rounds at least. A part of what the samples then lack, or have too much, goes into each later one.
    pub fn weigh(&mut self, clocks: Clocks, gap: u64, pause: Option<u64>, period: u64) -> u64 {
        let (now, heaviest) = (clocks.cpu_time, HEAVIEST.max(2 * period));
        let before = self.sampled_at.replace(now);
        let used = now.saturating_sub(before.unwrap_or(self.credited));
        let usual = match std::mem::take(&mut self.has_slept) {
            // A pause that overload has stretched would make one meeting count for many.
            true => used.min(gap).max(pause.unwrap_or(0).min(period * 3 / 2)),
            false => used,
        };
        let usual = usual.clamp(1, heaviest) as i64;
        self.credited = self.credited.max(now.saturating_sub(2 * heaviest));
        // On average it runs on for half a period after its last sample.
        let owed = (now + period / 2) as i64 - self.credited as i64;
        let correction = if before.is_some() { (owed - usual) / 4 } else { 0 };
        let weight = (usual + correction).max(usual / 4 + 1) as u64;
        self.credited += weight;
        weight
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
