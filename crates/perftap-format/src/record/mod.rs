//! What a recording can hold.
//!
//! The order of the fields and variants of these types is the file format. To store more, add a
//! kind of record: readers skip the kinds that they do not know.

mod activity;
mod code;
mod concurrency;
mod managed;
mod memory;
mod session;
mod trace;
mod transfers;

pub use activity::*;
pub use code::*;
pub use concurrency::*;
pub use managed::*;
pub use memory::*;
pub use session::*;
pub use trace::*;
pub use transfers::*;

/// Nanoseconds of `CLOCK_MONOTONIC` since the recording began.
pub type Nanos = u64;

/// One entry of a recording.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is described by the type that it holds")]
pub enum Record {
    Origin(Origin),
    Setup(Setup),
    WallClock(WallClock),
    Labels(Labels),
    Module(Module),
    Frames(Vec<Frame>),
    Stacks(Vec<StackNode>),
    Files(Vec<SourceFile>),
    Functions(Vec<Function>),
    Names(Vec<FrameName>),
    Process(Process),
    Thread(Thread),
    Counter(Counter),
    EventType(EventType),
    Samples(Vec<Sample>),
    Gap(Gap),
    CpuTime(CpuTime),
    Rename(Rename),
    Exit(Exit),
    Switch(Switch),
    Mark(Mark),
    Span(Span),
    Readings(Readings),
    LoggedEvent(LoggedEvent),
    Notice(Notice),
    Progress(Progress),
    Coverage(Coverage),
    EventUnit(EventUnit),
    End(End),
    Resources(Vec<Resource>),
    Waits(Vec<Wait>),
    Wakers(Vec<Waker>),
    Intervals(Vec<Interval>),
    ResourceName(ResourceName),
    Transfers(Transfers),
    CoreUse(CoreUse),
    Throttling(Throttling),
    TransferCalls(TransferCalls),
    GoroutineWaits(GoroutineWaits),
    EstimatedTransfers(EstimatedTransfers),
    SummedWaits(SummedWaits),
    Calls(Calls),
    Skipped(Skipped),
    CounterOverflows(CounterOverflows),
    HeapChanges(HeapChanges),
    Wrappers(Wrappers),
    ObjectChanges(ObjectChanges),
    Collections(Collections),
    Throws(Throws),
    /// A [`Reader`](crate::Reader) applies this record, and does not yield it.
    Segment(Segment),
    /// A record that repeats the state in which the previous segment has ended. A
    /// [`Reader`](crate::Reader) yields what it holds.
    Restated(Box<Record>),
}

impl Record {
    /// The latest time that it tells of; 0 if it has none.
    pub fn latest_time(&self) -> Nanos {
        match self {
            Self::Samples(rows) => rows.iter().map(|sample| sample.time).max().unwrap_or(0),
            Self::Intervals(rows) => rows.iter().map(|it| it.end).max().unwrap_or(0),
            Self::Transfers(it) => it.end,
            Self::TransferCalls(it) => it.end(),
            Self::GoroutineWaits(it) => it.end,
            Self::EstimatedTransfers(it) => it.end,
            Self::SummedWaits(it) => it.end,
            Self::Calls(it) => it.end(),
            Self::HeapChanges(it) => it.end(),
            Self::ObjectChanges(it) => it.changes.end(),
            Self::Collections(all) => all.list.iter().map(|it| it.end).max().unwrap_or(0),
            Self::CounterOverflows(all) => all.list.iter().map(|it| it.1).max().unwrap_or(0),
            Self::Throws(all) => all.0.iter().map(|it| it.time).max().unwrap_or(0),
            Self::Process(it) => it.start,
            Self::Thread(it) => it.start,
            Self::Gap(it) => it.end,
            Self::CpuTime(it) => it.end,
            Self::Exit(it) => it.time,
            Self::Switch(it) => it.time,
            Self::Mark(it) => it.time,
            Self::Span(it) => it.end,
            Self::Readings(it) => it.time,
            Self::LoggedEvent(it) => it.time,
            Self::Progress(it) => it.time,
            Self::End(it) => it.time,
            _ => 0,
        }
    }

    /// Roughly its encoded size in bytes, unless it is a batch of rows.
    pub(crate) fn size(&self) -> usize {
        const FIELDS: usize = 16;
        let value_size = |value: &FieldValue| match value {
            FieldValue::Text(text) => text.len(),
            _ => 8,
        };
        FIELDS
            + match self {
                Self::Calls(it) => it.size(),
                Self::HeapChanges(it) => it.size(),
                Self::ObjectChanges(it) => it.changes.size(),
                Self::TransferCalls(it) => it.size(),
                Self::EstimatedTransfers(it) => 32 * it.sums.len(),
                Self::SummedWaits(it) => 16 * it.waits.len(),
                Self::GoroutineWaits(it) => 8 * it.stacks.len(),
                Self::CounterOverflows(it) => 10 * it.list.len(),
                Self::Throws(it) => 12 * it.0.len(),
                Self::Wrappers(it) => 4 * it.0.len(),
                Self::Readings(it) => 9 * it.values.len(),
                Self::Collections(it) => 64 * it.list.len(),
                Self::LoggedEvent(it) => it.values.iter().map(value_size).sum(),
                Self::Skipped(it) => it.module.len() + it.function.len() + it.reason.len(),
                Self::Mark(Mark { text, .. }) | Self::Span(Span { text, .. }) => text.len(),
                Self::Labels(it) => it.pairs.iter().map(|it| it.0.len() + it.1.len()).sum(),
                Self::Restated(it) => it.size(),
                _ => 0,
            }
    }
}
