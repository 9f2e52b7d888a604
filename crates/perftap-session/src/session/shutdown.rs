//! Ends a recording: detaches from the targets, and writes the last records.

use perftap_format::{Coverage, End};
use perftap_proc as proc;
use perftap_sys::signals::Signals;
use rustix::process::{Pid, Signal, kill_process};

use super::shutdown_state::ShutdownState;
use crate::control::Stopped;
use crate::modes::Sampling;
use crate::pipeline::Pipeline;
use crate::recording::Recording;
use crate::targets::Targets;

/// With `keeps_empty_file`, the file is reported even if no target ever joined.
pub(super) fn finish(
    mut pipeline: Pipeline,
    targets: Targets,
    recording: &mut Recording,
    ending: ShutdownState,
    keeps_empty_file: bool,
    signals: &Signals,
) -> Stopped {
    pipeline.collectors.disable_before_reconciling(&|_, _| false);
    pipeline.reconcile(true);
    pipeline.collectors.set_enabled(&|_, _| false);
    let Pipeline { observers, context, .. } = &mut pipeline;
    recording.commit_if_begun(context);
    observers.all().for_each(|it| it.closing(context));
    let is_whole_run = targets.is_whole_run && !context.targets.values().any(|it| it.is_explicit);
    context.recorder.writer().add(Coverage { is_whole_run });
    let to_terminate = ending.terminated.map(|it| it.list(&pipeline)).unwrap_or_default();
    pipeline.context.pids().into_iter().for_each(|pid| pipeline.remove_target(pid));
    let time = pipeline.context.recorder.relative(pipeline.context.now);
    pipeline.context.recorder.writer().add(End { time, cut_short: ending.cut_short });

    let (mut failure, mut terminated) =
        (ending.failure.or(pipeline.take_detach_failure()), Vec::new());
    for (process, start_time) in to_terminate {
        match terminate(process.pid, start_time) {
            Ok(()) => terminated.push(process),
            Err(error) => failure = Some(format!("cannot send SIGTERM to {process}: {error}")),
        }
    }
    // Symbolizing the last frames may take long, and neither the agent's threads nor programs that
    // ask to join need to wait for it.
    pipeline.collectors.close();
    pipeline.observers.mode = Box::new(Sampling);
    drop(targets);
    if let Err(error) = recording.write_last_names(&mut pipeline.context, signals) {
        let path = recording.output.path().display();
        failure = Some(format!(
            "cannot write {path}: {error}; it holds what came before. Make room, or choose \
             another file with -o"
        ));
    }
    recording.complete_trigger_file(pipeline.context.now);
    // Signals often come in pairs, and only a later one is meant for the push.
    std::iter::from_fn(|| signals.interrupt()).for_each(drop);
    let is_cancelled = || signals.interrupt().is_some();
    let mut warning =
        recording.pusher.take().and_then(|it| it.finish(recording.output.path(), is_cancelled));
    if !recording.output.path().is_dir() {
        failure = failure.or_else(|| warning.take());
    }
    let is_kept = pipeline.context.began.is_some() || keeps_empty_file;
    let file = is_kept.then(|| recording.output.path().into());
    Stopped {
        file,
        set_aside: recording.output.set_aside().map(Into::into),
        terminated,
        failure,
        warning,
    }
}

fn terminate(pid: u32, start_time: u64) -> std::io::Result<()> {
    let is_same = proc::stat(pid).is_some_and(|stat| [0, stat.start_time].contains(&start_time));
    match Pid::from_raw(pid as i32).filter(|_| is_same) {
        Some(pid) => Ok(kill_process(pid, Signal::TERM)?),
        None => Ok(()),
    }
}
