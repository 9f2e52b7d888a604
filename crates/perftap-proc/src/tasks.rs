//! Lists processes, threads and children.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use crate::stat::{Stat, stat, thread_stat};

/// Every process that is visible.
pub fn pids() -> Vec<u32> {
    numbered_entries(Path::new("/proc"))
}

/// The threads of a process.
pub fn tasks(pid: u32) -> Vec<u32> {
    numbered_entries(Path::new(&format!("/proc/{pid}/task")))
}

/// The open descriptors of a thread.
pub fn descriptors(tid: u32) -> Vec<u32> {
    numbered_entries(Path::new(&format!("/proc/{tid}/fd")))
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
    let lists = threads
        .iter()
        .filter_map(|tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok());
    lists.flat_map(|list| list.split(' ').flat_map(str::parse).collect::<Vec<u32>>()).collect()
}

fn numbered_entries(folder: &Path) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A thread of the process that still has its memory and files: not the first, if that has ended.
/// `None` also if this user may not inspect it.
pub fn live_thread(pid: u32) -> Option<u32> {
    first_thread(pid, |&tid| fs::read_link(format!("/proc/{tid}/exe")).is_ok())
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

/// A variable of the environment that a process began with.
pub fn env_var(pid: u32, name: &str) -> Option<OsString> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(OsString::from_vec(value.to_vec()))
}

/// The owner of a process's `/proc` files: its user, or root if it is not dumpable or has gained
/// privileges.
pub fn owner(pid: u32) -> Option<u32> {
    use std::os::unix::fs::MetadataExt;
    Some(fs::metadata(format!("/proc/{}/maps", non_exiting_thread(pid)?)).ok()?.uid())
}
