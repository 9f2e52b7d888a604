//! Attribution of blocks to allocation sites.

use perftap_format::*;
use perftap_report::Profile;

use crate::recording::Recording;
use crate::{ALL, load, rows, view, whole};

/// A recording with one live block per entry, given as its stack, size and number of wrapper
/// frames.
pub fn heap(blocks: &[(&[&str], u64, u8)], has_wrapper_analysis: bool) -> Profile {
    let mut it = Recording::of_agent("memory", "allocation");
    let (thread, mut changes) = (it.app(), HeapChanges::new(0));
    let mut wrappers = Wrappers::default();
    for (slot, &(calls, size, count)) in (0..).zip(blocks) {
        let stack = it.stack(calls);
        changes.push(0, slot, HeapChange::Allocate(Block { thread, stack, size, interval: 1 }));
        wrappers.0.push((stack, count));
    }
    it.writer.add(changes);
    if has_wrapper_analysis {
        it.writer.add(wrappers);
    }
    load(it.end(1))
}

fn sites(blocks: &[(&[&str], u64, u8)], has_wrapper_analysis: bool) -> Vec<String> {
    let profile = heap(blocks, has_wrapper_analysis);
    rows(&view("growth", &whole(&profile), ALL).unwrap(), "function live_bytes")
}

const BLOCKS: [(&[&str], u64, u8); 6] = [
    (&["main", "add_key", "get", "try_get"], 9, 2),
    (&["main", "plan", "get", "try_get"], 8, 2),
    (&["main", "sort", "get", "refill"], 7, 0),
    (&["main", "add_key", "alloc_node"], 3, 0),
    (&["main", "plan", "alloc_node"], 3, 0),
    (&["xmalloc"], 5, 1),
];

#[test]
fn a_wrapper_is_not_an_allocation_site() {
    assert_eq!(
        sites(&BLOCKS, true),
        ["add_key 9", "plan 8", "sort 7", "alloc_node 6", "xmalloc 5"]
    );
}

#[test]
fn the_heap_over_time_tells_functions_of_one_name_apart() {
    let profile = heap(&[(&["f@net/util.c:1"], 9, 0), (&["f@disk/util.c:1"], 8, 0)], true);
    let sites = whole(&profile).heap_time_series(1, 2).sites;
    assert_eq!(sites[..2], ["f@net/util.c (util.c:1)", "f@disk/util.c (util.c:1)"]);
}

#[test]
fn older_recordings_infer_wrappers_from_sizes() {
    let blocks: [(&[&str], _, _); 4] = [
        (&["main", "add_key", "get"], 9, 0),
        (&["main", "plan", "get"], 8, 0),
        BLOCKS[3],
        BLOCKS[4],
    ];
    assert_eq!(sites(&blocks, false), ["add_key 9", "plan 8", "alloc_node 6"]);
}
