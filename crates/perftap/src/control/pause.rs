//! `perftap pause` and `perftap resume`.

use anyhow::{Result, ensure};
use perftap_proc as proc;
use perftap_proc::targets;
use perftap_session::control::{Peer, Request, Scope};

use super::SessionArg;
use super::status::status;

/// What to pause or resume. Without a process or a thread, it is the whole session.
#[derive(clap::Args)]
pub struct PauseArgs {
    /// Only these processes
    #[arg(short, long = "pid", value_name = "PID|NAME", value_delimiter = ',')]
    processes: Vec<String>,
    /// Only these threads
    #[arg(short, long = "tid", value_name = "TID|NAME", value_delimiter = ',')]
    threads: Vec<String>,
    #[command(flatten)]
    session: SessionArg,
}

impl PauseArgs {
    /// Pauses or resumes collection. Changes nothing unless every name resolves.
    pub fn set_enabled(self, on: bool) -> Result<()> {
        let session = self.session.find()?;
        // With `--tid`, `--pid` only narrows the search for thread names.
        let scopes: Vec<Scope> = match (self.processes.is_empty(), self.threads.is_empty()) {
            (true, true) => vec![Scope::Global],
            (_, true) => self.pids(&session)?.into_iter().map(Scope::Process).collect(),
            (_, false) => self.tids(&session)?.into_iter().map(Scope::Thread).collect(),
        };
        scopes
            .into_iter()
            .try_for_each(|scope| session.send(&Request::Switch { scope, on }).map(drop))
    }

    fn pids(&self, session: &Peer) -> Result<Vec<u32>> {
        ids(&self.processes, |name| {
            let (mut pids, attached) = (targets::matching(name), attached(session)?);
            pids.retain(|pid| attached.contains(pid));
            ensure!(
                !pids.is_empty(),
                "{name} is not attached; `perftap status` lists the processes that are"
            );
            Ok(pids)
        })
    }

    fn tids(&self, session: &Peer) -> Result<Vec<u32>> {
        ids(&self.threads, |name| {
            let pids =
                if self.processes.is_empty() { attached(session) } else { self.pids(session) }?;
            let threads_of = |pid| {
                let is_named = move |&tid: &u32| {
                    proc::thread_name(pid, tid).as_deref() == Some(name.as_bytes())
                };
                proc::tasks(pid).into_iter().filter(is_named)
            };
            let tids: Vec<u32> = pids.into_iter().flat_map(threads_of).collect();
            ensure!(
                !tids.is_empty(),
                "no attached process has a thread {name}; `ps -T -p PID` lists a process's threads"
            );
            Ok(tids)
        })
    }
}

/// Parses each word as an id, or else resolves it as a name with `named`.
fn ids(words: &[String], named: impl Fn(&str) -> Result<Vec<u32>>) -> Result<Vec<u32>> {
    let each =
        words.iter().map(|word| word.parse().map_or_else(|_| named(word), |id| Ok(vec![id])));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

fn attached(session: &Peer) -> Result<Vec<u32>> {
    Ok(status(session)?.processes.iter().map(|process| process.pid).collect())
}
