//! From a pid or a name to processes.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{fs, iter};

use anyhow::{Context, Result, bail, ensure};
use perftap_sys::users;

use crate::fuzzy_match::suggestion;

use crate::{Stat, arguments};

/// The kernel truncates a process's `comm` to this length.
const MAX_COMM_LENGTH: usize = 15;

/// The process that the user means. If it has descendants with the same name, the topmost is
/// chosen.
pub fn find(pid_or_name: &str) -> Result<Vec<u32>> {
    ensure!(!pid_or_name.is_empty(), "the target is empty; give a pid or a process name");
    let is_number = pid_or_name.bytes().all(|byte| byte.is_ascii_digit());
    Ok(vec![if is_number { by_id(pid_or_name)? } else { by_name(pid_or_name)? }])
}

/// Every live process with this name, other than perftap and the processes that it runs under.
pub fn matching(name: &str) -> Vec<u32> {
    let ours = ancestors(std::process::id());
    let is_target = |(pid, stat): &(u32, Stat)| {
        is_live_program(stat) && !ours.contains(pid) && !is_perftap(*pid, stat)
    };
    named(name).filter(is_target).map(|(pid, _)| pid).collect()
}

/// Whether a process is a user program that has not exited.
pub fn is_live_program(stat: &Stat) -> bool {
    !stat.is_kernel_thread && !stat.has_exited()
}

fn by_id(id: &str) -> Result<u32> {
    let pid = id.parse().ok().and_then(crate::process_of);
    let (pid, stat) = pid
        .and_then(|pid| Some((pid, crate::stat(pid)?)))
        .with_context(|| format!("there is no process {id}; `perftap ps` lists those that run"))?;
    check(pid, &stat)?;
    Ok(pid)
}

fn check(pid: u32, stat: &Stat) -> Result<()> {
    let process = format!("process {pid} ({})", printable(&stat.name));
    ensure!(pid != std::process::id(), "{process} is perftap itself");
    ensure!(!stat.is_kernel_thread, "{process} is a kernel thread; perftap profiles programs");
    let parent = stat.parent;
    ensure!(
        !stat.has_exited(),
        "{process} has exited; it is a zombie that {parent} has not reaped"
    );
    Ok(())
}

fn by_name(name: &str) -> Result<u32> {
    let matches = matching(name);
    let is_topmost = |&pid: &u32| !ancestors(pid)[1..].iter().any(|above| matches.contains(above));
    let roots: Vec<u32> = matches.iter().copied().filter(is_topmost).collect();
    match roots[..] {
        [pid] => Ok(pid),
        [] => explain_no_match(name),
        _ => {
            let lines: String = roots.iter().map(|&pid| describe(pid)).collect();
            bail!("{} unrelated processes are called `{name}`; give a pid:{lines}", roots.len())
        }
    }
}

fn explain_no_match(name: &str) -> Result<u32> {
    if let Some((pid, stat)) = named(name).next() {
        check(pid, &stat)?;
        bail!("`{name}` matches only perftap or a process that started it; give its pid, {pid}");
    }
    let running = crate::pids().into_iter().filter_map(crate::stat).filter(is_live_program);
    let hint = suggestion(name, running.map(|stat| printable(&stat.name)));
    bail!("there is no process called `{name}`{hint}; `perftap ps` lists those that run")
}

fn describe(pid: u32) -> String {
    let user = crate::uid(pid).map(users::name_of).unwrap_or_default();
    let command: String = printable(&arguments(pid).join(&b' ')).chars().take(100).collect();
    format!("\n  {pid:>7}  {user}  {command}")
}

fn printable(name: &[u8]) -> String {
    String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}")
}

/// The process, its parent, and so on.
fn ancestors(pid: u32) -> Vec<u32> {
    // A pid that is reused meanwhile could create a cycle.
    const MAX_DEPTH: usize = 4096;
    let parent =
        |&pid: &u32| crate::stat(pid).map(|stat| stat.parent).filter(|&parent| parent != 0);
    iter::successors(Some(pid), parent).take(MAX_DEPTH).collect()
}

/// Whether a process runs perftap.
pub fn is_perftap(pid: u32, stat: &Stat) -> bool {
    stat.name == b"perftap"
        || executable(pid).is_some_and(|path| Some(path) == executable(std::process::id()))
}

fn named(name: &str) -> impl Iterator<Item = (u32, Stat)> {
    let path = name.contains('/').then(|| fs::canonicalize(name).ok()).flatten();
    let processes = crate::pids().into_iter().filter_map(|pid| Some((pid, crate::stat(pid)?)));
    processes.filter(move |(pid, stat)| {
        // A zombie main thread has neither an executable nor arguments.
        let thread =
            (stat.state == b'Z').then(|| crate::live_thread(*pid)).flatten().unwrap_or(*pid);
        let (name, path) = (name.as_bytes(), path.as_ref().map(|path| path.as_os_str()));
        stat.name == name || !stat.is_kernel_thread && has_name(thread, &stat.name, name, path)
    })
}

fn has_name(thread: u32, comm: &[u8], name: &[u8], path: Option<&OsStr>) -> bool {
    let (executable, arguments) = (executable(thread), arguments(thread));
    let is_match = |full: &Vec<u8>| {
        base_name(full) == name || full == name || path.is_some_and(|path| path.as_bytes() == full)
    };
    if executable.iter().chain(arguments.first()).any(is_match) {
        return !name.is_empty();
    }
    if comm.len() != MAX_COMM_LENGTH || !name.starts_with(comm) {
        return false;
    }
    // `comm` may be a truncated name. A script's full name is among its arguments, and
    // distinguishes it from another with the same prefix.
    let bases = executable.iter().chain(&arguments).map(|full| base_name(full));
    let untruncated: Vec<&[u8]> = bases.filter(|base| base.starts_with(comm)).collect();
    untruncated.is_empty() || untruncated.contains(&name)
}

fn executable(pid: u32) -> Option<Vec<u8>> {
    let path = crate::executable(pid).ok()?.into_os_string().into_vec();
    Some(path.strip_suffix(b" (deleted)").unwrap_or(&path).to_vec())
}

fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
