//! Tries a way of recording just as a session would, and keeps nothing.

use anyhow::Result;
use perftap_collect::files::Files;

use crate::How;
use crate::observer::Entry;
use crate::sources::Sources;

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
    let (mut sources, mut mode) = Sources::open(how, None, Default::default())?;
    let mut attach = |&pid: &u32| {
        sources.attach(pid, format!("/proc/{pid}/exe").as_ref())?;
        let patched = mode.enter(pid, Entry::Running(None, None));
        let restored = mode.withdraw(pid);
        sources.detach(pid);
        patched.and(restored)
    };
    let attaches = pids.iter().map(&mut attach).collect();
    let mut notices = sources.event.notices.clone();
    notices.extend(sources.poll(&mut Files::default(), None).notices);
    let setup = sources.setup();
    Ok(Trial { collector: setup.collector, counts_kernel: setup.kernel, notices, attaches })
}
