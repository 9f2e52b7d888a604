//! A global allocator that calls no other.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Bump(AtomicUsize);

static mut HEAP: [u8; 1 << 20] = [0; 1 << 20];
#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicUsize::new(0));

unsafe impl GlobalAlloc for Bump {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let offset = self.0.fetch_add(layout.size() + layout.align(), Relaxed);
        (&raw mut HEAP as usize + offset).next_multiple_of(layout.align()) as *mut u8
    }

    #[inline(never)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        black_box(self.alloc(layout))
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        let new = self.alloc(Layout::from_size_align_unchecked(size, old.align()));
        new.copy_from(block, size.min(old.size()));
        new
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        black_box(block);
    }
}
