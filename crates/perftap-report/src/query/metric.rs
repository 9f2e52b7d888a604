//! The metrics, and which of them a recording has.

use anyhow::{Result, bail};
use perftap_format::{EventUnit, Weight};

use crate::display::units::Unit;
use crate::model::{Profile, ThreadActivity};

/// What the costs in a view measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// CPU time.
    Cpu,
    /// The estimated count of the sampled event.
    Events,
    /// Like `Events`, for an imported event measured in bytes, as in a pprof heap profile.
    EventBytes,
    /// Like `Events`, for an imported event measured in time, such as a pprof mutex profile's
    /// delay.
    EventTime,
    /// The raw count of samples.
    Samples,
    /// Off-CPU time, excluding time spent waiting for a CPU.
    Blocked,
    /// Time in waits for other threads and processes.
    Synchronization,
    /// Time in waits for files, pipes and sockets.
    Io,
    /// Time asleep.
    Sleep,
    /// Time in waits for memory.
    Paging,
    /// Time in waits for a CPU.
    Preempted,
    /// The threads' wall-clock time while collection was enabled.
    Wall,
    /// The time that goroutines were parked, from samples.
    Goroutines,
    /// Time in traced calls, minus the probe overhead.
    Elapsed,
    /// The on-CPU part of the elapsed time.
    Application,
    /// The count of traced calls.
    Calls,
    /// The bytes that were allocated.
    Bytes,
    /// The count of allocations.
    Allocations,
    /// The bytes that are still alive at the end.
    LiveBytes,
    /// The live bytes at the heap's peak.
    PeakBytes,
    /// The count of thrown exceptions.
    Exceptions,
}

impl Metric {
    /// One metric for each name that `--metric` takes, in any mode.
    #[rustfmt::skip]
    pub const ALL: [Self; 20] = {
        use Metric::*;
        [
            Cpu, Events, EventTime, Samples,
            Blocked, Synchronization, Io, Sleep, Paging, Preempted, Wall, Goroutines,
            Elapsed, Application, Calls,
            Bytes, Allocations, LiveBytes, PeakBytes,
            Exceptions,
        ]
    };

    /// The metrics that a profile has, the default first.
    pub fn available(profile: &Profile) -> Vec<Self> {
        use Metric::*;
        let holds = profile.holds;
        let groups: [(bool, &[Self]); 7] = [
            (holds.waits, &[Blocked, Cpu, Synchronization, Io, Sleep, Paging, Preempted, Wall]),
            (!profile.schedule.goroutines.waits.is_empty(), &[Goroutines]),
            (holds.calls, &[Elapsed, Application, Calls]),
            (holds.heap, &[Bytes, Allocations, LiveBytes, PeakBytes]),
            (holds.samples && !holds.waits, &[Self::sampled(profile)]),
            (holds.samples, &[Samples]),
            (holds.exceptions, &[Exceptions]),
        ];
        groups.iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect()
    }

    /// What the weights of a profile's samples measure.
    pub(crate) fn sampled(profile: &Profile) -> Self {
        match profile.setup.as_ref().map(|setup| setup.weight) {
            Some(Weight::Events) => match profile.event_unit {
                None => Self::Events,
                Some(EventUnit::Bytes) => Self::EventBytes,
                Some(EventUnit::Nanoseconds) => Self::EventTime,
            },
            Some(Weight::CpuTime) | None => Self::Cpu,
        }
    }

    /// Whether it comes from samples alone.
    pub fn is_sampled(self) -> bool {
        matches!(self, Self::Cpu | Self::Samples | Self::Goroutines) || self.is_of_event()
    }

    /// Whether it is the weight or the number of the samples of an event.
    pub(super) fn is_of_samples(self) -> bool {
        self.is_sampled() && self != Self::Goroutines
    }

    /// Whether it comes from intervals, which are timed, and not from samples alone.
    pub fn is_timed(self) -> bool {
        !self.is_sampled() && !self.is_traced() && !self.is_of_heap() && self != Self::Exceptions
    }

    /// Whether it is the sum of the recording's own event, whatever that is.
    pub(crate) fn is_of_event(self) -> bool {
        matches!(self, Self::Events | Self::EventBytes | Self::EventTime)
    }

    /// Whether it comes from allocations.
    pub fn is_of_heap(self) -> bool {
        matches!(self, Self::Bytes | Self::Allocations | Self::LiveBytes | Self::PeakBytes)
    }

    /// Whether it comes from traced calls.
    pub fn is_traced(self) -> bool {
        matches!(self, Self::Elapsed | Self::Application | Self::Calls)
    }

    /// Whether it counts the intervals of an activity.
    pub(crate) fn counts(self, activity: ThreadActivity) -> bool {
        match self {
            Self::Cpu | Self::Samples | Self::Goroutines | Self::Exceptions => false,
            Self::Events | Self::EventBytes | Self::EventTime => false,
            Self::Elapsed | Self::Application | Self::Calls => false,
            Self::Bytes | Self::Allocations | Self::LiveBytes | Self::PeakBytes => false,
            Self::Blocked => activity.is_blocked(),
            Self::Synchronization => activity == ThreadActivity::Synchronization,
            Self::Io => activity == ThreadActivity::Io,
            Self::Sleep => activity == ThreadActivity::Sleep,
            Self::Paging => activity == ThreadActivity::Paging,
            Self::Preempted => activity == ThreadActivity::Preempted,
            Self::Wall => activity != ThreadActivity::Paused,
        }
    }

    /// The metric that counts one activity alone.
    pub(crate) fn of_activity(activity: ThreadActivity) -> Option<Self> {
        let single = [Self::Synchronization, Self::Io, Self::Sleep, Self::Paging, Self::Preempted];
        let running = (activity == ThreadActivity::Running).then_some(Self::Cpu);
        single.into_iter().find(|it| it.counts(activity)).or(running)
    }

    /// The profile's metric of that name, or its default one.
    pub fn choose(profile: &Profile, name: Option<&str>) -> Result<Self> {
        let available = Self::available(profile);
        let Some(name) = name else { return Ok(available[0]) };
        match available.iter().copied().find(|metric| metric.name().eq_ignore_ascii_case(name)) {
            Some(metric) => Ok(metric),
            None => {
                let names: Vec<_> = available.iter().map(|metric| metric.name()).collect();
                let (others, last) = names.split_at(names.len() - 1);
                bail!(
                    "this recording has no metric `{name}`; it has {} and {}",
                    others.join(", "),
                    last[0]
                )
            }
        }
    }

    /// Its name, as `--metric` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Events => "events",
            Self::EventTime => "time",
            Self::Samples => "samples",
            Self::Blocked => "blocked",
            Self::Synchronization => "synchronization",
            Self::Io => "io",
            Self::Sleep => "sleep",
            Self::Paging => "paging",
            Self::Preempted => "preempted",
            Self::Wall => "wall",
            Self::Goroutines => "goroutines",
            Self::Elapsed => "elapsed",
            Self::Application => "application",
            Self::Calls => "calls",
            Self::Bytes | Self::EventBytes => "bytes",
            Self::Allocations => "allocations",
            Self::LiveBytes => "live-bytes",
            Self::PeakBytes => "peak-bytes",
            Self::Exceptions => "exceptions",
        }
    }

    /// What it measures, to use in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Events | Self::EventBytes | Self::EventTime => self.name(),
            Self::Samples | Self::Calls | Self::Exceptions => self.name(),
            Self::Elapsed => "elapsed time",
            Self::Application => "application time",
            Self::Bytes => "allocated bytes",
            Self::Allocations => "allocations",
            Self::LiveBytes => "live bytes",
            Self::PeakBytes => "bytes at the peak",
            Self::Blocked => "blocked time",
            Self::Synchronization => "synchronization time",
            Self::Io => "I/O time",
            Self::Sleep => "sleep time",
            Self::Paging => "paging time",
            Self::Preempted => "preempted time",
            Self::Wall => "thread time",
            Self::Goroutines => "goroutines' waits",
        }
    }

    /// Its unit.
    pub fn unit(self) -> Unit {
        match self {
            Self::Events | Self::Samples | Self::Calls | Self::Allocations | Self::Exceptions => {
                Unit::Count
            }
            Self::Bytes | Self::LiveBytes | Self::PeakBytes | Self::EventBytes => Unit::Bytes,
            _ => Unit::Nanoseconds,
        }
    }
}
