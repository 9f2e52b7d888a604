//! Reports the allocations and frees that memory mode could not track.

use perftap_runtimes::{Detected, Heap};
use perftap_stacks::UnmatchedHeapEvents;
use rustc_hash::FxHashSet;

use crate::observer::Context;

/// The loader allocates a few blocks before the agent is in place.
const MIN_COUNT: u64 = 100;

/// A notice about the runtime's managed heap, which bypasses the native allocator.
pub(super) fn managed_heap(runtime: Detected) -> Option<String> {
    let (Heap::Unseen(unseen) | Heap::OnRequest(unseen)) = runtime.runtime.heap() else {
        return None;
    };
    Some(format!(
        "{unseen}: the figures hold only what the runtime ({runtime}) and its libraries take \
         from `malloc` and `mmap`. A leak of objects shows as the runtime's own mappings, or not \
         at all."
    ))
}

/// Detects calls that bypassed the hooks, from allocations and frees that do not match.
#[derive(Default)]
pub(super) struct UntrackedCalls {
    /// Whether events were dropped. The report says so already, and it explains any mismatch.
    pub has_dropped: bool,
    /// The processes that have been recorded since their exec, and so have no block from before.
    complete: FxHashSet<u32>,
}

impl UntrackedCalls {
    pub fn start_empty(&mut self, pid: u32) {
        self.complete.insert(pid);
    }

    pub fn pause(&mut self, pid: u32) {
        self.complete.remove(&pid);
    }

    /// Forgets a process, and adds a notice if over 1% of its calls have no counterpart.
    pub fn end_process(&mut self, pid: u32, found: UnmatchedHeapEvents, context: &mut Context) {
        let UnmatchedHeapEvents { allocations, reused, unknown } = found;
        let is_complete = self.complete.remove(&pid);
        let matters = |count: u64| !self.has_dropped && count > MIN_COUNT.max(allocations / 100);
        let name = context.named(pid);
        let cause = "Its allocator may be inlined, or have functions that perftap does not know.";
        if matters(reused) {
            context.notice(format!(
                "Some frees of {name} are unseen, so some blocks only seem to be alive: {reused} \
                 of its {allocations} recorded blocks took the place of one that was never freed. \
                 {cause}"
            ));
        }
        if is_complete && matters(unknown) {
            context.notice(format!(
                "At least {unknown} allocations of {name} are unseen: it freed that many blocks \
                 that were not recorded. {cause}"
            ));
        }
    }
}
