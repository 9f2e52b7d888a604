//! Helpers for a ptrace tracer thread that stops other threads often and briefly.

use std::io;
use std::marker::PhantomData;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::ptrace::OWN_STOPS;
use crate::threads::lock;

/// Lets the thread that created it wait for its tracees with a timeout.
pub struct Waiter {
    timer: libc::c_int,
    _of_one_thread: PhantomData<*const ()>,
}

impl Waiter {
    /// Also keeps the stops of tracees from sending this process a `SIGCHLD` each.
    pub fn new() -> io::Result<Self> {
        extern "C" fn nothing(_: libc::c_int) {}
        let mut timer: libc::c_int = 0;
        // SAFETY: zeroed actions and events are valid, the handler does nothing, and every pointer
        // refers to a local.
        let failed = unsafe {
            let (mut quiet, mut wake): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
            quiet.sa_flags = libc::SA_NOCLDSTOP;
            wake.sa_sigaction = nothing as *const () as usize;
            let mut event: libc::sigevent = zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = libc::SIGRTMAX();
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
            libc::sigaction(libc::SIGCHLD, &quiet, null_mut()) != 0
                || libc::sigaction(event.sigev_signo, &wake, null_mut()) != 0
                || libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &event, &mut timer)
                    != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
        mask(libc::SIG_UNBLOCK, libc::SIGRTMAX());
        Ok(Self { timer, _of_one_thread: PhantomData })
    }

    /// Returns once a tracee has stopped, all have exited, or `timeout` nanoseconds have passed.
    pub fn wait(&self, timeout: u64) {
        self.set_timer_interval(timeout.clamp(50_000, 999_999_999));
        // SAFETY: a zeroed `siginfo_t` is a valid place for the result.
        unsafe { libc::waitid(libc::P_ALL, 0, &mut zeroed(), OWN_STOPS) };
        self.set_timer_interval(0);
    }

    /// The timer is periodic, since its first signal may arrive before the wait has begun.
    fn set_timer_interval(&self, nanoseconds: u64) {
        let time = libc::timespec { tv_sec: 0, tv_nsec: nanoseconds as i64 };
        let setting = libc::itimerspec { it_interval: time, it_value: time };
        // SAFETY: the timer is ours, and the old setting is not asked for.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.timer, 0, &setting, 0usize) };
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // SAFETY: the timer is ours, and is not used again.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.timer) };
    }
}

/// Blocks or unblocks `SIGTSTP` (Ctrl-Z) in this thread, and in those that it starts from now on.
pub fn defer_suspension(is_deferred: bool) {
    mask(if is_deferred { libc::SIG_BLOCK } else { libc::SIG_UNBLOCK }, libc::SIGTSTP);
}

/// While one of these exists, Ctrl-Z does not stop this process. It takes effect when the last is
/// dropped.
pub struct SuspensionGuard(());

/// How many guards there are, and the action that the first has replaced.
static GUARDS: Mutex<(usize, Option<libc::sigaction>)> = Mutex::new((0, None));
static IS_SUSPENSION_PENDING: AtomicBool = AtomicBool::new(false);

impl SuspensionGuard {
    /// Starts deferring `SIGTSTP`.
    pub fn acquire() -> Self {
        extern "C" fn remember(_: libc::c_int) {
            IS_SUSPENSION_PENDING.store(true, Relaxed);
        }
        let (count, before) = &mut *lock(&GUARDS);
        *count += 1;
        // SAFETY: zeroed actions are valid, the handler only stores to an atomic, and the pointers
        // refer to locals.
        before.get_or_insert_with(|| unsafe {
            let (mut action, mut before): (libc::sigaction, libc::sigaction) = (zeroed(), zeroed());
            (action.sa_sigaction, action.sa_flags) =
                (remember as *const () as usize, libc::SA_RESTART);
            libc::sigaction(libc::SIGTSTP, &action, &mut before);
            before
        });
        Self(())
    }
}

impl Drop for SuspensionGuard {
    fn drop(&mut self) {
        let (count, before) = &mut *lock(&GUARDS);
        *count -= 1;
        if let Some(before) = before.take_if(|_| *count == 0) {
            // SAFETY: the kernel has filled in this action.
            unsafe { libc::sigaction(libc::SIGTSTP, &before, null_mut()) };
            if IS_SUSPENSION_PENDING.swap(false, Relaxed) {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::TSTP,
                )
                .ok();
            }
        }
    }
}

fn mask(how: libc::c_int, signal: libc::c_int) {
    // SAFETY: a zeroed set is valid, and both pointers refer to it.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(how, &set, null_mut());
    }
}

/// Requests a short time slice. Since Linux 6.12 (EEVDF) this thread then runs as soon as it wakes.
pub fn request_short_time_slice() {
    const TIME_SLICE_NS: u64 = 500_000;
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: zeroed attributes are valid, and the kernel is told their size.
    unsafe {
        let mut attributes: libc::sched_attr = zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &mut attributes, SIZE, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = TIME_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
        }
    }
}
