//! Error messages for a denied attach. `sudo` does not help a root that lacks a capability, as in a
//! container.

use std::{fmt, io};

use anyhow::{Result, anyhow};
use perftap_capture::denial::{is_root, may_debug_all};
use perftap_proc as proc;
use perftap_proc::{MapsEntry, is_exit};

/// The context of an error from ptrace or from a process's files in `/proc`.
pub(crate) const PTRACE_DENIED: PtraceDenied = PtraceDenied;

#[derive(Debug)]
pub(crate) struct PtraceDenied;

impl fmt::Display for PtraceDenied {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remedy = match (may_debug_all(), is_root()) {
            (true, _) => {
                "give perftap CAP_DAC_OVERRIDE too, or see whether a security module or a seccomp \
                 filter denies ptrace"
            }
            (false, true) => {
                "this root lacks CAP_SYS_PTRACE, so run perftap outside the container or start it \
                 with `--cap-add SYS_PTRACE`"
            }
            (false, false) => "use `sudo`",
        };
        write!(
            out,
            "this user may not debug it, which this mode needs; {remedy}, or start the program \
             with `perftap record … -- CMD`"
        )
    }
}

/// Whether an error has [`PTRACE_DENIED`] as its cause or its context.
pub(crate) fn is_denial(error: &anyhow::Error) -> bool {
    error.is::<PtraceDenied>()
}

/// Returns a live thread through which to inspect a process. The error distinguishes a denial from
/// an exit.
pub(crate) fn live_thread(pid: u32) -> Result<u32> {
    proc::live_thread(pid).ok_or_else(|| match proc::non_exiting_thread(pid) {
        Some(_) => anyhow!(PTRACE_DENIED),
        None => anyhow!("it has exited"),
    })
}

/// Reads a process's mappings. The error distinguishes a denial, an exit and any other cause.
pub(crate) fn read_maps(pid: u32) -> Result<Vec<MapsEntry>> {
    // A read that overlaps an exec finds nothing, just as after an exit.
    let retry = |error| if is_exit(&error) { proc::maps(pid) } else { Err(error) };
    proc::maps(pid).or_else(retry).map_err(|error| read_error(pid, "maps", error))
}

/// Explains the failure to read one of a process's files in `/proc`.
pub(super) fn read_error(pid: u32, name: &str, error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if is_exit(&error) => anyhow!("it has exited"),
        io::ErrorKind::PermissionDenied => anyhow!(PTRACE_DENIED),
        _ => anyhow!(error).context(format!("cannot read /proc/{pid}/{name}")),
    }
}

/// `PTRACE_SECCOMP_GET_FILTER` needs CAP_SYS_ADMIN, and a caller that has no filter of its own.
pub(super) fn how_to_read_filters() -> &'static str {
    match is_root() {
        true => "run perftap outside the container or unit",
        false => "use `sudo` outside any container",
    }
}

pub(super) fn seize_error(tid: u32, error: io::Error) -> anyhow::Error {
    match proc::status_field(tid, "TracerPid").filter(|tracer| tracer != "0") {
        Some(tracer) => anyhow!("pid {tracer} is debugging it; detach that first"),
        None => anyhow!(error).context(PTRACE_DENIED),
    }
}
