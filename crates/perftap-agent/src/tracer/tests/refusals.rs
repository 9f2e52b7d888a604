//! A process that cannot be patched safely is left unchanged, and a failed detach is reported.

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

use perftap_sys::ptrace::Tracee;
use perftap_sys::threads::lock;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::child::{Child, FORK_LOCK, OUTER, TestPatcher, no_debug_files};
use super::select;
use crate::layout::SHARED_OWNER;
use crate::{Tracer, inject};

#[track_caller]
fn assert_refused(child: &mut Child, reason: &str) {
    let (code, had_agent) = (child.code(), child.has_agent());
    let error = format!("{:#}", TestPatcher::new().install(child, &["inner"]).unwrap_err());
    assert!(error.contains(reason), "{error}");
    assert_eq!((child.changed_functions(&code), child.has_agent()), (vec![], had_agent));
    assert_eq!(child.outer(1), 23);
}

#[test]
fn a_process_that_asks_for_a_shadow_stack_is_refused() {
    let mut child = Child::with_environment(&[("GLIBC_TUNABLES", "glibc.cpu.hwcaps=SHSTK")]);
    assert_refused(&mut child, "shadow stack");
}

#[test]
fn a_process_that_is_being_debugged_is_refused() {
    let mut child = Child::start();
    Tracee::seize(child.pid).unwrap();
    assert_refused(&mut child, "is debugging it");
}

#[test]
fn a_process_that_another_perftap_traces_is_refused() {
    let (mut child, mut first) = (Child::start(), TestPatcher::new());
    first.install(&child, &["outer"]).unwrap();
    // An owner is another live process that maps the shared memory, so the child can stand for one.
    for group in lock(&first.drain).fork_groups.values() {
        group.shared.word(SHARED_OWNER).store(child.pid.into(), Relaxed);
    }
    let reason = format!("the perftap with pid {} is tracing it", child.pid);
    assert_refused(&mut child, &reason);
}

#[test]
fn without_descriptors_no_check_passes_and_no_detach_succeeds() {
    // The limit holds for a whole process, so the test runs again in one of its own.
    const IS_ALONE: &str = "PERFTAP_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("without_descriptors_no_check_passes")
            .env(IS_ALONE, "1")
            .stdout(Stdio::piped());
        let guard = lock(&FORK_LOCK);
        let test = command.spawn().unwrap();
        drop(guard);
        let output = String::from_utf8(test.wait_with_output().unwrap().stdout).unwrap();
        return assert!(output.contains("ok. 1 passed"), "{output}");
    }
    let mut child = Child::start();
    let original = child.code();
    let tracer = Tracer::new(select(&["outer"]), no_debug_files(), Default::default()).unwrap();
    tracer.attach(child.pid, None).unwrap();

    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    let (checked, detached) = (inject::check_stop(child.pid), tracer.detach(child.pid));
    setrlimit(Resource::Nofile, limit).unwrap();

    let [checked, detached] = [checked, detached].map(|it| format!("{:#}", it.unwrap_err()));
    assert!(checked.contains("Too many open files"), "{checked}");
    assert!(detached.contains("keeps its probes") && detached.contains("Too many"), "{detached}");
    assert_eq!((child.changed_functions(&original), child.outer(1)), (vec![OUTER], 23));
}
