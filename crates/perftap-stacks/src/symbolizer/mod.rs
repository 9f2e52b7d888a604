//! Symbolizes frames on background threads, so that slow debug info never delays the samples.
//!
//! One thread gives each frame its full name. A frame for which that takes too long (a huge debug
//! file, a download) first gets its symbol's name from a second thread, so that a recording which
//! is cut short still has names.

mod worker;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_binary::names::{self, Search};
use perftap_format::{
    Call, Extent, FrameId, FrameName, Function, ModuleId, PreviousSegment, ResourceId,
    ResourceName, SegmentBuilder, SourceFile, SourceLine,
};
use rustc_hash::FxHashMap;
use worker::{Depth, Query, Response, Worker};

use crate::CodeFile;

/// How long a frame may wait for its full name before it is given a quick one.
const QUICK_LOOKUP_DELAY: Duration = Duration::from_millis(150);

/// How long queries are batched. Waking a worker costs more than most lookups do.
const SEND_PERIOD: Duration = Duration::from_millis(150);

/// The file or kernel whose symbols are looked up.
#[derive(Clone)]
pub(crate) enum SymbolSource {
    File(Arc<CodeFile>),
    Kernel(PathBuf),
}

/// A query that the thorough worker has yet to answer.
struct PendingQuery {
    query: Arc<Query>,
    /// The module, and the frame of each address, in the current segment.
    module: ModuleId,
    frames: Vec<FrameId>,
    /// Whether the query's resources are those of the current segment.
    has_resources: bool,
    since: Instant,
    has_quick_request: bool,
}

pub(crate) struct Symbolizer {
    unsent: FxHashMap<ModuleId, (Query, Vec<FrameId>)>,
    /// In request order, which is also the order of the thorough worker's responses.
    waiting: VecDeque<PendingQuery>,
    next_send: Instant,
    thorough: Worker,
    quick: Worker,
}

impl Symbolizer {
    pub(crate) fn start(search: Search) -> io::Result<Self> {
        Ok(Self {
            unsent: FxHashMap::default(),
            waiting: VecDeque::new(),
            next_send: Instant::now(),
            thorough: Worker::start(Depth::Thorough(search))?,
            quick: Worker::start(Depth::Quick)?,
        })
    }

    pub(crate) fn request(
        &mut self,
        module: ModuleId,
        source: impl FnOnce() -> SymbolSource,
        frame: FrameId,
        address: u64,
    ) {
        let (query, frames) = self.unsent_query(module, source);
        query.addresses.push(address);
        frames.push(frame);
    }

    pub(crate) fn request_variable(
        &mut self,
        module: ModuleId,
        file: &Arc<CodeFile>,
        resource: ResourceId,
        address: u64,
    ) {
        let (query, _) = self.unsent_query(module, || SymbolSource::File(file.clone()));
        query.variables.push((resource, address));
    }

    /// Sends all new queries, and returns the frames that have yet to get their full names.
    pub(crate) fn pending_frames(&mut self, writer: &mut SegmentBuilder) -> Vec<FrameId> {
        self.next_send = Instant::now();
        self.poll(writer);
        self.waiting.iter().flat_map(|it| &it.frames).copied().collect()
    }

    /// Directs the answers to [`Self::pending_frames`] into a new segment. A variable is asked for
    /// again when its resource is next defined.
    pub(crate) fn begin_segment(
        &mut self,
        previous: &mut PreviousSegment,
        out: &mut SegmentBuilder,
    ) {
        for pending in &mut self.waiting {
            pending.frames.iter_mut().for_each(|it| *it = previous.frame(*it, out));
            (pending.module, pending.has_resources) = (previous.module(pending.module, out), false);
        }
    }

    /// Sends the new queries, and writes the responses that have arrived.
    pub(crate) fn poll(&mut self, writer: &mut SegmentBuilder) {
        let now = Instant::now();
        let is_due = now >= self.next_send;
        for (module, (query, frames)) in self.unsent.extract_if(|_, _| is_due) {
            self.next_send = now + SEND_PERIOD;
            let query = Arc::new(query);
            self.thorough.request(query.clone());
            self.waiting.push_back(PendingQuery {
                query,
                module,
                frames,
                has_resources: true,
                since: now,
                has_quick_request: false,
            });
        }
        while let Some(response) = self.thorough.response(Duration::ZERO) {
            self.write_thorough(response, writer);
        }
        while let Some(response) = self.quick.response(Duration::ZERO) {
            // It must not replace a full name that overtook it.
            if let Some(pending) =
                self.waiting.iter().find(|it| Arc::ptr_eq(&it.query, &response.query))
            {
                write_response(pending, response, writer);
            }
        }
        for waiting in self.waiting.iter_mut().rev().take_while(|it| !it.has_quick_request) {
            if now - waiting.since > QUICK_LOOKUP_DELAY {
                waiting.has_quick_request = true;
                // The kernel has only one kind of name, which the other worker is loading.
                if matches!(waiting.query.source, SymbolSource::File(_)) {
                    self.quick.request(waiting.query.clone());
                }
            }
        }
    }

    /// Waits up to `timeout` for pending names. Returns whether all have arrived.
    pub(crate) fn wait(&mut self, timeout: Duration, writer: &mut SegmentBuilder) -> bool {
        self.next_send = Instant::now();
        self.poll(writer);
        if !self.waiting.is_empty()
            && let Some(response) = self.thorough.response(timeout)
        {
            self.write_thorough(response, writer);
        }
        self.waiting.is_empty()
    }

    fn write_thorough(&mut self, response: Response, writer: &mut SegmentBuilder) {
        if let Some(pending) = self.waiting.pop_front() {
            write_response(&pending, response, writer);
        }
    }

    fn unsent_query(
        &mut self,
        module: ModuleId,
        source: impl FnOnce() -> SymbolSource,
    ) -> &mut (Query, Vec<FrameId>) {
        let new = || Query { source: source(), addresses: Vec::new(), variables: Vec::new() };
        self.unsent.entry(module).or_insert_with(|| (new(), Vec::new()))
    }
}

fn write_response(pending: &PendingQuery, response: Response, writer: &mut SegmentBuilder) {
    for (resource, name) in response.variables.into_iter().filter(|_| pending.has_resources) {
        writer.name_resource(ResourceName { resource, name });
    }
    for (&frame, calls) in pending.frames.iter().zip(response.names) {
        write_name(pending.module, frame, calls, writer);
    }
}

/// Writes what a lookup found for a frame of `module`.
pub fn write_name(
    module: ModuleId,
    frame: FrameId,
    calls: Vec<names::Call>,
    writer: &mut SegmentBuilder,
) {
    let call = |call: names::Call| {
        let mut source_line = |line: names::Line| SourceLine {
            file: writer.file(SourceFile { path: line.path, md5: line.md5 }),
            line: line.line,
        };
        let (source, at) = (call.defined.map(&mut source_line), call.at.map(&mut source_line));
        let extent = call
            .extent
            .map(|range| Extent { start: range.start, size: range.end.wrapping_sub(range.start) });
        Call { function: writer.function(Function { module, name: call.name, extent, source }), at }
    };
    let calls = calls.into_iter().map(call).collect();
    writer.name(FrameName { frame, calls });
}
