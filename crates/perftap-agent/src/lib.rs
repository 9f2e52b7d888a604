//! The code that perftap puts into a process, and the tracing of calls and allocations with it.
//!
//! The agent, in `agent/`, is freestanding C and assembly that gives each thread a ring buffer in
//! shared memory. `patch` and `arch` plan where probes can go, and `inject` puts them there.
//! `tracer` follows the processes in both modes. [`trace`] handles call events, and `heap` handles
//! allocators and their messages.

mod arch;
mod budget;
mod clock;
pub mod dotnet;
pub mod gate;
mod heap;
mod inject;
pub mod instrument;
pub mod join;
mod layout;
mod patch;
mod shared;
pub mod trace;
mod tracer;

pub use heap::MAX_INTERVAL;
pub use tracer::{AgentBatch, Tracer, list_functions};
