//! `perftap record`.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use perftap_session::{RecordOptions, Session};
use perftap_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

use super::config::PlanArgs;
use super::launch::Launch;
use super::progress::ProgressLine;
use super::show_result;
use crate::terminal::{print_error, say};

const EXAMPLES: &str = "Examples:
  perftap record -p redis-server -d 5s
  perftap record --all -d 10s
  perftap record -- g++ -O2 -c big.cpp";

/// The arguments of `record`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Record {
    #[command(flatten)]
    options: PlanArgs,
    /// For `view`, which shows the recording itself, and the program's output
    #[arg(long, hide = true)]
    no_summary: bool,
}

impl Record {
    /// Records, and returns the status of the launched program if there is one.
    pub fn run(self) -> Result<ExitCode> {
        let plan = self.options.plan()?;
        if !plan.has_targets() {
            let remedy = "give a command after --, a running program with -p PID|NAME, or --all";
            ensure!(self.options.save_config.is_some(), "nothing to record: {remedy}");
            return Ok(ExitCode::SUCCESS);
        }
        let mut targets = plan.targets.with_processes(&plan.processes)?;
        let launch = Launch::prepare(&plan.launch, &plan.collection.record_options())?;
        targets.splice(0..0, launch.as_ref().map(Launch::target));
        let (mut session, signals) = Session::new(plan.settings(&targets, false)?)?;
        session.push_warning().into_iter().for_each(say);

        session.attach(RecordOptions::default(), false, targets)?;
        let child = launch.as_ref().map(Launch::pid);
        launch.map(Launch::release).transpose()?;

        // Keep the temporary files until the program exits: it may outlive the recording, and a JVM
        // writes its perf map as it exits.
        let _temp_files = session.temp_files();
        let mut line = ProgressLine::new(child.is_some());
        let stopped = session.run(&signals, move |progress| line.show(progress));
        if child.is_some() {
            // The program's last output, or a ^C, may not have ended with a newline.
            say("");
        }
        let result = match self.no_summary {
            true => stopped.failure.map_or(Ok(()), |it| Err(anyhow!(it))),
            false => show_result(stopped),
        };
        let Some(child) = child else { return result.map(|()| ExitCode::SUCCESS) };
        let failed = result.inspect_err(print_error).is_err();
        let status = wait_for(child, &signals)?;
        Ok(ExitCode::from(if status == 0 { failed.into() } else { status }))
    }
}

/// Waits for the launched program, and returns its status as a shell would.
fn wait_for(child: u32, signals: &Signals) -> Result<u8> {
    let pid = Pid::from_raw(child as i32);
    let shell_status = |status: WaitStatus| {
        status.exit_status().or(status.terminating_signal().map(|it| 128 + it))
    };
    let mut has_waited = false;
    loop {
        // A signal from the terminal also went to the program, which decides how to handle it.
        let request = std::iter::from_fn(|| signals.interrupt()).find(|it| !it.from_terminal);
        if let Some((_, status)) =
            waitpid(pid, WaitOptions::NOHANG).context("cannot wait for the program")?
        {
            return Ok(shell_status(status).unwrap_or(1) as u8);
        }
        match request {
            Some(signal) if has_waited => {
                say(format!("The program (pid {child}) runs on."));
                return Ok(128 + signal.number as u8);
            }
            _ if has_waited => {}
            _ => say(format!("Waiting for the program (pid {child}) to end.")),
        }
        has_waited = true;
        // `EINTR` only shortens the wait.
        poll(&mut [PollFd::new(signals, PollFlags::IN)], None).ok();
    }
}
