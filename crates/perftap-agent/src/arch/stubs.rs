//! Allocates stubs: five-byte jumps from where a punned jump lands to its trampoline.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{JUMP_LENGTH, PAGE, page_of};

/// A page with this many stubs is not searched for room.
const MAX_STUBS_PER_PAGE: u32 = 700;

/// Where a process has room for stubs.
#[derive(Clone, Debug, Default)]
pub(crate) struct StubSpace {
    /// Whole pages, which are unmapped or hold nothing but stubs.
    pub free: RangeSet<u64>,
    /// Free pages into which the heap may want to grow.
    pub above_heap: RangeSet<u64>,
    /// The existing stubs, each with the address of its instruction. A thread may have been
    /// preempted at a stub, so it can never be reused for another instruction.
    pub existing: BTreeMap<u64, u64>,
    pub max_pages: usize,
}

/// Which pages a stub may go to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pages {
    Used,
    Free,
    AboveHeap,
}

/// Whether a stub at an address would overwrite one that is for another instruction.
pub(crate) fn overlaps_other_stub(existing: &BTreeMap<u64, u64>, stub: u64, site: u64) -> bool {
    existing.range(overlap_range(stub)).any(|other| other != (&stub, &site))
}

fn overlap_range(stub: u64) -> Range<u64> {
    stub.saturating_sub(JUMP_LENGTH - 1)..stub.saturating_add(JUMP_LENGTH)
}

pub(super) struct StubAllocator {
    space: StubSpace,
    existing_by_site: FxHashMap<u64, Vec<u64>>,
    own: BTreeSet<u64>,
    /// For each page in use: its number of stubs, and where to look first.
    pages: BTreeMap<u64, (u32, u64)>,
}

impl StubAllocator {
    pub fn new(space: StubSpace) -> Self {
        let mut existing_by_site = FxHashMap::<u64, Vec<u64>>::default();
        for (&stub, &site) in &space.existing {
            existing_by_site.entry(site).or_default().push(stub);
        }
        Self { space, existing_by_site, own: BTreeSet::new(), pages: BTreeMap::new() }
    }

    /// A stub at one of the `targets`, for the instruction at `site`.
    pub fn allocate(&mut self, site: u64, targets: Range<u64>, pages: Pages) -> Option<u64> {
        // Reusing old stubs gives a second attach the same plan, so it maps nothing new.
        let old = self.existing_by_site.get(&site).into_iter().flatten().copied();
        let mut old = old.filter(|it| targets.contains(it) && !self.own.contains(it));
        let stub = match pages {
            Pages::Used => old.find(|&it| self.pages.contains_key(&page_of(it))).or_else(|| {
                let used = self.pages.range(page_of(targets.start)..targets.end);
                let mut used = used.filter(|(_, (count, _))| *count < MAX_STUBS_PER_PAGE);
                used.find_map(|(&page, &(_, first))| self.room_in(page, first, site, &targets))
            }),
            _ if self.pages.len() >= self.space.max_pages => None,
            Pages::Free => old
                .find(|it| !self.space.above_heap.contains(it))
                .or_else(|| self.room_in_new_page(&self.space.free, site, &targets)),
            Pages::AboveHeap => {
                old.next().or_else(|| self.room_in_new_page(&self.space.above_heap, site, &targets))
            }
        }?;
        self.own.insert(stub);
        let (count, first) = self.pages.entry(page_of(stub)).or_default();
        (*count, *first) = (*count + 1, stub + JUMP_LENGTH);
        Some(stub)
    }

    pub fn release(&mut self, stub: u64) {
        self.own.remove(&stub);
        if let Some((count, _)) = self.pages.get_mut(&page_of(stub)) {
            *count -= 1;
            if *count == 0 {
                self.pages.remove(&page_of(stub));
            }
        }
    }

    /// Picks the lowest page: functions are patched in descending order, so later targets are
    /// lower.
    fn room_in_new_page(
        &self,
        free: &RangeSet<u64>,
        site: u64,
        targets: &Range<u64>,
    ) -> Option<u64> {
        let pages = free.overlapping(targets).flat_map(|it| {
            (it.start.max(page_of(targets.start))..it.end.min(targets.end)).step_by(PAGE as usize)
        });
        // Pages whose stubs lie at different offsets can share their memory.
        let first = |page| page + FxBuildHasher.hash_one(site % (1 << 12)) % PAGE;
        let mut new = pages.filter(|page| !self.pages.contains_key(page));
        new.find_map(|page| self.room_in(page, first(page), site, targets))
    }

    fn room_in(&self, page: u64, first: u64, site: u64, targets: &Range<u64>) -> Option<u64> {
        let (start, end) =
            (targets.start.max(page), targets.end.min(page + PAGE - JUMP_LENGTH + 1));
        let search = |Range { start: mut stub, end }: Range<u64>| {
            while stub < end {
                match self.own.range(overlap_range(stub)).next_back() {
                    Some(other) => stub = other + JUMP_LENGTH,
                    None if overlaps_other_stub(&self.space.existing, stub, site) => stub += 1,
                    None => return Some(stub),
                }
            }
            None
        };
        search(first.max(start)..end).or_else(|| search(start..first.min(end)))
    }
}
