//! The checks that come before anything is changed.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::Image;
use perftap_collect::proc;

use super::{Stopped, resident, seccomp};
use crate::arch;

const SAMPLE_INSTEAD: &str = "use `--mode sample`, which changes nothing in it";

/// Refuses a program that the agent cannot run in.
pub(crate) fn check_program(image: &Image) -> Result<()> {
    ensure!(image.is_64_bit(), "it is a 32-bit program, and the agent is 64-bit; {SAMPLE_INSTEAD}");
    ensure!(
        !image.is_go(),
        "it is a Go program, whose runtime moves stacks and must know all code; {SAMPLE_INSTEAD}"
    );
    Ok(())
}

/// Refuses a process that the agent, or putting it there, could kill.
pub(crate) fn check_process(stopped: &Stopped, reads_heap: bool) -> Result<()> {
    ensure!(
        !asks_for_shadow_stack(stopped.tid()),
        "its GLIBC_TUNABLES turn on a shadow stack, which patched calls would violate; {SAMPLE_INSTEAD}"
    );
    for thread in &stopped.threads {
        let tid = thread.tracee.0;
        let status = fs::read(format!("/proc/{tid}/status")).context("it has exited")?;
        let status = String::from_utf8_lossy(&status);
        let field = |key: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
            value.unwrap_or_default().trim()
        };
        ensure!(arch::is_64_bit(&thread.registers), "it runs 32-bit code; {SAMPLE_INSTEAD}");
        ensure!(
            !field("x86_Thread_features").contains("shstk"),
            "it has a shadow stack, which patched calls would violate; {SAMPLE_INSTEAD}"
        );
        match field("Seccomp") {
            "" | "0" => {}
            "2" => check_filters(thread.tracee, field("Seccomp_filters"), reads_heap)?,
            _ => bail!(
                "it runs in seccomp's strict mode, where the agent would be killed; {SAMPLE_INSTEAD}"
            ),
        }
    }
    Ok(())
}

fn check_filters(tracee: perftap_sys::ptrace::Tracee, count: &str, reads_heap: bool) -> Result<()> {
    // What the agent calls while it runs, after what installs it.
    let running = [
        ("gettid", libc::SYS_gettid, [0; 6]),
        ("getpid", libc::SYS_getpid, [0; 6]),
        ("rt_sigprocmask", libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as u64, 1, 1, 8, 0, 0]),
        (
            "clock_nanosleep",
            libc::SYS_clock_nanosleep,
            [libc::CLOCK_MONOTONIC as u64, 0, 1, 0, 0, 0],
        ),
        ("restart_syscall", libc::SYS_restart_syscall, [0; 6]),
    ];
    let for_heap = [
        ("rt_sigprocmask", libc::SYS_rt_sigprocmask, [u64::MAX, 1, 0, 8, 0, 0]),
        ("process_vm_readv", libc::SYS_process_vm_readv, [tracee.0.into(), 1, 1, 1, 1, 0]),
    ];
    let running = running.into_iter().chain(for_heap.into_iter().filter(|_| reads_heap));
    for index in 0.. {
        let filter = match tracee.seccomp_filter(index) {
            Ok(Some(filter)) => filter,
            Ok(None) => break,
            Err(_) if shares_our_filters(tracee.0, count) => break,
            Err(_) => bail!(
                "it has a seccomp filter that might kill it for the agent's system calls, and only \
                 root, outside any container, can read the filter; use `sudo` there, or {SAMPLE_INSTEAD}"
            ),
        };
        for (name, number, arguments) in resident::calls().into_iter().chain(running.clone()) {
            ensure!(
                seccomp::allows(&filter, number, arguments),
                "its seccomp filter forbids the agent's use of {name}; {SAMPLE_INSTEAD}"
            );
        }
    }
    Ok(())
}

/// Whether it has only the filters of the container that we run in too. Those admit ptrace, and
/// container runtimes' filters that do so admit all that the agent needs.
fn shares_our_filters(tid: u32, count: &str) -> bool {
    let same = |name: &str, read: fn(String) -> Option<Vec<u8>>| {
        read(format!("/proc/{tid}/{name}")) == read(format!("/proc/self/{name}"))
    };
    proc::status_field(std::process::id(), "Seccomp_filters").as_deref() == Some(count)
        && same("cgroup", |path| fs::read(path).ok())
        && same("ns/mnt", |path| {
            Some(fs::read_link(path).ok()?.into_os_string().into_encoded_bytes())
        })
}

/// glibc turns it on after the exec, so the process's status does not show it yet.
fn asks_for_shadow_stack(tid: u32) -> bool {
    let environment = fs::read(format!("/proc/{tid}/environ")).unwrap_or_default();
    let mut tunables =
        environment.split(|&it| it == 0).filter(|it| it.starts_with(b"GLIBC_TUNABLES="));
    tunables.any(|it| it.windows(6).any(|word| matches!(word, b"=SHSTK" | b",SHSTK")))
}
