//! The memory reports. Native code has no types or GC generations, so size classes replace types
//! and lifetime classes replace generations.

use std::collections::BTreeMap;

use crate::analysis::heap::{AllocationStats, SizeClass};
use crate::model::{Allocation, Code, LifetimeClass};
use crate::query::{Cost, TreeRow};
use crate::report::Rows;
use crate::{Cell, Selection, Table};

/// For each generation, the lifetime classes that are counted in it.
const GENERATIONS: [[LifetimeClass; 2]; 3] = [
    [LifetimeClass::Gen0, LifetimeClass::Temporary],
    [LifetimeClass::Gen1, LifetimeClass::ShortLived],
    [LifetimeClass::Gen2, LifetimeClass::LongLived],
];

/// Size classes are numbered below this value, and types from it upwards.
const FIRST_TYPE: u32 = 100;

fn class_of(selection: &Selection, allocation: &Allocation) -> u32 {
    selection.class_of(allocation).map_or(SizeClass::of(allocation).0, |key| FIRST_TYPE + key)
}

fn class_name(code: &Code, class: u32) -> String {
    let (name, size) =
        (class.checked_sub(FIRST_TYPE).and_then(|key| code.class(key)), SizeClass(class));
    match (name, size.limit()) {
        (Some(name), _) => name.into(),
        (None, Some(_)) => format!("Block of {}", size.name()),
        (None, None) => "Mapping".into(),
    }
}

fn collected(by_lifetime: &[u64], age: usize) -> Cell<'static> {
    Cell::Count(GENERATIONS[age].iter().map(|&lifetime| by_lifetime[lifetime as usize]).sum())
}

/// For each class, a tree of the call paths that allocated it.
pub(super) fn types<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (code, mut sums) = (selection.code(), BTreeMap::<(u32, u32), AllocationStats>::new());
    selection.for_each_allocation(|allocation, lifetime, node| {
        sums.entry((class_of(selection, allocation), selection.allocator(node)))
            .or_default()
            .add(allocation, lifetime)
    });
    // The same paths in the same order, so both trees have the same nodes.
    let [counts, bytes] = [AllocationStats::count, AllocationStats::total].map(|measure| {
        let costs: Vec<_> =
            sums.iter().map(|(key, stats)| (key.0, key.1, measure(stats))).collect();
        selection.stacks.regrouped(&costs, |site| code.site(site).function)
    });
    let (all_counts, all_bytes) = (counts.total[0], bytes.total[0]);
    let tree_rows = counts.rows(1, |node| std::cmp::Reverse(bytes.total[node as usize]));
    let with_bytes = |it: TreeRow| (it, it.node.map(|node| bytes.cost(node)).unwrap_or_default());
    let source = |row: &(TreeRow, Cost)| code.function(row.0.function()?).source;
    let rows = Rows::new(tree_rows.into_iter().map(with_bytes).collect())
        .column("Level", "Level", |row| Cell::Count(row.0.depth.into()))
        .column("Name", "Name", |row| match row.0.function() {
            Some(function) => code.export_name(function).to_owned(),
            None => class_name(code, row.0.label),
        })
        .column("InclAllocations", "Inclusive Allocations", |row| Cell::Count(row.0.cost.total))
        .column("ExclAllocations", "Exclusive Allocations", |row| Cell::Count(row.0.cost.own))
        .column("InclBytes", "Inclusive Bytes", |row| Cell::Count(row.1.total))
        .column("ExclBytes", "Exclusive Bytes", |row| Cell::Count(row.1.own))
        .column("InclAllocationsPercent", "Inclusive Allocations %", move |row| {
            Cell::percent(row.0.cost.total, all_counts)
        })
        .column("ExclAllocationsPercent", "Exclusive Allocations %", move |row| {
            Cell::percent(row.0.cost.own, all_counts)
        })
        .column("InclBytesPercent", "Inclusive Bytes %", move |row| {
            Cell::percent(row.1.total, all_bytes)
        })
        .column("ExclBytesPercent", "Exclusive Bytes %", move |row| {
            Cell::percent(row.1.own, all_bytes)
        })
        .column("SourceFile", "Source File", move |row| source(row).map_or("", |it| code.path(it)))
        .column("LineNumber", "Function Line Number", move |row| {
            Cell::Id(source(row).map_or(0, |it| it.line.into()))
        })
        .column("ModuleName", "Module Name", |row| {
            row.0.function().and_then(|it| code.module_of(it)).map_or("", |it| &it.name)
        });
    Table { key: "Type", ..rows.table() }
}

/// The lifetimes of the blocks of each process and class.
pub(super) fn lifetimes<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (profile, mut sums) = (selection.profile, BTreeMap::<_, AllocationStats>::new());
    selection.for_each_allocation(|allocation, lifetime, _| {
        let process = profile.threads[allocation.thread.index()].process;
        sums.entry((process, class_of(selection, allocation)))
            .or_default()
            .add(allocation, lifetime)
    });
    let (count, bytes) = (
        sums.values().map(AllocationStats::count).sum(),
        sums.values().map(AllocationStats::total).sum(),
    );
    let mut rows = Rows::new(sums.into_iter().collect())
        .column("ClassName", "Class Name", |row| class_name(&profile.code, row.0.1))
        .column("ProcessName", "Process Name", |row| profile.processes[row.0.0.index()].label())
        .column("ProcessID", "Process ID", |row| Cell::id(profile.processes[row.0.0.index()].pid))
        .column("Instances", "Instances", |row| Cell::Count(row.1.count()))
        .column("InstancesPercent", "Total Instances %", move |row| {
            Cell::percent(row.1.count(), count)
        });
    for age in 0..GENERATIONS.len() {
        let names =
            (format!("Gen{age}InstancesCollected"), format!("Gen {age} Instances Collected"));
        rows = rows.column(names.0, names.1, move |row| collected(&row.1.counts, age));
    }
    rows = rows
        .column("InstancesAliveAtEnd", "Instances Alive At End", |row| {
            Cell::Count(row.1.counts[LifetimeClass::Alive as usize])
        })
        .column("TotalBytesAllocated", "Total Bytes Allocated", |row| Cell::Count(row.1.total()))
        .column("TotalBytesPercent", "Total Bytes %", move |row| {
            Cell::percent(row.1.total(), bytes)
        });
    for age in 0..GENERATIONS.len() {
        let names = (format!("Gen{age}BytesCollected"), format!("Gen {age} Bytes Collected"));
        rows = rows.column(names.0, names.1, move |row| collected(&row.1.bytes, age));
    }
    rows = rows
        .column(
            "LargeObjectHeapInstancesCollected",
            "Large Object Heap Instances Collected",
            |row| Cell::Count(row.1.counts[LifetimeClass::Large as usize]),
        )
        .column("LargeObjectHeapBytesCollected", "Large Object Heap Bytes Collected", |row| {
            Cell::Count(row.1.bytes[LifetimeClass::Large as usize])
        });
    Table { key: "Life", ..rows.table() }
}
