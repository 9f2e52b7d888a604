//! The perf ring buffer, through which the kernel sends an event's records.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::{Event, abi};

/// A mapped ring buffer, with the event that owns it.
pub struct Ring {
    memory: MmapRaw,
    size: usize,
    owner: Event,
}

/// One record, still in the ring.
pub struct Record<'a> {
    /// A `PERF_RECORD_*` number.
    pub kind: u32,
    /// `PERF_RECORD_MISC_*` bits.
    pub misc: u16,
    /// What follows the header.
    pub body: Cursor<'a>,
}

impl Ring {
    /// Maps `size` bytes, a power of two of at least a page. EPERM means too much locked memory.
    pub fn new(owner: Event, size: usize) -> io::Result<Self> {
        let length = crate::page_size() as usize + size;
        let memory = MmapOptions::new().len(length).map_raw(&owner.0)?;
        Ok(Self { memory, size, owner })
    }

    /// Passes each pending record to `visit`, and releases its space to the kernel.
    ///
    /// Returns whether the ring was too full for another record at some time. The kernel reports a
    /// loss only with the next record, which may never come.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> bool {
        let (head, tail) = self.positions();
        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        let (mut most_used, mut largest) = (0, 0);
        while let Some(header) = self.view(position, (end - position).min(8) as usize).u64() {
            let size = (header >> 48).clamp(8, end - position);
            let body = self.view(position + 8, size as usize - 8);
            visit(Record { kind: header as u32, misc: (header >> 32) as u16, body });
            tail.store(position + size, Ordering::Release);
            // The ring can fill while this thread is preempted in the middle of it.
            most_used = most_used.max(head.load(Ordering::Acquire) - position);
            largest = largest.max(size);
            position += size;
        }
        most_used + largest >= self.size as u64
    }

    /// `data_head` and `data_tail`.
    fn positions(&self) -> (&AtomicU64, &AtomicU64) {
        let control = self.memory.as_mut_ptr().cast::<abi::perf_event_mmap_page>();
        // SAFETY: the first page is the control page; its two positions are aligned, and the kernel
        // too accesses them atomically.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            (head, AtomicU64::from_ptr(&raw mut (*control).data_tail))
        }
    }

    /// Bytes that lie between the tail and the head.
    fn view(&self, position: u64, length: usize) -> Cursor<'_> {
        let start = position as usize % self.size;
        let length = length.min(self.size);
        let before_wrap = length.min(self.size - start);
        // SAFETY: both parts lie inside the data pages, and the kernel does not write to them until
        // the tail has passed.
        unsafe {
            let data = self.memory.as_ptr().add(self.memory.len() - self.size);
            Cursor {
                first: std::slice::from_raw_parts(data.add(start), before_wrap),
                second: std::slice::from_raw_parts(data, length - before_wrap),
            }
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

/// Reads a record that may wrap around the ring's end, without copying the parts that it skips.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    first: &'a [u8],
    second: &'a [u8],
}

impl<'a> Cursor<'a> {
    /// A cursor over bytes that lie in one piece.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { first: bytes, second: &[] }
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.first.len() + self.second.len()
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: usize) -> Option<Self> {
        let (first, first_rest) = self.first.split_at(length.min(self.first.len()));
        let (second, second_rest) = self.second.split_at_checked(length - first.len())?;
        *self = Self { first: first_rest, second: second_rest };
        Some(Self { first, second })
    }

    /// The next 8 bytes.
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// The next 4 bytes.
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    /// A copy of all that is left.
    pub fn to_vec(self) -> Vec<u8> {
        [self.first, self.second].concat()
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let Self { first, second } = self.take(N)?;
        let mut bytes = [0; N];
        bytes[..first.len()].copy_from_slice(first);
        bytes[first.len()..].copy_from_slice(second);
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::Attr;

    fn fault(pages: usize) {
        let page_size = crate::page_size() as usize;
        let mut memory = MmapOptions::new().len(pages * page_size).map_anon().unwrap();
        memory.advise(memmap2::Advice::NoHugePage).ok();
        memory.iter_mut().step_by(page_size).for_each(|byte| *byte = 1);
        std::hint::black_box(memory);
    }

    #[test]
    fn an_overrun_during_a_drain_is_reported() {
        let (type_, config) = (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS.into());
        let sample_type = (abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME).into();
        let mut attr = Attr { type_, config, sample_type, ..Attr::default() };
        attr.sample_period = 1;
        attr.set_exclude_kernel(1);
        let event = match Event::open(&attr, 0, -1) {
            Ok(event) => event,
            Err(error) => {
                assert!(std::env::var_os("CI").is_none(), "{error}");
                // The test harness does not capture a direct write.
                let notice = format!("SKIPPED: perf events are not allowed: {error}\n");
                return io::Write::write_all(&mut io::stderr(), notice.as_bytes()).unwrap();
            }
        };
        let size = crate::page_size() as usize;
        let mut ring = Ring::new(event, size).unwrap();
        fault(2);
        assert!(!ring.drain(|_| {}));
        fault(2);
        let mut burst = size / 16;
        assert!(ring.drain(|_| fault(std::mem::replace(&mut burst, 1))));
    }
}
