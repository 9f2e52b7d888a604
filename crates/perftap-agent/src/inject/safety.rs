//! Safety checks that run before the target is modified.

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::{ElfClass, Image};
use perftap_capture::ptrace::stop::has_io_uring_and_random_device;
use perftap_proc as proc;
use perftap_proc::Status;
use perftap_proc::targets::{Membership, frozen_cgroup};

use super::remote::Syscall;
use super::{StoppedProcess, denial, mappings, seccomp};
use crate::arch::{self, Arch};

const SAMPLE_INSTEAD: &str = "use `--mode sample`, which changes nothing in it";

/// Refuses a program that the agent cannot run in.
pub(crate) fn check_program(image: &Image) -> Result<()> {
    let kind = match image.class() {
        ElfClass::Elf32 => "a 32-bit program",
        ElfClass::Elf64 => "a program for another processor",
    };
    ensure!(
        arch::is_x86_64(image),
        "it is {kind}, and the agent runs only on x86-64; {SAMPLE_INSTEAD}"
    );
    ensure!(
        !image.is_go(),
        "it is a Go program, whose runtime moves stacks and must know all code, so its calls \
         stay unseen; {SAMPLE_INSTEAD}"
    );
    Ok(())
}

/// Refuses a process that cannot be stopped safely.
pub(crate) fn check_stop(pid: u32) -> Result<()> {
    let tid = proc::live_thread(pid).unwrap_or(pid);
    if let Some(cgroup) = frozen_cgroup(tid) {
        bail!("it is frozen with the cgroup {cgroup}; thaw that first");
    }
    let maps = denial::read_maps(pid)?;
    let descriptors = proc::try_descriptors(tid).map_err(|it| denial::read_error(pid, "fd", it))?;
    ensure!(
        !has_io_uring_and_random_device(tid, &descriptors, &maps),
        "it has both an io_uring and /dev/urandom or /dev/zero open, and a stop could cut a read \
         short; {SAMPLE_INSTEAD}"
    );
    Ok(())
}

/// Refuses a process that the agent, or its injection, could kill.
pub(crate) fn check_process(stopped: &StoppedProcess, records_heap: bool) -> Result<()> {
    ensure!(
        !asks_for_shadow_stack(stopped.tid())?,
        "its GLIBC_TUNABLES turn on a shadow stack, which patched calls would violate; \
         {SAMPLE_INSTEAD}"
    );
    for thread in &stopped.threads {
        let status = Status::read(thread.tracee.0).context("it has exited")?;
        let field = |key| status.field(key).unwrap_or_default();
        ensure!(
            arch::of_thread(&thread.registers) == Arch::X86_64,
            "one of its threads runs code that is not x86-64; {SAMPLE_INSTEAD}"
        );
        ensure!(
            !field("x86_Thread_features").contains("shstk"),
            "it has a shadow stack, which patched calls would violate; {SAMPLE_INSTEAD}"
        );
        match field("Seccomp") {
            "" | "0" => {}
            "2" => {
                let calls =
                    system_calls(thread.tracee.0, records_heap, status.bytes("VmLck") > Some(0));
                check_filters(thread.tracee, field("Seccomp_filters"), &calls)?;
            }
            _ => bail!(
                "it runs in seccomp's strict mode, where the agent would be killed; \
                 {SAMPLE_INSTEAD}"
            ),
        }
    }
    Ok(())
}

/// An example of each call that the agent makes, and that installs or removes it.
fn system_calls(tid: u32, records_heap: bool, locks_memory: bool) -> Vec<Syscall> {
    let (monotonic, set_mask) = (libc::CLOCK_MONOTONIC as u64, libc::SIG_SETMASK as u64);
    let mut calls = mappings::example_syscalls(locks_memory);
    calls.extend([
        Syscall::new("gettid", libc::SYS_gettid, &[]),
        Syscall::new("getpid", libc::SYS_getpid, &[]),
        Syscall::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[set_mask, 1, 1, 8]),
        Syscall::new("rt_sigprocmask", libc::SYS_rt_sigprocmask, &[u64::MAX, 1, 0, 8]),
        Syscall::new("clock_nanosleep", libc::SYS_clock_nanosleep, &[monotonic, 0, 1]),
        Syscall::new("restart_syscall", libc::SYS_restart_syscall, &[]),
        Syscall::new("mremap", libc::SYS_mremap, &[arch::PAGE, arch::PAGE, 2 * arch::PAGE]),
    ]);
    let copy =
        Syscall::new("process_vm_readv", libc::SYS_process_vm_readv, &[tid.into(), 1, 2, 1, 1]);
    calls.extend(records_heap.then_some(copy));
    calls
}

fn check_filters(
    tracee: perftap_sys::ptrace::Tracee,
    count: &str,
    calls: &[Syscall],
) -> Result<()> {
    for index in 0.. {
        let filter = match tracee.seccomp_filter(index) {
            Ok(Some(filter)) => filter,
            Ok(None) => break,
            Err(_) if shares_our_filters(tracee.0, count) => break,
            Err(_) => bail!(
                "it has a seccomp filter that might kill it for the agent's system calls, and \
                 reading the filter needs CAP_SYS_ADMIN and a perftap that has no filter itself; \
                 {}, or {SAMPLE_INSTEAD}",
                denial::how_to_read_filters()
            ),
        };
        if let Some(Syscall { name, .. }) =
            calls.iter().find(|call| !seccomp::allows(&filter, call))
        {
            bail!("its seccomp filter forbids the agent's use of {name}; {SAMPLE_INSTEAD}");
        }
    }
    Ok(())
}

/// Whether its only filters are those of the container that we also run in. Those allow ptrace, and
/// container runtimes' filters that do so also allow every call that the agent needs.
fn shares_our_filters(tid: u32, count: &str) -> bool {
    let own = std::process::id();
    proc::status_field(own, "Seccomp_filters").as_deref() == Some(count)
        && Membership::of(tid).is_some_and(|it| Some(it) == Membership::of(own))
        && proc::shares_namespace(tid, "mnt")
}

/// glibc enables the shadow stack after the exec, so `/proc/PID/status` does not show it yet.
fn asks_for_shadow_stack(tid: u32) -> Result<bool> {
    let environment =
        proc::environment(tid).map_err(|it| denial::read_error(tid, "environ", it))?;
    let mut tunables = environment.iter().filter(|it| it.starts_with(b"GLIBC_TUNABLES="));
    Ok(tunables.any(|it| it.windows(6).any(|word| matches!(word, b"=SHSTK" | b",SHSTK"))))
}
