//! Cuts an ordinary recording out of the end of a history, or of another recording.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::merge::Merger;
use crate::*;

/// Roughly the size of a chunk before it is compressed.
const CHUNK_SIZE: usize = 1 << 20;

/// Writes the last `length` of what these files hold. They are one recording, or segments in order.
///
/// Calls and allocations make sense only from a segment's start, so they are not cut.
pub fn write_last(files: &[PathBuf], length: Nanos, output: impl Write) -> io::Result<()> {
    let (mut end, mut can_cut) = (0, true);
    for record in Joined::new(vec![files.into()]) {
        let record = record?;
        end = end.max(record.latest_time());
        can_cut &=
            !matches!(record, Record::Calls(_) | Record::HeapChanges(_) | Record::ObjectChanges(_));
    }
    let start = if can_cut { end.saturating_sub(length) } else { 0 };
    let (mut merger, mut encoder) = (Merger::default(), Encoder::new(output)?);
    merger.begin_session(start, 0);
    let (mut chunk, mut size) = (Vec::new(), 0);
    for record in Joined::new(vec![files.into()]) {
        let Some(record) = from(start, record?).and_then(|it| merger.add(it)) else { continue };
        size += record.size() + 12 * rows_in(&record);
        chunk.push(record);
        if size >= CHUNK_SIZE {
            encoder.write(std::mem::take(&mut chunk));
            size = 0;
        }
    }
    encoder.write(chunk);
    encoder.flush()
}

fn rows_in(record: &Record) -> usize {
    match record {
        Record::Samples(rows) => rows.len(),
        Record::Stacks(rows) => rows.len(),
        Record::Names(rows) => rows.len(),
        Record::Intervals(rows) => rows.len(),
        _ => 0,
    }
}

/// The part of a record that is at or after `start`. Definitions and states stay.
fn from(start: Nanos, mut record: Record) -> Option<Record> {
    let part = |weight: u64, from: Nanos, to: Nanos| match from < start {
        true => (u128::from(weight) * u128::from(to - start) / u128::from(to - from)) as u64,
        false => weight,
    };
    match &mut record {
        Record::Samples(rows) => rows.retain(|it| it.time >= start),
        Record::CounterOverflows(all) => all.list.retain(|it| it.1 >= start),
        Record::Throws(all) => all.0.retain(|it| it.time >= start),
        Record::Intervals(rows) => rows.retain(|it| it.end > start),
        Record::Gap(it) if it.end >= start => it.weight = part(it.weight, it.start, it.end),
        Record::SummedWaits(SummedWaits { start: from, end, waits, .. }) if *end >= start => {
            for it in waits {
                (it.time, it.count) =
                    (part(it.time, *from, *end), part(it.count.into(), *from, *end) as u32);
            }
        }
        Record::CpuTime(it) if it.end >= start => {
            [it.total, it.system] = [it.total, it.system].map(|time| part(time, it.start, it.end));
        }
        Record::CoreUse(CoreUse { start: own, .. })
        | Record::Throttling(Throttling { start: own, .. })
            if *own < start =>
        {
            return None;
        }
        _ => {}
    }
    let is_event = matches!(
        record,
        Record::Gap(_)
            | Record::CpuTime(_)
            | Record::Mark(_)
            | Record::Span(_)
            | Record::Readings(_)
            | Record::LoggedEvent(_)
            | Record::Transfers(_)
            | Record::TransferCalls(_)
            | Record::GoroutineWaits(_)
            | Record::EstimatedTransfers(_)
            | Record::SummedWaits(_)
            | Record::Progress(_)
    );
    (!is_event || record.latest_time() >= start).then_some(record)
}
