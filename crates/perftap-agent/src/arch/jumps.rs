//! The jumps that lead from a function to its trampolines.
//!
//! A preempted coroutine or a signal frame can hold the address of any instruction, and they cannot
//! all be found. So in a running process a jump overwrites only one instruction, and dead padding
//! after it.
//!
//! If that is fewer than five bytes, the jump uses *instruction punning*: the high bytes of its
//! displacement are the following instructions, unchanged. They constrain where it can land, and a
//! stub there jumps on to the trampoline. Prefixes shift the displacement, which gives an
//! instruction of n bytes n target ranges.
//!
//! No jump spans two pages with the bytes that it writes, or relies on bytes that another writes.
//! So the code is correct with any subset of the pages patched, even if perftap dies midway.

use std::ops::Range;

use perftap_binary::Image;

use super::stubs::{Pages, StubAllocator, StubSpace};
use super::{JUMP_LENGTH, PAGE, page_of};

pub(super) const JUMP: u8 = 0xe9;
/// The CS segment override, which means nothing in 64-bit code.
const PREFIX: u8 = 0x2e;

/// The kinds of jump, from the cheapest to the most expensive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cost {
    Direct,
    /// A stub in a page that has others.
    UsedPage,
    /// A stub in a new page, chosen among 16 MiB, which later stubs are likely to share.
    WideRange,
    /// Chosen among 64 KiB.
    NarrowRange,
    AnyPage,
    /// A pun that relies on the next function's first bytes, or a stub above the heap.
    LastResort,
}

impl Cost {
    pub const ALL: [Self; 6] = [
        Self::Direct,
        Self::UsedPage,
        Self::WideRange,
        Self::NarrowRange,
        Self::AnyPage,
        Self::LastResort,
    ];
}

/// Addresses are ELF virtual addresses in the file, and wrap around below its start.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Jump {
    pub address: u64,
    /// How many bytes are overwritten.
    pub length: u8,
    pub prefixes: u8,
    pub stub: Option<u64>,
}

impl Jump {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(u64::from(self.prefixes) + JUMP_LENGTH)
    }

    /// The whole instruction, of which the first `length` bytes are to be written.
    pub fn encode(&self, target: u64) -> Vec<u8> {
        let mut bytes = vec![PREFIX; self.prefixes.into()];
        bytes.push(JUMP);
        bytes.extend((target.wrapping_sub(self.end()) as u32).to_le_bytes());
        bytes
    }

    fn written(&self) -> Range<u64> {
        self.address..self.address + u64::from(self.length)
    }
}

/// The jumps of one file in one process. Functions must be added in descending address order.
pub(crate) struct Jumps<'a> {
    image: &'a Image,
    bias: u64,
    stubs: StubAllocator,
    /// Whether the process has not run yet, so that a jump may overwrite several instructions.
    pub(super) is_at_exec: bool,
    /// The current function's jumps, in the order in which they were added.
    current: Vec<Jump>,
    /// The same, by address.
    sorted: std::collections::BTreeMap<u64, Jump>,
    /// Where the next function starts. A breakpoint there would change a jump that relies on it.
    next_function: u64,
    /// The first byte that no jump may rely on.
    limit: u64,
}

impl<'a> Jumps<'a> {
    pub fn new(image: &'a Image, bias: u64, space: StubSpace, is_at_exec: bool) -> Self {
        let (current, sorted) = Default::default();
        Self {
            image,
            bias,
            stubs: StubAllocator::new(space),
            is_at_exec,
            current,
            sorted,
            next_function: u64::MAX,
            limit: u64::MAX,
        }
    }

    /// Starts the function that precedes `next`. System-wide tools put uprobes on a library's
    /// exported functions, so no jump may rely on their bytes.
    pub fn start_function(&mut self, next: u64, is_next_exported: bool) {
        self.next_function = next;
        self.limit = if is_next_exported { self.limit.min(next) } else { self.limit };
    }

    /// Adds a jump at an address, from which `room` bytes may be overwritten.
    pub(super) fn add(&mut self, address: u64, room: u64, max_cost: Cost) -> bool {
        let length = room.min(page_of(address) + PAGE - address).min(JUMP_LENGTH) as u8;
        let direct = Jump { address, length, prefixes: 0, stub: None };
        let found = match u64::from(length) {
            JUMP_LENGTH => Some(direct).filter(|it| self.is_compatible(it)),
            _ if max_cost == Cost::Direct => None,
            _ => {
                let (own, any) = (self.next_function, u64::MAX);
                let tries: &[(Pages, u8, u64)] = match max_cost {
                    Cost::WideRange => &[(Pages::Free, 3, own)],
                    Cost::NarrowRange => &[(Pages::Free, 2, own)],
                    Cost::AnyPage => &[(Pages::Free, 0, own)],
                    Cost::LastResort => &[
                        (Pages::Free, 0, own),
                        (Pages::Used, 0, any),
                        (Pages::Free, 0, any),
                        (Pages::AboveHeap, 0, any),
                    ],
                    Cost::Direct | Cost::UsedPage => &[],
                };
                let mut tries = [(Pages::Used, 0, own)].into_iter().chain(tries.iter().copied());
                tries.find_map(|(pages, min_free, end)| self.pun(direct, pages, min_free, end))
            }
        };
        self.current.extend(found);
        self.sorted.extend(found.map(|it| (address, it)));
        found.is_some()
    }

    pub(super) fn count(&self) -> usize {
        self.current.len()
    }

    /// Removes all but the first `count` jumps of the current function.
    pub(super) fn truncate(&mut self, count: usize) {
        for jump in self.current.drain(count..) {
            self.sorted.remove(&jump.address);
            jump.stub.inspect(|stub| self.stubs.release(stub.wrapping_add(self.bias)));
        }
    }

    /// Ends a function, and returns its jumps in order.
    pub(super) fn finish_function(&mut self) -> Vec<Jump> {
        self.current.clear();
        self.limit = self.sorted.keys().next().copied().unwrap_or(self.limit);
        std::mem::take(&mut self.sorted).into_values().collect()
    }

    /// Tries each number of prefixes that leaves at least `min_free` displacement bytes free to
    /// choose.
    fn pun(&mut self, direct: Jump, pages: Pages, min_free: u8, max_end: u64) -> Option<Jump> {
        (0..direct.length.saturating_sub(min_free)).find_map(|prefixes| {
            let (jump, free) =
                (Jump { prefixes, ..direct }, usize::from(direct.length - 1 - prefixes));
            (jump.end() <= max_end && self.is_compatible(&jump)).then_some(())?;
            let mut displacement: [u8; 4] =
                self.image.bytes_at(jump.end() - 4, 4)?.try_into().ok()?;
            displacement[..free].fill(0);
            let end = jump.end().wrapping_add(self.bias);
            let first = end.checked_add_signed(i32::from_le_bytes(displacement).into())?;
            let targets = first..first.checked_add(1 << (8 * free))?;
            let stub = self.stubs.allocate(jump.address.wrapping_add(self.bias), targets, pages)?;
            Some(Jump { stub: Some(stub.wrapping_sub(self.bias)), ..jump })
        })
    }

    /// Two jumps may read the same bytes, but neither may write what the other reads or writes.
    fn is_compatible(&self, new: &Jump) -> bool {
        let writes_into =
            |a: &Jump, b: &Jump| a.written().start < b.end() && b.address < a.written().end;
        let mut near = self.sorted.range(new.address.saturating_sub(2 * JUMP_LENGTH)..new.end());
        new.end() <= self.limit
            && near.all(|(_, old)| !writes_into(old, new) && !writes_into(new, old))
    }
}
