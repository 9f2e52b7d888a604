//! Chooses the event that is imported.

use anyhow::{Context, Result, ensure};
use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, PerfEventType, ReadFormat, SampleFormat, SamplingPolicy, SoftwareCounterType,
};
use perftap_format::{Setup, Weight};
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_names::{are_hybrid_pair, base_event_name, full_name};

/// Events that write a hardware trace, and no samples.
const TRACES: [&str; 2] = ["intel_pt", "intel_bts"];
/// The most events that a message lists.
const MAX_LISTED: usize = 50;

/// The event that is imported. On a hybrid processor it has an attribute for each type of core.
pub(super) struct SelectedEvent {
    pub(super) setup: Setup,
    pub(super) notices: Vec<String>,
    /// The fixed period of each selected attribute, by index; 0 if the period varies.
    pub(super) periods: FxHashMap<usize, u64>,
    /// The ids of its counters, if samples carry their values (`:S`).
    pub(super) read_ids: Option<FxHashSet<u64>>,
    /// Whether each thread has a counter of its own under one id.
    pub(super) is_inherited: bool,
    /// Whether the event was enabled at the exec of perf's command (`enable_on_exec`), and no
    /// samples were overwritten.
    pub(super) covers_launch: bool,
}

impl SelectedEvent {
    pub(super) fn select(
        attributes: &[AttributeDescription],
        wanted: Option<&str>,
    ) -> Result<Self> {
        let events = sampled_events(attributes)?;
        let is_plain = |name: &str| {
            wanted.is_none_or(|it| base_event_name(it).eq_ignore_ascii_case(base_event_name(name)))
        };
        let (index, name) = (events.iter().find(|it| Some(&*it.1) == wanted))
            .or_else(|| events.iter().find(|it| is_plain(&it.1)))
            .with_context(|| {
                format!(
                    "it has no event {}; choose one of {}",
                    wanted.unwrap_or_default(),
                    list(&events, &events)
                )
            })?;
        let (taken, others): (Vec<_>, Vec<_>) =
            events.iter().cloned().partition(|it| it.0 == *index || are_hybrid_pair(name, &it.1));
        let (first, plain) = (&attributes[*index].attr, base_event_name(name));
        let is_timer = matches!(
            first.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let period = |index: usize| match attributes[index].attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            SamplingPolicy::Frequency(rate) if is_timer => 1_000_000_000 / rate.max(1),
            _ => 0,
        };
        let is_read = first.sample_format.contains(SampleFormat::READ)
            && first.read_format.contains(ReadFormat::ID);
        let has_weights =
            is_read || period(*index) > 0 || first.sample_format.contains(SampleFormat::PERIOD);
        let setup = Setup {
            mode: "sample".into(),
            collector: "perf.data".into(),
            event: match is_timer {
                true => "timer".into(),
                false if has_weights => plain.into(),
                false => format!("samples of {plain}"),
            },
            label: None,
            weight: if is_timer { Weight::CpuTime } else { Weight::Events },
            interval: period(*index),
            kernel: !first.flags.contains(AttrFlags::EXCLUDE_KERNEL),
        };
        let also = (!others.is_empty()).then(|| {
            format!("The file also has {}; --event imports another.", list(&others, &events))
        });
        let member = matches!(first.sampling_policy, SamplingPolicy::NoSampling).then(|| {
            format!(
                "{plain} was read at the samples of its group's leader, so each stack has all that \
                 was counted since the sample before."
            )
        });
        let ids = taken.iter().flat_map(|it| &attributes[it.0].event_ids).copied();
        Ok(Self {
            setup,
            notices: also.into_iter().chain(member).collect(),
            periods: taken.iter().map(|it| (it.0, period(it.0))).collect(),
            read_ids: is_read.then(|| ids.collect()).filter(|ids: &FxHashSet<_>| !ids.is_empty()),
            is_inherited: first.flags.contains(AttrFlags::INHERIT),
            covers_launch: !first.flags.contains(AttrFlags::WRITE_BACKWARD)
                && events
                    .iter()
                    .any(|it| attributes[it.0].attr.flags.contains(AttrFlags::ENABLE_ON_EXEC)),
        })
    }
}

/// The index and the name of each event that is sampled, or is read with the samples of its group.
fn sampled_events(attributes: &[AttributeDescription]) -> Result<Vec<(usize, String)>> {
    let has_samples =
        |(_, it): &(usize, &AttributeDescription)| match (it.attr.type_, it.attr.sampling_policy) {
            (PerfEventType::Software(SoftwareCounterType::Dummy), _) => false,
            (_, SamplingPolicy::NoSampling) => it.attr.sample_format.contains(SampleFormat::READ),
            _ => true,
        };
    let events =
        attributes.iter().enumerate().filter(has_samples).map(|(index, it)| (index, full_name(it)));
    let (traces, events): (Vec<_>, Vec<_>) =
        events.partition(|it| TRACES.contains(&base_event_name(&it.1)));
    ensure!(
        traces.is_empty() || !events.is_empty(),
        "it holds a hardware trace; make samples of it with `perf inject --itrace=i100usg --strip`"
    );
    ensure!(!events.is_empty(), "it holds no sampled event; make one with `perf record`");
    // The parser would give every sample to the first.
    ensure!(
        events.len() == 1 || attributes.iter().any(|it| !it.event_ids.is_empty()),
        "it does not say which of its events a sample belongs to; record one event at a time"
    );
    Ok(events)
}

/// Lists `some` events by their base names, or by their full names where another event in `all` has
/// the same base name.
fn list(some: &[(usize, String)], all: &[(usize, String)]) -> String {
    let mut names = Vec::new();
    for (index, name) in some.iter().take(MAX_LISTED) {
        let has_same_name = |it: &(usize, String)| {
            it.0 != *index
                && base_event_name(&it.1) == base_event_name(name)
                && !are_hybrid_pair(&it.1, name)
        };
        let name = if all.iter().any(has_same_name) { name } else { base_event_name(name) };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names.join(", ")
}
