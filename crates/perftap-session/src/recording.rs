//! Decides when the pipeline's records are written and its segments end, and watches the limits of
//! the output.

use std::io;
use std::time::{Duration, Instant};

use perftap_format::Progress;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use tracing::info;

use crate::observer::Context;
use crate::output::Output;
use crate::pipeline::Pipeline;
use crate::settings::Settings;

/// How often the file is written. Including the symbolization delay, a crash loses under a second.
const FLUSH_PERIOD: u64 = 400_000_000;

/// Space reserved for the last samples and names, however little has been written so far.
const MIN_RESERVE: u64 = 16 << 10;

/// How long one wait for names may hold up the session.
const NAMES_TIMEOUT: Duration = Duration::from_millis(50);

/// Why the session has to end, because it cannot write more.
pub(crate) enum WriteLimit {
    /// The sink keeps its failure, and the last flush reports it.
    Failed,
    MaxSize(u64),
    DiskFull,
}

pub(crate) struct Recording {
    pub(crate) output: Output,
    is_committed: bool,
    max_size: u64,
    segment_length: Option<u64>,
    segment_start: u64,
    flushed: u64,
    flushed_size: u64,
    largest_flush: u64,
}

impl Recording {
    pub(crate) fn new(output: Output, settings: &Settings, now: u64) -> Self {
        Self {
            output,
            is_committed: false,
            max_size: settings.max_size,
            segment_length: settings.segment_length.and_then(|it| it.as_nanos().try_into().ok()),
            segment_start: now,
            flushed: now,
            flushed_size: 0,
            largest_flush: 0,
        }
    }

    /// Keeps the file under its name, once there is something to record.
    pub(crate) fn commit_if_begun(&mut self, context: &mut Context) {
        if context.began.is_some()
            && !std::mem::replace(&mut self.is_committed, true)
            && let Err(error) = self.output.commit()
        {
            let kept = self.output.path().display();
            context.notice(format!(
                "The file keeps the name {kept}, since the one asked for is taken: {error}."
            ));
        }
    }

    /// Writes what is due, and ends the segment if it is full or long enough.
    pub(crate) fn tick(&mut self, pipeline: &mut Pipeline) -> Result<(), WriteLimit> {
        self.commit_if_begun(&mut pipeline.context);
        let Context { recorder, now, .. } = &mut pipeline.context;
        recorder.poll_symbolizer();
        let is_old = self.segment_length.is_some_and(|length| *now - self.segment_start >= length);
        let is_segment_due = is_old || recorder.is_segment_full();
        let is_flush_due = *now - self.flushed >= FLUSH_PERIOD;
        if is_segment_due {
            self.next_segment(pipeline);
        }
        if is_segment_due || is_flush_due { self.flush(pipeline) } else { Ok(()) }
    }

    /// Writes everything up to the pipeline's time.
    pub(crate) fn flush(&mut self, pipeline: &mut Pipeline) -> Result<(), WriteLimit> {
        self.commit_if_begun(&mut pipeline.context);
        self.flushed = pipeline.context.now;
        write_buffers(pipeline);
        let recorder = &mut pipeline.context.recorder;
        let written = recorder.flush();
        let size = recorder.bytes_written();
        self.largest_flush =
            self.largest_flush.max(size - std::mem::replace(&mut self.flushed_size, size));
        let room = MIN_RESERVE + 2 * self.largest_flush;
        if size + room > self.max_size {
            Err(WriteLimit::MaxSize(self.max_size))
        } else if self.output.is_disk_nearly_full(room) {
            Err(WriteLimit::DiskFull)
        } else {
            written.map_err(|_| WriteLimit::Failed)
        }
    }

    /// Downloading debug info may take long, so another signal cancels the wait.
    pub(crate) fn write_last_names(
        &mut self,
        context: &mut Context,
        signals: &Signals,
    ) -> io::Result<()> {
        let mut signal_counts = false;
        while !context.recorder.wait_for_names(NAMES_TIMEOUT) {
            // Signals often come in pairs, one to the process and one to its group.
            if signals.interrupt().is_some() && signal_counts {
                break;
            }
            let now = clock::now();
            signal_counts = now - context.now > FLUSH_PERIOD;
            if now - self.flushed > FLUSH_PERIOD {
                self.flushed = now;
                context.recorder.flush()?;
            }
        }
        context.recorder.flush()
    }

    /// Waits briefly for pending names, so that a reader of this segment alone has them too.
    fn next_segment(&mut self, pipeline: &mut Pipeline) {
        pipeline.reconcile(false);
        pipeline.observers.all().for_each(|it| it.tick(&mut pipeline.context));
        write_buffers(pipeline);
        let Context { recorder, now, .. } = &mut pipeline.context;
        let deadline = Instant::now() + NAMES_TIMEOUT;
        while !recorder.wait_for_names(deadline.saturating_duration_since(Instant::now()))
            && Instant::now() < deadline
        {}
        let elapsed = Duration::from_nanos(*now - self.segment_start);
        info!(?elapsed, is_full = recorder.is_segment_full(), "ended a segment");
        self.segment_start = *now;
        let previous = recorder.next_segment(*now);
        pipeline.begin_segment(previous);
    }
}

fn write_buffers(Pipeline { observers, context, .. }: &mut Pipeline) {
    observers.all().rev().for_each(|it| it.flush(context));
    if context.is_collecting() {
        let time = context.recorder.relative(context.now);
        context.recorder.writer().add(Progress { time });
    }
}
