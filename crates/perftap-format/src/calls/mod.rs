//! The replay of a thread's [`Calls`](crate::Calls), and the index that lets a reader begin one anywhere.

mod histogram;
mod index;
mod indexer;
mod walk;

pub use histogram::Histogram;
pub use index::{CallBlock, CallDistribution, CallIndex, StackSums, ThreadCallIndex};
pub use indexer::CallIndexer;
pub use walk::{CallState, CallTime, CallVisitor, CallWalker, share_within};
