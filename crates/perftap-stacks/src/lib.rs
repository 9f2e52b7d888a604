//! Turns raw samples into the named stacks of a perftap recording.
//!
//! Live collectors and importers both produce [`Event`]s. A [`Recorder`] follows them in time
//! order, so that each sample is unwound against the mappings of its moment.

mod call_events;
mod calls;
mod event;
mod frames;
mod generated;
mod heap;
mod modules;
mod objects;
mod recorder;
mod sched;
mod space;
mod symbolizer;
mod tasks;

pub use call_events::*;
pub use calls::{CallStack, CallWriter, TracedFrames};
pub use event::*;
pub use generated::{
    CodeChange, CodeEvent, CodeLine, GeneratedCode, JIT_MODULE, JitSymbolStats, Linkage,
    MemoryReader,
};
pub use heap::{HeapEvent, HeapEventKind, HeapTable, Request, Unmatched, Unwound};
pub use modules::{CodeFile, Kernel};
pub use objects::ManagedObjectTable;
pub use recorder::Recorder;
pub use sched::*;
pub use symbolizer::write_name;
