//! `perftap vsperfcmd`: VSPerfCmd's command line, turned into the requests that every front end
//! makes.

mod admin;
mod rules;
mod start;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use perftap_capture::events::SamplingRate;
use perftap_session::control::{Peer, Reply, Request, Scope, Target};
use perftap_session::{Mode, RecordOptions};

use super::syntax::{CommandLine, Switch};
use super::vsperfclrenv::asks_for_allocations;
use crate::control::{detach, print_events, print_status, show_stopped};
use crate::record::{LaunchOptions, TargetOptions, add_targets};

const USAGE: &str = "\
VSPerfCmd /start:MODE /output:FILE [options]      begin a session: sample, concurrency or trace
    /user:NAME                                    let that user set marks, pause and resume
    /wincounter:PATH  /automark:MS                read a counter, every MS (500)
VSPerfCmd /attach:PID|NAME[,…] [event]            add running processes
VSPerfCmd /launch:PROGRAM [/args:\"…\"] [event]     start a program
    event: /timer[:CYCLES]  /pf[:N]  /sys[:N]  /counter:NAME[,N[,LABEL]]  /gc[:lifetime]
VSPerfCmd /globalon | /globaloff                  resume or pause collection
    /processon:PID  /processoff:PID  /threadon:TID  /threadoff:TID
VSPerfCmd /events:on|off,GROUP[,…]                log kernel events
VSPerfCmd /mark:ID[,TEXT]
VSPerfCmd /detach[:PID|NAME[,…]]
VSPerfCmd /status
VSPerfCmd /shutdown[:SECONDS]                     wait for the targets, then close the file
VSPerfCmd /querycounters
VSPerfCmd /admin:security,allow|deny,RIGHT,USER   RIGHT is SampleProfiling or FullAccess
VSPerfCmd /admin:security,list
VSPerfCmd /admin:service,start|stop|install|uninstall|autostart,on|off
";

const DEFAULT_CYCLES: u64 = 10_000_000;
const MIN_CYCLES: u64 = 50_000;

/// Runs the command, given the words after its name.
pub fn main(words: Vec<OsString>) -> Result<ExitCode> {
    let line = rules::parse(words)?;
    if line.switches.is_empty() || line.has("?") || line.has("help") {
        io::stdout().write_all(USAGE.as_bytes())?;
    } else if line.has("querycounters") {
        print_events(false)?;
    } else if let Some(switch) = line.get("admin") {
        admin::run(switch)?;
    } else if line.has("start") {
        let requests = SessionRequests::of(&line)?;
        start::start(&line, requests.options.clone(), |session| requests.send_to(session))?;
    } else {
        let requests = SessionRequests::of(&line)?;
        requests.send_to(&session(line.get("waitstart"))?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The syntax cannot name a session, so only the environment can choose among several.
fn session_name() -> Option<String> {
    std::env::var("PERFTAP_SESSION").ok()
}

/// With `/waitstart`, waits for a session that another command is starting.
fn session(wait: Option<&Switch>) -> Result<Peer> {
    let timeout = wait.map_or(Ok(Some(Duration::ZERO)), seconds)?;
    let began = std::time::Instant::now();
    loop {
        match Peer::find(session_name().as_deref()) {
            Err(_) if timeout.is_none_or(|timeout| began.elapsed() < timeout) => {
                std::thread::sleep(Duration::from_millis(50));
            }
            found => return found.context("Error VSP1306"),
        }
    }
}

/// An optional limit in seconds.
fn seconds(switch: &Switch) -> Result<Option<Duration>> {
    Ok(optional_number(switch)?.map(Duration::from_secs))
}

fn optional_number(switch: &Switch) -> Result<Option<u64>> {
    switch.value.as_ref().map(|_| switch.number()).transpose()
}

/// The requests that a command line makes of a running session. The whole line is parsed before any
/// is sent.
struct SessionRequests<'a> {
    line: &'a CommandLine,
    options: RecordOptions,
    /// These come before the targets join, so that `/attach … /globaloff` records nothing.
    before: Vec<Request>,
    launch: LaunchOptions,
    after: Vec<Request>,
}

impl<'a> SessionRequests<'a> {
    fn of(line: &'a CommandLine) -> Result<Self> {
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for switch in &line.switches {
            let on = switch.name.ends_with("on");
            let mut switch_each = |scope: fn(u32) -> Scope| {
                after.extend(
                    switch
                        .numbers()?
                        .into_iter()
                        .map(|id| Request::Switch { scope: scope(id), on }),
                );
                anyhow::Ok(())
            };
            match switch.name {
                "globalon" | "globaloff" => {
                    before.push(Request::Switch { scope: Scope::Global, on })
                }
                "processon" | "processoff" => switch_each(Scope::Process)?,
                "threadon" | "threadoff" => switch_each(Scope::Thread)?,
                "events" => before.extend(start::log_request(switch)?),
                "mark" => after.push(mark(switch)?),
                _ => {}
            }
        }
        Ok(Self { line, options: record_options(line)?, before, launch: launch(line)?, after })
    }

    /// `VSPerfCLREnv /samplegc` stands in for `/gc` in a sampling session that has no target yet.
    fn options_for(&self, session: &Peer, targets: &[Target]) -> Result<RecordOptions> {
        let pid = |it: &Target| if let Target::Process(pid) = *it { Some(pid) } else { None };
        let launcher = self.line.has("launch").then(std::process::id);
        if self.options == RecordOptions::default()
            && targets.iter().filter_map(pid).chain(launcher).any(asks_for_allocations)
            && let Reply::Status(status) = session.send(&Request::Status)?
            && status.mode == Mode::Sample
            && status.processes.is_empty()
        {
            return Ok(RecordOptions { mode: Some(Mode::Memory), ..RecordOptions::default() });
        }
        Ok(self.options.clone())
    }

    fn send_to(&self, session: &Peer) -> Result<()> {
        let send_all =
            |requests: &[Request]| requests.iter().try_for_each(|it| session.send(it).map(drop));
        let parts = |name| self.line.all(name).flat_map(Switch::parts).collect::<Vec<_>>();
        let attached: Vec<String> = parts("attach").into_iter().map(linux_name).collect();
        let targets = TargetOptions::default().with_processes(&attached)?;
        send_all(&self.before)?;
        add_targets(session, self.options_for(session, &targets)?, false, targets, &self.launch)?;
        send_all(&self.after)?;
        if self.line.has("detach") {
            detach(session, parts("detach").into_iter().map(linux_name).collect())?;
        }
        if self.line.has("status") {
            print_status(session, false)?;
        }
        self.line.get("shutdown").map_or(Ok(()), |switch| shut_down(session, seconds(switch)?))
    }
}

fn shut_down(session: &Peer, timeout: Option<Duration>) -> Result<()> {
    match session.send(&Request::StopWhenIdle { patience: timeout })? {
        reply @ Reply::Stopped(_) => show_stopped(reply),
        _ => bail!(
            "targets are still attached, so the session stays open; use /detach, or wait for them \
             with /shutdown"
        ),
    }
}

/// Scripts from Windows say `server.exe` for what is `server` here.
fn linux_name(name: String) -> String {
    let stem = name.rsplit_once('.').filter(|(_, extension)| extension.eq_ignore_ascii_case("exe"));
    let exists = || !perftap_proc::targets::matching(&name).is_empty();
    stem.filter(|_| !exists()).map_or(name.clone(), |(stem, _)| stem.into())
}

fn mark(switch: &Switch) -> Result<Request> {
    let value = switch.required()?.to_string_lossy();
    let (id, text) = value.split_once(',').unwrap_or((&value, ""));
    let id =
        id.trim().parse().ok().with_context(|| {
            format!("/mark takes a number first, as in /mark:1,load; not `{id}`")
        })?;
    let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    Ok(Request::Mark { id: Some(id), text: text.into() })
}

/// Without an event the session keeps the one that it has: the timer, unless `perftap start` chose.
fn record_options(line: &CommandLine) -> Result<RecordOptions> {
    let sampled = |event: &str, rate| RecordOptions {
        event: Some(event.into()),
        rate,
        ..RecordOptions::default()
    };
    let counted =
        |number: Option<u64>| number.map_or(SamplingRate::Default, SamplingRate::Interval);
    let Some(switch) = line.switches.iter().find(|it| rules::EVENTS.contains(&it.name)) else {
        return Ok(RecordOptions::default());
    };
    Ok(match switch.name {
        "timer" => {
            let cycles = optional_number(switch)?.unwrap_or(DEFAULT_CYCLES);
            ensure!(cycles >= MIN_CYCLES, "/timer takes at least {MIN_CYCLES} cycles");
            sampled("cpu", SamplingRate::Cycles(cycles))
        }
        "gc" => {
            // Lifetimes are recorded either way.
            for part in switch.parts().iter().filter(|part| !part.is_empty()) {
                switch.choice(part, &[("allocation", ()), ("lifetime", ())])?;
            }
            RecordOptions { mode: Some(Mode::Memory), ..RecordOptions::default() }
        }
        "pf" => sampled("page-faults", counted(optional_number(switch)?)),
        "sys" => sampled("syscalls", counted(optional_number(switch)?)),
        _ if rules::starts_trace(line) => {
            // A trace has no use for the reload value.
            let column = |switch| {
                counter(switch).map(|(name, _, label)| (name.clone(), label.unwrap_or(name)))
            };
            RecordOptions {
                counted: line.all("counter").map(column).collect::<Result<_>>()?,
                ..RecordOptions::default()
            }
        }
        _ => {
            let (name, reload, label) = counter(switch)?;
            RecordOptions { label, ..sampled(&name, counted(reload)) }
        }
    })
}

/// The name, the reload value and the label of a `/counter`.
fn counter(switch: &Switch) -> Result<(String, Option<u64>, Option<String>)> {
    switch.required()?;
    let mut parts = switch.parts().into_iter();
    let name = parts.next().unwrap_or_default();
    let reload = parts.next().filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
    let reload = reload.context("/counter takes NAME[,EVENTS PER SAMPLE[,LABEL]]")?;
    Ok((name, reload, parts.next().filter(|it| !it.is_empty())))
}

fn launch(line: &CommandLine) -> Result<LaunchOptions> {
    let Some(switch) = line.get("launch") else { return Ok(LaunchOptions::default()) };
    // Windows looks in the current folder first.
    let program = std::path::Path::new(switch.required()?);
    let program =
        if program.is_file() { std::path::Path::new(".").join(program) } else { program.into() };
    let arguments =
        line.get("args").and_then(|it| it.value.as_deref()).unwrap_or_default().to_string_lossy();
    let arguments = shlex::split(&arguments).context("/args has a quote that is not closed")?;
    let command =
        std::iter::once(program.into()).chain(arguments.into_iter().map(Into::into)).collect();
    Ok(LaunchOptions { command, ..LaunchOptions::default() })
}
