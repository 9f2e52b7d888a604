//! Selects and attaches the programs on BTF tracepoints. Each one's section names its tracepoint.

use anyhow::Result;
use aya::programs::tp_btf::BtfTracePointLink;

use super::object::Object;
use crate::Hooks;
use crate::ebpf::control::ProbeConfig;
use crate::events::Trigger;

/// Track forks, execs, renames, exits and mappings, for as long as the session exists.
pub(super) const TRACKERS: &[&str] =
    &["on_fork", "on_exec", "on_rename", "on_exit", "on_maple_write"];

/// In attach order: an exit hook before its entry hook, and `sched_waking` before `sched_switch`.
const OFF_CPU: &[&str] = &[
    "on_hrtimer_end",
    "on_hrtimer",
    "on_timer_end",
    "on_timer",
    "on_softirq_end",
    "on_netif_rx",
    "on_waking",
    "on_switch",
];

/// The programs on reads and writes. They may be attached [in windows](super::windows).
pub(super) fn on_transfers(config: &ProbeConfig) -> Vec<&'static str> {
    if config.hooks == Hooks::Waits { vec!["on_sys_exit", "on_sys_enter"] } else { Vec::new() }
}

/// Whether the CPU time of wake-ups is sampled. If not, the session corrects the samples' weights by
/// the CPU clocks.
pub(super) fn times_wakeups(config: &ProbeConfig) -> bool {
    let is_worth_it = !(config.scope.follows_all && config.has_low_rate());
    is_worth_it && config.event.as_ref().is_some_and(|it| it.sample_time().is_some())
}

/// The other programs that are attached only while collection is enabled.
pub(super) fn while_enabled(config: &ProbeConfig) -> Vec<&'static str> {
    let mut names = match config.hooks {
        Hooks::None if times_wakeups(config) => vec!["time_wakeups"],
        Hooks::None => Vec::new(),
        Hooks::Switches => vec!["on_switch"],
        Hooks::Waits => OFF_CPU.to_vec(),
    };
    let samples_syscalls = config.event.as_ref().is_some_and(|it| it.trigger == Trigger::Syscalls);
    names.extend(samples_syscalls.then_some("on_syscall"));
    names
}

/// Programs that are attached and detached together.
pub(super) struct Tracepoints {
    names: Vec<&'static str>,
    links: Vec<BtfTracePointLink>,
}

impl Tracepoints {
    pub(super) fn new(names: Vec<&'static str>) -> Self {
        Self { names, links: Vec::new() }
    }

    pub(super) fn set_attached(&mut self, on: bool, object: &mut Object) -> Result<()> {
        if on != self.links.is_empty() {
            return Ok(());
        }
        let names = self.names.iter().filter(|_| on);
        self.links = names.map(|name| object.attach(name)).collect::<Result<_>>()?;
        Ok(())
    }
}
