//! Starts and stops the service: through systemd if the unit is installed, else as a daemon.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perftap_proc as proc;
use perftap_service::policy::{Policy, UserIdentity};
use perftap_service::server::{self, Server};
use perftap_sys::spawn;
use rustix::process::{Pid, Signal, kill_process};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::{require_root, unit};
use crate::terminal::say;

const LOG: &str = "/var/log/perftap.log";

pub(super) fn start() -> Result<()> {
    require_root()?;
    if let Some(pid) = server::running() {
        say(format!("The service runs already, as pid {pid}."));
        return Ok(());
    }
    let log = if unit::is_managed() {
        unit::systemctl("start")?;
        "`journalctl -u perftap`"
    } else {
        let mut failure = String::new();
        spawn::daemon(serve)?.read_to_string(&mut failure)?;
        ensure!(failure.is_empty(), failure);
        LOG
    };
    let pid = wait_for(server::running)
        .with_context(|| format!("the service did not start; see {log}"))?;
    say(format!("Started the service, as pid {pid}. Its log is in {log}."));
    Ok(())
}

fn serve(mut parent_pipe: PipeWriter) -> i32 {
    let detach = || {
        let server = Server::bind()?;
        let log = File::options().append(true).create(true).mode(0o600).open(LOG);
        let (log, dev_null) =
            (log.with_context(|| format!("cannot open {LOG}"))?, File::open("/dev/null")?);
        dup2_stdin(&dev_null).and(dup2_stdout(&log)).and(dup2_stderr(&log))?;
        std::env::set_current_dir("/")?;
        anyhow::Ok(server)
    };
    let server = detach().inspect_err(|error| drop(write!(parent_pipe, "{error:#}")));
    drop(parent_pipe);
    server.map(Server::run).is_err().into()
}

pub(super) fn stop() -> Result<()> {
    require_root()?;
    let was_running = server::running().is_some();
    if unit::is_managed() {
        unit::systemctl("stop")?;
    }
    if let Some(pid) = server::running() {
        let children = proc::children(pid);
        kill_process(Pid::from_raw(pid as i32).context("its pid is unknown")?, Signal::TERM)?;
        let is_gone = |pid: &u32| proc::stat(*pid).is_none_or(|it| it.has_exited());
        wait_for(|| children.iter().chain([&pid]).all(is_gone).then_some(())).with_context(
            || format!("the service (pid {pid}) does not end; look at it with `ps`"),
        )?;
    }
    say(if was_running { "Stopped the service." } else { "The service was not running." });
    Ok(())
}

pub(super) fn status() -> Result<ExitCode> {
    let (mut out, running, policy, account) =
        (io::stdout(), server::running(), Policy::read(), UserIdentity::own());
    match running {
        Some(pid) => writeln!(out, "Service:  running, as pid {pid}")?,
        None => writeln!(out, "Service:  not running")?,
    }
    writeln!(out, "Unit:     {}", unit::installed().unwrap_or("not installed"))?;
    let rights = policy.rights(&account);
    match &rights.invalid_reason {
        Some(fault) => writeln!(out, "Policy:   nothing is granted, since {fault}")?,
        None => writeln!(out, "Policy:   {} rules", policy.rules.len())?,
    }
    writeln!(out, "Account:  {}: {}", account.name, rights.describe(&account))?;
    // As `systemctl status` does.
    Ok(ExitCode::from(if running.is_some() { 0 } else { 3 }))
}

fn wait_for<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match poll() {
            None if began.elapsed() < Duration::from_secs(10) => {
                std::thread::sleep(Duration::from_millis(10))
            }
            found => return found,
        }
    }
}
