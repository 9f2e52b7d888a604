//! A report's header: what was measured, and how.

use std::collections::{BTreeMap, BTreeSet};

use perftap_format::{Nanos, ProcessId, Setup, label};
use serde::Serialize;

use crate::display::{dates, units};
use crate::{Metric, Profile, Quality, Selection, Unit};

/// A report's header: what a selection measures, and the quality of the data.
#[derive(Clone, Debug, Serialize)]
pub struct Header {
    /// The names of the programs, the costliest first.
    pub programs: Vec<String>,
    /// The machines that they ran on.
    pub hosts: Vec<String>,
    /// When the selected time range begins, as in RFC 3339.
    pub from_time: Option<String>,
    /// When it ends.
    pub to_time: Option<String>,
    /// Both, for reading.
    #[serde(skip)]
    dates: Option<String>,
    /// Whether they are all that the title needs of the range.
    #[serde(skip)]
    is_cut_by_clock: bool,
    /// The mode of the recording.
    pub mode: Option<String>,
    /// What triggered the samples.
    pub event: Option<String>,
    /// The user's own name for the event.
    pub label: Option<String>,
    /// The sampling period, in the event's unit; 0 if it varies.
    pub interval: u64,
    /// The collector that took the samples.
    pub collector: Option<String>,
    /// If the sampler and the agent ran together, the event that the metric does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub also_recorded: Option<OtherEvent>,
    /// What the costs measure.
    #[serde(serialize_with = "metric_name")]
    pub metric: Metric,
    /// The metric's unit.
    pub unit: Unit,
    /// All cost that the filter keeps.
    pub total: u64,
    /// The number of samples that it keeps.
    pub samples: u64,
    /// Where the selected time range begins.
    pub from_ns: Nanos,
    /// Its length.
    pub duration_ns: Nanos,
    /// The length of the whole recording.
    pub recording_duration_ns: Nanos,
    /// For calls, what one probe cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe_cost_ns: Option<f64>,
    /// For calls, the time that has been subtracted for the probes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_ns: Option<Nanos>,
    /// For calls, the time in which threads waited for the recorder or dropped events. It has
    /// been subtracted too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_ns: Option<Nanos>,
    /// The data quality.
    pub quality: Quality,
}

/// An event that was recorded beside the one that a report shows.
#[derive(Clone, Debug, Serialize)]
pub struct OtherEvent {
    /// Its name.
    pub event: String,
    /// Its sampling period, in its own unit.
    pub interval: u64,
    /// The metric that shows it.
    #[serde(serialize_with = "metric_name")]
    pub metric: Metric,
}

impl OtherEvent {
    fn of(profile: &Profile, shown: Metric) -> Option<Self> {
        if !profile.holds.samples || profile.agent_setup.is_none() {
            return None;
        }
        let metric = if shown.is_sampled() { Metric::available(profile)[0] } else { Metric::Cpu };
        let event = setup_of(profile, metric)?.event.clone();
        Some(Self { event, interval: interval_of(profile, metric), metric })
    }

    fn describe(&self) -> String {
        let what = match self.metric {
            metric if metric.is_traced() => "calls",
            metric if metric.is_of_heap() => "allocations",
            _ => "CPU samples",
        };
        format!("{what} (--metric {})", self.metric.name())
    }
}

/// How the records behind a metric were collected.
fn setup_of(profile: &Profile, metric: Metric) -> Option<&Setup> {
    match metric.is_traced() || metric.is_of_heap() {
        true => profile.agent_setup.as_ref(),
        false => profile.setup.as_ref(),
    }
}

/// The sampling period behind a metric. Each allocation is recorded with its own.
fn interval_of(profile: &Profile, metric: Metric) -> u64 {
    let interval = setup_of(profile, metric).map_or(0, |setup| setup.interval);
    if metric.is_of_heap() { interval.max(profile.heap.interval.into()) } else { interval }
}

fn list(names: &[String]) -> String {
    match names {
        [first, second, third, rest @ ..] if rest.len() > 1 => {
            format!("{first}, {second}, {third} and {} more", rest.len())
        }
        all => all.join(", "),
    }
}

fn metric_name<S: serde::Serializer>(metric: &Metric, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(metric.name())
}

impl Header {
    /// The header shared by all views of a selection.
    pub fn of(selection: &Selection) -> Self {
        let (profile, (from, to)) = (selection.profile, selection.period());
        let mut costs = BTreeMap::<&str, u64>::new();
        for (thread, (cost, _)) in profile.threads.iter().zip(&selection.by_thread) {
            if selection.scope.has_process(thread.process) {
                *costs.entry(profile.processes[thread.process.index()].label()).or_default() +=
                    cost;
            }
        }
        let mut programs: Vec<_> = costs.into_iter().collect();
        programs.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost));
        let (metric, setup) = (selection.metric, setup_of(profile, selection.metric));
        let traced = selection.scope.traced_time.get();
        let picked =
            (0..).zip(&profile.processes).filter(|it| selection.scope.has_process(ProcessId(it.0)));
        let summed = profile.summed_hosts.iter().flatten();
        let summed = summed.filter(|it| it.1.iter().any(|&id| selection.scope.has_process(id)));
        let hosts = picked.filter_map(|it| it.1.value_of(label::HOST));
        let hosts: BTreeSet<_> = hosts.chain(summed.map(|it| &**it.0)).collect();
        let [start, end] = [from, to].map(|it| profile.wall_clocks.unix_time(it));
        Self {
            hosts: hosts.into_iter().map(String::from).collect(),
            is_cut_by_clock: selection.is_cut_by_clock(),
            from_time: start.map(dates::rfc_3339),
            to_time: end.map(dates::rfc_3339),
            dates: start.zip(end).map(|(start, end)| dates::period(start, end)),
            programs: programs.into_iter().map(|(name, _)| name.to_owned()).collect(),
            mode: setup.map(|setup| setup.mode.clone()),
            // A trace may hold a managed heap too.
            event: setup
                .map(|it| if metric.is_of_heap() { "allocation".into() } else { it.event.clone() }),
            label: setup.and_then(|setup| setup.label.clone()),
            interval: interval_of(profile, metric),
            collector: match metric.is_of_heap()
                && profile.holds.managed_heap
                && !profile.heap.has_blocks()
            {
                true => Some(profile.heap.source.collector().into()),
                false => setup.map(|setup| setup.collector.clone()),
            },
            also_recorded: OtherEvent::of(profile, metric),
            metric,
            unit: metric.unit(),
            total: selection.total,
            samples: selection.samples,
            from_ns: from,
            duration_ns: to - from,
            recording_duration_ns: profile.duration,
            probe_cost_ns: metric
                .is_traced()
                .then(|| f64::from(profile.trace.probe_cost()) / 1000.0),
            overhead_ns: traced.map(|time| time.overhead),
            stalled_ns: traced.map(|time| time.stalled),
            quality: selection.quality.clone(),
        }
    }

    /// The programs and their cost, in one line.
    pub fn title(&self) -> String {
        let programs =
            if self.programs.is_empty() { "No process".into() } else { list(&self.programs) };
        let cost = units::cost(self.total, self.unit);
        let cost = match (self.metric, self.label.as_ref().or(self.event.as_ref())) {
            (Metric::Cpu, _) => format!("{cost} of CPU time"),
            (Metric::Bytes, _) => format!("{cost} allocated"),
            (Metric::LiveBytes, _) => format!("{cost} still alive"),
            (Metric::PeakBytes, _) => format!("{cost} alive at the peak"),
            (Metric::Events, Some(event)) if event != "unknown" => format!("{cost} {event}"),
            (Metric::EventBytes | Metric::EventTime, Some(event)) => format!("{cost} of {event}"),
            (metric, _) if metric.unit() == Unit::Nanoseconds => {
                format!("{cost} of {}", metric.noun())
            }
            (metric, _) => format!("{cost} {}", metric.noun()),
        };
        let (from, length) = (self.from_ns, self.duration_ns);
        let time = match length {
            0 if from == 0 => String::new(),
            _ if length == self.recording_duration_ns || self.is_cut_by_clock => {
                format!(" in {}", units::period(length))
            }
            _ => format!(" from {} to {}", units::timestamp(from), units::timestamp(from + length)),
        };
        format!("{programs}: {cost}{time}")
    }

    /// How, where and when the samples were taken, in one line.
    pub fn method(&self) -> String {
        let (one, many) = match self.metric {
            Metric::Wall => ("wait or sample", "waits and samples"),
            metric if metric.is_timed() => ("wait", "waits"),
            metric if metric.is_traced() => ("call", "calls"),
            metric if metric.is_of_heap() && self.interval <= 1 => ("allocation", "allocations"),
            Metric::Exceptions => ("throw", "throws"),
            _ => ("sample", "samples"),
        };
        let mut method = match self.samples {
            0 => format!("No {many}"),
            1 => format!("1 {one}"),
            samples => format!("{} {many}", units::count(samples)),
        };
        if let Some((cost, overhead)) = self.probe_cost_ns.zip(self.overhead_ns) {
            let overhead = units::duration(overhead);
            method += &format!(
                "; probes cost {cost:.1} ns each and {overhead} in all, which is subtracted"
            );
            if let Some(stalled) = self.stalled_ns.filter(|&it| it > 0) {
                let stalled = units::duration(stalled);
                method += &format!(
                    ", as is {stalled} in which threads waited for the recorder or dropped events"
                );
            }
        } else if let (Some(event), Some(collector)) = (&self.event, &self.collector)
            && self.metric != Metric::Exceptions
        {
            let rate = match (event.as_str(), self.interval) {
                (_, 0) => "at a varying interval".into(),
                (_, 1) if self.metric.is_of_heap() => "each one".into(),
                (_, interval) if self.metric.is_of_heap() || self.unit == Unit::Bytes => {
                    format!("about every {}", units::bytes(interval))
                }
                ("timer", interval) => format!("at {:.0} Hz", 1e9 / interval as f64),
                (_, interval) if self.metric == Metric::EventTime => {
                    format!("every {}", units::duration(interval))
                }
                (_, interval) => format!("one in {}", units::count(interval)),
            };
            method += &format!("; event: {event}, {rate}; collector: {collector}");
        }
        if let Some(other) = &self.also_recorded {
            method += &format!("; also recorded: {}", other.describe());
        }
        if self.total != self.quality.total {
            let share = units::share(self.total, self.quality.total);
            method += &format!("; the filters keep {share} of the {}", self.metric.noun());
        }
        let hosts = (!self.hosts.is_empty()).then(|| format!("on {}", list(&self.hosts)));
        hosts.iter().chain(&self.dates).for_each(|it| method += &format!("; {it}"));
        method
    }

    /// A warning for each way in which the data is incomplete.
    pub fn warnings(&self) -> Vec<String> {
        self.quality.sentences()
    }
}
