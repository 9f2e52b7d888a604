//! Finds out why the kernel refused an event, and what would mend it.

use std::io;
use std::os::unix::fs::MetadataExt;

use perftap_sys::perf::{Attr, Event, abi};
use rustix::io::Errno;

use crate::proc;

/// What was asked of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// Samples of perftap's own children, in user mode.
    Sampling,
    /// Samples of this process.
    Process(u32),
    /// An event that fires in the kernel, such as a tracepoint.
    KernelEvent,
}

/// The cause and the remedy of an error from `perf_event_open`, as a clause.
pub fn explain(error: &io::Error, wanted: Wanted) -> String {
    match (Errno::from_io_error(error), wanted) {
        (Some(Errno::ACCESS | Errno::PERM | Errno::NOSYS), _) if !can_sample_self() => {
            no_events_at_all(error)
        }
        (Some(Errno::ACCESS | Errno::PERM), Wanted::Process(pid)) => foreign_process(pid),
        (Some(Errno::ACCESS | Errno::PERM), _) => format!(
            "events in the kernel need root or CAP_PERFMON while kernel.perf_event_paranoid is {}; \
             run the same command with `sudo`",
            paranoid_level(),
        ),
        (Some(Errno::MFILE), _) => {
            "perftap has run out of file descriptors; raise the limit with `ulimit -Hn`".into()
        }
        _ => error.to_string(),
    }
}

pub(crate) fn can_sample_self() -> bool {
    let config = abi::PERF_COUNT_SW_DUMMY.into();
    let mut attr = Attr { type_: abi::PERF_TYPE_SOFTWARE, config, ..Attr::default() };
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    Event::open(&attr, 0, -1).is_ok()
}

fn paranoid_level() -> i32 {
    proc::setting("kernel/perf_event_paranoid").unwrap_or_default()
}

fn no_events_at_all(error: &io::Error) -> String {
    let filtered =
        proc::status_field(std::process::id(), "Seccomp").is_some_and(|mode| mode != "0");
    let level = paranoid_level();
    // Above level 2 the kernel answers EACCES, where a container's filter answers EPERM or ENOSYS.
    if level > 2 && Errno::from_io_error(error) == Some(Errno::ACCESS) {
        format!(
            "kernel.perf_event_paranoid is {level}, which denies profiling to plain users; run \
             perftap with sudo, or allow it with `sudo sysctl kernel.perf_event_paranoid=2`"
        )
    } else if filtered {
        "a seccomp filter denies perf_event_open; run perftap outside the container, start the \
         container with `--cap-add PERFMON`, or add perf_event_open to the unit's SystemCallFilter"
            .into()
    } else if Errno::from_io_error(error) == Some(Errno::NOSYS) {
        "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".into()
    } else {
        "a security module (SELinux, AppArmor or lockdown) denies perf_event_open; see `sudo dmesg`"
            .into()
    }
}

fn foreign_process(pid: u32) -> String {
    let us = rustix::process::geteuid().as_raw();
    let cause = match proc::uid(pid) {
        Some(owner) if owner != us => format!("it belongs to another user (uid {owner})"),
        // The kernel gives the /proc files of a process that is not dumpable to root.
        _ if std::fs::metadata(format!("/proc/{pid}/maps")).is_ok_and(|file| file.uid() != us) => {
            "it has changed its user or switched off core dumps".into()
        }
        _ => "it has a group or a capability that this account lacks".into(),
    };
    format!("{cause}, so attaching needs root or CAP_SYS_PTRACE; run the same command with `sudo`")
}
