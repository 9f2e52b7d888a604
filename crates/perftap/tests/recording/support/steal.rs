//! Steal time: the time for which a hypervisor has kept the machine's CPUs from running.
//!
//! A workload's CPU clock leaves it out, a sampling timer counts part of it, and it delays every
//! wake-up. So a workload knows its own answer only to within the steal time.

use std::sync::Mutex;

use jiff::Timestamp;
use perftap_proc::counters::KernelStat;
use perftap_sys::threads::lock;

use super::{MS, say_skipped};

/// Every reading so far, in the order of time.
static READINGS: Mutex<Vec<(Timestamp, u64)>> = Mutex::new(Vec::new());

/// The nanoseconds of all CPUs, since the boot.
pub fn steal_time() -> u64 {
    let mut readings = lock(&READINGS);
    let ticks: u64 = KernelStat::read().cpus.iter().map(|it| it.steal).sum();
    let stolen = ticks * 1000 * MS / rustix::param::clock_ticks_per_second();
    readings.push((Timestamp::now(), stolen));
    stolen
}

/// The steal time between the nearest readings around a time range. It is 0 for a range that began
/// before the tests did, as that of a saved recording.
pub(super) fn steal_time_between(from: Timestamp, to: Timestamp) -> u64 {
    let now = steal_time();
    let readings = lock(&READINGS);
    let before = readings[..readings.partition_point(|it| it.0 <= from)].last();
    let after = readings.get(readings.partition_point(|it| it.0 < to)).map_or(now, |it| it.1);
    before.map_or(0, |it| after.saturating_sub(it.1))
}

/// Whether an error is within its limit. If it is beyond the limit by no more than the steal time
/// accounts for, the machine cannot tell, and the check is skipped aloud.
pub fn is_within(error: u64, limit: u64, from_steal_time: u64) -> bool {
    let is_undecided = error > limit && error - limit <= from_steal_time;
    if is_undecided {
        say_skipped(&format!(
            "less steal time, for a check: it accounts for up to {from_steal_time} of an error of \
             {error}, where the limit is {limit}"
        ));
    }
    error <= limit || is_undecided
}
