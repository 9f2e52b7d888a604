//! Writes the file out, and ends the session: when asked to, or before a limit is reached.

use std::time::Duration;

use perftap_collect::api::Scope;
use perftap_collect::proc;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use rustix::process::{Pid, Signal, kill_process};

use super::{FLUSH_PERIOD, Session};
use crate::control::{Caller, Named, Reply, Stopped};
use crate::modes::Sampling;

/// Room for the last samples and names, however little has been written so far.
const LEAST_ROOM: u64 = 16 << 10;

/// The decision to end, with what goes with it.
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
        if !self.context.members.is_empty() && self.context.switches.level(Scope::Global).is_on() {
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
        let room = LEAST_ROOM + 2 * self.largest_flush;
        if size + room > self.settings.max_size {
            let limit = self.settings.max_size;
            self.end.get_or_insert_default().cut_short =
                Some(format!("the file neared its limit of {limit} bytes (--max-size)"));
        } else if self.output.is_disk_nearly_full(room) {
            let end = self.end.get_or_insert_default();
            end.cut_short = Some("the disk was nearly full".into());
            end.failure = Some("the recording ended early: the disk is nearly full; make room, or choose another with -o".into());
        }
    }

    /// Ends the session if its right to record has gone.
    pub(super) fn check_rights(&mut self) {
        if let Some(failure) = self.sources.failure() {
            let end = self.end.get_or_insert_default();
            end.cut_short = Some("the right to record had ended".into());
            end.failure = Some(failure);
        }
    }

    pub(super) fn finish(mut self, end: End, signals: &Signals) -> Stopped {
        self.sources.switch_before_settling(&|_, _| false);
        self.settle(true);
        self.sources.switch(&|_, _| false);
        self.observers.all().for_each(|it| it.closing(&mut self.context));
        let is_whole_run =
            self.is_whole_run && !self.context.members.values().any(|it| it.is_named);
        self.context.recorder.writer().add(perftap_format::Coverage { is_whole_run });
        let doomed = if end.terminate { self.topmost_members() } else { Vec::new() };
        self.context
            .members
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|pid| self.part_from(pid));
        let time = self.context.recorder.relative(self.context.now);
        self.context.recorder.writer().add(perftap_format::End { time, cut_short: end.cut_short });
        let mut failure = end.failure.or(self.take_detach_failure());
        let mut terminated = Vec::new();
        for (process, start_time) in doomed {
            match terminate(process.pid, start_time) {
                Ok(()) => terminated.push(process),
                Err(error) => failure = Some(format!("cannot send SIGTERM to {process}: {error}")),
            }
        }
        self.sources.close();
        // The last names may take long, and the agent's threads need not wait for them.
        self.observers.mode = Box::new(Sampling);
        if let Err(error) = self.write_last_names(signals) {
            let path = self.output.path().display();
            failure = Some(format!(
                "cannot write {path}: {error}; it holds what came before. Make room, or choose another file with -o"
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

    /// Those that were asked for, and those whose ancestors have gone. Their children are theirs to end.
    fn topmost_members(&self) -> Vec<(Named, u64)> {
        let topmost = self
            .context
            .members
            .iter()
            .filter(|&(&pid, it)| it.is_named || self.lineage(pid).count() == 1);
        let identify =
            |(&pid, _)| Some((self.context.named(pid), self.ledger.usage(pid)?.start_time));
        let mut topmost: Vec<_> = topmost.filter_map(identify).collect();
        topmost.sort();
        topmost
    }

    /// A download of debug data may take long, so another signal gives up the wait.
    fn write_last_names(&mut self, signals: &Signals) -> std::io::Result<()> {
        const MOMENT: Duration = Duration::from_millis(50);
        let mut signal_counts = false;
        while !self.context.recorder.wait_for_names(MOMENT) {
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
