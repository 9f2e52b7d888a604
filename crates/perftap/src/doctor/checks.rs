//! Tries each mode and event.

use anyhow::{Error, Result};
use perftap_agent::trace::Selection;
use perftap_capture::denial::SEE_DOCTOR;
use perftap_capture::{ebpf, events};
use perftap_service::policy::Level;
use perftap_session::{DryRun, Mode, RecordOptions, dry_run};
use serde::Serialize;

use super::privileges::Privileges;
use super::test_processes::TestProcesses;

/// One tracepoint is tried on behalf of all.
const TRACEPOINT: &str = "sched:sched_switch";

/// What this user can do with one mode and event.
#[derive(Serialize)]
pub struct Check {
    pub mode: Mode,
    /// Set only in sample mode.
    pub event: Option<String>,
    pub collector: Option<String>,
    /// What would be missing from a recording, and how to fix that.
    pub limits: Vec<String>,
    pub launch: CheckResult,
    pub attach_own: CheckResult,
    pub attach_others: CheckResult,
}

#[derive(Clone, Serialize)]
pub struct CheckResult {
    pub works: bool,
    /// The cause and the remedy.
    pub why_not: Option<String>,
}

impl CheckResult {
    fn new(why_not: Option<String>) -> Self {
        Self { works: why_not.is_none(), why_not }
    }

    fn of(result: Result<()>) -> Self {
        Self::new(result.err().as_ref().map(reason))
    }
}

pub fn run_all(privileges: &Privileges, test_processes: &TestProcesses) -> Vec<Check> {
    // CPU-specific counters behave like the portable ones, and `perftap events` lists them.
    let portable = events::portable_names().chain([TRACEPOINT]);
    let sampling = portable.map(|event| (Mode::Sample, Some(event.to_owned())));
    let others = Mode::ALL.into_iter().filter(|&it| it != Mode::Sample).map(|it| (it, None));
    sampling
        .chain(others)
        .map(|(mode, event)| check(mode, event, privileges, test_processes))
        .collect()
}

fn check(
    mode: Mode,
    event: Option<String>,
    privileges: &Privileges,
    test_processes: &TestProcesses,
) -> Check {
    let mut options =
        RecordOptions { mode: Some(mode), event: event.clone(), ..RecordOptions::default() };
    if mode == Mode::Trace {
        options.functions = Selection { exclude: vec!["*".into()], ..Selection::default() };
    }
    let (collector, limits, [launch, attach_own]) =
        match dry_run(&options, &[test_processes.child.pid(), test_processes.unrelated]) {
            Ok(trial) => {
                let (collector, limits) = (trial.collector.clone(), limits(&trial));
                let mut results = trial.attaches.into_iter().map(CheckResult::of);
                let results = [(); 2].map(|()| results.next().unwrap_or(CheckResult::new(None)));
                (Some(collector), limits, results)
            }
            Err(error) => {
                (None, Vec::new(), [(); 2].map(|()| CheckResult::new(Some(reason(&error)))))
            }
        };
    let is_cpu = event.as_deref().is_some_and(|it| ["cpu", "timer", "cycles"].contains(&it));
    let attach_others = match &collector {
        Some(collector) if launch.works => {
            check_other_users(collector, mode == Mode::Sample && is_cpu, privileges)
        }
        _ => launch.clone(),
    };
    Check { mode, event, collector, limits, launch, attach_own, attach_others }
}

fn limits(trial: &DryRun) -> Vec<String> {
    let mut limits: Vec<String> = trial.notices.iter().map(|it| generalize(it)).collect();
    if trial.collector == "perf" && !trial.counts_kernel {
        limits.push(
            "The kernel's part is not sampled; that needs CAP_PERFMON, or \
             `sudo sysctl kernel.perf_event_paranoid=1`."
                .into(),
        );
    }
    if trial.collector == "perf" && !ebpf::is_allowed() {
        limits.push(
            "Threads shorter than a period and stacks over 64 KiB need eBPF, which needs CAP_BPF \
             and CAP_PERFMON."
                .into(),
        );
    }
    limits
}

/// Whether other users' processes can be attached to. This is derived from the privileges, since
/// trying it would touch a process that is not ours.
fn check_other_users(collector: &str, samples_cpu: bool, privileges: &Privileges) -> CheckResult {
    let level = if samples_cpu { Level::Sample } else { Level::Full };
    if privileges.service_rights.covers_other_users(privileges.uid, level) {
        return CheckResult::new(None);
    }
    let opens_memory = ["ptrace", "agent"].contains(&collector);
    let needed =
        ["CAP_SYS_PTRACE", "CAP_DAC_OVERRIDE"].into_iter().take(1 + usize::from(opens_memory));
    let missing: Vec<&str> = needed.filter(|it| !privileges.has(it)).collect();
    let root = if privileges.uid == 0 { "" } else { "root, or " };
    let why_not = format!(
        "Another user's process needs {root}{}, or a reach in the policy of `perftap service`.",
        missing.join(" and ")
    );
    CheckResult::new((!missing.is_empty()).then_some(why_not))
}

/// The error's text without the event's name, so that events which fail alike share one footnote.
fn reason(error: &Error) -> String {
    let text = format!("{error:#}");
    let text = text
        .strip_prefix("cannot sample on `")
        .and_then(|it| it.split_once("`: "))
        .map_or(&*text, |it| it.1);
    generalize(text)
}

fn generalize(text: &str) -> String {
    text.replace(SEE_DOCTOR, "").replace("This was recorded with", "It records with")
}
