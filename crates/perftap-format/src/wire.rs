//! A record's bytes: a number for its kind, a length, and a postcard body.

use serde::Serialize;

use crate::columns::*;
use crate::index::IndexRecord;
use crate::intervals::IntervalColumns;
use crate::{Definitions, Record, StackId};

/// What a chunk holds.
pub(crate) enum StoredRecord {
    Record(Record),
    Index(IndexRecord),
}

/// The bytes are not a record.
pub(crate) struct Malformed;

impl From<postcard::Error> for Malformed {
    fn from(_: postcard::Error) -> Self {
        Self
    }
}

const STACKS: u32 = 5;
const RESTATED: u32 = 73;
const NEXT_CHUNK: u32 = 90;
const SAMPLE_INDEX: u32 = 91;
const INTERVAL_INDEX: u32 = 92;
const NEXT_CALLS: u32 = 93;
const CALL_INDEX_PART: u32 = 94;

macro_rules! kinds {
    (
        plain { $($kind:literal $name:ident,)* }
        columns { $($batch_kind:literal $batch:ident $columns:ty,)* }
    ) => {
        /// Appends a record. `first_stack` is the id that the first node of a batch of stacks has.
        pub(crate) fn encode(record: &Record, first_stack: StackId, out: &mut Vec<u8>) {
            match record {
                $(Record::$name(body) => append($kind, body, out),)*
                $(Record::$batch(rows) => append($batch_kind, &<$columns>::from_rows(rows), out),)*
                Record::Stacks(rows) => {
                    append(STACKS, &StackColumns::from_rows(rows, first_stack), out)
                }
                Record::Restated(record) => {
                    let mut inner = Vec::new();
                    encode(record, first_stack, &mut inner);
                    append(RESTATED, &inner, out)
                }
            }
        }

        fn decode_record(
            kind: u32,
            body: &[u8],
            defined: &Definitions,
        ) -> Result<Option<Record>, Malformed> {
            Ok(Some(match kind {
                $($kind => Record::$name(postcard::from_bytes(body)?),)*
                $($batch_kind => Record::$batch(
                    postcard::from_bytes::<$columns>(body)?.into_rows().ok_or(Malformed)?
                ),)*
                STACKS => {
                    let columns = postcard::from_bytes::<StackColumns>(body)?;
                    Record::Stacks(columns.into_rows(StackId(defined.stacks)).ok_or(Malformed)?)
                }
                RESTATED => {
                    let (kind, body) = postcard::from_bytes(postcard::from_bytes(body)?)?;
                    // Nesting would let a file exhaust the stack.
                    if kind == RESTATED {
                        return Err(Malformed);
                    }
                    let Some(record) = decode_record(kind, body, defined)? else { return Ok(None) };
                    Record::Restated(Box::new(record))
                }
                _ => return Ok(None),
            }))
        }
    };
}

kinds! {
    plain {
        1 Origin, 2 Setup, 3 Module, 6 Files, 9 Process, 10 Thread, 11 Counter, 12 EventType,
        14 Gap, 15 CpuTime, 16 Rename, 17 Exit, 18 Switch, 19 Mark, 20 Span, 21 Readings,
        22 LoggedEvent, 23 Notice, 24 Progress, 25 End,
        26 Resources, 27 Waits, 28 Wakers, 30 ResourceName, 31 Transfers, 32 CoreUse, 33 Throttling,
        34 TransferCalls, 35 GoroutineWaits, 36 EstimatedTransfers, 37 SummedWaits,
        40 Calls, 41 Skipped, 42 CounterOverflows, 50 HeapChanges, 51 Wrappers,
        60 ObjectChanges, 61 Collections, 62 Throws,
        70 Coverage, 71 EventUnit, 72 Segment, 80 WallClock, 81 Labels,
    }
    columns {
        4 Frames FrameColumns,
        7 Functions FunctionColumns,
        8 Names NameColumns,
        13 Samples SampleColumns,
        29 Intervals IntervalColumns,
    }
}

/// Takes one record off the front of `bytes`; `None` for a kind that a later version added.
pub(crate) fn decode(
    bytes: &mut &[u8],
    defined: &Definitions,
) -> Result<Option<StoredRecord>, Malformed> {
    let ((kind, body), rest) = postcard::take_from_bytes::<(u32, &[u8])>(bytes)?;
    *bytes = rest;
    Ok(Some(StoredRecord::Index(match kind {
        NEXT_CHUNK => IndexRecord::NextChunk(postcard::from_bytes(body)?),
        SAMPLE_INDEX => IndexRecord::Samples(postcard::from_bytes(body)?),
        INTERVAL_INDEX => IndexRecord::Intervals(postcard::from_bytes(body)?),
        NEXT_CALLS => IndexRecord::NextCalls(postcard::from_bytes(body)?),
        CALL_INDEX_PART => {
            let (is_last, bytes) = postcard::from_bytes(body)?;
            IndexRecord::CallIndexPart(is_last, bytes)
        }
        _ => return Ok(decode_record(kind, body, defined)?.map(StoredRecord::Record)),
    })))
}

pub(crate) fn encode_index(record: &IndexRecord, out: &mut Vec<u8>) {
    match record {
        IndexRecord::NextChunk(rows) => append(NEXT_CHUNK, rows, out),
        IndexRecord::Samples(index) => append(SAMPLE_INDEX, index, out),
        IndexRecord::Intervals(index) => append(INTERVAL_INDEX, index, out),
        IndexRecord::NextCalls(header) => append(NEXT_CALLS, header, out),
        IndexRecord::CallIndexPart(is_last, bytes) => {
            append(CALL_INDEX_PART, &(is_last, bytes), out)
        }
    }
}

fn append(kind: u32, body: &impl Serialize, out: &mut Vec<u8>) {
    const INFALLIBLE: &str = "records have known lengths, and a vector takes any number of bytes";
    let body = postcard::to_stdvec(body).expect(INFALLIBLE);
    postcard::to_io(&(kind, body.len()), &mut *out).expect(INFALLIBLE);
    out.extend(body);
}
