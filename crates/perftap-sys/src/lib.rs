//! Safe wrappers around the system calls that perftap needs. All of its `unsafe` code is here.

pub mod arch;
pub mod bpf;
pub mod clock;
pub mod fanotify;
pub mod handle;
pub mod heap;
mod inherited;
pub mod log;
pub mod mapped;
#[cfg(target_env = "gnu")]
pub mod name_service;
pub mod perf;
pub mod ptrace;
pub mod shared;
pub mod signals;
pub mod spawn;
pub mod threads;
pub mod tracer;
pub mod users;
pub mod watchdog;

/// The running kernel's page size, in bytes.
#[inline]
pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}
