//! Applies the calls that targets make through `perftap.h`, in time order with their samples.

use std::collections::VecDeque;

use perftap_capture::api::{Action, Call, Channels, Scope};
use perftap_format::{Mark, Rename, Span, Task, ThreadId};
use perftap_stacks::{Event, EventKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Session;
use crate::enable_state::Change;

/// A channel is created when the code that uses it is loaded, so after an mmap we scan this many
/// more times, once per reconciliation.
const SCANS_AFTER_MMAP: u8 = 8;

/// A program that never ends its spans must not fill our memory.
const MAX_OPEN_SPANS: usize = 100_000;

#[derive(Default)]
pub(super) struct Api {
    channels: Channels,
    /// In time order; these are later than the last event that was processed.
    pending: VecDeque<Call>,
    scans_left: FxHashMap<u32, u8>,
    /// By pid, then by the program's own number for each.
    spans: FxHashMap<u32, FxHashMap<u64, Span>>,
    named: FxHashSet<Task>,
    needs_publish: bool,
    was_enabled: bool,
}

impl Api {
    pub(super) fn is_in_use(&self) -> bool {
        !self.channels.is_empty()
    }

    pub(super) fn discover(&mut self, pid: u32) {
        self.channels.discover(pid);
        self.scans_left.insert(pid, SCANS_AFTER_MMAP);
    }

    /// Whether a call has turned collection on since this was last asked.
    pub(super) fn take_was_enabled(&mut self) -> bool {
        std::mem::take(&mut self.was_enabled)
    }
}

impl Session {
    /// Fetches the calls, including those of the new processes in `events`.
    pub(super) fn collect_api_calls(&mut self, events: &[Event]) {
        let api = &mut self.api;
        let may_have_channel = |event: &&Event| match event.kind {
            EventKind::Fork { parent_pid, .. } => parent_pid != event.pid && api.is_in_use(),
            EventKind::Mapped(_) => true,
            _ => false,
        };
        let mut seen = FxHashSet::default();
        let pids: Vec<u32> =
            events.iter().filter(may_have_channel).map(|event| event.pid).collect();
        pids.into_iter().filter(|&pid| seen.insert(pid)).for_each(|pid| api.discover(pid));
        if !api.is_in_use() {
            return;
        }
        let mut calls = Vec::new();
        let lost = api.channels.drain(&mut calls);
        api.needs_publish |= !calls.is_empty() || !seen.is_empty();
        api.pending.extend(calls);
        api.pending.make_contiguous().sort_by_key(|call| call.time);
        if lost > 0 {
            self.context.notice(
                "The program called perftap's API faster than it was read, so some marks, spans \
                 or pauses are missing."
                    .into(),
            );
        }
    }

    pub(super) fn apply_api_calls(&mut self, until: u64) {
        while let Some(call) = self.api.pending.pop_front_if(|call| call.time <= until) {
            self.apply_api_call(call);
        }
    }

    /// Releases the programs that are waiting for their calls to take effect.
    pub(super) fn acknowledge_api_calls(&mut self) {
        let is_enable_pending = self
            .api
            .pending
            .iter()
            .any(|call| matches!(call.action, Action::Start(_) | Action::Resume(_)));
        if self.api.needs_publish && !is_enable_pending {
            self.publish_enable_state();
        }
    }

    pub(super) fn publish_enable_state(&mut self) {
        self.api.needs_publish = false;
        self.api.channels.publish(|pid| self.context.enable_state.is_process_on(pid));
    }

    pub(super) fn scan_for_api_channels(&mut self) {
        let api = &mut self.api;
        api.scans_left.retain(|&pid, left| {
            api.channels.discover(pid);
            api.needs_publish = true;
            *left -= 1;
            *left > 0
        });
    }

    /// Open spans end when the process leaves the session.
    pub(super) fn forget_api_of(&mut self, pid: u32) {
        self.api.channels.forget(pid);
        self.api.scans_left.remove(&pid);
        let end = self.context.recorder.relative(self.context.now);
        for (_, span) in self.api.spans.remove(&pid).into_iter().flatten() {
            self.context.recorder.writer().add(Span { end: end.max(span.start), ..span });
        }
    }

    fn apply_api_call(&mut self, Call { time, pid, tid, action }: Call) {
        if !self.context.targets.contains_key(&pid) {
            return;
        }
        let (now, is_on) =
            (self.context.recorder.relative(time), self.context.enable_state.is_on(pid, tid));
        match action {
            Action::Start(scope) => self.change_state_from_api(scope, Change::Start, time),
            Action::Stop(scope) => self.change_state_from_api(scope, Change::Stop, time),
            Action::Suspend(scope) => self.change_state_from_api(scope, Change::Suspend, time),
            Action::Resume(scope) => self.change_state_from_api(scope, Change::Resume, time),
            // Visual Studio's marks, which have a number, count only while their thread is on.
            Action::Mark { id: Some(_), .. } | Action::SpanBegin { .. } if !is_on => {}
            Action::Mark { id, text, at } => {
                let thread = self.caller(pid, tid, time);
                let time = at.map_or(now, |at| self.context.recorder.relative(at).min(now));
                self.context.recorder.writer().add(Mark { time, id, text, thread });
            }
            Action::SpanBegin { span, text } => {
                let thread = self.caller(pid, tid, time);
                let open = self.api.spans.entry(pid).or_default();
                if open.len() >= MAX_OPEN_SPANS {
                    self.context.notice(format!(
                        "A process had over {MAX_OPEN_SPANS} spans open at once; the rest are \
                         missing."
                    ));
                } else if let Some(thread) = thread {
                    open.insert(span, Span { start: now, end: now, thread, text });
                }
            }
            Action::SpanEnd { span } => {
                if let Some(span) = self.api.spans.get_mut(&pid).and_then(|open| open.remove(&span))
                {
                    self.context.recorder.writer().add(Span { end: now.max(span.start), ..span });
                }
            }
            Action::Name(scope, name) => self.rename_from_api(scope, name, time),
        }
    }

    /// The calling thread; the process as a whole if the call names a thread that it does not have.
    fn caller(&mut self, pid: u32, tid: u32, time: u64) -> Option<ThreadId> {
        let tid = if self.context.recorder.has_thread(pid, tid) { tid } else { 0 };
        self.context.recorder.thread(pid, tid, time)
    }

    /// Samples are dropped from the time of the call. The kernel's events are disabled only at the
    /// next reconciliation, so that a program which pauses and resumes often loses nothing when it
    /// resumes.
    fn change_state_from_api(&mut self, scope: Scope, change: Change, time: u64) {
        let Some(on) = self.change_enable_state(scope, change, time) else { return };
        self.api.was_enabled |= on;
        match self.target_of(scope) {
            Some((pid, _)) => drop(self.period.toggled.insert(pid)),
            None => self.period.toggled_globally = true,
        }
    }

    /// Only the first name given is kept.
    fn rename_from_api(&mut self, scope: Scope, name: String, time: u64) {
        if let Some(task) =
            self.task(scope, time).flatten().filter(|&task| self.api.named.insert(task))
        {
            self.context.recorder.writer().add(Rename { task, name });
        }
    }
}
