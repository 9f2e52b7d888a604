//! Records the heap: detours at the allocator's functions, and the reading of their messages.

mod allocators;
mod messages;
mod sampling;
mod stacks;
mod tables;

pub(crate) use allocators::{detours, has_own_operators};
pub(crate) use messages::HeapReader;
pub use sampling::MAX_INTERVAL;
pub(crate) use sampling::Sampling;
pub(crate) use stacks::Loaded;
