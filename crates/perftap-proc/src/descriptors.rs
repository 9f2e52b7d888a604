//! The `fd` and `fdinfo` directories: proc_pid_fd(5) and proc_pid_fdinfo(5).

use std::path::PathBuf;
use std::{fs, io};

use crate::paths;
use crate::read::{numbered_entries, read_lossy, unless_exited};

/// The open descriptors of a thread; none after any error.
pub fn descriptors(tid: u32) -> Vec<u32> {
    try_descriptors(tid).unwrap_or_default()
}

/// The open descriptors of a thread; none if it has exited.
pub fn try_descriptors(tid: u32) -> io::Result<Vec<u32>> {
    Ok(unless_exited(numbered_entries(format!("/proc/{tid}/fd")))?.unwrap_or_default())
}

/// How many descriptors this process has open.
pub fn own_descriptor_count() -> u64 {
    // Since Linux 6.2 the directory's size is the number of its entries, which saves listing them.
    match fs::metadata("/proc/self/fd").map_or(0, |it| it.len()) {
        0 => descriptors(std::process::id()).len() as u64,
        count => count,
    }
}

/// The path of a descriptor's file, or a name such as `anon_inode:[io_uring]`.
pub fn descriptor_target(tid: u32, descriptor: u32) -> Option<PathBuf> {
    fs::read_link(paths::descriptor(tid, descriptor)).ok()
}

/// A descriptor's `O_*` flags.
pub fn descriptor_flags(tid: u32, descriptor: u32) -> Option<i32> {
    let info = info(tid, descriptor)?;
    i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()
}

/// Whether the completion queue of an io_uring has an entry with this result.
pub fn has_io_uring_completion(tid: u32, descriptor: u32, result: i32) -> bool {
    info(tid, descriptor).is_some_and(|it| it.contains(&format!(", res:{result},")))
}

fn info(tid: u32, descriptor: u32) -> Option<String> {
    read_lossy(format!("/proc/{tid}/fdinfo/{descriptor}")).ok()
}
