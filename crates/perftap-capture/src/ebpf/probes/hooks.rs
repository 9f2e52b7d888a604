//! The eBPF programs on scheduler and system call tracepoints.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use perftap_sys::bpf::{Map, MapKind, Program};

use super::maps::{Loader, Maps};
use super::object::ExternValue;
use crate::ebpf::Hooks;
use crate::ebpf::resources::MAX_DESCRIBED;
use crate::ebpf::syscalls::{ROLES_SIZE, Syscalls};

const ENTRIES_SIZE: usize = 16 << 16;
const UNWIND_CACHE_ENTRIES: usize = 256;
const UNWIND_CACHE_ENTRY_SIZE: usize = 40 + 48 * 24;

/// In attach order: an exit hook before its entry hook, and `sched_waking` before `sched_switch`.
const HOOKS: [(&str, &str); 10] = [
    ("on_timer_edge", "hrtimer_expire_exit"),
    ("on_timer_edge", "hrtimer_expire_entry"),
    ("on_timer_edge", "timer_expire_exit"),
    ("on_timer_edge", "timer_expire_entry"),
    ("on_softirq_end", "softirq_exit"),
    ("on_packet", "netif_rx"),
    ("on_call_exit", "sys_exit"),
    ("on_call_entry", "sys_enter"),
    ("on_waking", "sched_waking"),
    ("on_switch", "sched_switch"),
];

/// The map in which a scheduler program caches its stack walks.
pub(super) fn unwind_cache() -> io::Result<Map> {
    Map::new(
        "unwind_cache",
        MapKind::PerCpuArray,
        (4, UNWIND_CACHE_ENTRY_SIZE),
        UNWIND_CACHE_ENTRIES,
    )
}

pub(super) struct SchedulerHooks {
    programs: Vec<Program>,
    links: Vec<OwnedFd>,
    snapshot_threads: Option<Program>,
}

impl SchedulerHooks {
    pub(super) fn new(wanted: Hooks, loader: &Loader, maps: &Maps) -> Result<Option<Self>> {
        if wanted == Hooks::None {
            return Ok(None);
        }
        let switches_only = wanted == Hooks::Switches;
        let roles = Map::new("roles", MapKind::MmapableArray, (4, ROLES_SIZE), 1)?;
        roles.set(&[0; 4], &Syscalls::new().roles())?;
        let described = Map::new("described", MapKind::MmapableArray, (4, 8 * MAX_DESCRIBED), 1)?;
        let entries = Map::new("entries", MapKind::MmapableArray, (4, ENTRIES_SIZE), 1)?;
        let unwind_cache = unwind_cache()?;
        let load = |name, hook, is_entry: bool| {
            let externs = [
                ("roles", ExternValue::value_of(&roles)),
                ("described", ExternValue::value_of(&described)),
                ("entries", ExternValue::value_of(&entries)),
                ("unwind_cache", ExternValue::map(&unwind_cache)),
                ("is_scheduler", ExternValue::Number(1)),
                ("is_entry", ExternValue::Number(is_entry.into())),
                ("switches_only", ExternValue::Number(switches_only.into())),
            ];
            loader.load(maps, name, hook, &externs)
        };
        let hooks = HOOKS.into_iter().filter(|&(name, _)| !switches_only || name == "on_switch");
        let programs = hooks.map(|(name, tracepoint)| {
            load(name, loader.tracepoint(tracepoint)?, tracepoint.ends_with("_entry"))
        });
        let snapshot_threads = || load("on_survey", loader.task_iterator()?, false);
        Ok(Some(Self {
            programs: programs.collect::<Result<_>>()?,
            snapshot_threads: (!switches_only).then(snapshot_threads).transpose()?,
            links: Vec::new(),
        }))
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.links =
            self.programs.iter().filter(|_| on).map(Program::attach).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub(super) fn snapshot_threads(&self, pid: u32) {
        // It fails only for a process that has gone.
        self.snapshot_threads
            .iter()
            .for_each(|snapshot_threads| drop(snapshot_threads.run_task_iterator(pid)));
    }
}
