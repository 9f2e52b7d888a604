//! The commands that make a recording from other files, or add to one.

mod folded;
mod import;
mod perf_data;
mod symbolize;

pub use import::Import;
pub use symbolize::Symbolize;
