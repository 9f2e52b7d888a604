//! A dry run: sets up recording as a session would, and keeps nothing.

use anyhow::Result;
use perftap_proc::files::Files;

use crate::RecordOptions;
use crate::collectors::Collectors;
use crate::observer::InjectionPoint;

/// The result of a dry run that this user was allowed to set up.
pub struct DryRun {
    /// The collector that a session would choose.
    pub collector: String,
    /// Whether time in the kernel would be in the samples.
    pub counts_kernel: bool,
    /// The limitations that a recording would report.
    pub notices: Vec<String>,
    /// For each process, whether the attach worked.
    pub attaches: Vec<Result<()>>,
}

/// Opens the collectors, then attaches to and detaches from each process in turn. In trace and
/// memory mode that patches them.
pub fn dry_run(options: &RecordOptions, pids: &[u32]) -> Result<DryRun> {
    let (mut collectors, mut mode) = Collectors::open(options, None, Default::default())?;
    let mut attach = |&pid: &u32| {
        collectors.attach(pid, &perftap_proc::paths::exe(pid))?;
        let patched = mode.inject(pid, InjectionPoint::Running(None));
        let restored = mode.remove_agent(pid);
        collectors.detach(pid);
        patched.and(restored)
    };
    let attaches = pids.iter().map(&mut attach).collect();
    let mut notices = collectors.event.notices.clone();
    notices.extend(collectors.poll(&mut Files::default(), None).notices);
    let setup = collectors.setup();
    Ok(DryRun { collector: setup.collector, counts_kernel: setup.kernel, notices, attaches })
}
