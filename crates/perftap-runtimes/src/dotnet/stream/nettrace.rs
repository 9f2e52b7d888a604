//! The NetTrace format, versions 4 and 5: blocks of events, of their types and of their stacks.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::events::{Event, Kind, Provider};
use crate::bytes::Bytes;

const MAGIC: &[u8] = b"Nettrace\x14\0\0\0!FastSerialization.1";
const END_OF_STREAM: u8 = 1;
const BEGIN_OBJECT: u8 = 5;
const END_OBJECT: u8 = 6;
/// The runtime's blocks hold about 100 KB.
const MAX_BLOCK_SIZE: usize = 16 << 20;
const MAX_TYPE_NAME_LENGTH: usize = 64;
/// The size of the `Trace` object, the only one that has no size field.
const TRACE_SIZE: usize = 48;

/// The bytes are not what EventPipe writes in a 64-bit process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecodeError;

impl fmt::Display for DecodeError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("its events are damaged, or in a format that this version does not read")
    }
}

impl std::error::Error for DecodeError {}

/// Takes a stream in pieces of any size, and yields its events in time order.
#[derive(Default)]
pub(super) struct Parser {
    /// The bytes of an incomplete object, and their offset in the stream.
    rest: Vec<u8>,
    position: usize,
    pub(super) has_ended: bool,
    ticks_per_second: u64,
    types: FxHashMap<u32, (Provider, u32)>,
    stacks: FxHashMap<u32, Arc<[u64]>>,
    /// The sequence number of each thread's last event.
    sequences: FxHashMap<u64, u32>,
    unsorted: Vec<Event>,
    /// No event that is still to come is earlier than this.
    horizon: u64,
}

/// An event's header. Fields that it leaves out are those of the event before.
#[derive(Default)]
struct Header {
    type_id: u32,
    sequence: u32,
    writer: u64,
    tid: u64,
    stack_id: u32,
    ticks: u64,
    is_sorted: bool,
    size: u32,
}

impl Parser {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<(), DecodeError> {
        let mut rest = std::mem::take(&mut self.rest);
        rest.extend(bytes);
        let mut done = 0;
        while let Some(length) = self.object(&rest[done..])? {
            done += length;
            self.position += length;
        }
        rest.drain(..if self.has_ended { rest.len() } else { done });
        self.rest = rest;
        Ok(())
    }

    /// The events that no later one can precede, or with `all` every one so far.
    pub(super) fn take(&mut self, all: bool) -> Vec<Event> {
        let horizon = std::mem::take(&mut self.horizon);
        if horizon == 0 && !all {
            return Vec::new();
        }
        let is_due = |event: &mut Event| all || event.time < horizon;
        let mut events: Vec<_> = self.unsorted.extract_if(.., is_due).collect();
        events.sort_by_key(|event| event.time);
        events
    }

    /// Reads the object at the front, and returns its length; `None` until it is complete.
    fn object(&mut self, bytes: &[u8]) -> Result<Option<usize>, DecodeError> {
        if self.position == 0 {
            let known = bytes.len().min(MAGIC.len());
            check(bytes[..known] == MAGIC[..known])?;
            return Ok((known == MAGIC.len()).then_some(known));
        }
        self.has_ended |= bytes.first() == Some(&END_OF_STREAM);
        let mut rest = Bytes(bytes);
        let Some(start) = rest.take(11).filter(|_| !self.has_ended) else { return Ok(None) };
        check(start[..3] == [BEGIN_OBJECT, BEGIN_OBJECT, END_OF_STREAM])?;
        let Some(length) = rest.u32().map(|it| it as usize) else { return Ok(None) };
        check(length <= MAX_TYPE_NAME_LENGTH)?;
        let Some([name @ .., END_OBJECT]) = rest.take(length + 1) else {
            return check(bytes.len() < 16 + length).map(|()| None);
        };
        let (mut size, mut padding) = (TRACE_SIZE, 0);
        if name != b"Trace" {
            let Some(given) = rest.u32() else { return Ok(None) };
            let position = self.position + bytes.len() - rest.0.len();
            (size, padding) = (given as usize, position.wrapping_neg() % 4);
        }
        check(size <= MAX_BLOCK_SIZE)?;
        let Some(body) = rest.take(padding + size + 1) else { return Ok(None) };
        check(body.last() == Some(&END_OBJECT))?;
        let body = Bytes(&body[padding..][..size]);
        let read = match name {
            b"Trace" => self.trace(body),
            b"MetadataBlock" => each_event(body, |_, payload| self.define_type(payload)),
            b"EventBlock" => each_event(body, |header, payload| self.event(header, payload)),
            b"StackBlock" => self.define_stacks(body),
            b"SPBlock" => self.sequence_point(body),
            _ => Some(()),
        };
        read.map(|()| Some(bytes.len() - rest.0.len())).ok_or(DecodeError)
    }

    fn trace(&mut self, mut body: Bytes) -> Option<()> {
        self.ticks_per_second = body.skip(24)?.u64()?;
        (body.u32()? == u64::BITS / 8).then_some(())
    }

    fn define_type(&mut self, mut payload: Bytes) -> Option<()> {
        let (id, provider, event) = (payload.u32()?, payload.text()?, payload.u32()?);
        self.types.extend(Provider::named(&provider).map(|provider| (id, (provider, event))));
        Some(())
    }

    fn define_stacks(&mut self, mut body: Bytes) -> Option<()> {
        let first = body.u32()?;
        for index in 0..body.u32()? {
            let size = body.u32()? as usize;
            let addresses = body.take(size)?.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it));
            self.stacks.insert(first.wrapping_add(index), addresses.collect());
        }
        Some(())
    }

    fn event(&mut self, header: &Header, payload: Bytes) -> Option<()> {
        let time = self.time(header.ticks)?;
        self.count_lost(header.writer, header.sequence.wrapping_sub(1), time);
        self.sequences.insert(header.writer, header.sequence);
        if header.is_sorted {
            self.horizon = time;
        }
        if let Some(&(provider, id)) = self.types.get(&header.type_id) {
            let stack = || self.stacks.get(&header.stack_id).cloned().unwrap_or_default();
            let kind = Kind::read(provider, id, payload, stack);
            self.unsorted.extend(kind.map(|kind| Event { time, tid: header.tid as u32, kind }));
        }
        Some(())
    }

    fn sequence_point(&mut self, mut body: Bytes) -> Option<()> {
        self.horizon = self.time(body.u64()?)?;
        self.stacks = FxHashMap::default();
        for _ in 0..body.u32()? {
            self.count_lost(body.u64()?, body.u32()?, self.horizon);
        }
        Some(())
    }

    /// Reports a loss if a thread's sequence number is ahead of the events that were received.
    fn count_lost(&mut self, writer: u64, reached: u32, time: u64) {
        let seen = self.sequences.entry(writer).or_default();
        // A smaller number is that of a new thread with the same id, or an outdated one.
        if reached.wrapping_sub(*seen) as i32 > 0 {
            *seen = reached;
            self.unsorted.push(Event { time, tid: 0, kind: Kind::Lost });
        }
    }

    fn time(&self, ticks: u64) -> Option<u64> {
        let time = (u128::from(ticks) * 1_000_000_000).checked_div(self.ticks_per_second.into())?;
        time.try_into().ok()
    }
}

fn check(is_valid: bool) -> Result<(), DecodeError> {
    is_valid.then_some(()).ok_or(DecodeError)
}

/// The runtime compresses every header, so the format's uncompressed headers are rejected.
fn each_event(mut block: Bytes, mut visit: impl FnMut(&Header, Bytes) -> Option<()>) -> Option<()> {
    let (size, flags) = (block.u16()?, block.u16()?);
    block.skip(usize::from(size).checked_sub(4)?).filter(|_| flags & 1 != 0)?;
    let mut header = Header::default();
    while !block.0.is_empty() {
        header.update(&mut block)?;
        visit(&header, Bytes(block.take(header.size as usize)?))?;
    }
    Some(())
}

impl Header {
    fn update(&mut self, bytes: &mut Bytes) -> Option<()> {
        let flags = bytes.u8()?;
        let has = |bit: u8| flags & 1 << bit != 0;
        if has(0) {
            self.type_id = bytes.varint()? as u32;
        }
        if has(1) {
            self.sequence = self.sequence.wrapping_add(bytes.varint()? as u32);
            self.writer = bytes.varint()?;
            let _processor = bytes.varint()?;
        }
        self.sequence = self.sequence.wrapping_add((self.type_id != 0).into());
        if has(2) {
            self.tid = bytes.varint()?;
        }
        if has(3) {
            self.stack_id = bytes.varint()? as u32;
        }
        self.ticks = self.ticks.wrapping_add(bytes.varint()?);
        let activity_ids = usize::from(has(4)) + usize::from(has(5));
        bytes.skip(16 * activity_ids)?;
        self.is_sorted = has(6);
        if has(7) {
            self.size = bytes.varint()? as u32;
        }
        Some(())
    }
}
