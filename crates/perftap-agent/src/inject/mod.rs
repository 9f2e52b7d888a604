//! Gets the agent and patches into a process and out again, whatever they are for.
//!
//! If perftap dies at any step here, the kernel lets the threads go, and they run on correctly.

mod address_space;
mod agent;
mod denial;
mod exec;
mod mappings;
mod pages;
mod patching;
mod regions;
mod remote;
mod safety;
mod seccomp;
mod stop;
mod tables;

pub(crate) use address_space::{AddressSpace, Placement};
pub(crate) use agent::Agent;
pub(crate) use denial::{NO_RIGHTS, live_thread};
pub(crate) use exec::{Awaited, await_exec};
pub(crate) use mappings::is_agents;
pub(crate) use patching::{apply, is_applied, restore, shared_code};
pub(crate) use perftap_collect::ptrace::Memory;
pub(crate) use safety::{check_process, check_program, check_stop};
pub(crate) use stop::{Stopped, as_tracer};
pub(crate) use tables::TableSizes;
