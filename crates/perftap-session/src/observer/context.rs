//! The part of a session's state that the modes and the runtimes share with the engine.

use std::fs::File;

use perftap_format::Notice;
use perftap_stacks::Recorder;
use rustc_hash::FxHashMap;

use super::notices::Notices;
use crate::control::Named;
use crate::enable_state::EnableState;

/// Observers write to the recorder, the notices and `samples`. The rest is the engine's to change.
pub(crate) struct Context {
    pub(crate) recorder: Recorder<File>,
    pub(crate) enable_state: EnableState,
    pub(crate) targets: FxHashMap<u32, TargetProcess>,
    /// Samples so far, or calls, or allocations.
    pub(crate) samples: u64,
    /// Every event up to this time has been processed.
    pub(crate) now: u64,
    /// When the first target joined.
    pub(crate) began: Option<u64>,
    /// Whether a runtime that is found now may be sent a signal.
    pub(crate) may_signal: bool,
    notices: Notices,
}

#[derive(Default)]
pub(crate) struct TargetProcess {
    /// Whether it was named explicitly, rather than followed as a child.
    pub(crate) is_explicit: bool,
    /// It has not called exec yet and is still a fork of perftap, so its samples are dropped.
    pub(crate) is_launching: bool,
}

impl Context {
    pub(crate) fn new(recorder: Recorder<File>, now: u64, may_signal: bool) -> Self {
        let (enable_state, targets, samples, began, notices) = Default::default();
        Self { recorder, enable_state, targets, samples, now, began, may_signal, notices }
    }

    /// Adds a notice about a limitation to the recording, once.
    pub(crate) fn notice(&mut self, text: String) {
        if let Some(text) = self.notices.admit(text) {
            self.recorder.writer().add(Notice { text });
        }
    }

    pub(crate) fn named(&self, pid: u32) -> Named {
        Named { pid, name: self.recorder.name(pid).unwrap_or_default().to_owned() }
    }
}
