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
    Call, Extent, FrameId, FrameName, Function, ModuleId, ResourceId, ResourceName, SegmentBuilder,
    SourceFile, SourceLine,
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
    since: Instant,
    has_quick_request: bool,
}

pub(crate) struct Symbolizer {
    unsent: FxHashMap<ModuleId, Query>,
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
        let new = || Query { module, source: source(), frames: Vec::new(), variables: Vec::new() };
        self.unsent.entry(module).or_insert_with(new).frames.push((frame, address));
    }

    pub(crate) fn request_variable(
        &mut self,
        module: ModuleId,
        file: &Arc<CodeFile>,
        resource: ResourceId,
        address: u64,
    ) {
        let source = SymbolSource::File(file.clone());
        let new = Query { module, source, frames: Vec::new(), variables: Vec::new() };
        self.unsent.entry(module).or_insert(new).variables.push((resource, address));
    }

    /// Sends the new queries, and writes the responses that have arrived.
    pub(crate) fn poll(&mut self, writer: &mut SegmentBuilder) {
        let now = Instant::now();
        let is_due = now >= self.next_send;
        for (_, query) in self.unsent.extract_if(|_, _| is_due) {
            self.next_send = now + SEND_PERIOD;
            let query = Arc::new(query);
            self.thorough.request(query.clone());
            self.waiting.push_back(PendingQuery { query, since: now, has_quick_request: false });
        }
        while let Some(response) = self.thorough.response(Duration::ZERO) {
            self.write_thorough(response, writer);
        }
        while let Some(response) = self.quick.response(Duration::ZERO) {
            // It must not replace a full name that overtook it.
            if self.waiting.iter().any(|it| Arc::ptr_eq(&it.query, &response.query)) {
                write_response(response, writer);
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
        self.waiting.pop_front();
        write_response(response, writer);
    }
}

fn write_response(response: Response, writer: &mut SegmentBuilder) {
    response
        .variables
        .into_iter()
        .for_each(|(resource, name)| writer.name_resource(ResourceName { resource, name }));
    for (&(frame, _), calls) in response.query.frames.iter().zip(response.names) {
        write_name(response.query.module, frame, calls, writer);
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
