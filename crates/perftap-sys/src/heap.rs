//! The C library's allocator.

/// Returns freed memory to the kernel. After large blocks have been freed, glibc would otherwise
/// keep up to 64 MiB of it. musl returns it at once.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free blocks, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
