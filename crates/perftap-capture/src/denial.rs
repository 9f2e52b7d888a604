//! Explains why the kernel denied a perf event, eBPF or ptrace, and how to fix it.

use std::io;

use perftap_proc as proc;
use perftap_sys::perf::{Attr, Event, abi};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities};

/// The suffix of every denial message.
pub const SEE_DOCTOR: &str = " (`perftap doctor` shows what this user can do)";

/// perftap has already raised its soft limits, and an unprivileged `ulimit` cannot raise a hard
/// one.
pub(crate) const RAISE_OPEN_FILES: &str = "root can raise the hard limit (`ulimit -Hn`) with \
    `nofile` in /etc/security/limits.conf, a unit's LimitNOFILE or a container's `--ulimit nofile`";

/// The same for locked memory.
pub(crate) const RAISE_LOCKED_MEMORY: &str = "root can raise the hard limit (`ulimit -l -H`) with \
    `memlock` in /etc/security/limits.conf, a unit's LimitMEMLOCK or a container's `--ulimit \
    memlock`";

/// What the denied perf event was meant to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventScope {
    /// Samples of perftap's own children, in user mode.
    Sampling,
    /// Samples of this process.
    Process(u32),
    /// An event that fires in the kernel, such as a tracepoint.
    KernelEvent,
}

/// The cause and the remedy of an error from `perf_event_open`, as a clause.
pub fn explain(error: &io::Error, wanted: EventScope) -> String {
    let reason = match (Errno::from_io_error(error), wanted) {
        (Some(Errno::ACCESS | Errno::PERM | Errno::NOSYS), _) if !can_sample_self() => {
            explain_no_perf_events(error)
        }
        (Some(Errno::ACCESS | Errno::PERM), EventScope::Process(pid)) => {
            explain_foreign_process(pid)
        }
        (Some(Errno::ACCESS | Errno::PERM), _) => format!(
            "events in the kernel need root or CAP_PERFMON while kernel.perf_event_paranoid is {}; \
             {}",
            paranoid_level(),
            how_to_get("PERFMON", is_root()),
        ),
        (Some(Errno::MFILE), _) => {
            format!("perftap has run out of file descriptors; {RAISE_OPEN_FILES}")
        }
        _ => return error.to_string(),
    };
    reason + SEE_DOCTOR
}

/// Why this user may open no perf events at all, and the remedy; `None` if it may.
pub fn explain_perf_events() -> Option<String> {
    sample_self().err().map(|error| explain_no_perf_events(&error) + SEE_DOCTOR)
}

/// What eBPF needs that this user lacks, and the remedy.
pub(crate) fn explain_ebpf() -> String {
    // Kernels without Debian's patch treat any level above 2 as 2.
    let level = if can_sample_self() { paranoid_level().min(2) } else { paranoid_level() };
    ebpf_needs(level, is_root())
}

fn ebpf_needs(level: i32, is_root: bool) -> String {
    match needs_sys_admin(level) {
        true => format!(
            "it needs root or CAP_SYS_ADMIN, since CAP_BPF and CAP_PERFMON are not enough while \
             kernel.perf_event_paranoid is {level}; {}",
            how_to_get("SYS_ADMIN", is_root)
        ),
        false => format!(
            "it needs root, or CAP_BPF and CAP_PERFMON; {}",
            how_to_get("BPF --cap-add PERFMON", is_root)
        ),
    }
}

/// Debian and Ubuntu patch `perf_event_open` to begin with
/// `if (perf_paranoid_any() && !capable(CAP_SYS_ADMIN)) return -EACCES`, which ignores CAP_PERFMON.
fn needs_sys_admin(level: i32) -> bool {
    level > 2
}

/// `sudo` does not help a root user that lacks a capability, as in a container.
fn how_to_get(capability: &str, is_root: bool) -> String {
    match is_root {
        true => format!(
            "this root user lacks the capability, so run perftap outside the container or start it \
             with `--cap-add {capability}`"
        ),
        false => "run the same command with `sudo`".into(),
    }
}

/// Whether the effective user is root, whatever its capabilities.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Why this user may not use ptrace at all, and the remedy.
pub(crate) fn explain_ptrace() -> String {
    let reason = match yama_scope() {
        3.. => "kernel.yama.ptrace_scope is 3, which denies ptrace to everybody until a reboot",
        2 if !may_debug_all() => {
            "kernel.yama.ptrace_scope is 2, so ptrace needs root or CAP_SYS_PTRACE"
        }
        _ => {
            "a seccomp filter denies ptrace; start the container with `--cap-add SYS_PTRACE`, or \
             add ptrace to the unit's SystemCallFilter"
        }
    };
    match explain_perf_events() {
        Some(other) => format!("{reason}. Perf events are unavailable too: {other}"),
        None => format!("{reason}{SEE_DOCTOR}"),
    }
}

/// Why this user may not debug a process, and the remedy.
pub(crate) fn explain_ptrace_attach(pid: u32) -> String {
    let reason = match proc::live_thread(pid) {
        _ if proc::stat(pid).is_none_or(|it| it.has_exited()) => return "it has exited".into(),
        Some(_) if yama_scope() == 1 && !may_debug_all() => {
            format!(
                "kernel.yama.ptrace_scope is 1, so ptrace without CAP_SYS_PTRACE reaches only the \
                 programs that `perftap record` starts; {}, or start it that way, or allow it with \
                 `sudo sysctl kernel.yama.ptrace_scope=0`",
                how_to_get("SYS_PTRACE", is_root())
            )
        }
        Some(_) if may_debug_all() => {
            "reading its memory needs CAP_DAC_OVERRIDE too, or a security module denies it".into()
        }
        Some(_) => "a security module denies ptrace; see `sudo dmesg`".into(),
        None => explain_foreign_process(pid),
    };
    reason + SEE_DOCTOR
}

/// How far Yama restricts ptrace, from 0 to 3.
pub fn yama_scope() -> u32 {
    proc::sysctl("kernel/yama/ptrace_scope").unwrap_or_default()
}

/// Whether this process has `CAP_SYS_PTRACE`.
pub fn may_debug_all() -> bool {
    capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::SYS_PTRACE))
}

/// Whether this user may open perf events, on its own processes at least.
pub fn can_sample_self() -> bool {
    sample_self().is_ok()
}

fn sample_self() -> io::Result<Event> {
    let config = abi::PERF_COUNT_SW_DUMMY.into();
    let mut attr = Attr { type_: abi::PERF_TYPE_SOFTWARE, config, ..Attr::default() };
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    Event::open(&attr, 0, -1)
}

fn paranoid_level() -> i32 {
    proc::sysctl("kernel/perf_event_paranoid").unwrap_or_default()
}

fn explain_no_perf_events(error: &io::Error) -> String {
    let filtered =
        proc::status_field(std::process::id(), "Seccomp").is_some_and(|mode| mode != "0");
    why_no_events(Errno::from_io_error(error), paranoid_level(), filtered, is_root())
}

fn why_no_events(error: Option<Errno>, level: i32, filtered: bool, is_root: bool) -> String {
    // Above level 2 the kernel returns EACCES, whereas a container's seccomp filter returns EPERM
    // or ENOSYS.
    if needs_sys_admin(level) && error == Some(Errno::ACCESS) {
        format!(
            "kernel.perf_event_paranoid is {level}, which denies perf events to all but root or \
             CAP_SYS_ADMIN, even with CAP_PERFMON; {}, or allow them with \
             `sudo sysctl kernel.perf_event_paranoid=2`",
            how_to_get("SYS_ADMIN", is_root)
        )
    } else if filtered && needs_sys_admin(level) {
        format!(
            "a seccomp filter denies perf_event_open, and at a kernel.perf_event_paranoid of \
             {level} it needs CAP_SYS_ADMIN too; run perftap as root outside the container or \
             unit, or start the container with `--cap-add SYS_ADMIN`"
        )
    } else if filtered {
        "a seccomp filter denies perf_event_open; run perftap outside the container, start the \
         container with `--cap-add PERFMON`, or add perf_event_open to the unit's SystemCallFilter"
            .into()
    } else if error == Some(Errno::NOSYS) {
        "this kernel has no perf events; use one built with CONFIG_PERF_EVENTS".into()
    } else {
        "a security module (SELinux, AppArmor or lockdown) denies perf_event_open; see `sudo dmesg`"
            .into()
    }
}

fn explain_foreign_process(pid: u32) -> String {
    let us = rustix::process::geteuid().as_raw();
    let cause = match proc::uid(pid) {
        Some(owner) if owner != us => format!("it belongs to another user (uid {owner})"),
        // The /proc files of a non-dumpable process are owned by root.
        _ if proc::owner(pid).is_some_and(|owner| owner != us) => {
            "it has changed its user or disabled core dumps".into()
        }
        _ => "it has a group or a capability that this user lacks".into(),
    };
    let remedy = how_to_get("SYS_PTRACE", is_root());
    format!("{cause}, so attaching needs root or CAP_SYS_PTRACE; {remedy}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn above_level_two_only_cap_sys_admin_is_advised() {
        for level in [3, 4] {
            let denied = why_no_events(Some(Errno::ACCESS), level, false, false);
            let filtered = why_no_events(Some(Errno::PERM), level, true, true);
            for advice in [&denied, &filtered, &ebpf_needs(level, false), &ebpf_needs(level, true)]
            {
                assert!(advice.contains("CAP_SYS_ADMIN"), "{advice}");
                assert!(
                    !advice.contains("--cap-add PERFMON") && !advice.contains("or CAP_BPF"),
                    "{advice}"
                );
            }
            assert!(denied.contains("perf_event_paranoid=2"), "{denied}");
        }
    }

    #[test]
    fn up_to_level_two_the_narrower_capabilities_are_advised() {
        for level in -1..=2 {
            assert!(ebpf_needs(level, false).contains("or CAP_BPF and CAP_PERFMON"));
            let filtered = why_no_events(Some(Errno::PERM), level, true, true);
            assert!(
                filtered.contains("--cap-add PERFMON") && !filtered.contains("SYS_ADMIN"),
                "{filtered}"
            );
        }
    }

    #[test]
    fn root_is_not_told_to_use_sudo() {
        let denied = |is_root| why_no_events(Some(Errno::ACCESS), 3, false, is_root);
        assert!(
            denied(false).contains("with `sudo`") && ebpf_needs(2, false).contains("with `sudo`")
        );
        assert!(
            !denied(true).contains("with `sudo`") && denied(true).contains("--cap-add SYS_ADMIN")
        );
        assert!(ebpf_needs(2, true).ends_with("`--cap-add BPF --cap-add PERFMON`"));
    }
}
