//! A time series of live heap bytes, by allocation site.

use std::cmp::Reverse;

use perftap_format::Nanos;
use rustc_hash::FxHashMap;

use super::AllocationSite;
use crate::Selection;
use crate::display::short_name;
use crate::model::{Allocation, AllocationEvent, base_name};

/// The live bytes in equal parts of a period.
pub struct HeapTimeSeries {
    /// The sites with the highest live bytes at any time, followed by one entry for all others.
    pub sites: Vec<String>,
    /// For each part, the bytes of each site at the moment when their sum was highest.
    pub bytes: Vec<Vec<u64>>,
}

impl Selection<'_> {
    /// The live bytes during the selected period, including blocks allocated before it.
    pub fn heap_time_series(&self, parts: usize, max_sites: usize) -> HeapTimeSeries {
        let (allocation_sites, (from, to)) = (self.allocation_sites(), self.period());
        // For each node: its current live bytes, and their maximum. That is of the whole recording, so
        // that any period has the same sites.
        let mut held = vec![(0u64, 0u64); allocation_sites.len()];
        self.heap_changes(Nanos::MAX, |_, node, change| {
            let (now, peak) = &mut held[node];
            *now = now.saturating_add_signed(change);
            *peak = (*now).max(*peak);
        });
        let mut sums = FxHashMap::<AllocationSite, u64>::default();
        for (site, (_, peak)) in allocation_sites.iter().zip(held).filter(|it| it.1.1 > 0) {
            *sums.entry(*site).or_default() += peak;
        }
        let mut top: Vec<_> = sums.into_iter().collect();
        top.sort_by_key(|(site, peak)| (Reverse(*peak), site.function, site.class));
        top.truncate(max_sites);
        let band = |site| top.iter().position(|it| it.0 == site).unwrap_or(top.len());
        let bands: Vec<usize> = allocation_sites.iter().copied().map(band).collect();

        let (mut bytes, mut now) = (Vec::<Vec<u64>>::new(), vec![0u64; top.len() + 1]);
        let (width, mut total, mut highest) = ((to - from) / parts as u64 + 1, 0u64, 0);
        self.heap_changes(to, |time, node, change| {
            let begun = time.checked_sub(from).map_or(0, |it| (it / width) as usize + 1).min(parts);
            if begun > bytes.len() {
                bytes.resize(begun, now.clone());
                highest = total;
            }
            now[bands[node]] = now[bands[node]].saturating_add_signed(change);
            total = total.saturating_add_signed(change);
            if let Some(last) = bytes.last_mut().filter(|_| total > highest) {
                last.copy_from_slice(&now);
                highest = total;
            }
        });
        bytes.resize(parts, now);
        let names = top.iter().map(|it| self.name_of(it.0));
        HeapTimeSeries { sites: names.chain(["other sites".into()]).collect(), bytes }
    }

    /// Visits each change of a node's live bytes, up to a time.
    fn heap_changes(&self, end: Nanos, mut visit: impl FnMut(Nanos, usize, i64)) {
        self.profile.heap.replay(
            |&Allocation { thread, leaf_stack, bytes, allocated_at, .. }, event| {
                let (time, change) = match event {
                    AllocationEvent::Allocated => (allocated_at, bytes as i64),
                    AllocationEvent::Ended(_, time, _) => (time, -(bytes as i64)),
                };
                let node = self
                    .node_of(leaf_stack)
                    .filter(|_| time < end && self.scope.has_thread(thread));
                node.inspect(|&node| visit(time, node as usize, change));
            },
        );
    }

    fn name_of(&self, AllocationSite { function, at, class }: AllocationSite) -> String {
        let code = self.code();
        let line = at.map(|at| format!(" ({}:{})", base_name(code.path(at)), at.line));
        let class = class.and_then(|it| code.class(it)).map(|it| format!("{} in ", short_name(it)));
        format!(
            "{}{}{}",
            class.unwrap_or_default(),
            short_name(code.function(function).display_name()),
            line.unwrap_or_default()
        )
    }
}
