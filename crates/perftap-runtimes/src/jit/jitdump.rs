//! Jitdump files, as Linux's `tools/perf/Documentation/jitdump-specification.txt` describes them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use perftap_stacks::{CodeChange, CodeEvent, CodeLine};

use super::SymbolNames;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
const MAX_RECORD: usize = 64 << 20;
const JITDUMP_FLAGS_ARCH_TIMESTAMP: u64 = 1;

const JIT_CODE_LOAD: u32 = 0;
const JIT_CODE_MOVE: u32 = 1;
const JIT_CODE_DEBUG_INFO: u32 = 2;

/// How the clocks that a runtime may have used relate to perftap's, at the time of reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    /// When the process began.
    pub started: i64,
    /// When the file was last read.
    pub last_read: u64,
    /// The current time.
    pub now: u64,
    /// By how much the process's `CLOCK_MONOTONIC` is ahead.
    pub monotonic_offset: i64,
    /// By how much `CLOCK_REALTIME` is ahead.
    pub realtime_offset: i64,
    /// The current value of the timestamp counter.
    pub ticks: u64,
    /// Nanoseconds per tick of that counter.
    pub tick_length: f64,
}

impl Clocks {
    /// Some headers declare the wrong clock, so a time is accepted only if it lies within the
    /// process's lifetime.
    fn time(&self, stamp: u64, counts_ticks: bool) -> Option<u64> {
        const SLACK: i128 = 1_000_000_000;
        let (stamp, now) = (i128::from(stamp), i128::from(self.now));
        let ago = (i128::from(self.ticks) - stamp) as f64 * self.tick_length;
        let ticked = Some(now.saturating_sub(ago as i128)).filter(|_| self.tick_length > 0.0);
        let [monotonic, real] =
            [self.monotonic_offset, self.realtime_offset].map(|it| Some(stamp - i128::from(it)));
        let readings =
            if counts_ticks { [ticked, monotonic, real] } else { [monotonic, ticked, real] };
        let life = i128::from(self.started) - SLACK..now + SLACK;
        readings.into_iter().flatten().find(|time| life.contains(time)).map(|it| it.max(0) as u64)
    }
}

/// The parser's state between reads of one file.
#[derive(Default)]
pub struct Jitdump {
    /// From the header, once that has been read.
    flags: Option<u64>,
    /// The address and the lines of code that is yet to be loaded.
    lines: Vec<(u64, Vec<(u64, CodeLine)>)>,
}

impl Jitdump {
    /// Parses the complete records at the start of `bytes`. Returns their events and their size.
    ///
    /// A record with invalid content is skipped. One with an invalid size is an error, once all
    /// records before it have been returned.
    pub fn parse(
        &mut self,
        bytes: &[u8],
        names: &dyn SymbolNames,
        clocks: &Clocks,
    ) -> Result<(Vec<CodeEvent>, usize)> {
        let (mut events, mut used) = (Vec::new(), 0);
        loop {
            match self.next(&bytes[used..], names, clocks, &mut events) {
                Ok(Some(size)) => used += size,
                Err(error) if events.is_empty() => return Err(error),
                _ => return Ok((events, used)),
            }
        }
    }

    /// Parses the header or one record, and returns its size; `None` if it is incomplete.
    fn next(
        &mut self,
        bytes: &[u8],
        names: &dyn SymbolNames,
        clocks: &Clocks,
        events: &mut Vec<CodeEvent>,
    ) -> Result<Option<usize>> {
        let mut fields = Fields(bytes);
        let Some(((id, size), stamp)) = fields.u32().zip(fields.u32()).zip(fields.u64()) else {
            return Ok(None);
        };
        let Some(flags) = self.flags else {
            ensure!(id == MAGIC, "it is not a jitdump for this processor");
            let size = checked_size(stamp as u32, HEADER_SIZE)?;
            self.flags = bytes.get(HEADER_SIZE - 8..size).and_then(|rest| Fields(rest).u64());
            return Ok(self.flags.map(|_| size));
        };
        let size = checked_size(size, RECORD_HEADER_SIZE)?;
        let Some(body) = bytes.get(RECORD_HEADER_SIZE..size) else { return Ok(None) };
        events.extend(self.record(id, Fields(body), names).map(|change| {
            match (clocks.time(stamp, flags & JITDUMP_FLAGS_ARCH_TIMESTAMP != 0), change) {
                (Some(time), change) => CodeEvent { time, change },
                (None, CodeChange::Loaded(code)) => {
                    CodeEvent { time: clocks.last_read, change: CodeChange::Listed(code) }
                }
                (None, change) => CodeEvent { time: clocks.last_read, change },
            }
        }));
        Ok(Some(size))
    }

    fn record(
        &mut self,
        id: u32,
        mut fields: Fields,
        names: &dyn SymbolNames,
    ) -> Option<CodeChange> {
        match id {
            JIT_CODE_LOAD => {
                let [_thread, _vma, start, size, _index] = fields.words()?;
                let name = String::from_utf8_lossy(fields.text()?);
                let mut code = names.code(start, size, name.trim());
                if let Some(index) = self.lines.iter().rposition(|it| it.0 == start) {
                    let offset =
                        |(address, line): (u64, _)| Some((address.checked_sub(start)?, line));
                    code.lines =
                        self.lines.remove(index).1.into_iter().filter_map(offset).collect();
                    code.lines.sort_by_key(|it| it.0);
                    names.fix_lines(&mut code);
                    code.source = code.source.take().or(code.lines.first().map(|it| it.1.clone()));
                }
                Some(CodeChange::Loaded(code)).filter(|_| !name.trim().is_empty())
            }
            JIT_CODE_MOVE => {
                fields.words().map(|[_thread, _vma, from, to]| CodeChange::Moved { from, to })
            }
            JIT_CODE_DEBUG_INFO => {
                // Threads that compile at once may write their records in any order.
                const MAX_PENDING: usize = 64;
                let [start, count] = fields.words()?;
                self.lines.drain(..self.lines.len().saturating_sub(MAX_PENDING));
                self.lines.push((start, lines(fields, count)?));
                None
            }
            _ => None,
        }
    }
}

fn checked_size(size: u32, min_size: usize) -> Result<usize> {
    let size = Some(size as usize).filter(|size| (min_size..=MAX_RECORD).contains(size));
    size.context("it is damaged, or has a record of more than 64 MiB")
}

fn lines(mut fields: Fields, count: u64) -> Option<Vec<(u64, CodeLine)>> {
    const SAME_FILE: &[u8] = &[0xff];
    let (mut name, mut file): (&[u8], Arc<str>) = Default::default();
    let line = |_| {
        let (address, line, _column, text) =
            (fields.u64()?, fields.u32()?, fields.u32()?, fields.text()?);
        if text != SAME_FILE && text != name {
            (name, file) = (text, String::from_utf8_lossy(text).into());
        }
        Some((address, CodeLine { file: file.clone(), line }))
    };
    (0..count).map(line).collect()
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<const SIZE: usize>(&mut self) -> Option<[u8; SIZE]> {
        self.0.split_off(..SIZE)?.try_into().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_ne_bytes)
    }

    fn words<const COUNT: usize>(&mut self) -> Option<[u64; COUNT]> {
        let words = self.0.split_off(..8 * COUNT)?.as_chunks().0;
        Some(std::array::from_fn(|index| u64::from_ne_bytes(words[index])))
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.0.split_off(..=length)?[..length])
    }
}
