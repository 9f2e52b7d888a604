//! Decodes the messages of the JVMTI agent, `agent/jvm_heap.c`. Each is a kind, a size and a body.

use std::sync::Arc;

use perftap_format::Collection;
use perftap_stacks::{CodeLine, ManagedFrame};
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::counters::GcCounters;
use crate::bytes::Bytes;
use crate::frames::{FunctionFrames, UNKNOWN_FUNCTION};
use crate::jvm::names::{JAVA, java_method, source_path, type_name};

const METHOD: u32 = 1;
const ALLOCATED: u32 = 2;
const FREED: u32 = 3;
const PAUSE: u32 = 4;
const LOST: u32 = 5;

/// A larger size is corrupt data. The limit keeps the recording's sums from overflowing.
const MAX_OBJECT_SIZE: u64 = 1 << 40;

/// The agent's own limit.
const MAX_FRAMES: usize = 1024;
/// Longer names are cut.
const MAX_NAME_LENGTH: usize = 1024;
/// Beyond this many bytes of descriptions, new methods have no names.
const MAX_METHOD_BYTES: usize = 128 << 20;

/// What the agent has reported. Times are on perftap's monotonic clock.
#[allow(missing_docs, reason = "the fields are those of a block of the recording")]
pub enum HeapMessage {
    /// An object was sampled. Its frames are innermost first.
    Allocated {
        time: u64,
        tid: u32,
        number: u64,
        class: String,
        size: u64,
        frames: Vec<Arc<ManagedFrame>>,
        is_whole: bool,
    },
    /// The collector has freed one.
    Freed { time: u64, number: u64 },
    /// A stop-the-world pause has ended.
    Pause(Collection),
    /// This many messages did not fit into the agent's buffer.
    Lost(u64),
}

impl HeapMessage {
    pub(super) fn time(&self) -> u64 {
        match *self {
            Self::Allocated { time, .. } | Self::Freed { time, .. } => time,
            Self::Pause(Collection { end, .. }) => end,
            Self::Lost(_) => 0,
        }
    }
}

/// A method, and the bytecode index at which each of its lines begins, in ascending order.
type MethodLines = (FunctionFrames, Vec<(u64, u32)>);

/// Reads the messages of one session.
#[derive(Default)]
pub struct HeapDecoder {
    counters: GcCounters,
    /// How far the process's clock is ahead of ours.
    clock_offset: i64,
    /// By their `jmethodID`.
    methods: FxHashMap<u64, MethodLines>,
    method_bytes: usize,
}

impl HeapDecoder {
    pub(super) fn new(counters: GcCounters, clock_offset: i64) -> Self {
        Self { counters, clock_offset, ..Self::default() }
    }

    /// `None` for a message that only describes a method, or that is too short.
    pub fn decode(&mut self, kind: u32, body: &[u8]) -> Option<HeapMessage> {
        let (mut it, offset, now) = (Bytes(body), self.clock_offset, clock::now());
        let time = |it: &mut Bytes| Some(it.u64()?.saturating_sub_signed(offset).min(now));
        Some(match kind {
            METHOD => return self.add_method(it).and(None),
            ALLOCATED => {
                let (time, tid, number) = (time(&mut it)?, it.u64()? as u32, it.u64()?);
                let (size, is_whole) = (it.u64()?.min(MAX_OBJECT_SIZE), it.u64()? != 0);
                let class = type_name(&text(&mut it)?);
                let frames = std::iter::from_fn(|| Some(self.frame(it.u64()?, it.u64()?)))
                    .take(MAX_FRAMES)
                    .collect();
                HeapMessage::Allocated { time, tid, number, class, size, frames, is_whole }
            }
            FREED => HeapMessage::Freed { time: time(&mut it)?, number: it.u64()? },
            PAUSE => {
                let period = time(&mut it).zip(time(&mut it)).filter(|it| it.0 <= it.1)?;
                let words = Vec::from_iter(std::iter::from_fn(|| it.u64()));
                HeapMessage::Pause(self.counters.collection(period, &words))
            }
            LOST => HeapMessage::Lost(it.u64()?),
            _ => return None,
        })
    }

    fn add_method(&mut self, mut it: Bytes) -> Option<()> {
        self.method_bytes = self.method_bytes.saturating_add(it.0.len() + size_of::<MethodLines>());
        (self.method_bytes <= MAX_METHOD_BYTES).then_some(())?;
        let (id, signature, name, file) =
            (it.u64()?, text(&mut it)?, text(&mut it)?, text(&mut it)?);
        // A hidden class has a dot where the JVM's own symbols have a plus.
        let class = signature.strip_prefix('L')?.strip_suffix(';')?.replace('.', "/");
        let mut lines = Vec::from_iter(std::iter::from_fn(|| Some((it.u64()?, it.u64()? as u32))));
        lines.sort_unstable();
        let source = (!file.is_empty()).then(|| CodeLine {
            file: source_path(&class, &file).into(),
            line: lines.iter().map(|it| it.1).min().unwrap_or(0),
        });
        let frames = FunctionFrames::new(java_method(&class, &name), JAVA, source);
        self.methods.insert(id, (frames, lines));
        Some(())
    }

    fn frame(&mut self, method: u64, index: u64) -> Arc<ManagedFrame> {
        let Some((frames, lines)) = self.methods.get_mut(&method) else {
            return ManagedFrame::label(UNKNOWN_FUNCTION, JAVA);
        };
        frames.at(lines[..lines.partition_point(|it| it.0 <= index)].last().map_or(0, |it| it.1))
    }
}

fn text(it: &mut Bytes) -> Option<String> {
    Some(it.c_string()?.chars().take(MAX_NAME_LENGTH).collect())
}
