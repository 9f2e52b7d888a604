//! The recorder, on made-up events.

mod generated;
mod recorder;
mod segments;
mod support;
