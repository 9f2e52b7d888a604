//! Validates the sizes that a perf.data file declares against the data that it has. The parser
//! trusts them, and would allocate as much memory as they say.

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
/// The offset of `read_format` in `perf_event_attr`.
const READ_FORMAT_OFFSET: usize = 32;

/// The maximum compression ratio for `perf record -z`. A 64 KiB copy of an unchanging stack comes
/// closest, since the sample's time and registers still take some tens of bytes.
const MAX_COMPRESSION_RATIO: u64 = 4096;
/// Decompressed bytes that are allowed on top of the ratio.
const SLACK_BYTES: u64 = 16 << 20;
/// Records that are allowed on top of one per compressed byte.
const SLACK_RECORDS: u64 = 100_000;

/// The file, with each record checked before the parser sees it.
pub(super) struct ValidatingReader {
    input: BufReader<File>,
    /// The current offset in `input`.
    position: u64,
    records: Range<u64>,
    /// The record that the parser is reading.
    record: Cursor<Vec<u8>>,
    decompression: Option<DecompressionCheck>,
    observed: Rc<Cell<StreamInfo>>,
}

/// Facts about the records read so far that the parser does not expose.
#[derive(Clone, Copy, Default)]
pub(super) struct StreamInfo {
    /// The bits of the attributes' `read_format`.
    pub(super) read_formats: u64,
    /// Tracked only for a pipe; a file has its length in its header.
    pub(super) rounds: Rounds,
}

impl ValidatingReader {
    pub(super) fn new(mut input: BufReader<File>) -> Result<Self> {
        let is_pipe = u64_at(input.fill_buf()?, 8) == Some(PIPE_HEADER);
        let (records, read_formats) =
            if is_pipe { (PIPE_HEADER..u64::MAX, 0) } else { sections(input.get_ref())? };
        let observed = Rc::new(Cell::new(StreamInfo { read_formats, ..StreamInfo::default() }));
        Ok(Self {
            input,
            position: 0,
            records,
            record: Cursor::default(),
            decompression: None,
            observed,
        })
    }

    /// A handle that stays up to date after the parser has taken over the file.
    pub(super) fn observed(&self) -> Rc<Cell<StreamInfo>> {
        Rc::clone(&self.observed)
    }

    fn observe(&self, change: impl FnOnce(&mut StreamInfo)) {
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
        // The parser ignores a truncated record, so it needs no check.
        let is_whole =
            size >= RECORD_HEADER && self.append((size - RECORD_HEADER) as u64, &mut record)?;
        if is_whole {
            self.check(&mut record)?;
        }
        if self.is_pipe() && !record.is_empty() {
            self.observe(|it| match u32_at(&record, 0).filter(|_| is_whole) {
                Some(kind) => it.rounds.add(RecordType(kind)),
                None => it.rounds.has_truncated_record = true,
            });
        }
        self.record = Cursor::new(record);
        Ok(())
    }

    /// Reads `length` bytes onto the end of `bytes`. Returns false if the input ends first.
    fn append(&mut self, length: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let read = self.input.by_ref().take(length).read_to_end(bytes)? as u64;
        self.position += read;
        Ok(read == length)
    }

    fn check(&mut self, record: &mut Vec<u8>) -> io::Result<()> {
        let kind = u32_at(record, 0).and_then(|it| UserRecordType::try_from(RecordType(it)));
        let first = u64_at(record, RECORD_HEADER).unwrap_or(0);
        let rest = record.get(RECORD_HEADER + 8..).unwrap_or_default();
        let is_valid = match kind {
            Some(UserRecordType::PERF_HEADER_FEATURE) if first as u32 == Feature::EVENT_DESC.0 => {
                event_descriptions(rest).is_some()
            }
            Some(UserRecordType::PERF_HEADER_ATTR) => {
                let format = u64_at(record, RECORD_HEADER + READ_FORMAT_OFFSET).unwrap_or(0);
                self.observe(|it| it.read_formats |= format);
                true
            }
            Some(UserRecordType::PERF_AUXTRACE) => self.append(first, record)?,
            // Tracepoint formats follow this record. Skip them, or the parser would read them as
            // records.
            Some(UserRecordType::PERF_HEADER_TRACING_DATA) if self.is_pipe() => {
                let length = u32_at(record, RECORD_HEADER).unwrap_or(0);
                self.append(length.into(), &mut Vec::new())?
            }
            Some(UserRecordType::PERF_COMPRESSED) => self.decompress(&record[RECORD_HEADER..])?,
            Some(UserRecordType::PERF_COMPRESSED2) => {
                self.decompress(rest.get(..first as usize).unwrap_or_default())?
            }
            _ => true,
        };
        is_valid.then_some(()).ok_or_else(|| io::Error::other("a record claims more than it holds"))
    }

    fn decompress(&mut self, compressed: &[u8]) -> io::Result<bool> {
        let decompression = match &mut self.decompression {
            Some(decompression) => decompression,
            none => none.insert(DecompressionCheck::new()?),
        };
        decompression.add(compressed)
    }
}

impl Read for ValidatingReader {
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

impl Seek for ValidatingReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.input.seek_relative(-(self.record.fill_buf()?.len() as i64))?;
        (self.record, self.decompression) = Default::default();
        self.position = self.input.seek(to)?;
        Ok(self.position)
    }
}

/// Counts the bytes and records inside the compressed records, without keeping them.
struct DecompressionCheck {
    decoder: Decoder<'static>,
    /// The start of an incomplete record.
    pending: Vec<u8>,
    compressed: u64,
    bytes: u64,
    records: u64,
}

impl DecompressionCheck {
    fn new() -> io::Result<Self> {
        let pending = Vec::with_capacity(1 << 18);
        Ok(Self { decoder: Decoder::new()?, pending, compressed: 0, bytes: 0, records: 0 })
    }

    /// Decompresses more input. Returns whether the totals are still plausible for perf's output.
    fn add(&mut self, compressed: &[u8]) -> io::Result<bool> {
        self.compressed += compressed.len() as u64;
        let mut input = InBuffer::around(compressed);
        loop {
            let kept = self.pending.len();
            self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.pending, kept))?;
            let is_drained = self.pending.len() < self.pending.capacity();
            let mut rest = &self.pending[..];
            while let Some(size) = record_size(rest).filter(|&size| size <= rest.len()) {
                (self.bytes, self.records) = (self.bytes + size as u64, self.records + 1);
                if size < RECORD_HEADER
                    || self.bytes > SLACK_BYTES + self.compressed * MAX_COMPRESSION_RATIO
                    || self.records > SLACK_RECORDS + self.compressed
                {
                    return Ok(false);
                }
                rest = &rest[size..];
            }
            self.pending.drain(..self.pending.len() - rest.len());
            if is_drained && input.pos() == compressed.len() {
                return Ok(true);
            }
        }
    }
}

/// Validates the sections of a file that is not in pipe format. Returns the range of the data
/// section, and the first attribute's `read_format`.
fn sections(file: &File) -> Result<(Range<u64>, u64)> {
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "this kind of perf.data cannot be read from a pipe; name the file");
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes)
    };
    let read_u64 = |position: u64| u64_at(&read(position..position + 8)?, 0);
    let section = |position: u64| {
        let start = read_u64(position)?;
        Some(start..start.checked_add(read_u64(position + 8)?)?)
            .filter(|it| it.end <= metadata.len())
    };
    ensure!(
        read_u64(48) != Some(0),
        "`perf record` is still running, or was killed before it closed the file"
    );
    // After the magic and two sizes come the sections of attributes, data and types, then feature
    // bits.
    let check = || {
        let (attributes, data, types, bits) =
            (section(24)?, section(40)?, section(56)?, read(72..104)?);
        let features = (0..256).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
        let (mut bytes_left, mut has_events) = (metadata.len(), types.is_empty());
        for (index, feature) in (0..).zip(features) {
            let section = section(data.end + 16 * index)?;
            bytes_left = bytes_left.checked_sub(section.end - section.start)?;
            match Feature(feature as u32) {
                Feature::EVENT_DESC => {
                    has_events = event_descriptions(&read(section)?).map(|()| true)?
                }
                Feature::SIMPLEPERF_META_INFO => return None,
                _ => {}
            }
        }
        let read_format = read_u64(attributes.start + READ_FORMAT_OFFSET as u64)?;
        (has_events && (1..=metadata.len()).contains(&read_u64(16)?)).then_some((data, read_format))
    };
    check().context(DAMAGED)
}

/// Validates `HEADER_EVENT_DESC`: `None` unless it holds every event, name and id that it declares.
fn event_descriptions(section: &[u8]) -> Option<()> {
    let (count, size) = (u32_at(section, 0)?, u32_at(section, 4)?);
    let mut rest = section.get(8..)?;
    for _ in 0..count {
        // The parser consumes exactly `size` bytes only if that is the size of some version of
        // `perf_event_attr`.
        let is_known = matches!(size, 64 | 72 | 80) || size >= 96 && size % 8 == 0;
        rest = rest.get(size as usize..).filter(|_| is_known && u32_at(rest, 4) == Some(size))?;
        let (ids, name) = (u32_at(rest, 0)? as usize, u32_at(rest, 4)? as usize);
        rest = rest.get(8 + name + 8 * ids..)?;
    }
    Some(())
}

/// Whether it is an `MMAP2` record with a build id of over 20 bytes, which makes the parser panic.
pub(super) fn has_overlong_build_id(record: &RawEventRecord) -> bool {
    const LENGTH_OFFSET: usize = 32;
    record.record_type == RecordType::MMAP2
        && record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
        && record.data.as_slice().get(LENGTH_OFFSET).is_some_and(|&length| length > 20)
}

fn record_size(record: &[u8]) -> Option<usize> {
    u32_at(record, 4).map(|misc_and_size| (misc_and_size >> 16) as usize)
}

pub(super) fn u64_at(bytes: &[u8], position: usize) -> Option<u64> {
    bytes.get(position..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn u32_at(bytes: &[u8], position: usize) -> Option<u32> {
    bytes.get(position..)?.first_chunk().copied().map(u32::from_le_bytes)
}
