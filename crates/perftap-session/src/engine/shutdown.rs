//! Writes the file out, and ends the session: when asked to, or before a limit is reached.

use std::time::Duration;

use perftap_capture::api::Scope;
use perftap_proc as proc;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use rustix::process::{Pid, Signal, kill_process};

use super::{FLUSH_PERIOD, Session};
use crate::control::{Caller, Named, Reply, Stopped};
use crate::modes::Sampling;

/// Space reserved for the last samples and names, however little has been written so far.
const MIN_RESERVE: u64 = 16 << 10;

/// Why and how the session ends.
#[derive(Default)]
pub(super) struct End {
    pub(super) terminate: bool,
    /// Clients that wait for the file to be closed.
    pub(super) callers: Vec<Caller>,
    pub(super) failure: Option<String>,
    cut_short: Option<String>,
}

impl End {
    pub(super) fn failed(failure: String) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl Session {
    pub(super) fn flush(&mut self) {
        self.flushed = self.context.now;
        self.observers.all().rev().for_each(|it| it.flush(&mut self.context));
        if !self.context.targets.is_empty()
            && self.context.enable_state.level(Scope::Global).is_on()
        {
            let time = self.context.recorder.relative(self.context.now);
            self.context.recorder.writer().add(perftap_format::Progress { time });
        }
        if self.context.recorder.flush().is_err() {
            // The writer keeps its failure, and `finish` reports it.
            self.end.get_or_insert_default();
        }
        let size = self.context.recorder.bytes_written();
        self.largest_flush =
            self.largest_flush.max(size - std::mem::replace(&mut self.flushed_size, size));
        let room = MIN_RESERVE + 2 * self.largest_flush;
        if size + room > self.settings.max_size {
            let limit = self.settings.max_size;
            self.end.get_or_insert_default().cut_short =
                Some(format!("the file neared its limit of {limit} bytes (--max-size)"));
        } else if self.output.is_disk_nearly_full(room) {
            let end = self.end.get_or_insert_default();
            end.cut_short = Some("the disk was nearly full".into());
            end.failure = Some(
                "the recording ended early: the disk is nearly full; make room, or choose another \
                 with -o"
                    .into(),
            );
        }
    }

    /// Ends the session if its permission to record has been revoked.
    pub(super) fn check_permission(&mut self) {
        if let Some(failure) = self.collectors.failure() {
            let end = self.end.get_or_insert_default();
            end.cut_short = Some("the right to record had ended".into());
            end.failure = Some(failure);
        }
    }

    pub(super) fn finish(mut self, end: End, signals: &Signals) -> Stopped {
        self.collectors.disable_before_reconciling(&|_, _| false);
        self.reconcile(true);
        self.collectors.set_enabled(&|_, _| false);
        self.observers.all().for_each(|it| it.closing(&mut self.context));
        let is_whole_run =
            self.is_whole_run && !self.context.targets.values().any(|it| it.is_explicit);
        self.context.recorder.writer().add(perftap_format::Coverage { is_whole_run });
        let to_terminate = if end.terminate { self.root_targets() } else { Vec::new() };
        self.context
            .targets
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.remove_target(pid));
        let time = self.context.recorder.relative(self.context.now);
        self.context.recorder.writer().add(perftap_format::End { time, cut_short: end.cut_short });
        let mut failure = end.failure.or(self.take_detach_failure());
        let mut terminated = Vec::new();
        for (process, start_time) in to_terminate {
            match terminate(process.pid, start_time) {
                Ok(()) => terminated.push(process),
                Err(error) => failure = Some(format!("cannot send SIGTERM to {process}: {error}")),
            }
        }
        self.collectors.close();
        // Symbolizing the last frames may take long, and the agent's threads need not wait for it.
        self.observers.mode = Box::new(Sampling);
        if let Err(error) = self.write_last_names(signals) {
            let path = self.output.path().display();
            failure = Some(format!(
                "cannot write {path}: {error}; it holds what came before. Make room, or choose \
                 another file with -o"
            ));
        }

        let is_kept = self.context.began.is_some() || self.settings.background;
        let file = is_kept.then(|| self.output.path().into());
        let set_aside = self.output.set_aside().map(Into::into);
        let stopped = Stopped { file, set_aside, terminated, failure };
        let waiting = std::mem::take(&mut self.waiting_for_idle);
        let callers = end.callers.into_iter().chain(waiting.into_iter().map(|(caller, _)| caller));
        // The name and the file are free by the time that a command returns.
        drop(self);
        callers.for_each(|caller| caller.answer(Ok(Reply::Stopped(stopped.clone()))));
        stopped
    }

    /// The targets that were named explicitly, and those whose ancestors have exited. Each is
    /// responsible for terminating its own children.
    fn root_targets(&self) -> Vec<(Named, u64)> {
        let topmost = self
            .context
            .targets
            .iter()
            .filter(|&(&pid, it)| it.is_explicit || self.ancestry(pid).count() == 1);
        let identify =
            |(&pid, _)| Some((self.context.named(pid), self.accounting.usage(pid)?.start_time));
        let mut topmost: Vec<_> = topmost.filter_map(identify).collect();
        topmost.sort();
        topmost
    }

    /// Downloading debug info may take long, so another signal cancels the wait.
    fn write_last_names(&mut self, signals: &Signals) -> std::io::Result<()> {
        const POLL_TIMEOUT: Duration = Duration::from_millis(50);
        let mut signal_counts = false;
        while !self.context.recorder.wait_for_names(POLL_TIMEOUT) {
            // Signals often come in pairs, one to the process and one to its group.
            if signals.interrupt().is_some() && signal_counts {
                break;
            }
            let now = clock::now();
            signal_counts = now - self.context.now > FLUSH_PERIOD;
            if now - self.flushed > FLUSH_PERIOD {
                self.flushed = now;
                self.context.recorder.flush()?;
            }
        }
        self.context.recorder.flush()
    }
}

fn terminate(pid: u32, start_time: u64) -> std::io::Result<()> {
    let is_same = proc::stat(pid).is_some_and(|stat| [0, stat.start_time].contains(&start_time));
    match Pid::from_raw(pid as i32).filter(|_| is_same) {
        Some(pid) => Ok(kill_process(pid, Signal::TERM)?),
        None => Ok(()),
    }
}
