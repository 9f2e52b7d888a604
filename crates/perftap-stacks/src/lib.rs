//! Turns raw samples into the named stacks of a perftap recording.
//!
//! Live collectors and importers both produce [`Event`]s. A [`Recorder`] follows them in order of
//! time, so that each sample is unwound against the mappings of its moment.

mod calls;
mod event;
mod frames;
mod generated;
mod heap;
mod modules;
mod naming;
mod objects;
mod recorder;
mod schedule;
mod space;
mod steps;
mod tasks;

pub use calls::{CallStack, CallWriter, TracedFrames};
pub use event::*;
pub use generated::{
    CodeChange, CodeEvent, CodeLine, CodeOutcome, GeneratedCode, JIT_MODULE, Linkage, MemoryReader,
};
pub use heap::{HeapBook, HeapStep, HeapStepKind, Request, Unmatched, Unwound};
pub use modules::{CodeFile, Kernel};
pub use naming::write_name;
pub use objects::ObjectBook;
pub use recorder::Recorder;
pub use schedule::*;
pub use steps::*;
