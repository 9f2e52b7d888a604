//! Renumbers the heap slots of a recording that begins in the middle of its session.

use rustc_hash::FxHashMap;

use crate::record::HeapChange;

/// Slots are numbered across a whole session. Without the earlier segments their blocks are
/// unknown, like those from before an attach.
#[derive(Default)]
pub(super) struct HeapSlots(FxHashMap<u32, (u32, bool)>);

impl HeapSlots {
    /// The new slot for a change; `None` if its block is unknown.
    pub(super) fn translate(&mut self, slot: u32, change: HeapChange) -> Option<u32> {
        let next = self.0.len() as u32;
        let (new, is_live) = match change {
            HeapChange::Allocate(_) => self.0.entry(slot).or_insert((next, true)),
            _ => self.0.get_mut(&slot).filter(|it| it.1)?,
        };
        *is_live = matches!(change, HeapChange::Allocate(_) | HeapChange::Trim(_));
        Some(*new)
    }
}
