//! Holds the sizes that a perf.data file claims against what it has. The parser trusts them, and
//! would set aside as much memory as they say.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::constants::PERF_RECORD_MISC_MMAP_BUILD_ID;
use linux_perf_data::linux_perf_event_reader::{RawEventRecord, RecordType};
use linux_perf_data::{Feature, UserRecordType};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::DAMAGED;
use super::rounds::Rounds;

const RECORD_HEADER: usize = 8;
const PIPE_HEADER: u64 = 16;
/// Where an attribute has its `read_format`.
const READ_FORMAT_AT: usize = 32;

/// What a byte of `perf record -z` may unpack to. A copy of 64 KiB of an unchanging stack comes
/// nearest, since its time and registers still take some tens of bytes.
const MOST_BYTES_PER_BYTE: u64 = 4096;
/// What may be unpacked beyond that.
const FREE_BYTES: u64 = 16 << 20;
/// Beyond these, a record has to take a byte.
const FREE_RECORDS: u64 = 100_000;

/// The file, with each record checked before the parser sees it.
pub(super) struct Checked {
    input: BufReader<File>,
    /// Where `input` stands.
    position: u64,
    records: Range<u64>,
    /// The record that is being handed on.
    record: Cursor<Vec<u8>>,
    unpacked: Option<Unpacked>,
    observed: Rc<Cell<Observed>>,
}

/// What the records so far have shown, and the parser does not pass on.
#[derive(Clone, Copy, Default)]
pub(super) struct Observed {
    /// The bits of the attributes' `read_format`.
    pub(super) read_formats: u64,
    /// Tracked only for a pipe; a file has its length in its header.
    pub(super) rounds: Rounds,
}

impl Checked {
    pub(super) fn new(mut input: BufReader<File>) -> Result<Self> {
        let is_pipe = word(input.fill_buf()?, 8) == Some(PIPE_HEADER);
        let (records, read_formats) =
            if is_pipe { (PIPE_HEADER..u64::MAX, 0) } else { sections(input.get_ref())? };
        let observed = Rc::new(Cell::new(Observed { read_formats, ..Observed::default() }));
        Ok(Self {
            input,
            position: 0,
            records,
            record: Cursor::default(),
            unpacked: None,
            observed,
        })
    }

    /// A handle that stays up to date after the parser has taken over the file.
    pub(super) fn observed(&self) -> Rc<Cell<Observed>> {
        Rc::clone(&self.observed)
    }

    fn observe(&self, change: impl FnOnce(&mut Observed)) {
        let mut observed = self.observed.get();
        change(&mut observed);
        self.observed.set(observed);
    }

    /// Whether it was written by `perf record -o -`.
    pub(super) fn is_pipe(&self) -> bool {
        self.records.end == u64::MAX
    }

    fn next_record(&mut self) -> io::Result<()> {
        let mut record = std::mem::take(self.record.get_mut());
        record.clear();
        self.append(RECORD_HEADER as u64, &mut record)?;
        let size = record_size(&record).unwrap_or(0);
        // Of a record that is cut, the parser makes nothing.
        let is_whole =
            size >= RECORD_HEADER && self.append((size - RECORD_HEADER) as u64, &mut record)?;
        if is_whole {
            self.check(&mut record)?;
        }
        if self.is_pipe() && !record.is_empty() {
            self.observe(|it| match half_word(&record, 0).filter(|_| is_whole) {
                Some(kind) => it.rounds.add(RecordType(kind)),
                None => it.rounds.has_cut_record = true,
            });
        }
        self.record = Cursor::new(record);
        Ok(())
    }

    /// Whether there were so many bytes.
    fn append(&mut self, length: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let read = self.input.by_ref().take(length).read_to_end(bytes)? as u64;
        self.position += read;
        Ok(read == length)
    }

    fn check(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        let kind = half_word(record, 0).and_then(|it| UserRecordType::try_from(RecordType(it)));
        let first = word(record, RECORD_HEADER).unwrap_or(0);
        let rest = record.get(RECORD_HEADER + 8..).unwrap_or_default();
        let is_sound = match kind {
            Some(UserRecordType::PERF_HEADER_FEATURE) if first as u32 == Feature::EVENT_DESC.0 => {
                event_descriptions(rest).is_some()
            }
            Some(UserRecordType::PERF_HEADER_ATTR) => {
                let format = word(record, RECORD_HEADER + READ_FORMAT_AT).unwrap_or(0);
                self.observe(|it| it.read_formats |= format);
                true
            }
            Some(UserRecordType::PERF_AUXTRACE) => self.append(first, record)?,
            // The formats of tracepoints follow it, which the parser would take for records.
            Some(UserRecordType::PERF_HEADER_TRACING_DATA) if self.is_pipe() => {
                let length = half_word(record, RECORD_HEADER).unwrap_or(0);
                self.append(length.into(), &mut Vec::new())?
            }
            Some(UserRecordType::PERF_COMPRESSED) => self.unpack(&record[RECORD_HEADER..])?,
            Some(UserRecordType::PERF_COMPRESSED2) => {
                self.unpack(rest.get(..first as usize).unwrap_or_default())?
            }
            _ => true,
        };
        is_sound.then_some(()).ok_or_else(|| io::Error::other("a record claims more than it holds"))
    }

    fn unpack(&mut self, packed: &[u8]) -> io::Result<bool> {
        let unpacked = match &mut self.unpacked {
            Some(unpacked) => unpacked,
            none => none.insert(Unpacked::new()?),
        };
        unpacked.add(packed)
    }
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.record.fill_buf()?.is_empty() {
            if !self.records.contains(&self.position) {
                return self.input.read(buffer).inspect(|&read| self.position += read as u64);
            }
            self.next_record()?;
        }
        self.record.read(buffer)
    }
}

impl Seek for Checked {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek_relative(-(self.record.fill_buf()?.len() as i64))?;
        (self.record, self.unpacked) = Default::default();
        self.position = self.input.seek(to)?;
        Ok(self.position)
    }
}

/// Counts what the compressed records hold, without keeping it.
struct Unpacked {
    decoder: Decoder<'static>,
    /// The start of a record whose end has yet to come.
    pending: Vec<u8>,
    packed: u64,
    bytes: u64,
    records: u64,
}

impl Unpacked {
    fn new() -> io::Result<Self> {
        let pending = Vec::with_capacity(1 << 18);
        Ok(Self { decoder: Decoder::new()?, pending, packed: 0, bytes: 0, records: 0 })
    }

    /// Whether it all still is what perf could have written.
    fn add(&mut self, packed: &[u8]) -> io::Result<bool> {
        self.packed += packed.len() as u64;
        let mut input = InBuffer::around(packed);
        loop {
            let kept = self.pending.len();
            self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, kept))?;
            let is_drained = self.pending.len() < self.pending.capacity();
            let mut rest = &self.pending[..];
            while let Some(size) = record_size(rest).filter(|&size| size <= rest.len()) {
                (self.bytes, self.records) = (self.bytes + size as u64, self.records + 1);
                if size < RECORD_HEADER
                    || self.bytes > FREE_BYTES + self.packed * MOST_BYTES_PER_BYTE
                    || self.records > FREE_RECORDS + self.packed
                {
                    return Ok(false);
                }
                rest = &rest[size..];
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if is_drained && input.pos() == packed.len() {
                return Ok(true);
            }
        }
    }
}

/// Checks the sections of a file that has them, and returns that of the records, and the first
/// attribute's `read_format`.
fn sections(file: &File) -> Result<(Range<u64>, u64)> {
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "this kind of perf.data cannot be read from a pipe; name the file");
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes)
    };
    let word_at = |position: u64| word(&read(position..position + 8)?, 0);
    let section = |position: u64| {
        let start = word_at(position)?;
        Some(start..start.checked_add(word_at(position + 8)?)?)
            .filter(|it| it.end <= metadata.len())
    };
    ensure!(
        word_at(48) != Some(0),
        "`perf record` is still running, or was killed before it closed the file"
    );
    // After the magic and two sizes come the sections of attributes, data and types, then feature bits.
    let check = || {
        let (attributes, data, types, bits) =
            (section(24)?, section(40)?, section(56)?, read(72..104)?);
        let features = (0..256).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
        let (mut room, mut has_events) = (metadata.len(), types.is_empty());
        for (index, feature) in (0..).zip(features) {
            let section = section(data.end + 16 * index)?;
            room = room.checked_sub(section.end - section.start)?;
            match Feature(feature as u32) {
                Feature::EVENT_DESC => {
                    has_events = event_descriptions(&read(section)?).map(|()| true)?
                }
                Feature::SIMPLEPERF_META_INFO => return None,
                _ => {}
            }
        }
        let read_format = word_at(attributes.start + READ_FORMAT_AT as u64)?;
        (has_events && (1..=metadata.len()).contains(&word_at(16)?)).then_some((data, read_format))
    };
    check().context(DAMAGED)
}

/// `None` unless the section holds each event, name and id that it counts.
fn event_descriptions(section: &[u8]) -> Option<()> {
    let (count, size) = (half_word(section, 0)?, half_word(section, 4)?);
    let mut rest = section.get(8..)?;
    for _ in 0..count {
        // Only at the size of some version of the attributes does the parser end where we do.
        let is_known = matches!(size, 64 | 72 | 80) || size >= 96 && size % 8 == 0;
        rest =
            rest.get(size as usize..).filter(|_| is_known && half_word(rest, 4) == Some(size))?;
        let (ids, name) = (half_word(rest, 0)? as usize, half_word(rest, 4)? as usize);
        rest = rest.get(8 + name + 8 * ids..)?;
    }
    Some(())
}

/// Whether it is a mapping with a build id of more than 20 bytes, at which the parser panics.
pub(super) fn has_overlong_build_id(record: &RawEventRecord) -> bool {
    const LENGTH_AT: usize = 32;
    record.record_type == RecordType::MMAP2
        && record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
        && record.data.as_slice().get(LENGTH_AT).is_some_and(|&length| length > 20)
}

fn record_size(record: &[u8]) -> Option<usize> {
    half_word(record, 4).map(|misc_and_size| (misc_and_size >> 16) as usize)
}

pub(super) fn word(bytes: &[u8], position: usize) -> Option<u64> {
    bytes.get(position..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn half_word(bytes: &[u8], position: usize) -> Option<u32> {
    bytes.get(position..)?.first_chunk().copied().map(u32::from_le_bytes)
}
