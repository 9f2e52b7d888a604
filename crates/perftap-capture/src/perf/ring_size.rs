//! How large each CPU's ring buffers can be within the kernel's limit on locked memory.

use perftap_proc as proc;
use perftap_sys::log::LogError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tracing::debug;

/// Room for a sample with the largest stack, and no more.
pub(super) const MIN_SIZE: usize = 128 << 10;

/// The most memory that all rings together may lock.
const TOTAL_LIMIT: usize = 512 << 20;

/// The size of the ring for forks and mappings that goes with a ring of samples.
pub(super) fn tracking_size(sample_size: usize) -> usize {
    (sample_size / 16).clamp(32 << 10, 1 << 20)
}

/// The size of each CPU's ring of samples where no limit on locked memory applies.
pub(super) fn size_per_cpu(wanted: usize, cpus: usize) -> usize {
    let fair_share = 1 << (TOTAL_LIMIT / cpus.max(1)).ilog2();
    wanted.next_power_of_two().min(fair_share).max(MIN_SIZE)
}

/// A size of up to `wanted` that leaves half of the locked memory to rings that are opened later.
pub(super) fn shared_size(wanted: usize) -> usize {
    let cpus = proc::online_cpus().len();
    LockLimit::raise().map_or(wanted, |it| wanted.min(it.fit(2 * wanted, cpus) / 2))
}

/// What `perf_mmap` in kernel/events/core.c lets a process lock.
#[derive(Clone, Copy)]
pub(super) struct LockLimit {
    /// `kernel.perf_event_mlock_kb`, in bytes. A user's processes share this much for each online
    /// CPU.
    per_cpu: usize,
    /// `RLIMIT_MEMLOCK`, against which the rest is charged.
    per_process: usize,
    page_size: usize,
}

impl LockLimit {
    /// Raises the soft limit to the hard one, and returns the result; `None` if no limit applies.
    pub(super) fn raise() -> Option<Self> {
        let limit = getrlimit(Resource::Memlock);
        setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit })
            .ok_or_log(|error| debug!("cannot raise the limit on locked memory: {error}"));
        let may_lock_all =
            capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
        if may_lock_all || proc::sysctl::<i32>("kernel/perf_event_paranoid")? < 0 {
            return None;
        }
        Some(Self {
            per_cpu: proc::sysctl::<usize>("kernel/perf_event_mlock_kb")? << 10,
            per_process: getrlimit(Resource::Memlock).current?.try_into().ok()?,
            page_size: perftap_sys::page_size() as usize,
        })
    }

    /// The largest ring of samples, up to `size`, that every CPU can have; the smallest if none
    /// fits.
    pub(super) fn fit(self, mut size: usize, cpus: usize) -> usize {
        while size > MIN_SIZE && !self.allows(size, cpus) {
            size /= 2;
        }
        size
    }

    /// Each of a CPU's two rings has a control page.
    fn allows(self, size: usize, cpus: usize) -> bool {
        let pages = |bytes: usize| bytes / self.page_size;
        let needed = pages(size) + pages(tracking_size(size)) + 2;
        cpus * needed <= cpus * pages(self.per_cpu) + pages(self.per_process)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: LockLimit =
        LockLimit { per_cpu: 516 << 10, per_process: 8 << 20, page_size: 4096 };

    fn kib(limit: LockLimit, cpus: usize) -> usize {
        limit.fit(size_per_cpu(16 << 20, cpus), cpus) >> 10
    }

    #[test]
    fn the_default_limits_give_these_sizes() {
        let sizes = [1, 2, 3, 4, 5, 6, 14, 15, 64, 227, 228, 4096].map(|cpus| kib(DEFAULT, cpus));
        assert_eq!(sizes, [4096, 4096, 2048, 2048, 1024, 1024, 1024, 512, 512, 512, 256, 128]);
    }

    #[test]
    fn the_rings_fit_and_the_next_size_would_not() {
        for per_process in [0, 64 << 10, 8 << 20, 64 << 20] {
            for cpus in 1..=512 {
                let limit = LockLimit { per_process, ..DEFAULT };
                let size = kib(limit, cpus) << 10;
                let locked = |size| cpus * (size + 4096 + tracking_size(size) + 4096);
                let allowed = cpus * limit.per_cpu + per_process;
                assert!(size.is_power_of_two() && locked(size) <= allowed, "{cpus} CPUs: {size}");
                assert!(
                    size == size_per_cpu(16 << 20, cpus) || locked(2 * size) > allowed,
                    "{cpus} CPUs: {size}"
                );
            }
        }
    }
}
