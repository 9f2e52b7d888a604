//! Lock contention is distinguished from idle waits by the stack, or else by the system call.

use perftap_format::*;

use crate::load;
use crate::recording::Recording;

/// The reason and attributed function of a wait in `futex`. `operation` is its second argument.
fn read(calls: &str, operation: u32, expects_two: bool) -> String {
    read_stack(&format!("main {calls}"), operation, expects_two)
}

fn read_stack(calls: &str, operation: u32, expects_two: bool) -> String {
    let mut it = Recording::concurrency();
    let calls = calls.replace("GLIBC", "/lib/libc.so.6").replace("MUSL", "/lib/ld-musl.so.1");
    let stack = it.stack(&calls.split(' ').collect::<Vec<_>>());
    let (category, futex) =
        (WaitCategory::Synchronization, Some(FutexCall { operation, expects_two }));
    let id = it.writer.wait(Wait {
        category,
        stack,
        system_call: Some("futex".into()),
        futex,
        resource: None,
    });
    let profile = load(it.end(1));
    let wait = profile.schedule.wait(id);
    format!(
        "{} in {}",
        wait.reason.name(),
        profile.code.function(wait.stack.function.unwrap()).name
    )
}

#[test]
fn known_functions_decide() {
    for (calls, reason) in [
        ("GLIBC!___pthread_mutex_lock GLIBC!__GI___lll_lock_wait", "lock"),
        ("GLIBC!pthread_cond_wait GLIBC!__pthread_mutex_cond_lock GLIBC!__lll_lock_wait", "lock"),
        ("std::condition_variable::wait GLIBC!pthread_cond_wait GLIBC!?", "condition"),
        ("std::thread::join() GLIBC!?", "join"),
        ("<std::sys::sync::mutex::futex::Mutex>::lock_contended GLIBC!syscall", "lock"),
        (
            "std::sync::barrier::Barrier::wait std::sys::sync::condvar::futex::Condvar::wait",
            "barrier",
        ),
        ("std::sync::mpmc::list::Channel<T>::recv std::thread::park", "parked"),
        ("parking_lot::raw_mutex::RawMutex::lock_slow parking_lot_core::parking_lot::park", "lock"),
        ("runtime.stopm runtime.notesleep runtime.futex", "parked"),
        ("LWLockAcquire PGSemaphoreLock GLIBC!sem_wait", "lock"),
        ("take_gil PyCOND_TIMEDWAIT GLIBC!pthread_cond_timedwait", "lock"),
    ] {
        assert_eq!(read(calls, 137, false), format!("{reason} in main"), "{calls}");
    }
}

#[test]
fn the_operation_decides_in_stripped_code() {
    assert_eq!(read("GLIBC!?", 128, true), "lock in main");
    assert_eq!(read("GLIBC!?", 134, false), "lock in main");
    assert_eq!(read("GLIBC!?", 393, false), "condition in main");
    assert_eq!(read("GLIBC!?", 128, false), "unknown in main");
    assert_eq!(read("GLIBC!pthread_cond_wait GLIBC!?", 128, true), "lock in main");
    assert_eq!(read("MUSL!pthread_cond_timedwait MUSL!?", 128, true), "condition in main");
}

#[test]
fn a_runtime_thread_is_attributed_to_its_first_non_sync_frame() {
    let place = |calls| read_stack(calls, 128, false);
    assert_eq!(
        place("runtime.sysmon runtime.notetsleep runtime.futex"),
        "parked in runtime.sysmon"
    );
    assert_eq!(place("std::pool::idle GLIBC!syscall"), "unknown in std::pool::idle");
    assert_eq!(place("GLIBC!? GLIBC!syscall"), "unknown in syscall");
}
