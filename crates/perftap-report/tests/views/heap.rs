//! Who counts as having allocated a block.

use perftap_format::*;
use perftap_report::views;

use crate::recording::Recording;
use crate::{ALL, load, rows, whole};

#[test]
fn a_programs_own_allocator_is_no_site() {
    let mut it = Recording::new();
    let [mode, collector, event] = ["memory", "agent", "allocation"].map(String::from);
    let weight = Weight::Events;
    it.writer.setup(Setup {
        mode,
        collector,
        event,
        label: None,
        weight,
        interval: 1,
        kernel: false,
    });
    let (thread, mut changes) = (it.app(), HeapChanges::new(0));
    let stacks: [&[&str]; 5] = [
        &["main", "add_key", "zmalloc", "ztrymalloc_usable"],
        &["main", "plan", "MemoryContextAllocZero", "?"],
        &["main", "allocate_page"],
        &["main", "allocs::grow"],
        &["xmalloc"],
    ];
    for (slot, calls) in (0..).zip(stacks) {
        let block =
            Block { thread, stack: it.stack(calls), size: 9 - u64::from(slot), interval: 1 };
        changes.push(0, slot, HeapChange::Allocate(block));
    }
    it.writer.add(changes);
    let profile = load(it.end(1));
    assert_eq!(
        rows(&views::growth(&whole(&profile), ALL).unwrap(), "function live_bytes"),
        ["add_key 9", "plan 8", "allocate_page 7", "allocs::grow 6", "xmalloc 5"]
    );
}
