//! Whether the session is to end, why, and which clients wait for that.

use std::time::Instant;

use crate::control::{Caller, Reply};
use crate::recording::WriteLimit;
use crate::targets::Terminated;

#[derive(Default)]
pub(super) struct ShutdownState {
    pub(super) is_due: bool,
    pub(super) terminated: Option<Terminated>,
    pub(super) failure: Option<String>,
    /// Why the recording is partial, if it is.
    pub(super) cut_short: Option<String>,
    /// Clients that wait for the file to be closed.
    callers: Vec<Caller>,
    /// Clients that want the session to end once it has no targets, and until when.
    waiting_for_idle: Vec<(Caller, Option<Instant>)>,
}

impl ShutdownState {
    pub(super) fn request(&mut self, caller: Caller, terminated: Option<Terminated>) {
        (self.is_due, self.terminated) = (true, self.terminated.max(terminated));
        self.callers.push(caller);
    }

    pub(super) fn request_when_idle(&mut self, caller: Caller, deadline: Option<Instant>) {
        self.waiting_for_idle.push((caller, deadline));
    }

    pub(super) fn fail(&mut self, failure: String) {
        (self.is_due, self.failure) = (true, Some(failure));
    }

    /// Ends the session if a flush has reached a limit.
    pub(super) fn check_flush(&mut self, result: Result<(), WriteLimit>) {
        self.is_due |= result.is_err();
        match result {
            Ok(()) | Err(WriteLimit::Failed) => {}
            Err(WriteLimit::MaxSize(limit)) => {
                self.cut_short =
                    Some(format!("the file neared its limit of {limit} bytes (--max-size)"));
            }
            Err(WriteLimit::DiskFull) => {
                self.cut_short = Some("the disk was nearly full".into());
                self.fail(
                    "the recording ended early: the disk is nearly full; make room, or choose \
                     another with -o"
                        .into(),
                );
            }
        }
    }

    /// Whether a client still waits for the session to have no targets.
    pub(super) fn is_wanted_when_idle(&mut self) -> bool {
        self.waiting_for_idle.retain(|(caller, _)| !caller.has_hung_up());
        !self.waiting_for_idle.is_empty()
    }

    /// Answers the clients that have waited long enough for that.
    pub(super) fn answer_timed_out(&mut self) {
        let has_timed_out =
            |(_, until): &mut (_, Option<Instant>)| until.is_some_and(|it| it <= Instant::now());
        let timed_out = self.waiting_for_idle.extract_if(.., has_timed_out);
        timed_out.for_each(|(caller, _)| caller.answer(Ok(Reply::Done)));
    }

    /// The clients to answer once the file is closed.
    pub(super) fn take_callers(&mut self) -> Vec<Caller> {
        let idle = self.waiting_for_idle.drain(..).map(|(caller, _)| caller);
        self.callers.drain(..).chain(idle).collect()
    }
}
