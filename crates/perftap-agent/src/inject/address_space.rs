//! Where in a process there is room for trampolines and stubs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use perftap_proc as proc;
use perftap_proc::MapsEntry;
use perftap_proc::targets::ResourceLimits;
use rangemap::RangeSet;

use super::denial::read_error;
use super::mappings::is_agent_code;
use super::{Agent, Memory};
use crate::arch::{
    LinkedRegion, MAX_JUMP_DISTANCE, PAGE, StubSpace, Trampolines, overlaps_other_stub, page_of,
};

/// Above `vm.mmap_min_addr` on any usual system.
const MIN_ADDRESS: u64 = 0x10000;
/// AddressSanitizer maps its shadow from just above this, once the program runs.
const LOW_MEMORY_END: u64 = 0x7fff_0000;
/// The `brk` heap can always grow by this much. After that, `malloc` falls back to `mmap`.
const HEAP_ROOM: u64 = 256 << 20;
/// Libraries and their stubs lie at the far end of the gap above the heap.
const MAX_HEAP: u64 = 1 << 40;
/// Left free below the stack's limit, which the program may raise.
const STACK_ROOM: u64 = 1 << 30;
/// How far a region may be from the address that its stubs were planned for.
const REGION_SLACK: u64 = 32 << 20;
const MAX_STUB_PAGES: u64 = 16384;

pub(crate) struct AddressSpace {
    /// The unmapped pages, except those that the stack may grow into.
    free: RangeSet<u64>,
    /// Where the heap may grow.
    above_heap: Range<u64>,
    /// The instruction address for each stub, including those of the placements made so far.
    stubs: BTreeMap<u64, u64>,
    old_stub_pages: BTreeSet<u64>,
    /// The start and the hash of each region that is mapped.
    regions: Vec<(u64, u64)>,
    /// How many more pages of stubs there may be. Each is a mapping.
    stub_pages_left: u64,
}

/// A file's trampolines, with their place in a process.
#[derive(Clone)]
pub(crate) struct Placement {
    trampolines: Arc<Trampolines>,
    pub region: u64,
    bias: u64,
    /// In whole pages.
    pub(super) size: u64,
    pub(super) hash: u64,
    /// Whether the region has yet to be mapped.
    pub(super) is_new: bool,
    /// The memory that it takes: the region, the pages of stubs with their page tables, and the
    /// copies of the patched pages.
    pub cost: u64,
}

impl Placement {
    pub fn linked(&self) -> LinkedRegion<'_> {
        LinkedRegion { trampolines: &self.trampolines, region: self.region, bias: self.bias }
    }
}

impl AddressSpace {
    /// The stubs may take `allowance` bytes.
    pub fn read(
        pid: u32,
        maps: &[MapsEntry],
        agent: Option<(Agent, &Memory)>,
        allowance: u64,
    ) -> Result<Self> {
        let tid = proc::live_thread(pid).unwrap_or(pid);
        let mut free = RangeSet::from_iter(std::iter::once(MIN_ADDRESS..1 << 47));
        maps.iter().for_each(|it| free.remove(it.start..it.end));
        let named = |name: &str| maps.iter().rfind(|it| it.path.as_os_str() == name);
        let stat =
            proc::try_thread_stat(pid, tid).map_err(|error| read_error(pid, "stat", error))?;
        let heap_start = stat.map_or(0, |it| it.heap_start);
        let heap_end = named("[heap]").map_or(page_of(heap_start), |it| it.end);
        let gap_end = free.get(&heap_end).map_or(heap_end, |it| it.end);
        let above_heap = heap_end..gap_end.min(heap_end + MAX_HEAP);
        if let Some(stack) = named("[stack]") {
            let limit = ResourceLimits::of(tid).stack.unwrap_or(u64::MAX).min(1 << 40);
            free.remove(
                page_of(stack.end.saturating_sub(limit + STACK_ROOM)).min(stack.start)..stack.end,
            );
        }

        let regions =
            agent.map(|(agent, memory)| agent.regions(memory)).transpose()?.unwrap_or_default();
        let is_mapped = |address: u64| {
            maps.get(maps.partition_point(|it| it.end <= address))
                .is_some_and(|it| it.start <= address && is_agent_code(it))
        };
        let punned = regions
            .iter()
            .flat_map(|it| &it.patches)
            .filter(|it| it.is_punned && is_mapped(it.target));
        let stubs: BTreeMap<u64, u64> = punned.map(|it| (it.target, it.address)).collect();
        let old_stub_pages: BTreeSet<u64> = stubs.keys().map(|&it| page_of(it)).collect();
        let max_mappings = proc::sysctl::<u64>("vm/max_map_count").unwrap_or(65530);
        let new_pages =
            (max_mappings.saturating_sub(maps.len() as u64) / 4).min(allowance / (2 * PAGE));
        Ok(Self {
            free,
            above_heap,
            stubs,
            stub_pages_left: new_pages
                .min(MAX_STUB_PAGES.saturating_sub(old_stub_pages.len() as u64)),
            old_stub_pages,
            regions: regions.iter().map(|it| (it.pages.start, it.hash)).collect(),
        })
    }

    /// Where the stubs of a file at `span` may go, for a region of about `size` bytes.
    /// `may_limit_heap` is false if the program calls `sbrk` itself, and so may not handle its
    /// failure.
    pub fn stub_space(&self, span: &Range<u64>, size: u64, may_limit_heap: bool) -> StubSpace {
        let sizes =
            std::iter::successors(Some(size.next_power_of_two().max(PAGE)), |it| Some(it / 2));
        let mut sizes = sizes.take_while(|&it| it >= PAGE);
        let Some(region) =
            sizes.find_map(|size| self.free_place(span, span, size).map(|it| it..it + size))
        else {
            return StubSpace::default();
        };
        let jump_range = jump_range_of(
            span,
            &(region.start.saturating_sub(REGION_SLACK)..region.end + REGION_SLACK),
        );
        let in_range = self
            .free
            .overlapping(&jump_range)
            .map(|it| it.start.max(jump_range.start)..it.end.min(jump_range.end));
        let mut free: RangeSet<u64> = in_range.filter(|it| !it.is_empty()).collect();
        free.remove(region);
        let mut above_heap = RangeSet::new();
        if !self.above_heap.is_empty() {
            let start = self.above_heap.start + HEAP_ROOM;
            let far = free
                .overlapping(&self.above_heap)
                .map(|it| it.start.max(start)..it.end.min(self.above_heap.end));
            above_heap.extend(far.filter(|it| may_limit_heap && !it.is_empty()));
            free.remove(self.above_heap.clone());
        }
        let stub_pages =
            self.stubs.range(jump_range).map(|(&stub, _)| page_of(stub)).collect::<BTreeSet<_>>();
        let max_pages = self.stub_pages_left as usize + stub_pages.len();
        free.extend(stub_pages.into_iter().map(|page| page..page + PAGE));
        StubSpace { free, above_heap, existing: self.stubs.clone(), max_pages }
    }

    /// Reserves room for a file's trampolines, given their size and hash. Returns `None` if their
    /// stubs were planned for a process with different free pages.
    pub fn place(
        &mut self,
        trampolines: &Arc<Trampolines>,
        (size, hash): (u64, u64),
        bias: u64,
        span: &Range<u64>,
        may_limit_heap: bool,
    ) -> Option<Placement> {
        let (size, hash) = (size.next_multiple_of(PAGE), hash ^ bias);
        let records =
            LinkedRegion { trampolines, region: 0, bias }.records().filter(|it| it.is_punned);
        let stubs: BTreeMap<u64, u64> = records.map(|it| (it.target, it.address)).collect();
        let pages = stubs
            .keys()
            .map(|&it| page_of(it))
            .filter(|&page| self.stubs_in(page).next().is_none());
        let pages: BTreeSet<u64> = pages.collect();
        let is_allowed = |page: &u64| {
            let is_far = may_limit_heap && *page >= self.above_heap.start + HEAP_ROOM;
            self.free.contains(page) && (is_far || !self.above_heap.contains(page))
        };
        let fits = pages.len() as u64 <= self.stub_pages_left
            && pages.iter().all(is_allowed)
            && !stubs.iter().any(|(&stub, &site)| overlaps_other_stub(&self.stubs, stub, site));
        fits.then_some(())?;

        let before = self.free.clone();
        pages.iter().for_each(|&page| self.free.remove(page..page + PAGE));
        let old = self.regions.iter().find(|it| it.1 == hash).map(|it| it.0);
        let served =
            stubs.keys().fold(span.clone(), |all, &it| all.start.min(it)..all.end.max(it + PAGE));
        let Some(region) = old.or_else(|| self.free_place(span, &served, size)) else {
            self.free = before;
            return None;
        };
        self.free.remove(region..region + size);
        self.stubs.extend(stubs);
        self.stub_pages_left -= pages.len() as u64;
        let page_tables = pages.iter().map(|page| page >> 21).collect::<BTreeSet<_>>().len();
        let patched = trampolines.sites().map(page_of).collect::<BTreeSet<_>>().len();
        let cost = if old.is_some() { 0 } else { size }
            + PAGE * (pages.len() + page_tables + patched) as u64;
        Some(Placement {
            trampolines: trampolines.clone(),
            region,
            bias,
            size,
            hash,
            is_new: old.is_none(),
            cost,
        })
    }

    pub(super) fn has_old_stubs(&self, page: u64) -> bool {
        self.old_stub_pages.contains(&page)
    }

    pub(super) fn stubs_in(&self, page: u64) -> impl Iterator<Item = u64> {
        self.stubs.range(page..page.saturating_add(PAGE)).map(|(&stub, _)| stub)
    }

    /// Finds an address within jump range of all of `served`: as near the file as possible, and
    /// preferably below it. In the gap that the heap grows into, it is as far away as possible.
    fn free_place(&self, span: &Range<u64>, served: &Range<u64>, size: u64) -> Option<u64> {
        let jump_range = jump_range_of(span, served);
        let gaps = self.free.overlapping(&jump_range);
        let places: Vec<u64> = gaps
            .filter_map(|gap| {
                gap.end
                    .min(jump_range.end)
                    .checked_sub(size)
                    .filter(|&it| it >= gap.start.max(jump_range.start))
            })
            .collect();
        let below = places.iter().rfind(|&&it| it < span.start);
        below.or(places.iter().find(|it| !self.above_heap.contains(it))).or(places.last()).copied()
    }
}

/// The pages within jump range of all of `span` and all of `other`.
fn jump_range_of(span: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    let limit = if span.end < LOW_MEMORY_END { LOW_MEMORY_END } else { u64::MAX };
    let start =
        span.end.max(other.end).min(limit).saturating_sub(MAX_JUMP_DISTANCE).next_multiple_of(PAGE);
    start..page_of(span.start.min(other.start) + MAX_JUMP_DISTANCE).min(limit).max(start + PAGE)
}
