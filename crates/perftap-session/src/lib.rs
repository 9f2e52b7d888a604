//! The perftap session engine and its control socket.
//!
//! A [`Session`] owns the targets, the on/off state and the recording. Every front end turns its
//! input into the same few [`control::Request`]s.

mod accounting;
mod collectors;
pub mod control;
mod enable_state;
mod engine;
mod modes;
mod observer;
mod output;
mod runtimes;
mod settings;

pub use engine::{DryRun, Progress, Session, dry_run};
pub use output::{Output, refuse_if_live};
pub use settings::{CollectorKind, Mode, RecordOptions, Settings};
