//! The ptrace collector, for users who may not open perf events.
//!
//! A thread is seized only for the duration of a sample. Between samples nothing is traced, so
//! signals, job control, setuid programs and debuggers work as usual, and a stalled perftap blocks
//! no target. The cost is that the kernel reports nothing: threads, children and mappings are
//! polled from `/proc`.
//!
//! The agent also stops threads, and shares [`stop`].

mod bias;
mod collector;
mod event_queue;
mod go;
mod memory;
mod proc_poller;
mod process;
mod process_tree;
mod rounds;
mod sample;
mod setuid;
mod stack;
pub mod stop;
mod sweep;
mod thread;
mod weights;

use anyhow::{Context, Result, ensure};
pub use collector::Sampler;
pub use memory::Memory;
use perftap_sys::ptrace::Tracee;
pub use proc_poller::ProcPoller;
pub use setuid::is_privileged;

use crate::denial;
use crate::events::{self, EventInfo, SamplingEvent, SamplingRate};

/// A prime, to avoid lockstep with periodic work.
const DEFAULT_RATE: u64 = 241;
const MAX_RATE: u64 = 4999;

/// The event that this collector samples on, if `name` means CPU time.
pub fn event(name: &str, rate: SamplingRate) -> Result<SamplingEvent> {
    let rate = if rate == SamplingRate::Default { SamplingRate::Rate(DEFAULT_RATE) } else { rate };
    let refusal = || {
        format!(
            "cannot sample on `{name}`: without perf events there is only `cpu`: {}",
            perf_events_remedy()
        )
    };
    let mut event = events::software_timer(name, rate).with_context(refusal)??;
    let shortest = 1_000_000_000 / MAX_RATE;
    if event.interval < shortest {
        event.interval = shortest;
        event.notices.push(format!(
            "The rate was lowered to {MAX_RATE} Hz, because each sample stops its thread."
        ));
    }
    Ok(event)
}

/// Marks an event that perf events cannot sample as working, if this collector can sample it.
pub fn with_fallback(info: EventInfo) -> EventInfo {
    if !info.works
        && let Ok(timer) = event(&info.name, SamplingRate::Default)
        && is_allowed()
    {
        return EventInfo { default_interval: timer.interval, works: true, why_not: None, ..info };
    }
    info
}

/// How to make perf events available, as a clause.
pub fn perf_events_remedy() -> String {
    denial::explain_perf_events().unwrap_or("leave out `--collector ptrace`".into())
}

/// Fails, with the cause and the remedy, unless this process may call `ptrace`.
pub fn check() -> Result<()> {
    ensure!(is_allowed(), "cannot record: {}", denial::explain_ptrace());
    Ok(())
}

/// Whether this process may call `ptrace`, on its own children at least.
pub fn is_allowed() -> bool {
    // No thread has the id 0, so the call fails with ESRCH unless a seccomp filter denies it first.
    let is_callable = Tracee::seize(0).is_err_and(|it| it.raw_os_error() == Some(libc::ESRCH));
    is_callable && denial::yama_scope() < if denial::may_debug_all() { 3 } else { 2 }
}

/// Whether this process may debug a thread. The kernel guards its memory with the same check.
pub fn can_access(tid: u32) -> bool {
    Memory::open(tid).is_ok()
}
