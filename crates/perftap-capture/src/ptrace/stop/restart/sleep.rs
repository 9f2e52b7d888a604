//! Measures how long a thread has been asleep in a system call with a timeout.
//!
//! The kernel does not report that. But `/proc/PID/sched` shows when the thread last ran, by its
//! CPU's task clock. That clock excludes interrupts and steal time, so it differs per CPU, and only
//! a thread on that CPU can read it, from its own `sched` file.

use std::fs;
use std::time::{Duration, Instant};

use perftap_proc as proc;
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::timeouts::has_relative_timeout;

/// A thread that was found asleep in a call whose restart would wait for the whole timeout again.
pub struct Sleep {
    tid: u32,
    voluntary_switches: u64,
    start: Instant,
}

#[derive(Clone, Copy)]
struct SchedInfo {
    /// `se.exec_start`, in nanoseconds.
    last_ran: u64,
    voluntary_switches: u64,
}

impl SchedInfo {
    fn read(thread: &str) -> Option<Self> {
        let text = fs::read(format!("/proc/{thread}/sched")).ok()?;
        let text = String::from_utf8_lossy(&text);
        // The first line has the thread's name. Times are milliseconds with six decimals.
        let field = |key: &str| {
            let line = text.lines().rev().find_map(|line| line.strip_prefix(key))?;
            line.split_once(':')?.1.trim().replace('.', "").parse().ok()
        };
        Some(Self {
            last_ran: field("se.exec_start ")?,
            voluntary_switches: field("nr_voluntary_switches ")?,
        })
    }
}

impl Sleep {
    /// Finds the sleeps of threads that are about to be interrupted. The calling thread migrates to
    /// each of their CPUs.
    pub fn of_all(tids: &[u32]) -> FxHashMap<u32, Self> {
        let Ok(own_cpus) = sched_getaffinity(None) else { return FxHashMap::default() };
        let asleep = tids.iter().filter_map(|&tid| {
            let call = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
            has_relative_timeout(call.split(' ').next()?.parse().ok()?).then_some(())?;
            let schedule = SchedInfo::read(&tid.to_string()).filter(|it| it.last_ran != 0)?;
            Some((tid, schedule, proc::thread_stat(tid, tid)?.cpu))
        });
        let mut task_clocks = FxHashMap::default();
        let date = |(tid, SchedInfo { last_ran, voluntary_switches }, cpu)| {
            let (clock, now) = (*task_clocks.entry(cpu).or_insert_with(|| read_task_clock(cpu)))?;
            let start = now.checked_sub(Duration::from_nanos(clock.checked_sub(last_ran)?))?;
            Some((tid, Self { tid, voluntary_switches, start }))
        };
        let sleeps = asleep.collect::<Vec<_>>().into_iter().filter_map(date).collect();
        if !task_clocks.is_empty() {
            sched_setaffinity(None, &own_cpus).ok();
        }
        sleeps
    }

    /// When the sleep began, if it is the one that the stop interrupted. The result is never too
    /// early, so no timeout is cut short.
    pub fn start_if_interrupted(&self) -> Option<Instant> {
        let now = SchedInfo::read(&self.tid.to_string())?;
        (now.voluntary_switches == self.voluntary_switches + 1).then_some(self.start)
    }
}

/// `None` if we may not run on that CPU.
fn read_task_clock(cpu: u32) -> Option<(u64, Instant)> {
    let mut only = CpuSet::new();
    ((cpu as usize) < CpuSet::MAX_CPU).then(|| only.set(cpu as usize))?;
    sched_setaffinity(None, &only).ok()?;
    // This makes the kernel update our own `se.exec_start`.
    let _ = clock_gettime(ClockId::ThreadCPUTime);
    Some((SchedInfo::read("thread-self")?.last_ran, Instant::now()))
}
