//! Trace and memory mode on another account's processes.
//!
//! This process becomes that account, for good, before it reads or patches anything. So the kernel
//! keeps it to that account's processes, and the client gets results but no way to run code there.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perftap_agent::trace::AgentBatch;
use perftap_collect::proc;
use perftap_stacks::{CodeFile, Event, EventKind};
use perftap_sys::users;
use rustc_hash::{FxHashMap, FxHashSet};

use super::guest::Guest;
use crate::policy::Level;
use crate::protocol::{AgentRequest, AgentWork};

/// Each exec that is reported starts one, at the account's expense.
const MOST_THREADS: usize = 64;

/// About so many go into one reply, so that a request to halt need not wait long.
const MAX_STEPS: usize = 32 << 10;

const LONGEST_ATTACH: Duration = Duration::from_secs(120);

pub(super) fn serve(guest: &mut Guest, first: u32, work: AgentWork) -> Result<()> {
    guest.require(Level::Full, "the agent")?;
    let (target, _) = guest.judge(first, Level::Full)?;
    let owner = target.uid();
    target.become_owner()?;
    // The client's symbol paths would be opened with the rights of the target's account.
    let tracer = work.start(Default::default())?;
    guest.grant(
        Level::Full,
        &format!("the agent, as {}", users::name_of(owner)),
        LONGEST_ATTACH,
    )?;
    guest.reply(Ok(()))?;
    let mut files = FxHashMap::<u64, Arc<CodeFile>>::default();
    let (mut followed, mut untold) = (FxHashSet::default(), None::<AgentBatch>);
    loop {
        match guest.next()? {
            AgentRequest::Attach(pid) => {
                let mut attach = || {
                    ensure!(
                        proc::uid(pid).context("it has exited")? == owner,
                        "in this mode a session reaches the processes of one account, here {}; start another",
                        users::name_of(owner)
                    );
                    tracer.attach(pid, None).inspect(|()| followed.extend([pid]))
                };
                guest.reply(guest.record(pid, attach()))?;
            }
            AgentRequest::Detach(pid) => {
                followed.remove(&pid);
                guest.reply(Ok(tracer.detach(pid).err().map(|error| format!("{error:#}"))))?;
            }
            AgentRequest::Halt(mut pids) => {
                pids.retain(|pid| followed.contains(pid));
                tracer.halt(&pids);
                guest.reply(Ok(()))?;
            }
            AgentRequest::Observe(_, pid, parent) if !followed.contains(&parent.unwrap_or(pid)) => {
                guest.reply(Ok(()))?
            }
            AgentRequest::Observe(time, pid, parent) => {
                // An orphan cannot be told from a process that the client only claims to be a child.
                if followed.insert(pid)
                    && proc::stat(pid).is_some_and(|it| Some(it.parent) != parent)
                {
                    guest.record(pid, Ok(()))?;
                }
                while proc::tasks(std::process::id()).len() > MOST_THREADS {
                    guest.check()?;
                    std::thread::sleep(Duration::from_millis(1));
                }
                let fork = |parent_pid| EventKind::Fork { parent_pid, parent_tid: parent_pid };
                let kind = parent.map_or(EventKind::Exec(String::new()), fork);
                tracer.observe(&Event { time, pid, tid: pid, kind });
                guest.reply(Ok(()))?;
            }
            AgentRequest::Take => {
                let mut rest = untold.take().unwrap_or_else(|| tracer.take());
                let part = rest.split_off_first(MAX_STEPS);
                untold = Some(rest).filter(|it| !it.is_empty());
                guest.reply(Ok((part, untold.is_some())))?;
            }
            AgentRequest::Function(number) => {
                let function = tracer.function(number).map(|it| {
                    (files.entry(it.file.key()).or_insert(it.file).key(), it.address, it.name)
                });
                guest.reply(Ok(function))?;
            }
            AgentRequest::File(key) => {
                let file = files.get(&key).context("no function has led to that file")?;
                guest.reply(Ok((file.location.path.as_os_str(), file.modified)))?;
                guest.send_bytes(file.image.as_ref().map_or(&[], |image| image.bytes()))?;
            }
            AgentRequest::Unmatched => guest.reply(Ok(tracer.unmatched()))?,
        }
    }
}
