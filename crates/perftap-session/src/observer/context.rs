//! The part of a session's state that the modes and the runtimes share with the engine.

use std::fs::File;

use perftap_format::Notice;
use perftap_stacks::Recorder;
use rustc_hash::FxHashMap;

use super::notices::Notices;
use crate::control::Named;
use crate::switches::Switches;

/// Observers write to the recorder, the notices and `samples`. The rest is the engine's to change.
pub(crate) struct Context {
    pub(crate) recorder: Recorder<File>,
    pub(crate) switches: Switches,
    pub(crate) members: FxHashMap<u32, Member>,
    /// Samples so far, or calls, or allocations.
    pub(crate) samples: u64,
    /// Every event up to this time has been taken in.
    pub(crate) now: u64,
    /// When the first target joined.
    pub(crate) began: Option<u64>,
    /// Whether a runtime that is found now may be sent a signal.
    pub(crate) may_signal: bool,
    notices: Notices,
}

#[derive(Default)]
pub(crate) struct Member {
    /// Whether it was asked for, rather than followed as somebody's child.
    pub(crate) is_named: bool,
    /// It is still a copy of perftap, whose samples are nobody's concern.
    pub(crate) is_launching: bool,
}

impl Context {
    pub(crate) fn new(recorder: Recorder<File>, now: u64, may_signal: bool) -> Self {
        let (switches, members, samples, began, notices) = Default::default();
        Self { recorder, switches, members, samples, now, began, may_signal, notices }
    }

    /// Tells the recording's reader of a limit, once.
    pub(crate) fn notice(&mut self, text: String) {
        if let Some(text) = self.notices.admit(text) {
            self.recorder.writer().add(Notice { text });
        }
    }

    pub(crate) fn named(&self, pid: u32) -> Named {
        Named { pid, name: self.recorder.name(pid).unwrap_or_default().to_owned() }
    }
}
