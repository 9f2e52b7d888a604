//! Memory-mapped files that survive truncation by another process.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::Once;

/// A file's bytes, mapped read-only.
///
/// A deploy can truncate a file that we have mapped. Its lost pages then read as zeros, which a
/// parser rejects like any other bad input, and do not kill the recorder.
pub struct MappedFile(memmap2::Mmap);

impl MappedFile {
    /// Maps the whole file. The mapping does not need the descriptor to stay open.
    pub fn new(file: &File) -> io::Result<Self> {
        install_sigbus_handler();
        // SAFETY: the bytes are only parsed, with bounds checks against the mapping's fixed length,
        // and `install_sigbus_handler` keeps every page of it readable.
        unsafe { memmap2::Mmap::map(file) }.map(Self)
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Installs a SIGBUS handler that replaces a mapped page of a truncated file with zeros.
pub(crate) fn install_sigbus_handler() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: a zeroed `sigaction` is valid, and the handler makes only plain system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = replace_page as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    });
}

extern "C" fn replace_page(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let size = crate::page_size() as usize;
    // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means that the page has no backing any
    // more, so mapping over it destroys nothing.
    unsafe {
        let page = ((*info).si_addr() as usize & !(size - 1)) as *mut libc::c_void;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, size, access, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
