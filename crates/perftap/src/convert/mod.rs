//! The commands that make a recording from other files, or add to one.

mod destination;
mod folded;
mod gunzip;
mod import;
mod input;
mod perf_data;
mod pprof;
mod symbolize;
mod unsupported;

pub use import::Import;
pub use symbolize::Symbolize;
