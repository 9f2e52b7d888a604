//! Maps regions of trampolines and pages of stubs, and reads back those that a process has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::mappings::{self, Backing, CODE_NAME, NO_MEMORY, mmap, munlock, munmap};
use super::{AddressSpace, Agent, Memory, Placement, StoppedProcess};
use crate::arch::{JUMP_LENGTH, PAGE, PatchRecord, page_of};
use crate::layout::*;

/// Fills the unused bytes of a stub page.
const INT3: u8 = 0xcc;
/// How many recent file pages `overlay` tries before it adds a new one.
const OVERLAY_TRIES: usize = 32;

/// A region that is in a process.
pub(super) struct Region {
    pub pages: Range<u64>,
    pub hash: u64,
    pub patches: Vec<PatchRecord>,
}

/// The stubs of one page, by offset.
type Stubs = BTreeMap<usize, Vec<u8>>;

impl Agent {
    pub(super) fn regions(&self, memory: &Memory) -> Result<Vec<Region>> {
        const MAX_SIZE: u64 = 1 << 31;
        let read = |start: u64| {
            let field = |offset| memory.word(start.checked_add(offset)?);
            let size = field(REGION_SIZE)?.min(MAX_SIZE);
            let table_size =
                field(REGION_PATCH_COUNT)?.saturating_mul(PatchRecord::SIZE as u64).min(size);
            let table = memory
                .read(start.checked_add(field(REGION_PATCHES)?)?, table_size as usize)
                .ok()?;
            Some(Region {
                pages: start..start.checked_add(size.next_multiple_of(PAGE))?,
                hash: field(REGION_HASH)?,
                patches: table
                    .as_chunks()
                    .0
                    .iter()
                    .map(|it| PatchRecord::parse(start, it))
                    .collect(),
            })
        };
        let starts = memory
            .words(self.base + REGIONS, self.region_count(memory)?, 8)
            .context("it has exited")?;
        Ok(starts.into_iter().filter_map(read).collect())
    }

    fn region_count(&self, memory: &Memory) -> Result<u64> {
        Ok(memory.word(self.base + REGION_COUNT).context("it has exited")?.min(MAX_REGIONS))
    }

    /// Maps the regions that are new, and points all stubs of the placements at their regions.
    pub fn map_regions(
        &self,
        stopped: &mut StoppedProcess,
        space: &AddressSpace,
        placements: &[Placement],
    ) -> Result<()> {
        let new: Vec<&Placement> = placements.iter().filter(|it| it.is_new).collect();
        let count = self.region_count(&stopped.memory)?;
        ensure!(
            count + new.len() as u64 <= MAX_REGIONS,
            "it has been patched in {count} different ways; restart it"
        );
        let stub_pages = changed_stub_pages(&stopped.memory, space, placements);
        if new.is_empty() && stub_pages.is_empty() {
            return Ok(());
        }
        stopped.with_memfd(CODE_NAME, |stopped, descriptor, file| {
            let write = |bytes: &[u8], offset| {
                file.write_all_at(bytes, offset)
                    .context("cannot write the trampolines; check `ulimit -f`")
            };
            let (mut mapped, mut end) = (Vec::new(), 0);
            for it in &new {
                write(&it.linked().contents(self.base, it.hash), end)?;
                mapped.push((it.region..it.region + it.size, end));
                end += it.size;
            }
            let (contents, indices) = overlay(stub_pages.values());
            write(contents.as_flattened(), end)?;
            mapped.extend(
                stub_pages
                    .keys()
                    .zip(indices)
                    .map(|(&page, index)| (page..page + PAGE, end + PAGE * index)),
            );
            // Map new ranges first: until a page of old stubs is replaced, nothing jumps to them,
            // so they can be unmapped on failure.
            let (replaced, added): (Vec<_>, Vec<_>) =
                mapped.into_iter().partition(|it| space.has_old_stubs(it.0.start));
            self.map_all(stopped, descriptor, &added, false)?;
            self.map_all(stopped, descriptor, &replaced, true)
        })?;
        for (index, it) in (count..).zip(new) {
            self.set(&stopped.memory, REGIONS + 8 * index, it.region)?;
            self.set(&stopped.memory, REGION_COUNT, index + 1)?;
        }
        Ok(())
    }

    /// Maps ranges from offsets in a file.
    fn map_all(
        &self,
        stopped: &mut StoppedProcess,
        descriptor: u64,
        ranges: &[(Range<u64>, u64)],
        replaces: bool,
    ) -> Result<()> {
        let locks = !ranges.is_empty() && mappings::locks_memory(stopped.tid());
        let calls = ranges.iter().flat_map(|(range, offset)| {
            [mmap(range, Backing::Code(descriptor, *offset), replaces)]
                .into_iter()
                .chain(locks.then(|| munlock(range)))
        });
        let results = stopped.syscall_batch(self.base, &calls.collect::<Vec<_>>())?;
        let results: Vec<_> = results.into_iter().step_by(1 + usize::from(locks)).collect();
        if !replaces && results.iter().any(Result::is_err) {
            let made = ranges.iter().zip(&results).filter(|it| it.1.is_ok());
            stopped.syscall_batch(
                self.base,
                &made.map(|((range, _), _)| munmap(range)).collect::<Vec<_>>(),
            )?;
        }
        results.into_iter().try_for_each(|it| it.map(drop)).context(NO_MEMORY)
    }
}

/// The pages in which a stub is new or has a new target, each with all of its stubs.
fn changed_stub_pages(
    memory: &Memory,
    space: &AddressSpace,
    placements: &[Placement],
) -> BTreeMap<u64, Stubs> {
    let mut pages = BTreeMap::<u64, Stubs>::new();
    for (address, code) in placements.iter().flat_map(|it| it.linked().stubs()) {
        pages.entry(page_of(address)).or_default().insert((address % PAGE) as usize, code);
    }
    pages.retain(|&page, stubs| {
        let Some(old) = memory.read(page, PAGE as usize).ok().filter(|_| space.has_old_stubs(page))
        else {
            return true;
        };
        let old_code = |offset: usize| {
            old[offset..].iter().copied().take(JUMP_LENGTH as usize).collect::<Vec<u8>>()
        };
        let has_changed = stubs.iter().any(|(&offset, code)| *code != old_code(offset));
        for offset in space.stubs_in(page).map(|address| (address % PAGE) as usize) {
            stubs.entry(offset).or_insert_with(|| old_code(offset));
        }
        has_changed
    });
    pages
}

/// Most pages have few stubs, so many can be mapped from one page of the file. Returns the file's
/// pages, and the index of the one for each set of stubs.
fn overlay<'a>(pages: impl Iterator<Item = &'a Stubs>) -> (Vec<[u8; PAGE as usize]>, Vec<u64>) {
    let (mut contents, mut taken, mut indices) =
        (Vec::new(), Vec::<BTreeSet<usize>>::new(), Vec::new());
    for stubs in pages {
        let length = JUMP_LENGTH as usize;
        let is_free = |taken: &BTreeSet<usize>| {
            stubs.keys().all(|&offset| {
                taken.range(offset.saturating_sub(length - 1)..offset + length).next().is_none()
            })
        };
        let found =
            (0..taken.len()).rev().take(OVERLAY_TRIES).find(|&index| is_free(&taken[index]));
        let index = found.unwrap_or_else(|| {
            contents.push([INT3; PAGE as usize]);
            taken.push(BTreeSet::new());
            taken.len() - 1
        });
        for (&offset, code) in stubs {
            contents[index][offset..][..code.len()].copy_from_slice(code);
            taken[index].insert(offset);
        }
        indices.push(index as u64);
    }
    (contents, indices)
}
