//! A recording in memory.

mod code;
mod contents;
mod dotnet;
mod heap;
mod interval;
mod lane;
mod leaf_stacks;
mod managed;
mod profile;
mod qualified;
mod samples;
mod schedule;
mod size_limits;
mod stack_classifier;
mod stacks;
mod trace;
mod wait_reason;

pub use code::{Code, Function, FunctionKey, Module, PseudoFrame, Site, base_name};
pub(crate) use code::{WAITS_MODULE, starts_with_any};
pub use contents::Contents;
pub(crate) use heap::{Allocation, AllocationEvent, Heap, HeapKind, LifetimeClass, Sizes, widen};
pub use interval::{Activity, Interval, Times};
pub use lane::Lane;
pub(crate) use leaf_stacks::LeafStacks;
pub use profile::{Process, Profile, Thread};
pub(crate) use samples::Samples;
pub(crate) use schedule::CpuRuns;
pub use schedule::{CallStack, Schedule, Wait, Waker};
pub(crate) use size_limits::SizeLimits;
pub(crate) use stack_classifier::StackClassifier;
pub(crate) use stacks::{Link, ROOT, Stacks};
pub use trace::{CallTime, Trace};
pub use wait_reason::WaitReason;
