//! The polling thread. In each round it scans the targets and samples their running threads.

use std::io;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use perftap_proc as proc;
use perftap_stacks::{Callers, EventKind, RawSample};
use perftap_sys::clock;
use perftap_sys::tracer::{self, Waiter};

use super::bias::Cause;
use super::process_tree::ProcessTree;
use super::sample::{Capture, SampleState, SeizedThread};
use super::thread::RunnableThread;
use super::weights::Round;

/// With no target, how often a pending Ctrl-Z is handled.
const IDLE_PERIOD: u64 = 50_000_000;
/// How long the end of a session waits for a thread that is stuck in the kernel.
const SHUTDOWN_TIMEOUT: u64 = 1_000_000_000;
/// The time from our wake-up preempting a thread to the start of the round.
const WAKEUP_LATENCY: u64 = 50_000;

/// The longest time between examining a thread and stopping it. Beyond it we were preempted, and
/// its state is stale.
const MAX_DELAY: u64 = 1_000_000;

/// A burst shorter than this, wake-up included, is hard to sample: a stop takes much of this time
/// to arrive.
const SHORT_BURST: u64 = 50_000;

/// Substrings of the names of system calls whose purpose is to wait.
const BLOCKING_SYSCALLS: [&str; 6] = ["sleep", "poll", "select", "wait", "futex", "accept"];

/// These update the thread's CPU time accounting, and so can end a time slice that would have
/// lasted until the next tick.
const CPU_CLOCK_SYSCALLS: [&str; 4] = ["clock_gettime", "clock_gettime64", "getrusage", "times"];

pub(super) struct Shared {
    pub tree: Mutex<ProcessTree>,
    /// The pid for which a `PTRACE_SEIZE` is in progress, or 0.
    pub seizing: AtomicU32,
}

impl Shared {
    pub fn tree(&self) -> MutexGuard<'_, ProcessTree> {
        perftap_sys::threads::lock(&self.tree)
    }

    pub fn seized_process(&self) -> Option<u32> {
        Some(self.seizing.load(Relaxed)).filter(|&pid| pid != 0)
    }
}

struct Rounds<'a> {
    shared: &'a Shared,
    waiter: Waiter,
    period: u64,
    seized_threads: Vec<(SeizedThread, SampleContext)>,
    /// Whether a tracee has exited. Only this thread's exit is sure to hand it back to its parent.
    needs_new_thread: bool,
}

/// The round in which a thread was found running.
#[derive(Clone, Copy, Default)]
struct SampleContext {
    began: u64,
    /// The actual and the intended time since the previous round.
    gap: u64,
    pause: u64,
    running: RunnableThread,
    interrupted: u64,
}

/// Runs sampling rounds until the sender of `wakeup` is dropped.
pub(super) fn run(shared: &Shared, mut wakeup: Receiver<()>, period: u64) {
    tracer::request_short_time_slice();
    // With slack, the interrupt that ends a target's sleep on our CPU would start a round early,
    // and that round would be missing from the start of the target's burst.
    if let Err(error) = rustix::thread::set_current_timer_slack(NonZeroU64::new(1)) {
        tracing::debug!(%error, "cannot remove the timer slack");
    }
    let mut run_worker = || {
        let wakeup = &mut wakeup;
        let work = move || {
            let waiter = Waiter::new()?;
            Ok(Rounds {
                shared,
                waiter,
                period,
                seized_threads: Vec::new(),
                needs_new_thread: false,
            }
            .run(wakeup))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
            thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread has failed")))
        })
    };
    loop {
        match run_worker() {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return shared.tree().queue.notice(format!("Sampling ended: {error}.")),
        }
    }
}

impl Rounds<'_> {
    /// Returns whether a new thread should take over.
    fn run(mut self, wakeup: &Receiver<()>) -> bool {
        let mut previous = clock::now();
        let mut due = previous + self.period;
        loop {
            self.wait_for_stops(due);
            if self.seized_threads.is_empty() {
                if self.needs_new_thread {
                    return true;
                }
                tracer::defer_suspension(false);
            }
            let woken = wakeup.recv_timeout(Duration::from_nanos(due.saturating_sub(clock::now())));
            let began = clock::now();
            let takes_samples = self.shared.tree().queue.takes_samples;
            tracer::defer_suspension(takes_samples);
            match woken {
                Ok(()) => due = due.min(began + self.period),
                Err(RecvTimeoutError::Timeout) => {
                    let (gap, pause) = (began - previous, due.saturating_sub(previous));
                    previous = began;
                    let has_targets =
                        self.round(SampleContext { began, gap, pause, ..SampleContext::default() });
                    // A pause of random length avoids lockstep with the target's work.
                    let pause = self.period / 2 + fastrand::u64(..self.period);
                    let took = clock::now() - began;
                    due = began + if has_targets { pause } else { IDLE_PERIOD };
                    due = due.max(began + took + took.min(self.period));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    self.wait_for_stops(began + SHUTDOWN_TIMEOUT);
                    return false;
                }
            }
            if woken.is_ok() {
                previous = previous.max(began - self.period);
            }
        }
    }

    /// Returns whether there is any target.
    fn round(&mut self, context: SampleContext) -> bool {
        let running = self.shared.tree().scan(false);
        for (pid, tid) in running {
            if self.seized_threads.iter().all(|(seized, _)| seized.tracee.0 != tid) {
                self.sample_thread(pid, tid, context);
            }
            self.release_stopped();
        }
        !self.shared.tree().processes.is_empty()
    }

    fn sample_thread(&mut self, pid: u32, tid: u32, context: SampleContext) -> Option<()> {
        let mut tree = self.shared.tree();
        tree.queue.wants_samples().then_some(())?;
        // Without the mappings, a system call that the stop cuts short could not be continued.
        let process = tree.processes.get_mut(&pid).filter(|it| !it.maps.is_empty())?;
        let program = process.program_info();
        let is_kernel_worker = process.threads.get_mut(&tid)?.is_kernel_worker();
        let examined = clock::now();
        let running = process.threads.get_mut(&tid)?.examine(self.period)?;
        let is_unsafe = !is_kernel_worker && process.may_read_random_device_with_io_uring(tid)?;
        let is_runnable = !running.has_slept || process.threads[&tid].is_runnable_at_last_moment();
        (is_runnable && clock::now() - examined < MAX_DELAY).then_some(())?;
        if is_unsafe {
            tree.queue.notice(format!(
                "The samples of pid {pid} have no stacks while it has both an io_uring and \
                 /dev/urandom or /dev/zero open: a stop could cut a read short. Perf events need \
                 no stop."
            ));
        }
        drop(tree);
        if is_kernel_worker || is_unsafe {
            let (now, label) =
                (clock::now(), Some(if is_unsafe { "[not stopped]" } else { "[kernel]" }));
            let capture = Capture {
                pid,
                tid,
                stack: None,
                interpreted: None,
                label,
                call: None,
                was_restarted: false,
                notice: None,
            };
            return self.report(
                capture,
                SampleContext { running, interrupted: now, ..context },
                now,
            );
        }
        self.shared.seizing.store(pid, Relaxed);
        let seized = SeizedThread::new(pid, tid, program);
        self.shared.seizing.store(0, Relaxed);
        match seized {
            Ok(seized) => self
                .seized_threads
                .push((seized, SampleContext { running, interrupted: clock::now(), ..context })),
            Err(_) => self.seize_failed(pid, tid)?,
        }
        Some(())
    }

    fn seize_failed(&self, pid: u32, tid: u32) -> Option<()> {
        let is_denied = !super::can_access(proc::live_thread(pid)?);
        let tracer = proc::status_field(tid, "TracerPid").filter(|tracer| tracer != "0");
        let ProcessTree { processes, queue, .. } = &mut *self.shared.tree();
        match tracer {
            _ if is_denied => processes.get_mut(&pid)?.stop_tracking(queue),
            Some(_) => queue.notice(format!(
                "Pid {pid} could not be sampled while another program was debugging it."
            )),
            None => {}
        }
        Some(())
    }

    fn wait_for_stops(&mut self, deadline: u64) {
        while !self.seized_threads.is_empty() {
            let Some(left) = deadline.checked_sub(clock::now()) else {
                return self.release_stopped();
            };
            self.waiter.wait(left);
            self.release_stopped();
        }
    }

    /// Detaches from every thread that has stopped, and only then processes their samples.
    fn release_stopped(&mut self) {
        let mut capture = Vec::new();
        self.seized_threads.retain_mut(|(seized, context)| {
            match seized.advance() {
                SampleState::Pending => return true,
                SampleState::Released(it) => capture.push((*it, *context, clock::now())),
                SampleState::Ended => self.needs_new_thread = true,
            }
            false
        });
        for (capture, context, released) in capture {
            self.report(capture, context, released);
        }
    }

    fn report(&self, capture: Capture, context: SampleContext, released: u64) -> Option<()> {
        let Capture { pid, tid, stack, interpreted, label, call, was_restarted, notice } = capture;
        let ProcessTree { processes, queue, .. } = &mut *self.shared.tree();
        notice.into_iter().for_each(|text| queue.notice(text));
        let process = processes.get_mut(&pid)?;
        process.threads.get_mut(&tid)?.note_restart(was_restarted, self.period);
        let stats = process.threads.get_mut(&tid)?.sampled(label.is_none())?;
        if let Some(pc) = stack.as_ref().map(|it| it.registers.pc()) {
            process.prepare_for_sample(pc, context.running.code_size, queue).then_some(())?;
        }
        let thread = process.threads.get_mut(&tid).filter(|it| it.is_on)?;

        let SampleContext { began, gap, pause, running, interrupted } = context;
        let waited = running.run_delay.map_or(0, |before| stats.run_delay.saturating_sub(before));
        let was_on_cpu = waited <= released - began + WAKEUP_LATENCY;
        // We may have been slow to see it stop, so a blocking call must pass a stricter check.
        let is_wait =
            call.is_some_and(|name| BLOCKING_SYSCALLS.iter().any(|part| name.contains(part)));
        let was_running_at_stop = was_on_cpu && waited <= interrupted - began + 2 * WAKEUP_LATENCY;
        let is_credible = if is_wait { was_running_at_stop } else { was_on_cpu };
        let had_no_cpu = running.may_be_waking && waited > WAKEUP_LATENCY / 2;
        if had_no_cpu || call.is_some() && running.has_slept && !is_credible {
            return None;
        }
        let mut sample = RawSample {
            cpu: thread.cpu().unwrap_or_default(),
            weight: 0,
            leaf: label,
            kernel: Vec::new(),
            user: Vec::new(),
            callers: stack.map_or(Callers::None, Callers::Copied),
            interpreted,
        };
        // Unless we preempted the thread, a CPU clock call ended its time slice, and the sample
        // would be biased. Its weight goes to the next sample, if there is one.
        let was_preempted_by_us = match running.run_delay {
            _ if running.may_be_waking => true,
            None => stats.pcount == running.pcount,
            // On a contended CPU, our wake-up may have had to wait for that call.
            Some(_) => was_on_cpu && !running.is_contended && gap <= pause + 3 * WAKEUP_LATENCY,
        };
        if !was_preempted_by_us && call.is_some_and(|name| CPU_CLOCK_SYSCALLS.contains(&name)) {
            thread.keep_skipped(sample);
            return None;
        }
        let round = Round { gap, pause: was_running_at_stop.then_some(pause), period: self.period };
        let cause = match call {
            Some(_) if !was_on_cpu => Some(Cause::Overload),
            _ => (is_wait && thread.mean_burst(stats) < SHORT_BURST).then_some(Cause::ShortBursts),
        };
        sample.weight = thread.next_weight(stats, round);
        queue.bias.add(sample.weight, cause);
        queue.add(clock::now(), (pid, tid), EventKind::Sample(sample));
        Some(())
    }
}
