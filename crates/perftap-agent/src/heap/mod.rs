//! Records the heap: detours at the allocator's functions, and the reading of their messages.

mod allocators;
mod entry_points;
mod messages;
mod sampling;
mod stacks;
mod tables;
mod wrappers;

pub(crate) use allocators::{Allocators, has_own_operators};
pub(crate) use messages::HeapReader;
pub use sampling::MAX_INTERVAL;
pub(crate) use sampling::Sampling;
pub(crate) use stacks::Loaded;
