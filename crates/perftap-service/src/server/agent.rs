//! Trace and memory mode on another user's processes.
//!
//! This process permanently drops to that user before it reads or patches anything. So the kernel
//! restricts it to that user's processes, and the client gets results but cannot run code in them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perftap_agent::AgentBatch;
use perftap_capture::ptrace::ProcPoller;
use perftap_proc as proc;
use perftap_stacks::{CodeFile, Event, EventKind};
use perftap_sys::users;
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::Connection;
use crate::policy::Level;
use crate::protocol::{AgentMode, AgentRequest};

/// Each reported exec starts a thread, which counts against the target user's limits.
const MAX_THREADS: usize = 64;

/// The approximate number of events per reply, so that a `DetachNow` need not wait long.
const MAX_EVENTS_PER_REPLY: usize = 32 << 10;

const MAX_ATTACH_TIME: Duration = Duration::from_secs(120);

pub(super) fn serve(connection: &mut Connection, first: u32, work: AgentMode) -> Result<()> {
    connection.require(Level::Full, "the agent")?;
    let (target, _) = connection.authorize(first, Level::Full)?;
    let owner = target.uid();
    target.become_owner()?;
    // Use default symbol paths: the client's would be opened with the target user's rights.
    let tracer = work.start(Default::default(), ProcPoller::default())?;
    connection.grant(
        Level::Full,
        &format!("the agent, as {}", users::name_of(owner)),
        MAX_ATTACH_TIME,
    )?;
    connection.reply(Ok(()))?;
    let mut files = FxHashMap::<u64, Arc<CodeFile>>::default();
    let (mut followed, mut unsent) = (FxHashSet::default(), None::<AgentBatch>);
    loop {
        match connection.next()? {
            AgentRequest::Attach(pid) => {
                let mut attach = || {
                    ensure!(
                        proc::uid(pid).context("it has exited")? == owner,
                        "in this mode a session can record the processes of only one user, here \
                         {}; start another",
                        users::name_of(owner)
                    );
                    tracer.attach(pid, None).inspect(|()| followed.extend([pid]))
                };
                connection.reply(connection.log_outcome(pid, attach()))?;
            }
            AgentRequest::Detach(pid) => {
                followed.remove(&pid);
                connection.reply(Ok(tracer.detach(pid).err().map(|error| format!("{error:#}"))))?;
            }
            AgentRequest::DetachNow(mut pids) => {
                pids.retain(|pid| followed.contains(pid));
                tracer.detach_now(&pids);
                connection.reply(Ok(()))?;
            }
            AgentRequest::Observe(_, pid, parent) if !followed.contains(&parent.unwrap_or(pid)) => {
                connection.reply(Ok(()))?
            }
            AgentRequest::Observe(time, pid, parent) => {
                // Log it: an orphan cannot be told from a process that the client falsely calls a
                // child.
                if followed.insert(pid)
                    && proc::stat(pid).is_some_and(|it| Some(it.parent) != parent)
                {
                    connection.log_outcome(pid, Ok(()))?;
                }
                while proc::tasks(std::process::id()).len() > MAX_THREADS {
                    connection.check()?;
                    std::thread::sleep(Duration::from_millis(1));
                }
                let fork = |parent_pid| EventKind::Fork { parent_pid, parent_tid: parent_pid };
                let kind = parent.map_or(EventKind::Exec(String::new()), fork);
                tracer.observe(&Event { time, pid, tid: pid, kind });
                connection.reply(Ok(()))?;
            }
            AgentRequest::Take => {
                let mut rest = unsent.take().unwrap_or_else(|| tracer.take());
                let part = rest.split_off_first(MAX_EVENTS_PER_REPLY);
                unsent = Some(rest).filter(|it| !it.is_empty());
                connection.reply(Ok((part, unsent.is_some())))?;
            }
            AgentRequest::Function(number) => {
                let function = tracer.function(number).and_then(|it| {
                    // Methods are traced only from a program's start, and so never through the service.
                    let perftap_stacks::TracedCode::Function(it) = it else { return None };
                    Some((files.entry(it.file.key()).or_insert(it.file).key(), it.address, it.name))
                });
                connection.reply(Ok(function))?;
            }
            AgentRequest::File(key) => {
                let file = files.get(&key).context("no function has led to that file")?;
                connection.reply(Ok((file.location.path.as_os_str(), file.modified)))?;
                connection.send_bytes(file.image.as_ref().map_or(&[], |image| image.bytes()))?;
            }
            AgentRequest::Unmatched => connection.reply(Ok(tracer.unmatched()))?,
        }
    }
}
