//! The C library's allocator.

/// Returns freed memory to the kernel after a burst of large allocations. musl does so by itself.
///
/// Freeing a large block also raises glibc's mmap and trim thresholds for good, which would add
/// about 7 MB to a recorder's heap. So this sets them to fixed values.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these take no pointers, and hold the allocator's locks while they work.
    unsafe {
        const MMAP_THRESHOLD: i32 = 8 << 20;
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD);
        libc::malloc_trim(0);
    }
}
