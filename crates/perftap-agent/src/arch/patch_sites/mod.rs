//! Chooses which instructions of a function are copied to trampolines, and which get a jump there.
//!
//! Probes run in the copy, so every path to a probed instruction must take a jump and then stay in
//! the copy. If the instruction has no room for a jump, one is placed earlier on each path. An
//! `on_entry` probe may instead be delayed by a few instructions.

mod entry_probes;
mod selector;

use self::selector::SiteSelector;
use super::jumps::{Cost, Jump, Jumps};
use super::{Body, Probes};

pub(crate) struct PatchSites {
    pub is_copied: Vec<bool>,
    pub(super) jumps: Vec<Jump>,
    /// The jump for the entry is at this instruction, and its trampoline first undoes those before.
    pub(super) undone: usize,
}

/// Moves each `on_entry` probe to the instruction where it will run. Returns `None` if the entry
/// cannot be probed, or if `needs_returns` is set and a return cannot. Other probes are omitted
/// where there is no room.
pub(crate) fn choose_patch_sites(
    body: &Body,
    probes: &mut [Probes],
    needs_returns: bool,
    jumps: &mut Jumps,
) -> Option<PatchSites> {
    let mut selector = SiteSelector::new(body, jumps);
    let Some(undone) = selector.place_required(probes, needs_returns) else {
        jumps.truncate(0);
        return None;
    };
    for index in (0..probes.len()).filter(|&index| probes[index].on_transfer.is_some()) {
        selector.cover(index, Cost::LastResort);
    }
    for index in (1..probes.len()).rev() {
        if probes[index].on_entry.is_some() && selector.needs_own_jump[index] {
            selector.place_return_point(index, probes);
        }
    }
    Some(PatchSites { is_copied: selector.is_copied, jumps: jumps.finish_function(), undone })
}
