//! Compares each process's RSS growth with its recorded allocations.

use perftap_proc as proc;
use rustc_hash::FxHashMap;

use crate::observer::Context;

const RSS_PERIOD: u64 = 100_000_000;

/// An allocator may need twice what it hands out, and a process this much more for stacks and data.
const ALLOWANCE: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct RssCheck {
    last_sampled: u64,
    /// For each process, its `RssAnon` in bytes when first seen, and the peak since.
    sizes: FxHashMap<u32, (u64, u64)>,
}

impl RssCheck {
    /// Notes that a process begins a new program.
    pub(super) fn start_empty(&mut self, pid: u32) {
        self.sizes.insert(pid, (0, 0));
    }

    /// Reads the sizes of the targets that have the agent, if that is due.
    pub(super) fn sample_rss(&mut self, has_agent: impl Fn(u32) -> bool, context: &Context) {
        if context.now - self.last_sampled < RSS_PERIOD {
            return;
        }
        self.last_sampled = context.now;
        for (&pid, _) in context.targets.iter().filter(|it| has_agent(*it.0) && !it.1.is_launching)
        {
            let field = proc::status_field(pid, "RssAnon").unwrap_or_default();
            let Ok(size) = field.trim_end_matches("kB").trim().parse::<u64>() else { continue };
            let (first, peak) = self.sizes.entry(pid).or_insert((size << 10, 0));
            *peak = (size << 10).max(*peak);
            // Allocations during a pause are meant to go unrecorded.
            if !context.enable_state.is_process_on(pid) {
                *first = *peak;
            }
        }
    }

    /// Forgets a process, and adds a notice if it has grown by far more than the `seen` bytes.
    pub(super) fn end_process(&mut self, pid: u32, seen: u64, context: &mut Context) {
        let grown = self.sizes.remove(&pid).map_or(0, |it| it.1.saturating_sub(it.0));
        if grown > seen.saturating_mul(2).saturating_add(ALLOWANCE) {
            context.notice(format!(
                "About {} MiB of the memory of {} is unseen: its resident size grew by {} MiB, \
                 and its recorded blocks account for about {} MiB. It may have an allocator \
                 without symbols, or be filling memory that it had before.",
                (grown - seen) >> 20,
                context.named(pid),
                grown >> 20,
                seen >> 20
            ));
        }
    }
}
