//! What a process runs: its executable, arguments, environment, auxiliary vector and memory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::paths;

/// The path of a thread's program, perhaps with ` (deleted)` after it. Reading it needs the
/// permission to inspect the thread.
pub fn executable(tid: u32) -> io::Result<PathBuf> {
    fs::read_link(paths::exe(tid))
}

/// A process's arguments; none if it has exited, or is in the middle of an exec.
pub fn arguments(pid: u32) -> Vec<Vec<u8>> {
    strings(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default())
}

/// The `NAME=VALUE` entries of the environment that a process began with.
pub fn environment(pid: u32) -> io::Result<Vec<Vec<u8>>> {
    Ok(strings(&fs::read(format!("/proc/{pid}/environ"))?))
}

/// A variable of that environment.
pub fn env_var(pid: u32, name: &str) -> Option<OsString> {
    let entries = environment(pid).ok()?;
    let value = entries.iter().find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    Some(OsString::from_vec(value?.to_vec()))
}

/// A thread's auxiliary vector, in words of its own size. It is all zeros during an exec.
pub fn auxv(tid: u32) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{tid}/auxv")).ok().filter(|it| !it.is_empty())
}

/// Opens a thread's current address space. The kernel checks the permission only now. After an exec
/// the file reads as empty.
pub fn open_memory(tid: u32) -> io::Result<File> {
    File::open(format!("/proc/{tid}/mem"))
}

/// The same, for reading and writing.
pub fn open_memory_for_writing(tid: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))
}

/// Splits strings that each end in a NUL. The last may lack it.
fn strings(bytes: &[u8]) -> Vec<Vec<u8>> {
    let each = bytes.split_inclusive(|&byte| byte == 0);
    each.map(|it| it.strip_suffix(b"\0").unwrap_or(it).to_vec()).collect()
}
