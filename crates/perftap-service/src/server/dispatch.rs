//! Passes a connection to the handler for its purpose.

use anyhow::Result;

use super::connection::Connection;
use super::{agent, events, logger, probes};
use crate::protocol::{Purpose, fingerprint};

pub(super) fn dispatch(connection: &mut Connection) -> Result<()> {
    connection.reply(Ok(fingerprint()))?;
    match connection.next()? {
        Purpose::ListEvents => events::list(connection),
        Purpose::FindEvent(name, rate) => connection.reply(events::resolve(&name, rate)),
        Purpose::Sample { event, rate, hooks, with_agent } => {
            probes::sample(connection, &event, rate, hooks, with_agent)
        }
        Purpose::Follow { with_switches } => probes::follow(connection, with_switches),
        Purpose::Log(changes) => logger::serve(connection, &changes),
        Purpose::Agent(pid, work) => agent::serve(connection, pid, work),
    }
}
