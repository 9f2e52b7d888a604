//! Lists processes, threads and children.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use crate::program::executable;
use crate::read::{numbered_entries, unless_exited};
use crate::stat::{Stat, stat, thread_stat};

/// Every process that is visible.
pub fn pids() -> Vec<u32> {
    numbered_entries("/proc").unwrap_or_default()
}

/// The threads of a process; none after any error.
pub fn tasks(pid: u32) -> Vec<u32> {
    try_tasks(pid).unwrap_or_default()
}

/// The threads of a process; none if it is gone. The list can miss a thread while another exits.
pub fn try_tasks(pid: u32) -> io::Result<Vec<u32>> {
    Ok(unless_exited(numbered_entries(format!("/proc/{pid}/task")))?.unwrap_or_default())
}

/// How many threads a process has, a zombie leader included. This is cheaper than [`stat`].
pub fn thread_count(pid: u32) -> Option<u64> {
    // The directory has a link for each thread, and two of its own.
    fs::metadata(format!("/proc/{pid}/task")).ok()?.nlink().checked_sub(2)
}

/// The child processes of a process, ended ones that it has not reaped included.
pub fn children(pid: u32) -> Vec<u32> {
    // Each thread lists only its own children, and some kernels list none. Asking every process for
    // its parent is also cheaper than asking thousands of threads.
    const MANY_THREADS: usize = 256;
    let threads = tasks(pid);
    if threads.len() > MANY_THREADS || !Path::new("/proc/thread-self/children").exists() {
        let is_child = |&other: &u32| stat(other).is_some_and(|stat| stat.parent == pid);
        return pids().into_iter().filter(is_child).collect();
    }
    threads.into_iter().flat_map(|tid| thread_children(pid, tid)).collect()
}

/// The children that one thread has started or inherited; none without `CONFIG_PROC_CHILDREN`.
pub fn thread_children(pid: u32, tid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split(' ').flat_map(str::parse).collect()
}

/// A thread of the process that still has its memory and files: not the first, if that has ended.
/// `None` also if this user may not inspect it.
pub fn live_thread(pid: u32) -> Option<u32> {
    first_thread(pid, |&tid| executable(tid).is_ok())
}

/// Like [`live_thread`], but it also works for another user's process.
pub fn non_exiting_thread(pid: u32) -> Option<u32> {
    let remains = |it: Stat| !it.is_exiting && !it.is_kernel_thread;
    live_thread(pid)
        .or_else(|| first_thread(pid, |&tid| thread_stat(pid, tid).is_some_and(remains)))
}

fn first_thread(pid: u32, is_wanted: impl Fn(&u32) -> bool) -> Option<u32> {
    Some(pid).filter(&is_wanted).or_else(|| tasks(pid).into_iter().find(is_wanted))
}

/// A thread's name.
pub fn thread_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    name.pop();
    Some(name)
}

/// The owner of a process's `/proc` files: its user, or root if it is not dumpable or has gained
/// privileges.
pub fn owner(pid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{}/maps", non_exiting_thread(pid)?)).ok()?.uid())
}
