//! Finds the time in which threads may only have been waiting for work.
//!
//! Idle time falls as the load rises, and grows when the program gets faster, so no scale factor
//! makes it comparable. A wait for a peer's reply is indistinguishable from a wait for the next
//! request.

use anyhow::Result;
use perftap_format::Resource;

use crate::model::{Schedule, Wait, WaitReason};
use crate::{Metric, Selection};

/// For each node of a selection's stacks, how much of its self cost may be idle time.
pub(super) fn idle_costs(side: &Selection) -> Result<Vec<u64>> {
    let mut idle = vec![0; side.stacks.own.len()];
    if side.metric == Metric::Elapsed {
        // A trace does not say why a thread was off-CPU, and without switch records not even when.
        let on_cpu = side.with_metric(Metric::Application)?;
        for node in side.stacks.nodes() {
            let only_waits = side.code().only_waits(side.site(node).function);
            let work = if only_waits { 0 } else { on_cpu.stacks.cost(node).own };
            idle[node as usize] = side.stacks.cost(node).own.saturating_sub(work);
        }
    } else if side.metric.is_timed() {
        let schedule = &side.profile.schedule;
        for it in side.waits() {
            if side.metric.counts(it.wait.activity)
                && (it.idle || may_be_idle(it.wait, schedule))
                && let Some(node) = side.node_of(it.wait.stack.leaf_stack)
            {
                idle[node as usize] += it.stats.time;
            }
        }
    }
    Ok(idle)
}

/// A server may wait for requests in a read of a socket, a pipe or a terminal.
fn may_be_idle(wait: &Wait, schedule: &Schedule) -> bool {
    let is_storage = wait.resource.is_some_and(|id| match &schedule.resources[id.index()].0 {
        Resource::File(path) => !path.starts_with("/dev/pts/") && !path.starts_with("/dev/tty"),
        _ => false,
    });
    let is_output = |call: &str| ["write", "send", "sync"].iter().any(|it| call.contains(it));
    match wait.reason {
        WaitReason::Transfer => !is_storage && !wait.system_call.as_deref().is_some_and(is_output),
        reason => reason == WaitReason::Unknown,
    }
}
