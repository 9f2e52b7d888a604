//! What a session is asked to do.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, bail};
use perftap_capture::events::SamplingRate;
use perftap_push::PushSettings;
use perftap_runtimes::RecordingKind;
use serde::{Deserialize, Serialize};

use crate::trigger::Trigger;

/// What is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub enum Mode {
    /// Stacks, sampled at intervals of an event.
    #[default]
    Sample,
    /// Each thread's on-CPU and off-CPU time, what it waited for, and its wake-ups.
    Concurrency,
    /// Every call of some functions.
    Trace,
    /// Allocations and frees.
    Memory,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 4] = [Self::Sample, Self::Concurrency, Self::Trace, Self::Memory];

    /// Its name on the command line and in the recording.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sample => "sample",
            Self::Concurrency => "concurrency",
            Self::Trace => "trace",
            Self::Memory => "memory",
        }
    }

    /// What a session in this mode counts as it goes.
    pub fn count_unit(self) -> &'static str {
        match self {
            Self::Sample | Self::Concurrency => "samples",
            Self::Trace => "calls",
            Self::Memory => "allocations",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            format!(
                "there is no mode {name:?}; this version has `sample`, `concurrency`, `trace` and \
                 `memory`"
            )
        })
    }
}

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Mode> for &'static str {
    fn from(mode: Mode) -> Self {
        mode.name()
    }
}

/// A kind of collector. The default is the best one available to this user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", rename_all = "lowercase")]
pub enum CollectorKind {
    /// eBPF programs in the kernel.
    Ebpf,
    /// Perf events on each thread.
    Perf,
    /// ptrace stops of running threads, where perf events are denied.
    Ptrace,
}

impl FromStr for CollectorKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "ebpf" => Ok(Self::Ebpf),
            "perf" => Ok(Self::Perf),
            "ptrace" => Ok(Self::Ptrace),
            _ => Err(format!("there is no collector {name:?}; choose `ebpf`, `perf` or `ptrace`")),
        }
    }
}

impl TryFrom<String> for CollectorKind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

/// What to record and how often. The options may change until a session's first target joins; unset
/// fields keep their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordOptions {
    /// The mode.
    pub mode: Option<Mode>,
    /// The event, by any name that `perftap events` lists.
    pub event: Option<String>,
    /// How often.
    pub rate: SamplingRate,
    /// The user's own name for the event.
    pub label: Option<String>,
    /// The functions to trace.
    pub functions: perftap_agent::trace::Selection,
    /// The events to count for each traced call, each with the name of its columns.
    pub counted: Vec<(String, String)>,
    /// Whether a target JVM may be sent the attach signal, so that it reports its method names or
    /// its heap.
    pub runtime_attach: bool,
    /// Whether the CPU is sampled beside the agent's calls or allocations.
    pub with_cpu: bool,
    /// Whether every process of the pid namespace is a target.
    pub all: bool,
    /// Whether the processes' arguments are recorded.
    pub command_lines: bool,
    /// Whether concurrency mode records every read and write, however often threads switch.
    pub all_io: bool,
    /// Whether it records every context switch. `all_io` implies that.
    pub all_switches: bool,
}

impl RecordOptions {
    /// These settings, with those that `changes` sets replaced.
    pub fn with(&self, changes: Self) -> Self {
        // An interval and a label belong to the event that they were given for.
        let enters_or_leaves_memory =
            changes.mode.is_some_and(|it| (it == Mode::Memory) != self.is_memory());
        let same_event = !enters_or_leaves_memory
            && changes.event.as_ref().is_none_or(|event| event == self.event_name());
        let kept = if same_event { self.clone() } else { Self::default() };
        Self {
            mode: changes.mode.or(self.mode),
            event: changes.event.or(kept.event),
            rate: if changes.rate == SamplingRate::Default { kept.rate } else { changes.rate },
            label: changes.label.or(kept.label),
            counted: if changes.counted.is_empty() {
                self.counted.clone()
            } else {
                changes.counted
            },
            runtime_attach: self.runtime_attach,
            with_cpu: self.with_cpu || changes.with_cpu,
            all: self.all || changes.all,
            command_lines: self.command_lines || changes.command_lines,
            all_io: self.all_io || changes.all_io,
            all_switches: self.all_switches || changes.all_switches,
            functions: if changes.functions == Default::default() {
                self.functions.clone()
            } else {
                changes.functions
            },
        }
    }

    pub(crate) fn is_trace(&self) -> bool {
        self.mode == Some(Mode::Trace)
    }

    pub(crate) fn is_memory(&self) -> bool {
        self.mode == Some(Mode::Memory)
    }

    /// Whether the targets get the agent.
    pub(crate) fn needs_agent(&self) -> bool {
        self.is_trace() || self.is_memory()
    }

    /// Whether a sampler runs. The agent's modes need only a collector that follows the targets.
    pub(crate) fn needs_sampler(&self) -> bool {
        self.with_cpu || !self.needs_agent()
    }

    /// Whether the sampler reports every process, so that none needs an attach. In concurrency mode
    /// each does, for the state of its threads.
    pub(crate) fn is_system_wide(&self) -> bool {
        self.all && self.mode.unwrap_or_default() == Mode::Sample
    }

    /// Whether the CPU is sampled, and the user has not said how often.
    pub(crate) fn has_default_cpu_rate(&self) -> bool {
        self.rate == SamplingRate::Default
            && ["cpu", "timer"].contains(&self.event_name())
            && self.needs_sampler()
    }

    /// How often the sampler fires. In memory mode an interval is that of allocations.
    pub(crate) fn sampling_rate(&self) -> SamplingRate {
        match self.rate {
            SamplingRate::Interval(_) if self.is_memory() => SamplingRate::Default,
            // One thread processes the samples of all CPUs.
            _ if self.all && self.has_default_cpu_rate() => match perftap_proc::online_cpus().len()
            {
                ..=8 => SamplingRate::Default,
                9..=16 => SamplingRate::Rate(499),
                17..=32 => SamplingRate::Rate(241),
                _ => SamplingRate::Rate(97),
            },
            rate => rate,
        }
    }

    /// What the targets' runtimes have to provide.
    pub fn recording_kind(&self) -> Option<RecordingKind> {
        match self.mode.unwrap_or_default() {
            Mode::Memory => Some(RecordingKind::Memory),
            Mode::Sample | Mode::Concurrency | Mode::Trace => {
                self.needs_sampler().then_some(RecordingKind::Stacks)
            }
        }
    }

    /// The bytes between samples that memory mode is asked for.
    pub(crate) fn heap_interval(&self) -> anyhow::Result<Option<u32>> {
        let bytes = match self.rate {
            SamplingRate::Default => return Ok(None),
            SamplingRate::Interval(bytes) => u32::try_from(bytes).ok(),
            _ if self.with_cpu => return Ok(None),
            _ => bail!("memory mode samples by bytes, not by time; use `--interval BYTES`"),
        };
        let bytes = bytes.filter(|it| (1..=perftap_agent::MAX_INTERVAL).contains(it));
        bytes.context("--interval is from 1 byte, for every allocation, to 1 GiB").map(Some)
    }

    pub(crate) fn event_name(&self) -> &str {
        self.event.as_deref().unwrap_or("cpu")
    }
}

/// How much a history keeps.
#[derive(Clone, Debug)]
pub struct HistorySettings {
    /// For how long.
    pub keep: Option<Duration>,
    /// In how many bytes.
    pub max_size: u64,
    /// The conditions whose surroundings are kept for longer.
    pub triggers: Vec<Trigger>,
    /// How much is kept around each firing.
    pub trigger_window: Duration,
}

impl HistorySettings {
    /// In nanoseconds. The time before a firing has to last until it has been copied.
    pub(crate) fn max_age(&self) -> u64 {
        let needed =
            if self.triggers.is_empty() { Duration::ZERO } else { self.trigger_window * 2 };
        self.keep.and_then(|it| it.max(needed).as_nanos().try_into().ok()).unwrap_or(u64::MAX)
    }
}

impl Settings {
    /// In nanoseconds. Each segment defines its stacks and names again, so long ones make a smaller
    /// history. But a reader and a trigger have to decode whole segments.
    pub(crate) fn segment_length(&self) -> Option<u64> {
        let is_sampling = self.options.mode.unwrap_or_default() == Mode::Sample;
        let longest = Duration::from_secs(if is_sampling { 600 } else { 60 });
        let of_history = self.history.as_ref().map(|it| {
            it.keep.map_or(longest, |keep| (keep / 10).clamp(Duration::from_secs(1), longest))
        });
        self.segment_length.or(of_history)?.as_nanos().try_into().ok()
    }
}

/// Everything that is fixed when a session starts.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What commands call the session; without one it takes a free name.
    pub name: Option<String>,
    /// How to sample.
    pub options: RecordOptions,
    /// The collector to use, and no other.
    pub collector: Option<CollectorKind>,
    /// The file to write, or the folder of a history. Without one it gets a new name from `title` and
    /// the time.
    pub output: Option<PathBuf>,
    /// What to keep of a history, if it writes one.
    pub history: Option<HistorySettings>,
    /// Where to push its profiles.
    pub push: Option<PushSettings>,
    /// Labels for all its processes.
    pub labels: Vec<(String, String)>,
    /// What is being recorded, in a word.
    pub title: String,
    /// Whether collection starts paused.
    pub paused: bool,
    /// How long to record after the first target has joined.
    pub duration: Option<Duration>,
    /// The size in bytes at which the session stops.
    pub max_size: u64,
    /// How long a segment is. Without this, one ends only when its tables are full.
    pub segment_length: Option<Duration>,
    /// The counters to read.
    pub counters: Vec<String>,
    /// How often.
    pub counter_interval: Duration,
    /// The tracepoints to log.
    pub log_events: Vec<String>,
    /// More folders to search for debug files.
    pub symbol_paths: Vec<PathBuf>,
    /// The uids of other users who may mark, pause and resume.
    pub allowed_users: Vec<u32>,
    /// Whether the session runs until it is stopped, rather than until its last target has gone.
    pub background: bool,
}
