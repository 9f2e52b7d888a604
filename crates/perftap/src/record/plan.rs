//! The options that say what to record and how.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use perftap_agent::trace::Selection;
use perftap_capture::events::SamplingRate;
use perftap_proc::targets::{self, Group};
use perftap_session::control::Target;
use perftap_session::{CollectorKind, Mode, RecordOptions, Settings};
use perftap_sys::users::{self, User};

use super::history::HistoryOptions;
use crate::labels;
use crate::push::PushArgs;
use crate::quantity::{Size, Time};

const DEFAULT_MAX_SIZE: u64 = 2 << 30;
const MIN_SIZE_LIMIT: u64 = 64 << 10;
const DEFAULT_COUNTER_INTERVAL: Duration = Duration::from_millis(500);
const MIN_COUNTER_INTERVAL: Duration = Duration::from_millis(10);

/// What to collect, and how often.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Collection")]
pub struct CollectionOptions {
    /// What to record: sample, concurrency, trace or memory [default: sample]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// What triggers a sample: cpu, page-faults, syscalls, a counter or a tracepoint; see `perftap
    /// events` [default: cpu]
    #[arg(short, long)]
    pub event: Option<String>,
    /// Samples per second of CPU time [default: 997; less for --all on over 8 CPUs; 19 for --keep]
    #[arg(short = 'F', long, value_name = "HZ", conflicts_with = "interval")]
    pub rate: Option<u64>,
    /// One sample in about N events (for the timer, nanoseconds; in memory mode, bytes, and 1 for
    /// all)
    #[arg(long, value_name = "N")]
    pub interval: Option<u64>,
    /// Trace these functions or modules, such as 'parse_*' or 'libz.so*' [default: the main
    /// program]
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Do not trace these
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// In trace mode, count this event for each function too, such as page-faults or syscalls
    #[arg(long, value_name = "EVENT")]
    pub count: Vec<String>,
    /// In trace and memory mode, sample the CPU too
    #[arg(long)]
    pub with_cpu: bool,
    /// Start paused, until `perftap resume`
    #[arg(long)]
    pub paused: bool,
    /// Attach to a JVM, for its heap in memory mode, or for a perf map if its frames cannot be
    /// read; this sends it one signal
    #[arg(long)]
    pub runtime_attach: bool,
    /// Record the arguments of each process, as the label `command`; they may hold secrets
    #[arg(long)]
    pub command_lines: bool,
    /// In concurrency mode, record every context switch even while threads switch very often
    #[arg(long)]
    pub all_switches: bool,
    /// The same, and every read and write too
    #[arg(long)]
    pub all_io: bool,
}

/// Targets other than a pid or a name.
#[derive(Args, Clone, Default)]
pub struct TargetOptions {
    /// Every process of the machine, or of perftap's pid namespace (needs root)
    #[arg(short, long)]
    pub all: bool,
    /// Every process of a container of Docker, Podman, containerd or CRI-O, across restarts
    #[arg(long = "container", value_name = "NAME|ID", value_delimiter = ',')]
    pub containers: Vec<String>,
    /// Every process of a systemd unit, across restarts
    #[arg(long = "unit", value_name = "NAME", value_delimiter = ',')]
    pub units: Vec<String>,
    /// Every process of a cgroup, such as a container's
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,
    /// The next program that starts under this name
    #[arg(long = "wait", value_name = "NAME")]
    pub awaited: Vec<String>,
}

/// A program to launch.
#[derive(Args, Clone, Default)]
pub struct LaunchOptions {
    /// Run the command as this user (needs root)
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
    /// Set the variables that make Java, Node and Python write perf maps, for versions that perftap
    /// cannot read; this can change how they run
    #[arg(long, overrides_with = "no_runtime_setup")]
    pub runtime_setup: bool,
    /// Leave the command's environment alone [default]
    #[arg(long, overrides_with = "runtime_setup")]
    pub no_runtime_setup: bool,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// Everything that a settings file can hold.
#[derive(Args, Clone, Default)]
pub struct Plan {
    /// Running processes to attach to
    #[arg(short = 'p', long = "pid", value_name = "PID|NAME")]
    #[arg(num_args = 1.., value_delimiter = ',')]
    pub processes: Vec<String>,
    #[command(flatten)]
    pub targets: TargetOptions,
    #[command(flatten)]
    pub launch: LaunchOptions,
    /// The file to write; an existing one is renamed with a number. With --keep, the folder of the
    /// history [default: named after the program and the time]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Give all processes this label, for `report --where` and `--by`, and for a push
    #[arg(long = "label", value_name = "KEY=VALUE")]
    pub labels: Vec<String>,
    /// Stop after this long, such as 10s
    #[arg(short, long, value_name = "TIME")]
    pub duration: Option<Time>,
    /// Stop before the file grows past this [default: 2GiB]
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<Size>,
    /// End each segment after this long, instead of when its tables are full
    #[arg(long, value_name = "TIME", env = "PERFTAP_SEGMENT_LENGTH", hide = true)]
    pub segment_length: Option<Time>,
    /// Also search this folder for binaries and debug files
    #[arg(long = "symbol-path", value_name = "DIR")]
    pub symbol_paths: Vec<PathBuf>,
    /// The session's name, for other commands to refer to
    #[arg(long, value_name = "NAME", env = "PERFTAP_SESSION")]
    pub session: Option<String>,
    /// Let these users set marks, pause and resume
    #[arg(long = "allow-user", value_name = "USER", value_delimiter = ',')]
    pub allowed_users: Vec<String>,
    #[command(flatten)]
    pub history: HistoryOptions,
    #[command(flatten)]
    pub push: PushArgs,
    #[command(flatten)]
    pub collection: CollectionOptions,
    /// Collect with `ebpf`, `perf` or `ptrace` [default: the best one available to this user]
    #[arg(long, value_name = "NAME", env = "PERFTAP_COLLECTOR")]
    pub collector: Option<CollectorKind>,
    /// Also read this counter, such as process-memory; see `perftap events`
    #[arg(long = "counter", value_name = "NAME")]
    pub counters: Vec<String>,
    /// How often to read the counters [default: 500ms]
    #[arg(long, value_name = "TIME")]
    pub counter_interval: Option<Time>,
    /// Also log these tracepoints, or groups: process, thread, image, disk, file, pagefault,
    /// network
    #[arg(long, value_name = "SPEC", value_delimiter = ',')]
    pub log_events: Vec<String>,
}

impl CollectionOptions {
    /// Converts the arguments into the options that a session takes.
    pub fn record_options(&self) -> RecordOptions {
        let rate = self.rate.map(SamplingRate::Rate).or(self.interval.map(SamplingRate::Interval));
        RecordOptions {
            mode: self.mode,
            event: self.event.clone(),
            rate: rate.unwrap_or_default(),
            label: None,
            counted: self.count.iter().map(|it| (it.clone(), it.clone())).collect(),
            runtime_attach: self.runtime_attach,
            with_cpu: self.with_cpu,
            all: false,
            command_lines: self.command_lines,
            all_io: self.all_io,
            all_switches: self.all_switches,
            functions: Selection {
                include: self.include.clone(),
                exclude: self.exclude.clone(),
                tiny: false,
            },
        }
    }
}

impl TargetOptions {
    /// Resolves the pids and names in `processes`, and appends these targets.
    pub fn with_processes(&self, processes: &[String]) -> Result<Vec<Target>> {
        let mut found = Vec::new();
        for process in processes {
            found.extend(targets::find(process)?.into_iter().map(Target::Process));
        }
        found.extend(self.all.then_some(Target::Group(Group::All)));
        let containers = self.containers.iter().cloned().map(Group::Container);
        let units = containers.chain(self.units.iter().cloned().map(Group::Unit));
        found.extend(
            units.chain(self.cgroups.iter().cloned().map(Group::Cgroup)).map(Target::Group),
        );
        for name in &self.awaited {
            let path = name.contains('/').then(|| std::path::absolute(name)).transpose()?;
            found
                .push(Target::Awaited(path.map_or(name.clone(), |it| it.to_string_lossy().into())));
        }
        Ok(found)
    }

    /// Whether none is given.
    pub fn is_empty(&self) -> bool {
        !self.all
            && self.containers.is_empty()
            && self.units.is_empty()
            && self.cgroups.is_empty()
            && self.awaited.is_empty()
    }
}

impl Plan {
    /// Whether it names anything to record.
    pub fn has_targets(&self) -> bool {
        !(self.processes.is_empty() && self.targets.is_empty() && self.launch.command.is_empty())
    }

    /// The settings of a session that is to record `targets`.
    pub fn settings(&self, targets: &[Target], background: bool) -> Result<Settings> {
        let max_size = self.max_size.as_ref().map_or(DEFAULT_MAX_SIZE, Size::bytes);
        ensure!(
            max_size >= MIN_SIZE_LIMIT,
            "--max-size is too small for a recording; give at least 64KiB"
        );
        let counter_interval =
            self.counter_interval.as_ref().map_or(DEFAULT_COUNTER_INTERVAL, Time::duration);
        ensure!(
            counter_interval >= MIN_COUNTER_INTERVAL,
            "--counter-interval must be at least 10ms"
        );
        let uid = |name: &String| user(name).map(|user| user.uid);
        let history = self.history.settings()?;
        if history.is_some() {
            ensure!(self.output.is_some(), "a history needs a folder; name one with -o");
            ensure!(self.max_size.is_none(), "a history has no --max-size; --keep-size bounds it");
        }
        Ok(Settings {
            history,
            push: self.push.settings()?,
            labels: labels::parse(&self.labels)?,
            name: self.session.clone(),
            options: RecordOptions {
                all: targets.iter().any(Target::is_all),
                ..self.collection.record_options()
            },
            collector: self.collector,
            output: self.output.clone(),
            title: targets
                .first()
                .and_then(title)
                .or(self.session.clone())
                .unwrap_or("session".into()),
            paused: self.collection.paused,
            duration: self.duration.as_ref().map(Time::duration),
            max_size,
            segment_length: self.segment_length.as_ref().map(Time::duration),
            counters: self.counters.clone(),
            counter_interval,
            log_events: self.log_events.clone(),
            symbol_paths: symbol_folders(&self.symbol_paths)?,
            allowed_users: self.allowed_users.iter().map(uid).collect::<Result<_>>()?,
            background,
        })
    }
}

/// The folders of `--symbol-path`, which must exist, as absolute paths.
pub fn symbol_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let absolute = |path: &PathBuf| {
        path.canonicalize().with_context(|| format!("--symbol-path {}", path.display()))
    };
    paths.iter().map(absolute).collect()
}

/// The user with this name or uid.
pub fn user(name: &str) -> Result<User> {
    let found = users::by_name(name).or_else(|| users::by_uid(name.parse().ok()?));
    found.with_context(|| format!("there is no user {name}; `getent passwd` lists the users"))
}

fn title(target: &Target) -> Option<String> {
    let base_name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    match target {
        Target::Process(pid) => {
            Some(String::from_utf8_lossy(&perftap_proc::stat(*pid)?.name).into())
        }
        Target::Launching { program, .. } => base_name(Path::new(program)),
        Target::Group(Group::Cgroup(path)) => base_name(path),
        Target::Group(Group::All) => Some("all".into()),
        Target::Group(Group::Unit(name) | Group::Container(name)) | Target::Awaited(name) => {
            base_name(Path::new(name))
        }
    }
}
