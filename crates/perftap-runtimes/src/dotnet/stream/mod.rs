//! Decodes the bytes of an EventPipe session into runtime events. Does no I/O.

pub(crate) mod events;
mod format_name;
mod gc;
mod methods;
mod nettrace;
mod objects;

use std::sync::{Arc, Mutex};

use events::{Event, Kind, MethodBody};
use gc::GcTracker;
pub(crate) use methods::{Methods, NO_ASSEMBLY};
pub use nettrace::DecodeError;
use nettrace::Parser;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

use crate::dotnet::{IlOffsets, RuntimeEvent, Throw};

/// Reads one session's stream, in pieces of any size.
#[derive(Default)]
pub struct Decoder {
    parser: Parser,
    methods: Arc<Mutex<Methods>>,
    /// The method that each thread has just compiled, and when, until its IL map follows.
    compiled: FxHashMap<u32, (MethodBody, u64)>,
    /// In a rundown, the latest IL map and its method.
    listed_map: Option<(u64, IlOffsets)>,
    gc: GcTracker,
    /// How far the process's clock is ahead of ours.
    clock_offset: i64,
    latest: u64,
    has_lost_events: bool,
}

/// Decodes NetTrace data, up to the point where it is truncated or corrupt.
pub fn decode(bytes: &[u8]) -> Vec<RuntimeEvent> {
    let (mut decoder, mut output) = (Decoder::default(), Vec::new());
    decoder.feed(bytes, &mut output).ok();
    decoder.finish(&mut output);
    output
}

impl Decoder {
    pub(crate) fn with_shared_methods(methods: Arc<Mutex<Methods>>, clock_offset: i64) -> Self {
        Self { methods, clock_offset, ..Self::default() }
    }

    /// Decodes the next bytes, and appends the events that are complete and in order. After an
    /// error, call only `finish`.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        output: &mut Vec<RuntimeEvent>,
    ) -> Result<(), DecodeError> {
        let fed = self.parser.feed(bytes);
        self.apply(false, output);
        fed
    }

    /// Appends the events that were held back in case earlier ones were still to come.
    pub fn flush(&mut self, output: &mut Vec<RuntimeEvent>) {
        self.apply(true, output);
    }

    /// Ends the stream. Returns whether the runtime ended it cleanly.
    pub fn finish(&mut self, output: &mut Vec<RuntimeEvent>) -> bool {
        self.flush(output);
        lock(&self.methods).end_session(output);
        self.parser.has_ended
    }

    /// Stops tracking the objects, when the process continues without this session.
    pub(crate) fn reset_tracking(&mut self, output: &mut Vec<RuntimeEvent>) {
        self.gc.reset_tracking(self.latest, output);
    }

    fn apply(&mut self, all: bool, output: &mut Vec<RuntimeEvent>) {
        for Event { time, tid, kind } in self.parser.take(all) {
            let time = time.saturating_sub_signed(self.clock_offset);
            self.latest = time;
            match kind {
                Kind::Method(mut body) => {
                    let map = self.listed_map.take_if(|it| !body.is_new && it.0 == body.id);
                    body.il_offsets = map.map(|it| it.1).unwrap_or_default();
                    self.compiled.extend(body.is_new.then(|| (tid, (body.clone(), time))));
                    lock(&self.methods).add(body, time, output);
                }
                Kind::IlMap { method, is_new: false, offsets } => {
                    self.listed_map = Some((method, offsets))
                }
                Kind::IlMap { method, offsets: il_offsets, .. } => {
                    let compiled = self.compiled.remove(&tid).filter(|it| it.0.id == method);
                    if let Some((body, time)) = compiled {
                        lock(&self.methods).add(MethodBody { il_offsets, ..body }, time, output);
                    }
                }
                Kind::Module { id, path, pdb_id } => {
                    lock(&self.methods).add_module(id, path, pdb_id)
                }
                Kind::Thrown { class, stack } => {
                    let class = format_name::class(&class);
                    output.push(RuntimeEvent::Thrown(Throw { time, tid, class, stack }));
                }
                Kind::Precompiled => lock(&self.methods).needs_rundown = true,
                Kind::Object(object) => self.gc.objects.add(object, time, tid, output),
                Kind::Gc(gc_event) => self.gc.apply(gc_event, time, tid, output),
                Kind::Lost => {
                    self.reset_tracking(output);
                    lock(&self.methods).needs_rundown = true;
                    if !std::mem::replace(&mut self.has_lost_events, true) {
                        output.push(RuntimeEvent::Notice(
                            "dropped events when its buffer was full, so some are missing".into(),
                        ));
                    }
                }
            }
        }
    }
}
