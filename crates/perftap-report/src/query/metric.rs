//! What is counted: the one place that turns records into weights.

use anyhow::{Result, bail};
use perftap_format::{Nanos, ThreadId, Weight};

use super::scope::Scope;
use crate::model::Profile;

/// What the costs in a view measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// CPU time.
    Cpu,
    /// The estimated count of the sampled event.
    Events,
    /// The raw count of samples.
    Samples,
}

/// The unit of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// A plain number.
    Count,
}

/// Cost on one stack of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Charge {
    pub(crate) time: Nanos,
    /// The time that it is spread over; 0 for a sample.
    pub(crate) length: Nanos,
    pub(crate) thread: ThreadId,
    /// The stack: a tip of the profile's as a metric gives it, and a node once a selection has it.
    pub(crate) node: u32,
    pub(crate) weight: u64,
    /// Whether it is a sample, and not a gap.
    pub(crate) sampled: bool,
}

impl Metric {
    /// The metrics that a profile has, the default first.
    pub fn available(profile: &Profile) -> [Self; 2] {
        match profile.setup.as_ref().map(|setup| setup.weight) {
            Some(Weight::Events) => [Self::Events, Self::Samples],
            Some(Weight::CpuTime) | None => [Self::Cpu, Self::Samples],
        }
    }

    /// The profile's metric of that name, or its default one.
    pub fn choose(profile: &Profile, name: Option<&str>) -> Result<Self> {
        let available = Self::available(profile);
        let Some(name) = name else { return Ok(available[0]) };
        match available.into_iter().find(|metric| metric.name().eq_ignore_ascii_case(name)) {
            Some(metric) => Ok(metric),
            None => bail!(
                "this recording has no metric `{name}`; it has {}",
                available.map(Self::name).join(" and ")
            ),
        }
    }

    /// Its name, as `--metric` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Events => "events",
            Self::Samples => "samples",
        }
    }

    /// What it measures, to use in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time",
            Self::Events | Self::Samples => self.name(),
        }
    }

    /// Its unit.
    pub fn unit(self) -> Unit {
        match self {
            Self::Cpu => Unit::Nanoseconds,
            Self::Events | Self::Samples => Unit::Count,
        }
    }

    /// Visits all cost within the scope, on the profile's own stacks.
    pub(super) fn charges(self, profile: &Profile, scope: &Scope, mut visit: impl FnMut(Charge)) {
        profile.samples.for_each(|time, thread, node, weight| {
            if scope.has_time(time) && scope.has_thread(thread) {
                let weight = if self == Self::Samples { 1 } else { weight };
                visit(Charge { time, thread, node, length: 0, weight, sampled: true });
            }
        });
        if self == Self::Samples {
            return;
        }
        for gap in profile.gaps.iter().filter(|gap| scope.has_thread(gap.thread)) {
            let weight = scope.clip(gap.start, gap.end, gap.weight);
            if weight > 0 {
                let (time, node) =
                    (gap.start.max(scope.from), profile.stacks.tip_of_gap(gap.cause));
                let length = gap.end.min(scope.to) - time;
                visit(Charge { time, length, thread: gap.thread, node, weight, sampled: false });
            }
        }
    }
}
