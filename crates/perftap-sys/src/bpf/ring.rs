//! The BPF ring buffer, through which eBPF programs send their records.
//!
//! aya's `RingBuf` hides the producer position, so it cannot tell an empty ring from one whose next
//! record is still being written. It also stores the consumer position after every record.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const BPF_RINGBUF_HDR_SZ: usize = 8;
const BPF_RINGBUF_BUSY_BIT: u32 = 1 << 31;
const BPF_RINGBUF_DISCARD_BIT: u32 = 1 << 30;

/// A mapped ring buffer. Its records are in the order in which they were reserved.
pub struct Ring {
    /// The page with the consumer position.
    consumer: MmapRaw,
    /// The page with the producer position, followed by the data, mapped twice.
    producer: MmapRaw,
    size: usize,
}

impl Ring {
    /// Maps a ring of `size` bytes.
    pub fn new(map: BorrowedFd, size: usize) -> io::Result<Self> {
        let (page, descriptor) = (crate::page_size() as usize, map.as_raw_fd());
        let mut producer = MmapOptions::new();
        producer.offset(page as u64).len(page + 2 * size);
        Ok(Self {
            consumer: MmapOptions::new().len(page).map_raw(descriptor)?,
            producer: producer.map_raw_read_only(descriptor)?,
            size,
        })
    }

    /// The producer position: how many bytes programs have reserved so far.
    pub fn end(&self) -> u64 {
        // SAFETY: the mapping starts with an aligned position that the kernel stores atomically,
        // and that we only load.
        unsafe { AtomicU64::from_ptr(self.producer.as_mut_ptr().cast()) }.load(Ordering::Acquire)
    }

    /// Passes each pending record to `visit`, and releases its space. Stops at one that is not yet
    /// committed, and returns the consumer position.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> u64 {
        // SAFETY: the mapping starts with an aligned position that the kernel loads atomically.
        let tail = unsafe { AtomicU64::from_ptr(self.consumer.as_mut_ptr().cast()) };
        let data = self.producer.as_mut_ptr().wrapping_add(self.producer.len() - 2 * self.size);
        let (mut position, end) = (tail.load(Ordering::Relaxed), self.end());
        let mut released = position;
        while position < end {
            let start = position as usize % self.size;
            // SAFETY: a record starts with an aligned word that the kernel stores last.
            let header = unsafe { AtomicU32::from_ptr(data.add(start).cast()) };
            let header = header.load(Ordering::Acquire);
            if header & BPF_RINGBUF_BUSY_BIT != 0 {
                break;
            }
            let length =
                ((header & !BPF_RINGBUF_DISCARD_BIT) as usize).min(self.size - BPF_RINGBUF_HDR_SZ);
            if header & BPF_RINGBUF_DISCARD_BIT == 0 {
                // SAFETY: the second copy of the data holds what wraps around, and the kernel does
                // not write to a record until the tail has passed it.
                visit(unsafe {
                    std::slice::from_raw_parts(data.add(start + BPF_RINGBUF_HDR_SZ), length)
                });
            }
            position += (BPF_RINGBUF_HDR_SZ + length).next_multiple_of(8) as u64;
            // Each store takes the cache line away from the CPUs that write.
            if position - released >= 256 << 10 {
                released = position;
                tail.store(position, Ordering::Release);
            }
        }
        tail.store(position, Ordering::Release);
        position
    }
}
