//! The events that can trigger samples, and the tracepoints that can be logged.

mod catalogue;
pub(crate) mod dither;
mod fields;
mod interval;
mod logged;
mod machine;
mod pmu;
mod portable;
#[cfg(test)]
mod tests;
mod tracefs;

pub use logged::{LoggedTracepoint, logged, logged_after};
use machine::Machine;
use serde::{Deserialize, Serialize};

/// How often to sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SamplingRate {
    /// The event's default.
    #[default]
    Default,
    /// Samples per second of CPU time; only for the CPU.
    Rate(u64),
    /// One sample in this many events; nanoseconds for the timer.
    Interval(u64),
    /// One sample in this many cycles, converted to time for the timer; only for the CPU.
    Cycles(u64),
}

/// What kind of thing triggers a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// CPU time, by the kernel's timer.
    Timer,
    /// CPU time, by the processor's cycle counter.
    Cycles,
    /// Page faults.
    PageFaults,
    /// System calls: the tracepoint `raw_syscalls:sys_enter`.
    Syscalls,
    /// Another counter of the processor or the kernel.
    Counter,
    /// Another tracepoint.
    Tracepoint,
}

/// What to pass to `perf_event_open`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The attribute's `type`.
    pub kind: u32,
    /// Its `config`, `config1` and `config2`.
    pub config: [u64; 3],
    /// The CPUs that have this source; `None` for all.
    pub cpus: Option<Vec<u32>>,
}

impl Source {
    /// Whether the processor counts it.
    pub fn is_hardware(&self) -> bool {
        use perftap_sys::perf::abi;
        ![abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT].contains(&self.kind)
    }
}

/// An event that this user can sample on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SamplingEvent {
    /// The resolved name: `timer` or `cycles`, never `cpu`.
    pub name: String,
    /// Its kind.
    pub trigger: Trigger,
    /// One source, or one for each type of core.
    pub sources: Vec<Source>,
    /// The actual sample period; nanoseconds for the timer.
    pub interval: u64,
    /// The CPU's clock rate.
    pub nominal_hz: u64,
    /// Whether this user may sample in the kernel.
    pub kernel: bool,
    /// Messages about how the result differs from the request, in whole sentences.
    pub notices: Vec<String>,
}

impl SamplingEvent {
    /// Whether it samples the CPU at 50 Hz or less, as a recording that is always on does.
    pub fn has_low_rate(&self) -> bool {
        self.sample_time() >= Some(20_000_000)
    }

    /// Whether its samples measure CPU time.
    pub fn is_cpu(&self) -> bool {
        self.sample_time().is_some()
    }

    /// About how much CPU time lies between two samples, if that is what they measure.
    pub fn sample_time(&self) -> Option<u64> {
        match self.trigger {
            Trigger::Timer => Some(self.interval),
            Trigger::Cycles => Some((self.interval as f64 * 1e9 / self.nominal_hz as f64) as u64),
            _ => None,
        }
    }
}

/// A row of `perftap events`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventInfo {
    /// What to pass to `--event`.
    pub name: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// Its kind.
    pub kind: Trigger,
    /// What it counts.
    pub description: String,
    /// The default sample period; nanoseconds for the timer.
    pub default_interval: u64,
    /// Whether this user can sample it on this machine.
    pub works: bool,
    /// If not, the cause and the remedy.
    pub why_not: Option<String>,
}

/// Looks up an event by name, checks that it opens, and chooses its sample period.
pub fn resolve(name: &str, rate_setting: SamplingRate) -> anyhow::Result<SamplingEvent> {
    catalogue::resolve(&Machine::this(), name, rate_setting)
}

/// Looks up an event to count for each traced call. Those of the kernel are all counted, and those
/// of the processor, which come too fast for that, at their default interval.
pub fn resolve_counted(name: &str) -> anyhow::Result<SamplingEvent> {
    let event = resolve(name, SamplingRate::Default)?;
    anyhow::ensure!(
        event.trigger != Trigger::Timer,
        "a trace has each function's CPU time anyway; count another event than {name}"
    );
    let is_hardware = event.sources.iter().any(Source::is_hardware);
    Ok(if is_hardware { event } else { SamplingEvent { interval: 1, ..event } })
}

/// The timer event for a collector that does its own timing; `None` if `name` is another event.
pub(crate) fn software_timer(
    name: &str,
    rate_setting: SamplingRate,
) -> Option<anyhow::Result<SamplingEvent>> {
    let event = portable::find(name.trim()).filter(|it| it.trigger == Trigger::Timer)?;
    let machine = Machine { max_sample_rate: u32::MAX.into(), ..Machine::this() };
    Some(interval::choose_interval(&machine, event.trigger, 0, rate_setting).map(
        |(interval, _)| SamplingEvent {
            name: portable::TIMER.names[0].into(),
            trigger: event.trigger,
            sources: Vec::new(),
            interval,
            nominal_hz: machine.nominal_hz,
            kernel: true,
            notices: Vec::new(),
        },
    ))
}

/// The portable events, then this processor's own counters. `works` is about perf events only.
pub fn list() -> Vec<EventInfo> {
    catalogue::list(&Machine::this())
}

/// The call's number in the raw data (without its length) of a `raw_syscalls:sys_enter` sample.
pub(crate) fn syscall_number(raw: &[u8]) -> Option<i64> {
    const COMMON_FIELDS: usize = 8;
    raw.get(COMMON_FIELDS..)?.first_chunk().copied().map(i64::from_ne_bytes)
}

/// The names of the events that mean the same on every processor.
pub fn portable_names() -> impl Iterator<Item = &'static str> {
    portable::ALL.iter().map(|event| event.names[0])
}

/// Whether this user can look tracepoints up.
pub fn may_read_tracefs() -> bool {
    tracefs::Tracefs::open().is_ok()
}
