//! Connects the session to the tracker of its targets' runtimes.

mod history;

use anyhow::Result;
use history::History;
use perftap_format::PreviousSegment;
use perftap_proc::Access;
use perftap_runtimes::jit::TempFiles;
use perftap_runtimes::{Detected, MAX_EVENT_DELAY, SessionContext, Tracker, TrackerConfig};
use perftap_stacks::{Event, FrameChain, Recorder};

use crate::observer::{AttachKind, Context, Observer};
use crate::settings::RecordOptions;

pub(crate) struct Runtimes {
    tracker: Tracker,
    history: History,
}

impl Runtimes {
    pub(crate) fn new(options: &RecordOptions, access: Access, temp_files: TempFiles) -> Self {
        let config = TrackerConfig {
            purpose: options.recording_kind(),
            has_samples: options.needs_sampler(),
            has_calls: options.is_trace(),
            has_waits: options.mode == Some(crate::settings::Mode::Concurrency),
            heap_interval: options.heap_interval().ok().flatten(),
            access,
            temp_files,
        };
        Self { tracker: Tracker::new(config), history: History::default() }
    }

    /// Adds a runtime that was not detected from a mapping event.
    pub(crate) fn add(&mut self, pid: u32, detected: Detected, context: &mut Context) {
        self.tracker.add_runtime(pid, detected, &mut RuntimeSession(context, &self.history));
    }

    pub(crate) fn poll_watchers(&mut self, context: &mut Context) {
        self.tracker.poll_watchers(&mut RuntimeSession(context, &self.history));
    }

    pub(crate) fn send_frame_chains(&mut self, follow: impl FnMut(u32, &FrameChain) -> bool) {
        self.tracker.send_frame_chains(follow);
    }

    /// That of a target's main runtime, without its version.
    pub(crate) fn name_of(&self, pid: u32) -> Option<String> {
        self.tracker.runtime_of(pid).map(|it| it.runtime.name().into())
    }

    pub(crate) fn reads_frames(&self) -> bool {
        self.tracker.reads_frames()
    }

    pub(crate) fn take_detected(&mut self) -> Vec<(u32, Detected)> {
        self.tracker.take_detected()
    }
}

impl Observer for Runtimes {
    fn target_added(&mut self, pid: u32, kind: AttachKind, _: &mut Context) -> Result<()> {
        match kind {
            AttachKind::Running => self.tracker.wait_until_ready(pid)?,
            AttachKind::Launched(set_up) => self.tracker.add_starting(pid, Some(set_up)),
            AttachKind::Held => self.tracker.add_starting(pid, None),
        }
        Ok(())
    }

    fn event(&mut self, event: &mut Event, context: &mut Context) {
        self.tracker.event(event, &mut RuntimeSession(context, &self.history));
        self.catch_up(event.time, context);
    }

    fn catch_up(&mut self, _: u64, context: &mut Context) {
        self.tracker.prepare_for_heap_stacks(&mut RuntimeSession(context, &self.history));
    }

    fn before_enable_change(&mut self, time: u64, context: &Context) {
        if self.tracker.has_late_events() {
            self.history.remember(time, &context.enable_state);
        }
    }

    fn tick(&mut self, context: &mut Context) {
        self.history.forget_before(context.now.saturating_sub(MAX_EVENT_DELAY));
        self.tracker.tick(&mut RuntimeSession(context, &self.history));
    }

    fn flush(&mut self, context: &mut Context) {
        self.tracker.flush(&mut RuntimeSession(context, &self.history));
    }

    fn begin_segment(&mut self, _: &mut PreviousSegment, _: &mut Context) {
        self.tracker.forget_ids();
    }

    fn program_ended(&mut self, pid: u32, _time: u64, context: &mut Context) {
        self.tracker.end_program(pid, &mut RuntimeSession(context, &self.history));
    }

    fn target_removed(&mut self, pid: u32, _: &mut Context) {
        self.tracker.remove_target(pid);
    }

    fn closing(&mut self, _: &mut Context) {
        self.tracker.stop();
    }
}

struct RuntimeSession<'a>(&'a mut Context, &'a History);

impl SessionContext for RuntimeSession<'_> {
    fn recorder(&mut self) -> &mut Recorder {
        &mut self.0.recorder
    }

    fn now(&self) -> u64 {
        self.0.now
    }

    fn notice(&mut self, text: String) {
        self.0.notice(text);
    }

    fn is_target(&self, pid: u32) -> bool {
        self.0.targets.contains_key(&pid)
    }

    fn was_enabled(&self, time: u64, pid: u32, tid: Option<u32>) -> bool {
        let state = self.1.at(time, &self.0.enable_state);
        tid.map_or_else(|| state.is_process_on(pid), |tid| state.is_on(pid, tid))
    }

    fn count_allocation(&mut self) {
        self.0.samples += 1;
    }

    fn may_signal(&self) -> bool {
        self.0.may_signal
    }
}
