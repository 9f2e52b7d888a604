//! Paths through `/proc` that lead to a process's files, whatever its mount namespace.

use std::ops::Range;
use std::path::{Path, PathBuf};

/// The running kernel's symbols.
pub const KALLSYMS: &str = "/proc/kallsyms";

/// The program of the process that opens this path.
pub const OWN_EXE: &str = "/proc/self/exe";

/// A thread's program.
pub fn exe(tid: u32) -> PathBuf {
    format!("/proc/{tid}/exe").into()
}

/// A thread's root directory.
pub fn root(tid: u32) -> PathBuf {
    format!("/proc/{tid}/root").into()
}

/// A thread's working directory.
pub fn cwd(tid: u32) -> PathBuf {
    format!("/proc/{tid}/cwd").into()
}

/// The file that a thread has open as `descriptor`.
pub fn descriptor(tid: u32, descriptor: u32) -> PathBuf {
    format!("/proc/{tid}/fd/{descriptor}").into()
}

/// The file of the mapping with exactly these addresses. Following the link needs a capability.
pub fn mapped_file(tid: u32, addresses: Range<u64>) -> PathBuf {
    format!("/proc/{tid}/map_files/{:x}-{:x}", addresses.start, addresses.end).into()
}

/// Our path for the file that a thread knows as `path`.
pub fn resolve(tid: u32, path: &Path) -> PathBuf {
    match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
        (Ok(rest), _) => Path::new(&format!("/proc/{tid}")).join(rest),
        (_, Ok(rest)) => root(tid).join(rest),
        _ => cwd(tid).join(path),
    }
}

/// Whether a path is in `/proc`, and so says nothing about the name of the file that it leads to.
pub fn is_in_proc(path: &Path) -> bool {
    path.starts_with("/proc")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_resolved_as_the_thread_would() {
        let resolved = ["/bin/sh", "bin/sh", "/proc/self/exe"].map(|it| resolve(7, it.as_ref()));
        let expected = ["/proc/7/root/bin/sh", "/proc/7/cwd/bin/sh", "/proc/7/exe"];
        assert_eq!(resolved, expected.map(PathBuf::from));
    }
}
