//! What a session's configuration means for the eBPF object: its constants, map sizes and programs.

use anyhow::Result;

use super::object::Object;
use super::rings::RingSizes;
use super::{tracepoints, trigger};
use crate::Hooks;
use crate::ebpf::abi::Config;
use crate::ebpf::control::ProbeConfig;
use crate::ebpf::syscalls::Syscalls;
use crate::events::Trigger;

/// The task iterator that reports the state of each thread.
pub(super) const SNAPSHOT_TASK: &str = "snapshot_task";
/// The one that reports the sums of their short waits.
pub(super) const READ_SUMS: &str = "read_sums";

/// Loads the programs that the configuration needs, and no others.
pub(super) fn load(config: &ProbeConfig, rings: RingSizes, via_service: bool) -> Result<Object> {
    let has_waits = config.hooks == Hooks::Waits;
    let mut programs = [tracepoints::TRACKERS, &tracepoints::while_enabled(config)].concat();
    programs.extend(tracepoints::on_transfers(config));
    programs.extend(config.event.as_ref().and_then(trigger::program));
    programs.extend([SNAPSHOT_TASK, READ_SUMS].into_iter().filter(|_| has_waits));

    // aya creates every map, so the large ones that no loaded program uses get a single entry.
    let mut sizes = vec![("ring", rings.shared)];
    if !has_waits {
        sizes.extend([("syscall_entries", 1), ("thread_sums", 1)]);
    }
    if !has_waits && !tracepoints::times_wakeups(config) {
        sizes.push(("unwind_cache", 1));
    }
    Object::load(&constants(config, rings, via_service), &sizes, &programs)
}

fn constants(config: &ProbeConfig, rings: RingSizes, via_service: bool) -> Config {
    let namespace = perftap_proc::own_namespace("pid").ok();
    let event = config.event.as_ref();
    Config {
        pid_namespace: namespace
            .filter(|_| !perftap_proc::is_in_initial_pid_namespace())
            .unwrap_or(0),
        ring_size: rings.shared as u64,
        sample_ring_size: rings.per_cpu as u64,
        weight: event.map_or(0, |it| it.sample_time().unwrap_or(it.interval)),
        one_in: event.map_or(1, trigger::one_in),
        via_service,
        is_timer: event.is_some_and(|it| it.trigger == Trigger::Timer),
        counts_cycles: event.is_some_and(|it| it.trigger == Trigger::Cycles),
        switches_only: config.hooks == Hooks::Switches,
        follows_all: config.scope.follows_all,
        sends_arguments: config.scope.sends_arguments,
        times_wakeups: tracepoints::times_wakeups(config),
        _padding: [0; 5],
        syscall_roles: Syscalls::new().roles(),
    }
}
