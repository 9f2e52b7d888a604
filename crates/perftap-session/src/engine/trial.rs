//! Tries a way of recording just as a session would, and keeps nothing.

use anyhow::Result;
use perftap_collect::files::Files;

use super::sources::Sources;
use crate::How;

/// A way of recording that this account has been let to set up.
pub struct Trial {
    /// The collector that a session would choose.
    pub collector: String,
    /// Whether time in the kernel would be in the samples.
    pub counts_kernel: bool,
    /// The limits that a recording would tell of.
    pub notices: Vec<String>,
    /// For each process, whether the attach worked.
    pub attaches: Vec<Result<()>>,
}

/// Opens the collectors, attaches to each of the processes in turn, and lets it go again.
/// In trace and memory mode that patches them.
pub fn try_out(how: &How, pids: &[u32]) -> Result<Trial> {
    let mut sources = Sources::open(how, None)?;
    let mut attach = |&pid: &u32| {
        sources.attach(pid, format!("/proc/{pid}/exe").as_ref())?;
        let patched = sources.tracing.as_ref().map_or(Ok(()), |it| it.tracer.attach(pid, None));
        sources.detach(pid);
        patched
    };
    let attaches = pids.iter().map(&mut attach).collect();
    let mut notices = sources.event.notices.clone();
    notices.extend(sources.poll(&mut Files::default(), None).notices);
    let setup = sources.setup();
    Ok(Trial { collector: setup.collector, counts_kernel: setup.kernel, notices, attaches })
}
