//! The perftap session engine and its control socket.
//!
//! A [`Session`] owns the targets, the on/off state and the recording. Every front end turns its
//! input into the same few [`control::Request`]s.

mod concurrency;
pub mod control;
mod engine;
mod ledger;
mod output;
mod settings;
mod switches;

pub use engine::{Progress, Session, Trial, try_out};
pub use output::{Output, refuse_if_live};
pub use settings::{How, Mode, Settings, Tier};
