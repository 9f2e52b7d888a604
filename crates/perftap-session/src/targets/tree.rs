//! Queries about the tree of attached processes.

use anyhow::{Result, bail};
use perftap_proc::targets;
use rustc_hash::FxHashSet;

use crate::control::NamedProcess;
use crate::pipeline::Pipeline;

/// The targets that match any of some pids or names, with their descendants; all targets if the
/// list is empty.
pub(super) fn matching(pids_or_names: &[String], pipeline: &Pipeline) -> Result<FxHashSet<u32>> {
    let mut roots = FxHashSet::default();
    for pid_or_name in pids_or_names {
        let mut pids =
            pid_or_name.parse().map_or_else(|_| targets::matching(pid_or_name), |it| vec![it]);
        pids.retain(|pid| pipeline.context.targets.contains_key(pid));
        if pids.is_empty() {
            bail!("{pid_or_name} is not attached; `perftap status` lists the processes that are");
        }
        roots.extend(pids);
    }
    let is_selected =
        |&pid: &u32| roots.is_empty() || ancestry(pid, pipeline).any(|it| roots.contains(&it));
    Ok(pipeline.context.pids().into_iter().filter(is_selected).collect())
}

/// Which targets are sent SIGTERM at the end of a session.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Terminated {
    /// Those that were named explicitly, and those whose ancestors have exited. Each is responsible for
    /// terminating its own children. Of a whole machine, only the former.
    Roots,
    /// Their descendants too.
    Trees,
}

impl Terminated {
    /// With their start times.
    pub(crate) fn list(self, pipeline: &Pipeline) -> Vec<(NamedProcess, u64)> {
        let (context, accounting) = (&pipeline.context, &pipeline.reconciler.accounting);
        let is_machine = pipeline.collectors.options.all;
        let is_root = |pid: u32| {
            context.targets[&pid].is_explicit || !is_machine && ancestry(pid, pipeline).count() == 1
        };
        let is_listed = |&pid: &u32| match self {
            Self::Roots => is_root(pid),
            Self::Trees => ancestry(pid, pipeline).any(is_root),
        };
        let identify = |pid| Some((context.named(pid), accounting.usage(pid)?.start_time));
        let mut listed: Vec<_> =
            context.targets.keys().copied().filter(is_listed).filter_map(identify).collect();
        listed.sort();
        listed
    }
}

/// A target, then its ancestors as far as they are targets.
fn ancestry(pid: u32, pipeline: &Pipeline) -> impl Iterator<Item = u32> {
    let (targets, accounting) = (&pipeline.context.targets, &pipeline.reconciler.accounting);
    let parent =
        |&pid: &u32| Some(accounting.usage(pid)?.parent).filter(|it| targets.contains_key(it));
    std::iter::successors(Some(pid), parent).take(targets.len())
}
