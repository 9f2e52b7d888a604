//! The remedy for a denied attach. `sudo` gains nothing for a root that lacks a capability, as in a container.

use std::fmt;

use anyhow::{Result, anyhow};
use perftap_collect::denial::{is_root, may_debug_all};
use perftap_collect::proc;

/// The context of an error from ptrace or from a process's files in `/proc`.
pub(crate) const NO_RIGHTS: NoRights = NoRights;

#[derive(Debug)]
pub(crate) struct NoRights;

impl fmt::Display for NoRights {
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
            "this account may not debug it, which this mode needs; {remedy}, or start the program \
             with `perftap record … -- CMD`"
        )
    }
}

/// A thread through which to inspect a process. The error tells a denial from an exit.
pub(crate) fn live_thread(pid: u32) -> Result<u32> {
    proc::live_thread(pid).ok_or_else(|| match proc::remaining_thread(pid) {
        Some(_) => anyhow!(NO_RIGHTS),
        None => anyhow!("it has exited"),
    })
}

/// `PTRACE_SECCOMP_GET_FILTER` needs CAP_SYS_ADMIN, and a caller that has no filter of its own.
pub(super) fn how_to_read_filters() -> &'static str {
    match is_root() {
        true => "run perftap outside the container or unit",
        false => "use `sudo` outside any container",
    }
}
