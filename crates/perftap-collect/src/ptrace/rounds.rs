//! The thread that goes round the targets, and stops those that run.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use perftap_stacks::{Callers, EventKind, RawSample};
use perftap_sys::clock;
use perftap_sys::tracer::{self, Waiter};

use super::bias::Cause;
use super::family::Family;
use super::hold::{Hold, Progress, Taken};
use super::thread::Running;
use super::weights::Round;
use crate::proc;

/// With no target, how often Ctrl-Z gets its chance.
const IDLE_PERIOD: u64 = 50_000_000;
/// How long the end of a session waits for a thread that is stuck in the kernel.
const LAST_WAIT: u64 = 1_000_000_000;
/// From the moment in which our wake-up preempts a thread to the start of the round.
const WAKE_UP: u64 = 50_000;

/// From examining a thread to stopping it. After longer we were preempted, and it may be doing anything.
const MAX_DELAY: u64 = 1_000_000;

/// With its wake-up. A stop takes a good part of this to arrive.
const SHORT_BURST: u64 = 50_000;

/// Parts of the names of the system calls that are there to wait.
const WAITS: [&str; 6] = ["sleep", "poll", "select", "wait", "futex", "accept"];

/// These bring the thread's account up to date, and so end a turn that would have lasted to the next tick.
const CLOCK_READINGS: [&str; 4] = ["clock_gettime", "clock_gettime64", "getrusage", "times"];

pub(super) struct Shared {
    pub family: Mutex<Family>,
    /// The process that a seize is under way in, or 0.
    pub seizing: AtomicU32,
}

impl Shared {
    pub fn family(&self) -> MutexGuard<'_, Family> {
        perftap_sys::threads::lock(&self.family)
    }

    pub fn seized_process(&self) -> Option<u32> {
        Some(self.seizing.load(Relaxed)).filter(|&pid| pid != 0)
    }
}

struct Rounds<'a> {
    shared: &'a Shared,
    waiter: Waiter,
    period: u64,
    holds: Vec<(Hold, Occasion)>,
    /// Whether a tracee has ended. Only the end of this thread is sure to leave it to its parent.
    is_spent: bool,
}

/// The round in which a thread was found running.
#[derive(Clone, Copy, Default)]
struct Occasion {
    began: u64,
    /// The time since the round before, and what it was meant to be.
    gap: u64,
    pause: u64,
    running: Running,
    interrupted: u64,
}

/// Makes rounds until the other end of `bell` is dropped.
pub(super) fn run(shared: &Shared, mut bell: Receiver<()>, period: u64) {
    tracer::prefer_short_turns();
    let mut shift = || {
        let bell = &mut bell;
        let work = move || {
            let waiter = Waiter::new()?;
            Ok(Rounds { shared, waiter, period, holds: Vec::new(), is_spent: false }.run(bell))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, work)?;
            thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread has failed")))
        })
    };
    loop {
        match shift() {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => return shared.family().news.notice(format!("Sampling ended: {error}.")),
        }
    }
}

impl Rounds<'_> {
    /// Returns whether another thread is to go on.
    fn run(mut self, bell: &Receiver<()>) -> bool {
        let (chance, mut previous) = (RandomState::new(), clock::now());
        let mut due = previous + self.period;
        loop {
            self.finish_holds(due);
            if self.holds.is_empty() {
                if self.is_spent {
                    return true;
                }
                tracer::defer_suspension(false);
            }
            let rung = bell.recv_timeout(Duration::from_nanos(due.saturating_sub(clock::now())));
            let began = clock::now();
            let takes_samples = self.shared.family().news.takes_samples;
            tracer::defer_suspension(takes_samples);
            match rung {
                Ok(()) => due = due.min(began + self.period),
                Err(RecvTimeoutError::Timeout) => {
                    let (gap, pause) = (began - previous, due.saturating_sub(previous));
                    previous = began;
                    let has_targets =
                        self.round(Occasion { began, gap, pause, ..Occasion::default() });
                    // A pause of random length cannot fall into step with the target's work.
                    let pause = self.period / 2 + chance.hash_one(began) % self.period;
                    let took = clock::now() - began;
                    due = began + if has_targets { pause } else { IDLE_PERIOD };
                    due = due.max(began + took + took.min(self.period));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    self.finish_holds(began + LAST_WAIT);
                    return false;
                }
            }
            if rung.is_ok() {
                previous = previous.max(began - self.period);
            }
        }
    }

    /// Returns whether there is any target.
    fn round(&mut self, occasion: Occasion) -> bool {
        let running = self.shared.family().look(false);
        for (pid, tid) in running {
            if self.holds.iter().all(|(hold, _)| hold.tracee.0 != tid) {
                self.catch(pid, tid, occasion);
            }
            self.tend_holds();
        }
        !self.shared.family().processes.is_empty()
    }

    fn catch(&mut self, pid: u32, tid: u32, occasion: Occasion) -> Option<()> {
        let mut family = self.shared.family();
        family.news.wants_samples().then_some(())?;
        let process = family.processes.get_mut(&pid)?;
        let (maps, is_go) = (process.maps.clone(), process.is_go);
        let is_kernel_worker = process.threads.get_mut(&tid)?.is_kernel_worker();
        let examined = clock::now();
        let running = process.threads.get_mut(&tid)?.examine(self.period)?;
        let is_unsafe = !is_kernel_worker && process.may_read_random_device_with_io_uring();
        let is_runnable = !running.has_slept || process.threads[&tid].is_runnable_at_last_moment();
        (is_runnable && clock::now() - examined < MAX_DELAY).then_some(())?;
        if is_unsafe {
            family.news.notice(format!(
                "The samples of pid {pid} have no stacks while it has both an io_uring and /dev/urandom \
                 or /dev/zero open: a stop could cut a read short. Perf events need no stop."
            ));
        }
        drop(family);
        if is_kernel_worker || is_unsafe {
            let (now, label) =
                (clock::now(), Some(if is_unsafe { "[not stopped]" } else { "[kernel]" }));
            let taken = Taken {
                pid,
                tid,
                stack: None,
                label,
                call: None,
                was_restarted: false,
                notice: None,
            };
            return self.report(taken, Occasion { running, interrupted: now, ..occasion }, now);
        }
        self.shared.seizing.store(pid, Relaxed);
        let hold = Hold::new(pid, tid, maps, is_go);
        self.shared.seizing.store(0, Relaxed);
        match hold {
            Ok(hold) => {
                self.holds.push((hold, Occasion { running, interrupted: clock::now(), ..occasion }))
            }
            Err(_) => self.refused(pid, tid)?,
        }
        Some(())
    }

    fn refused(&self, pid: u32, tid: u32) -> Option<()> {
        let is_denied = !super::reaches(proc::live_thread(pid)?);
        let tracer = proc::status_field(tid, "TracerPid").filter(|tracer| tracer != "0");
        let Family { processes, news, .. } = &mut *self.shared.family();
        match tracer {
            _ if is_denied => processes.get_mut(&pid)?.give_up(news),
            Some(_) => news.notice(format!(
                "Pid {pid} could not be sampled while another program was debugging it."
            )),
            None => {}
        }
        Some(())
    }

    fn finish_holds(&mut self, deadline: u64) {
        while !self.holds.is_empty() {
            let Some(left) = deadline.checked_sub(clock::now()) else { return self.tend_holds() };
            self.waiter.wait(left);
            self.tend_holds();
        }
    }

    /// Lets every thread go that has stopped, and only then sees to their samples.
    fn tend_holds(&mut self) {
        let mut taken = Vec::new();
        self.holds.retain_mut(|(hold, occasion)| {
            match hold.advance() {
                Progress::Pending => return true,
                Progress::Released(it) => taken.push((*it, *occasion, clock::now())),
                Progress::Ended => self.is_spent = true,
            }
            false
        });
        for (taken, occasion, released) in taken {
            self.report(taken, occasion, released);
        }
    }

    fn report(&self, taken: Taken, occasion: Occasion, released: u64) -> Option<()> {
        let Taken { pid, tid, stack, label, call, was_restarted, notice } = taken;
        let Family { processes, news, bias, .. } = &mut *self.shared.family();
        notice.into_iter().for_each(|text| news.notice(text));
        let process = processes.get_mut(&pid)?;
        process.threads.get_mut(&tid)?.note_restart(was_restarted, self.period);
        let clocks = process.threads.get_mut(&tid)?.sampled(label.is_none())?;
        if let Some(pc) = stack.as_ref().map(|it| it.registers.pc()) {
            process.prepare_for_sample(pc, occasion.running.code_size, news).then_some(())?;
        }
        let thread = process.threads.get_mut(&tid).filter(|it| it.is_on)?;

        let Occasion { began, gap, pause, running, interrupted } = occasion;
        let waited = running.queued.map_or(0, |before| clocks.queued.saturating_sub(before));
        let was_on_cpu = waited <= released - began + WAKE_UP;
        // We may have been slow to see it stop, so a call that mostly waits is held to more.
        let is_wait = call.is_some_and(|name| WAITS.iter().any(|part| name.contains(part)));
        let was_met = was_on_cpu && waited <= interrupted - began + 2 * WAKE_UP;
        let is_credible = if is_wait { was_met } else { was_on_cpu };
        let had_no_cpu = running.may_be_waking && waited > WAKE_UP / 2;
        if had_no_cpu || call.is_some() && running.has_slept && !is_credible {
            return None;
        }
        // Unless we took it off its CPU, such a call chose the moment. The next sample has its weight.
        let is_by_us = match running.queued {
            _ if running.may_be_waking => true,
            None => clocks.arrivals == running.arrivals,
            // On a contended CPU, our wake-up may have had to wait for that call.
            Some(_) => was_on_cpu && !running.is_contended && gap <= pause + 3 * WAKE_UP,
        };
        if !is_by_us && call.is_some_and(|name| CLOCK_READINGS.contains(&name)) {
            return None;
        }
        let round = Round { gap, pause: was_met.then_some(pause), period: self.period };
        let cause = match call {
            Some(_) if !was_on_cpu => Some(Cause::Overload),
            _ => (is_wait && thread.mean_burst(clocks) < SHORT_BURST).then_some(Cause::ShortBursts),
        };
        let weight = thread.weigh(clocks, round);
        bias.add(weight, cause);
        let sample = RawSample {
            cpu: thread.cpu().unwrap_or_default(),
            weight,
            leaf: label,
            kernel: Vec::new(),
            user: Vec::new(),
            callers: stack.map_or(Callers::None, Callers::Copied),
        };
        news.add(clock::now(), (pid, tid), EventKind::Sample(sample));
        Some(())
    }
}
