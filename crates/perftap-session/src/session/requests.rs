//! Carries out the requests that concern only the pipeline.

use anyhow::{Result, bail, ensure};
use perftap_capture::api::Scope;
use perftap_format::Mark;

use crate::control::ProcessStatus;
use crate::enable_state::Change;
use crate::observer::Context;
use crate::pipeline::Pipeline;
use crate::settings::RecordOptions;

const MAX_MARK_LENGTH: usize = 4096;

/// Changes what is recorded, unless it is too late for that. `has_watches` says whether targets are
/// expected.
pub(super) fn reconfigure(
    options: RecordOptions,
    has_watches: bool,
    pipeline: &mut Pipeline,
) -> Result<()> {
    let Pipeline { context, collectors, .. } = pipeline;
    if context.began.is_some() || !context.targets.is_empty() || has_watches {
        ensure!(
            !options.needs_agent() && !collectors.options.needs_agent(),
            "a session's mode, interval and patterns are fixed once a target has joined; \
             start another session"
        );
        bail!(
            "this session is in {} mode and samples {} at an interval of {}, which is fixed \
             once a target has joined; start another session to sample differently",
            collectors.options.mode.unwrap_or_default().name(),
            collectors.event.name,
            collectors.event.interval
        );
    }
    pipeline.reconfigure(options)
}

/// Starts or stops collection at one level.
pub(super) fn set_enabled(scope: Scope, on: bool, pipeline: &mut Pipeline) -> Result<()> {
    pipeline.advance();
    match (scope, pipeline.context.target_of(scope)) {
        (Scope::Process(pid), None) => {
            bail!("pid {pid} is not attached; `perftap status` lists the processes that are")
        }
        (Scope::Thread(tid), None) => {
            bail!(
                "no attached process has a thread {tid}; `ps -T -p PID` lists a process's threads"
            )
        }
        _ => {}
    }
    if !on {
        pipeline.collectors.disable_before_reconciling(&|pid, tid| {
            let is_stopping =
                [Scope::Global, Scope::Process(pid), Scope::Thread(tid)].contains(&scope);
            pipeline.context.enable_state.is_on(pid, tid) && !is_stopping
        });
    }
    pipeline.reconcile(!on && scope == Scope::Global);
    let (change, context) = (if on { Change::Start } else { Change::Stop }, &mut pipeline.context);
    let mut paused = context.pids();
    paused.retain(|&pid| !context.enable_state.is_process_on(pid));
    pipeline.observers.change_enable_state(scope, change, context.now, context);
    pipeline.apply_enable_state();
    // Enabling can take long enough to show as a gap in the samples.
    paused.into_iter().for_each(|pid| pipeline.reconciler.accounting.skip_to_now(pid));
    pipeline.api.publish(&pipeline.context.enable_state);
    Ok(())
}

pub(super) fn mark(id: Option<i64>, text: String, pipeline: &mut Pipeline) -> Result<()> {
    ensure!(
        text.len() <= MAX_MARK_LENGTH,
        "a mark's text may have {MAX_MARK_LENGTH} bytes at most; shorten it"
    );
    // Reports are split at marks, so no gap should span one.
    pipeline.reconcile(false);
    let Context { recorder, now, .. } = &mut pipeline.context;
    let time = recorder.relative(*now);
    recorder.writer().add(Mark { time, id, text, thread: None });
    Ok(())
}

/// Starts or stops logging tracepoints.
pub(super) fn log(specs: &[String], on: bool, pipeline: &mut Pipeline) -> Result<()> {
    pipeline.reconcile(false);
    pipeline.collectors.log(specs, on, &pipeline.context.pids())?;
    pipeline.apply_enable_state();
    Ok(())
}

/// The state of each target, in order of pid.
pub(super) fn process_statuses(context: &Context) -> Vec<ProcessStatus> {
    let status = |pid: u32| {
        let level = context.enable_state.level(Scope::Process(pid));
        let mut paused_threads = context.recorder.tids(pid);
        let (name, threads) = (context.named(pid).name, paused_threads.len());
        paused_threads.retain(|&tid| !context.enable_state.level(Scope::Thread(tid)).is_on());
        paused_threads.sort_unstable();
        ProcessStatus { pid, name, threads, paused: !level.is_on(), level, paused_threads }
    };
    let mut statuses: Vec<_> = context.pids().into_iter().map(status).collect();
    statuses.sort_by_key(|status| status.pid);
    statuses
}
