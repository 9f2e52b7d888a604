//! The programs on the scheduler and on system calls.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Result;
use perftap_sys::bpf::{Map, MapKind, Program};

use super::maps::{Loader, Maps};
use super::object::Supply;
use crate::ebpf::Hooks;
use crate::ebpf::calls::{Calls, ROLES_SIZE};
use crate::ebpf::resources::MOST_DESCRIBED;

const ENTRIES_SIZE: usize = 16 << 16;
const MEMOS: usize = 256;
const MEMO_SIZE: usize = 40 + 48 * 24;

/// In the order of attaching: an exit before its entry, and a wake-up before the switch to its wait.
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

/// The map in which a program on the scheduler caches its stack walks.
pub(super) fn memos() -> io::Result<Map> {
    Map::new("memos", MapKind::PerCpuArray, (4, MEMO_SIZE), MEMOS)
}

pub(super) struct SchedulerHooks {
    programs: Vec<Program>,
    links: Vec<OwnedFd>,
    survey: Option<Program>,
}

impl SchedulerHooks {
    pub(super) fn new(wanted: Hooks, loader: &Loader, maps: &Maps) -> Result<Option<Self>> {
        if wanted == Hooks::None {
            return Ok(None);
        }
        let is_brief = wanted == Hooks::Switches;
        let roles = Map::new("roles", MapKind::SharedArray, (4, ROLES_SIZE), 1)?;
        roles.set(&[0; 4], &Calls::new().roles())?;
        let described = Map::new("described", MapKind::SharedArray, (4, 8 * MOST_DESCRIBED), 1)?;
        let entries = Map::new("entries", MapKind::SharedArray, (4, ENTRIES_SIZE), 1)?;
        let memos = memos()?;
        let load = |name, hook, is_entry: bool| {
            let supplies = [
                ("roles", Supply::value_of(&roles)),
                ("described", Supply::value_of(&described)),
                ("entries", Supply::value_of(&entries)),
                ("memos", Supply::map(&memos)),
                ("is_scheduler", Supply::Number(1)),
                ("is_entry", Supply::Number(is_entry.into())),
                ("is_brief", Supply::Number(is_brief.into())),
            ];
            loader.load(maps, name, hook, &supplies)
        };
        let hooks = HOOKS.into_iter().filter(|&(name, _)| !is_brief || name == "on_switch");
        let programs = hooks.map(|(name, tracepoint)| {
            load(name, loader.tracepoint(tracepoint)?, tracepoint.ends_with("_entry"))
        });
        let survey = || load("on_survey", loader.task_iterator()?, false);
        Ok(Some(Self {
            programs: programs.collect::<Result<_>>()?,
            survey: (!is_brief).then(survey).transpose()?,
            links: Vec::new(),
        }))
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        self.links =
            self.programs.iter().filter(|_| on).map(Program::attach).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub(super) fn survey(&self, pid: u32) {
        // It fails only for a process that has gone.
        self.survey.iter().for_each(|survey| drop(survey.visit_threads(pid)));
    }
}
