//! Logs tracepoints of a client's targets.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use perftap_capture::perf::Logger;
use perftap_capture::{Collector, Reconciliation, events};
use perftap_proc::files::Files;
use perftap_stacks::{Event, EventKind};

use super::connection::{Connection, MAX_REQUEST_TIME};
use crate::policy::Level;
use crate::protocol::{LogBatch, LogRequest};

const MAX_SPECS: usize = 256;

pub(super) fn serve(connection: &mut Connection, changes: &[(Vec<String>, bool)]) -> Result<()> {
    connection.require(Level::Full, "logging events")?;
    let mut specs = changes.iter().flat_map(|it| &it.0).flat_map(|list| list.split(','));
    ensure!(
        changes.len() + specs.clone().count() <= MAX_SPECS,
        "it takes {MAX_SPECS} names of events at most"
    );
    specs.try_for_each(super::events::check_name)?;
    let tracepoints = events::logged_after(changes)?;
    if let Some(it) = tracepoints.iter().find(|it| !it.describes_own_thread_only()) {
        bail!(
            "the fields of {} may reveal data of other processes; log a group or `syscalls:…`, or \
             use `sudo`",
            it.event_type.name
        );
    }
    let types: Vec<_> = tracepoints.iter().map(|it| it.event_type.clone()).collect();
    connection.reserve_memory(Logger::pinned_memory())?;
    let mut logger = Logger::new(tracepoints)?;
    connection.grant(
        Level::Full,
        &format!("logging {} kinds of event", types.len()),
        MAX_REQUEST_TIME,
    )?;
    connection.reply(Ok(&types))?;
    loop {
        match connection.next()? {
            LogRequest::Attach(pid) => {
                // The events start disabled, and the kernel removes them at an exec that gains
                // privileges.
                let attached = connection
                    .with_target(pid, Level::Full, |_, _| logger.attach(pid, Path::new("")));
                match attached {
                    Ok(()) => logger.set_enabled(&|_, _| true),
                    Err(_) => logger.detach(pid),
                }
                connection.reply(connection.log_outcome(pid, attached))?;
            }
            LogRequest::Detach(pid) => {
                logger.detach(pid);
                connection.reply(Ok(()))?;
            }
            LogRequest::Poll { closing } => {
                let batch = logger
                    .poll(&mut Files::default(), Some(Reconciliation { user_share: 1.0, closing }));
                let hit = |Event { time, pid, tid, kind }| match kind {
                    EventKind::Logged(kind, values) => Some((
                        time,
                        pid,
                        tid,
                        types.iter().position(|it| it.name == kind.name)?,
                        values,
                    )),
                    _ => None,
                };
                let hits = batch.events.into_iter().filter_map(hit).collect();
                connection.reply(Ok(LogBatch {
                    hits,
                    notices: batch.notices,
                    sideband_lost: batch.loss_flags.sideband_lost,
                }))?;
            }
        }
    }
}
