//! Records the heap: detours at the allocator's functions, and the reading of their messages.

mod allocators;
mod messages;
mod pace;
mod stacks;

pub(crate) use allocators::detours;
pub(crate) use messages::Mail;
pub use pace::LONGEST_INTERVAL;
pub(crate) use pace::Pace;
pub(crate) use stacks::Loaded;
