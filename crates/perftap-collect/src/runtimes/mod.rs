//! Managed runtimes: which one a process has, and how the names of its generated code are had.

mod detect;
mod setup;

pub use detect::{Kind, Runtime, inner_pid, refuse_tracing};
pub use setup::{Purpose, Setup};
