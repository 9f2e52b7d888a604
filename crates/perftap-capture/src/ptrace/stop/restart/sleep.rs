//! Measures how long a thread has been asleep in a system call with a timeout.
//!
//! The kernel does not report that. But `/proc/PID/sched` shows when the thread last ran, by its
//! CPU's task clock. That clock excludes interrupts and steal time, so it differs per CPU, and only
//! a thread on that CPU can read it, from its own `sched` file.

use std::time::{Duration, Instant};

use perftap_proc as proc;
use perftap_proc::sched::{SchedInfo, blocking_syscall};
use perftap_sys::log::LogError;
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use tracing::debug;

use super::timeouts::has_relative_timeout;

/// A thread that was found asleep in a call whose restart would wait for the whole timeout again.
pub struct Sleep {
    tid: u32,
    voluntary_switches: u64,
    start: Instant,
}

impl Sleep {
    /// Finds the sleeps of threads that are about to be interrupted. The calling thread migrates to
    /// each of their CPUs.
    pub fn of_all(tids: &[u32]) -> FxHashMap<u32, Self> {
        let Ok(own_cpus) = sched_getaffinity(None) else { return FxHashMap::default() };
        let asleep = tids.iter().filter_map(|&tid| {
            let (number, _) = blocking_syscall(tid).ok()??;
            has_relative_timeout(number).then_some(())?;
            let schedule = SchedInfo::read(tid).filter(|it| it.last_ran != 0)?;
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
            sched_setaffinity(None, &own_cpus)
                .ok_or_log(|error| debug!("the tracer thread stays on one CPU: {error}"));
        }
        sleeps
    }

    /// When the sleep began, if it is the one that the stop interrupted. The result is never too
    /// early, so no timeout is cut short.
    pub fn start_if_interrupted(&self) -> Option<Instant> {
        let now = SchedInfo::read(self.tid)?;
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
    Some((SchedInfo::read(gettid().as_raw_pid() as u32)?.last_ran, Instant::now()))
}
