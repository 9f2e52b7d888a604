//! Which events the service samples, and for whom.

use anyhow::{Result, ensure};
use perftap_capture::events::{self, SamplingEvent, SamplingRate, Trigger};

use super::connection::Connection;
use crate::policy::Level;

/// The events fire on every CPU, so every process on the machine pays for their rate.
const MIN_PERIOD: u64 = 99_000;
const MIN_COUNTER_INTERVAL: u64 = 10_000;

pub(super) fn level_of(trigger: Trigger) -> Level {
    if matches!(trigger, Trigger::Timer | Trigger::Cycles) { Level::Sample } else { Level::Full }
}

/// Limits the length, because a name is matched against every tracepoint.
pub(super) fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= 128, "no event has a name of more than 128 bytes");
    Ok(())
}

pub(super) fn resolve(name: &str, rate: SamplingRate) -> Result<SamplingEvent> {
    check_name(name)?;
    let event = events::resolve(name, rate)?;
    ensure!(
        event.sample_time().is_none_or(|period| period >= MIN_PERIOD),
        "it samples at 10 kHz at most; lower the rate, or use `sudo`"
    );
    ensure!(
        !event.sources.iter().any(|it| it.is_hardware()) || event.interval >= MIN_COUNTER_INTERVAL,
        "it samples one in {MIN_COUNTER_INTERVAL} of a processor's events at most; raise the \
         interval, or use `sudo`"
    );
    Ok(event)
}

pub(super) fn list(connection: &mut Connection) -> Result<()> {
    let mut listed = events::list();
    listed.retain(|event| connection.level_for(None) >= level_of(event.kind));
    connection.reply(Ok(listed))
}
