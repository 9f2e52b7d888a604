//! Logs tracepoints of a client's targets.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use perftap_collect::files::Files;
use perftap_collect::perf::Logger;
use perftap_collect::{Audit, Collector, events};
use perftap_stacks::{Event, EventKind};

use super::guest::{Guest, LONGEST_REQUEST};
use crate::policy::Level;
use crate::protocol::{LogBatch, LogRequest};

const MOST_SPECS: usize = 256;

pub(super) fn serve(guest: &mut Guest, changes: &[(Vec<String>, bool)]) -> Result<()> {
    guest.require(Level::Full, "logging events")?;
    let mut specs = changes.iter().flat_map(|it| &it.0).flat_map(|list| list.split(','));
    ensure!(
        changes.len() + specs.clone().count() <= MOST_SPECS,
        "it takes {MOST_SPECS} names of events at most"
    );
    specs.try_for_each(super::events::check_name)?;
    let tracepoints = events::logged_after(changes)?;
    if let Some(it) = tracepoints.iter().find(|it| !it.tells_only_of_its_thread()) {
        bail!(
            "the fields of {} may tell of other processes; log a group or `syscalls:…`, or use `sudo`",
            it.event_type.name
        );
    }
    let types: Vec<_> = tracepoints.iter().map(|it| it.event_type.clone()).collect();
    guest.reserve_memory(Logger::pinned_memory())?;
    let mut logger = Logger::new(tracepoints)?;
    guest.grant(
        Level::Full,
        &format!("logging {} kinds of event", types.len()),
        LONGEST_REQUEST,
    )?;
    guest.reply(Ok(&types))?;
    loop {
        match guest.next()? {
            LogRequest::Attach(pid) => {
                // The events begin switched off, and the kernel takes them off at an exec that gains rights.
                let attached =
                    guest.reach(pid, Level::Full, |_, _| logger.attach(pid, Path::new("")));
                match attached {
                    Ok(()) => logger.switch(&|_, _| true),
                    Err(_) => logger.detach(pid),
                }
                guest.reply(guest.record(pid, attached))?;
            }
            LogRequest::Detach(pid) => {
                logger.detach(pid);
                guest.reply(Ok(()))?;
            }
            LogRequest::Poll { closing } => {
                let harvest =
                    logger.poll(&mut Files::default(), Some(Audit { user_share: 1.0, closing }));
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
                let hits = harvest.events.into_iter().filter_map(hit).collect();
                guest.reply(Ok(LogBatch {
                    hits,
                    notices: harvest.notices,
                    lost_track: harvest.trouble.lost_track,
                }))?;
            }
        }
    }
}
