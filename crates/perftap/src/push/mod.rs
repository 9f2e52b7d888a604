//! `perftap push`, and the options that `record` and `start` share with it.

mod options;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use options::PushArgs;
use perftap_push::{Client, Sender};
use perftap_report::IntervalUse;
use perftap_report::display::{dates, units};
use perftap_report::export::ProfileBatch;

use crate::labels;
use crate::read::options::Filters;
use crate::terminal::say;

const EXAMPLES: &str = "Examples:
  perftap push load.perftap --push http://collector:4318
  perftap push history --from -1h --push https://pyroscope.example.com --push-format pyroscope";

/// For how long a request is retried.
const MAX_OUTAGE: Duration = Duration::from_secs(120);

/// The arguments of `push`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Push {
    /// Recordings or histories [default: the newest recording in this folder]
    #[arg(value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// Also send this attribute, for the processes that have no label of its key
    #[arg(long = "label", value_name = "KEY=VALUE")]
    attributes: Vec<String>,
    #[command(flatten)]
    server: PushArgs,
    #[command(flatten)]
    filters: Filters,
}

impl Push {
    /// Sends the profiles, and fails unless the server has accepted all.
    pub fn run(mut self) -> Result<ExitCode> {
        // It would be repeated as a file that is missing, with its password.
        let is_url = |it: &PathBuf| it.to_string_lossy().contains("://");
        ensure!(!self.files.iter().any(is_url), "name the server with --push URL");
        self.server.url.get_or_insert_default();
        let mut settings = self.server.settings()?.context("name the server with --push URL")?;
        settings.attributes.extend(labels::parse(&self.attributes)?);
        let client = Client::new(settings.clone())?;
        let loaded = self.filters.load(&self.files, IntervalUse::InRange)?;
        let batch =
            loaded.with_batch_inputs(settings.interval, &settings.attributes, ProfileBatch::new)?;
        ensure!(batch.sample_count() > 0, "there is nothing to send: no cost was recorded here");
        if let Some(problem) = client.check(Duration::MAX).err().filter(|it| !it.is_uncertain) {
            bail!(problem.text);
        }

        let mut sender = Sender::new(client, Some(MAX_OUTAGE));
        let delivery = sender.deliver(&batch);
        let status = sender.status();
        let (count, size) = (units::count(status.sent_profiles), units::bytes(status.sent_bytes));
        say(format!("Sent {count} profiles ({size}) to {}.", status.url));
        let error = status.last_error.unwrap_or_default();
        if let Err(time) = delivery {
            bail!(
                "cannot send the rest: {error}; go on later with --from {}",
                dates::rfc_3339(time)
            );
        }
        let rejected = units::count(status.rejected_profiles);
        ensure!(
            status.rejected_profiles == 0,
            "the server has rejected {rejected} profiles: {error}"
        );
        Ok(ExitCode::SUCCESS)
    }
}
