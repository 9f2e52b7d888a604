//! pprof's view of a heap: several values for each sample.

use std::collections::BTreeMap;

use crate::model::LifetimeClass;
use crate::{Metric, Selection};

/// The names and units of the values, as Go's heap profiles have them, and then the peak.
pub(super) const TYPES: [(&str, &str); 5] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
    ("peak_space", "bytes"),
];

/// The name of the value that a metric stands for.
pub(super) fn type_of(metric: Metric) -> Option<&'static str> {
    let index = match metric {
        Metric::Allocations => 0,
        Metric::Bytes => 1,
        Metric::LiveBytes => 3,
        Metric::PeakBytes => 4,
        _ => return None,
    };
    Some(TYPES[index].0)
}

/// The values for each thread and node, sorted by thread and then node.
pub(super) fn values(selection: &Selection) -> Vec<(u32, u32, Vec<u64>)> {
    let mut sums = BTreeMap::<_, [u64; TYPES.len()]>::new();
    selection.for_each_allocation(|allocation, lifetime, node| {
        let (sum, alive) = (
            sums.entry((allocation.thread.0, node)).or_default(),
            lifetime == LifetimeClass::Alive,
        );
        let values = [allocation.count, allocation.bytes];
        (0..if alive { 4 } else { 2 }).for_each(|index| sum[index] += values[index % 2]);
    });
    Metric::PeakBytes.charges(selection.profile, &selection.scope, |it| {
        if let Some(node) = selection.node_of(it.node) {
            sums.entry((it.thread.0, node)).or_default()[4] += it.weight;
        }
    });
    sums.into_iter().map(|((thread, node), values)| (thread, node, values.into())).collect()
}
