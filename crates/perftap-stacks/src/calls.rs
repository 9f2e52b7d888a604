//! Turns a thread's call events into `Calls` records.

use perftap_format::{Calls, FrameId, Move, Nanos, SegmentBuilder, StackId, ThreadId};

use crate::{CallEvent, CallEventKind, Recorder, TracedCode};

/// A record is written once it has this many bytes, so that chunks keep their size.
const MAX_RECORD_SIZE: usize = 256 << 10;

/// The frames of the functions that events enter, by their numbers.
#[derive(Default)]
pub struct TracedFrames(Vec<Option<FrameId>>);

/// The state that is needed to write calls.
pub struct CallWriter<'a> {
    /// The recorder to write to.
    pub recorder: &'a mut Recorder,
    /// The frames that have been defined.
    pub frames: &'a mut TracedFrames,
    /// Looks up a function by its number.
    pub describe: &'a dyn Fn(u32) -> Option<TracedCode>,
}

/// One thread's open calls. They are followed during a pause too, so that paths are whole after it.
pub struct CallStack {
    /// The record being built: the thread's moves since it was last written.
    record: Calls,
    open: Vec<OpenCall>,
    /// Stands for the caller of the outermost calls.
    root: OpenCall,
    is_recorded: bool,
    is_off_cpu: bool,
}

#[derive(Clone, Copy)]
struct OpenCall {
    function: u32,
    /// Only while the thread is recorded.
    stack: StackId,
    /// Loops call one function again and again, which then needs no look-up.
    last_callee: Option<(u32, StackId)>,
}

impl CallWriter<'_> {
    #[inline(never)]
    fn stack(&mut self, parent: StackId, function: u32) -> StackId {
        let known = &mut self.frames.0;
        known.resize(known.len().max(function as usize + 1), None);
        let frame = known[function as usize]
            .get_or_insert_with(|| self.recorder.traced_frame(function, (self.describe)(function)));
        self.recorder.writer().stack(parent, *frame)
    }
}

impl CallStack {
    /// A thread that is in no call.
    pub fn new(thread: ThreadId, time: Nanos, is_recorded: bool) -> Self {
        let root = OpenCall { function: 0, stack: StackId::WHOLE, last_callee: None };
        let record = Calls::new(thread, time, 0);
        Self { record, open: Vec::new(), root, is_recorded, is_off_cpu: false }
    }

    /// Applies events, and returns how many calls it has recorded.
    pub fn apply(&mut self, events: &[CallEvent], probe_cost: u32, out: &mut CallWriter) -> u64 {
        self.record.probe_cost = probe_cost;
        let mut calls = 0;
        // Its switch-in event may have been lost.
        if let Some(first) = events.first() {
            self.schedule(out.recorder.relative(first.time), true);
        }
        for event in events {
            let time = out.recorder.relative(event.time);
            // Each arm has its own `push`, which the compiler then specializes for the move.
            match event.kind {
                CallEventKind::Enter(function) => {
                    calls += u64::from(self.is_recorded);
                    let stack = self.enter(function, out);
                    self.push(time, Move::Enter(stack))
                }
                CallEventKind::Rejoin(function) => {
                    let stack = self.enter(function, out);
                    self.push(time, Move::Rejoin(stack))
                }
                CallEventKind::Leave if self.open.pop().is_some() => self.push(time, Move::Leave),
                CallEventKind::Leave | CallEventKind::Probe => self.push(time, Move::Probe),
                CallEventKind::Stalled => self.push(time, Move::Stall),
                CallEventKind::Resumed => self.push(time, Move::Resume),
                CallEventKind::Lost => {
                    self.open.clear();
                    self.push(time, Move::Cut)
                }
            }
            if self.record.size() >= MAX_RECORD_SIZE {
                self.write(out.recorder.writer());
            }
        }
        calls
    }

    /// Notes that events were dropped.
    pub fn count_dropped(&mut self, events: u64) {
        self.record.dropped =
            self.record.dropped.saturating_add(events * u64::from(self.is_recorded));
    }

    /// Notes a switch out or a switch in. A switch out is ignored while no call is open.
    pub fn schedule(&mut self, time: Nanos, is_on_cpu: bool) {
        if self.is_off_cpu == is_on_cpu && (is_on_cpu || !self.open.is_empty()) {
            self.is_off_cpu = !is_on_cpu;
            self.push(time, if is_on_cpu { Move::On } else { Move::Off });
        }
    }

    /// Turns the thread's collection on or off.
    pub fn set_enabled(&mut self, time: Nanos, on: bool, out: &mut CallWriter) {
        if on == self.is_recorded {
            return;
        }
        self.push(time, Move::Cut);
        self.is_recorded = on;
        if on {
            self.push(time, if self.is_off_cpu { Move::Off } else { Move::On });
            for OpenCall { function, .. } in std::mem::take(&mut self.open) {
                let stack = self.enter(function, out);
                self.push(time, Move::Rejoin(stack));
            }
        }
    }

    /// Continues in a new segment, in which the thread has this id. The buffered records have been
    /// written to the previous one.
    pub fn begin_segment(&mut self, thread: ThreadId, time: Nanos, out: &mut CallWriter) {
        self.record = Calls::new(thread, self.record.end(), self.record.probe_cost);
        self.root.last_callee = None;
        let mut state = Calls::new(thread, time, self.record.probe_cost);
        state.push(time, if self.is_off_cpu { Move::Off } else { Move::On });
        for OpenCall { function, .. } in std::mem::take(&mut self.open) {
            state.push(time, Move::Rejoin(self.enter(function, out)));
        }
        if self.is_recorded && !self.open.is_empty() {
            out.recorder.writer().restate(state);
        }
    }

    /// Writes the buffered records.
    pub fn write(&mut self, writer: &mut SegmentBuilder) {
        let Calls { thread, probe_cost, dropped, .. } = self.record;
        if self.record.size() > 0 || dropped > 0 {
            let next = Calls::new(thread, self.record.end(), probe_cost);
            writer.add(std::mem::replace(&mut self.record, next));
        }
    }

    #[inline(always)]
    fn enter(&mut self, function: u32, out: &mut CallWriter) -> StackId {
        let caller = self.open.last_mut().unwrap_or(&mut self.root);
        let stack = match caller.last_callee {
            _ if !self.is_recorded => StackId::WHOLE,
            Some((last, stack)) if last == function => stack,
            _ => caller.last_callee.insert((function, out.stack(caller.stack, function))).1,
        };
        self.open.push(OpenCall { function, stack, last_callee: None });
        stack
    }

    #[inline(always)]
    fn push(&mut self, time: Nanos, change: Move) {
        if self.is_recorded {
            self.record.push(time, change);
        }
    }
}
