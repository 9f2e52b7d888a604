//! Gets the agent and patches into a process and out again, whatever they are for.
//!
//! If perftap dies at any step here, the kernel lets the threads go, and they run on correctly.

mod errand;
mod exec;
mod pages;
mod patching;
mod resident;
mod safety;
mod seccomp;
mod stop;

pub(crate) use exec::{Awaited, await_exec};
pub(crate) use patching::{Placed, apply, is_applied, restore, restore_leftovers};
pub(crate) use perftap_collect::ptrace::Memory;
pub(crate) use resident::Resident;
pub(crate) use safety::{check_process, check_program};
pub(crate) use stop::{NO_RIGHTS, Stopped, as_tracer};
