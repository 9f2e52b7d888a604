//! The ptrace tier, for accounts that may not open perf events.
//!
//! A thread is seized only for the moment of a sample. Between samples nothing is traced, so signals,
//! job control, setuid programs and debuggers work as ever, and a perftap that stands still holds up
//! nobody. In return the kernel reports nothing: threads, children and mappings are read from `/proc`.
//!
//! The agent stops threads too, and shares the means of doing that unnoticed.

mod bias;
mod collector;
mod family;
mod go;
mod hold;
pub mod lookout;
mod memory;
mod process;
pub mod restart;
mod rights;
mod rounds;
mod stack;
mod sweep;
mod thread;
mod weights;

use anyhow::{Context, Result, ensure};
pub use collector::Sampler;
pub use hold::untangle;
pub use memory::Memory;
use perftap_sys::ptrace::Tracee;
pub use rights::is_privileged;

use crate::denial;
use crate::events::{self, Pace, SamplingEvent};

/// A prime, so that the rate is in step with no periodic work.
const DEFAULT_RATE: u64 = 241;
const HIGHEST_RATE: u64 = 4999;

/// The event that this tier samples on, if `name` means CPU time.
pub fn event(name: &str, pace: Pace) -> Result<SamplingEvent> {
    let pace = if pace == Pace::Default { Pace::Rate(DEFAULT_RATE) } else { pace };
    let refusal = || {
        format!(
            "cannot sample on `{name}`: without perf events there is only `cpu`: {}",
            way_to_events()
        )
    };
    let mut event = events::own_timer(name, pace).with_context(refusal)??;
    let shortest = 1_000_000_000 / HIGHEST_RATE;
    if event.interval < shortest {
        event.interval = shortest;
        event.notices.push(format!(
            "The rate was lowered to {HIGHEST_RATE} Hz, because each sample stops its thread."
        ));
    }
    Ok(event)
}

/// What would bring perf events, as a clause.
pub fn way_to_events() -> String {
    denial::of_events().unwrap_or("leave out `--collector ptrace`".into())
}

/// Fails, with the cause and the remedy, unless this process may call `ptrace`.
pub fn check() -> Result<()> {
    ensure!(is_allowed(), "cannot record: {}", denial::of_ptrace());
    Ok(())
}

/// Whether this process may call `ptrace`, on its own children at least.
pub fn is_allowed() -> bool {
    // No thread has the id 0, which is only found out if no filter refuses the call.
    let is_callable = Tracee::seize(0).is_err_and(|it| it.raw_os_error() == Some(libc::ESRCH));
    is_callable && denial::yama_scope() < if denial::may_debug_all() { 3 } else { 2 }
}

/// Whether this process may debug a thread. The kernel guards its memory with the same check.
pub fn reaches(tid: u32) -> bool {
    Memory::open(tid).is_ok()
}
