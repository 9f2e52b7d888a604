//! A recording session, and its control socket.
//!
//! A [`Session`] has three parts, each with its own state: the pipeline turns events into records,
//! the targets decide which processes it follows, and the recording writes its segments. Every
//! front end turns its input into the same few [`control::Request`]s.

mod accounting;
mod call_index;
mod collectors;
pub mod control;
mod dry_run;
mod enable_state;
mod history;
mod modes;
mod observer;
mod output;
mod pipeline;
mod recording;
mod runtimes;
mod session;
mod settings;
mod targets;
mod trigger;

pub use collectors::check_options;
pub use dry_run::{DryRun, dry_run};
pub use output::{Output, create_new, create_private, refuse_if_live};
pub use session::{Progress, Session};
pub use settings::{CollectorKind, HistorySettings, Mode, RecordOptions, Settings};
pub use trigger::Trigger;
