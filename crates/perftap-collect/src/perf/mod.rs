//! The perf-events tier: events on each thread, which its new threads and children inherit.

mod attrs;
mod follower;
mod inherited;
mod logger;
mod records;
mod ring_size;
mod rings;
mod sampler;
mod switches;
mod tally;

pub use follower::Follower;
pub use logger::Logger;
pub use records::split_call_chain;
pub use sampler::Sampler;
