//! Writes patches into stopped code, and takes them out.

use std::ops::Range;

use anyhow::Result;
use perftap_binary::Image;
use perftap_collect::proc;

use super::pages::Pages;
use super::{Memory, Stopped};
use crate::arch::{self, Linked, PAGE};

/// How much of a stack is searched for the frames of signals that are being handled.
const SEARCHED_STACK: u64 = 256 << 10;

/// A file's patches in a process.
pub(crate) struct Placed<'a> {
    pub image: &'a Image,
    pub linked: Linked<'a>,
}

/// Returns the addresses, in the file, of the functions that were left alone because their code in
/// memory is not the file's.
pub(crate) fn apply(stopped: &mut Stopped, Placed { image, linked }: &Placed) -> Result<Vec<u64>> {
    // The trampolines do what the code does, so threads can go there before it changes.
    let (mut pages, mut altered) = (Pages::new(&stopped.memory), Vec::new());
    for (extent, patches) in linked.functions() {
        let original = image.bytes_at(extent.start, extent.end - extent.start);
        if original.is_some_and(|bytes| pages.holds(extent.start + linked.bias, bytes)) {
            patches.for_each(|patch| pages.set(patch.address, patch.bytes()));
        } else {
            altered.push(extent);
        }
    }
    let is_altered = |address: u64| altered.iter().any(|it| it.contains(&(address - linked.bias)));
    redirect(&mut stopped.threads, &stopped.memory, |it| {
        linked.moved(it).filter(|_| !is_altered(it))
    })?;
    pages.write()?;
    Ok(altered.into_iter().map(|extent| extent.start).collect())
}

/// Whether a process has these patches: it may have inherited them, or have unloaded the file.
pub(crate) fn is_applied(memory: &Memory, linked: &Linked) -> bool {
    // A debugger or a uprobe may have kept a few from being applied.
    let mut first = linked.functions().filter_map(|(_, mut patches)| patches.next()).take(16);
    first.any(|it| memory.read(it.address, it.bytes().len()).is_ok_and(|found| found == it.bytes()))
}

/// Calls in flight need no care: their return addresses were never changed.
pub(crate) fn restore(stopped: &mut Stopped, placed: &[Placed]) -> Result<()> {
    let mut pages = Pages::new(&stopped.memory);
    for Placed { image, linked } in placed {
        for patch in linked.functions().flat_map(|(_, patches)| patches) {
            let original = image.bytes_at(patch.address - linked.bias, patch.bytes().len() as u64);
            if let Some(original) = original.filter(|_| pages.holds(patch.address, patch.bytes())) {
                pages.set(patch.address, original);
            }
        }
    }
    let region = |it: &Placed| it.linked.region..it.linked.region + it.linked.trampolines.size();
    leave_islands(
        &mut stopped.threads,
        &stopped.memory,
        &placed.iter().map(region).collect::<Vec<_>>(),
    )?;
    Ok(pages.write()?)
}

/// Takes out what a perftap that was killed has left in the code of a file: each page that has a
/// jump to one of its `regions` becomes the file's again.
pub(crate) fn restore_leftovers(
    stopped: &mut Stopped,
    image: &Image,
    bias: u64,
    regions: &[Range<u64>],
) -> Result<()> {
    let mut pages = Pages::new(&stopped.memory);
    for code in image.code_ranges() {
        for page in (code.start / PAGE * PAGE..code.end).step_by(PAGE as usize) {
            let (start, end) = (page.max(code.start), (page + PAGE).min(code.end));
            let Some(original) = image.bytes_at(start, end - start) else { continue };
            let found = stopped.memory.read_some(start + bias, original.len());
            let is_ours =
                |at: usize| leads_into(regions, start + bias + at as u64, &found[at..]).is_some();
            if found != original && (0..found.len()).any(is_ours) {
                pages.set(start + bias, original);
            }
        }
    }
    leave_islands(&mut stopped.threads, &stopped.memory, regions)?;
    Ok(pages.write()?)
}

/// A thread between a short jump and its long one would land in the middle of a restored instruction.
fn leave_islands(
    threads: &mut [super::stop::Thread],
    memory: &Memory,
    regions: &[Range<u64>],
) -> Result<()> {
    redirect(threads, memory, |address| leads_into(regions, address, &memory.read_some(address, 5)))
}

fn leads_into(regions: &[Range<u64>], address: u64, code: &[u8]) -> Option<u64> {
    arch::follow_jump(address, code).filter(|target| regions.iter().any(|it| it.contains(target)))
}

/// Changes where threads go on: now, and when a signal handler or the rest of a transfer returns.
fn redirect(
    threads: &mut [super::stop::Thread],
    memory: &Memory,
    new_address: impl Fn(u64) -> Option<u64>,
) -> Result<()> {
    let maps = proc::maps(threads[0].tracee.0);
    for thread in threads {
        let address = arch::instruction_pointer(&mut thread.registers);
        if let Some(new) = new_address(*address) {
            *address = new;
            thread.tracee.set_registers(&thread.registers)?;
        }
        let top = arch::stack_pointer(&thread.registers) / 8 * 8;
        let Some(mapping) = maps.get(maps.partition_point(|it| it.end <= top)) else { continue };
        let stack = memory.read_some(top, (mapping.end - top).min(SEARCHED_STACK) as usize);
        for (offset, address) in arch::interrupted_addresses(&stack) {
            if let Some(new) = new_address(address) {
                memory.write(top + offset as u64, &new.to_le_bytes())?;
            }
        }
    }
    Ok(())
}
