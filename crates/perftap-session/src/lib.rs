//! The perftap session engine and its control socket.
//!
//! A [`Session`] owns the targets, the on/off state and the recording. Every front end turns its
//! input into the same few [`control::Request`]s.

pub mod control;
mod engine;
mod ledger;
mod modes;
mod observer;
mod output;
mod runtimes;
mod settings;
mod sources;
mod switches;

pub use engine::{Progress, Session, Trial, try_out};
pub use output::{Output, refuse_if_live};
pub use settings::{How, Mode, Settings, Tier};
