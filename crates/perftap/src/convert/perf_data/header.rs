//! What a perf.data file says of itself: its machine and its events.

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result, bail, ensure};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, PerfEventType, SampleRecord, SamplingPolicy, SoftwareCounterType,
};
use linux_perf_data::{AttributeDescription, PerfFile, PerfFileReader};
use perftap_format::{Origin, Setup, Weight};
use rustc_hash::FxHashSet;

use super::DAMAGED;
use super::claims::Checked;

pub(super) fn open(input: BufReader<File>) -> Result<PerfFileReader<Checked>> {
    let input = Checked::new(input)?;
    let reader = match input.is_pipe() {
        true => PerfFileReader::parse_pipe(input),
        false => PerfFileReader::parse_file(input),
    };
    let reader = reader.context(DAMAGED)?;
    let architecture = reader.perf_file.arch().context(DAMAGED)?.unwrap_or(std::env::consts::ARCH);
    ensure!(
        architecture == std::env::consts::ARCH,
        "it was recorded on {architecture}, whose code this perftap cannot read; fold its stacks there \
         and import those"
    );
    Ok(reader)
}

pub(super) fn origin(file: &PerfFile, time_zero: u64) -> Origin {
    let clock = file.clock_data().ok().flatten();
    Origin {
        version: env!("CARGO_PKG_VERSION").into(),
        unix_time: clock.map_or(0, |it| {
            it.wall_clock_ns.wrapping_add(time_zero).wrapping_sub(it.clockid_time_ns)
        }),
        monotonic_time: time_zero,
        kernel: file.os_release().ok().flatten().unwrap_or_default().into(),
        architecture: std::env::consts::ARCH.into(),
        cpus: file.nr_cpus().ok().flatten().map_or(0, |cpus| cpus.nr_cpus_online),
    }
}

/// The event that is imported. On a hybrid processor it has an attribute for each type of core.
pub(super) struct Chosen {
    pub(super) setup: Setup,
    pub(super) notice: Option<String>,
    /// For each attribute that is taken, the weight of a sample that does not state its own.
    periods: Vec<Option<u64>>,
}

impl Chosen {
    pub(super) fn among(attributes: &[AttributeDescription], wanted: Option<&str>) -> Result<Self> {
        let (mut names, mut seen): (Vec<&str>, _) =
            (attributes.iter().filter_map(sampled_name).collect(), FxHashSet::default());
        names.retain(|name| seen.insert(*name));
        let is_wanted =
            |name: &&str| wanted.is_none_or(|wanted| plain_name(wanted).eq_ignore_ascii_case(name));
        let name = names.iter().copied().find(is_wanted);
        let Some((name, first)) = name.zip(attributes.iter().find(|it| sampled_name(it) == name))
        else {
            ensure!(!names.is_empty(), "it holds no sampled event; make one with `perf record`");
            bail!(
                "it has no event {}; choose one of {}",
                wanted.unwrap_or_default(),
                names.join(", ")
            );
        };
        let is_timer = matches!(
            first.attr.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let period = |it: &AttributeDescription| match it.attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            SamplingPolicy::Frequency(rate) if is_timer => 1_000_000_000 / rate.max(1),
            _ => 0,
        };
        let setup = Setup {
            mode: "sample".into(),
            collector: "perf.data".into(),
            event: if is_timer { "timer" } else { name }.into(),
            label: None,
            weight: if is_timer { Weight::CpuTime } else { Weight::Events },
            interval: period(first),
            kernel: !first.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL),
        };
        let periods =
            attributes.iter().map(|it| (sampled_name(it) == Some(name)).then(|| period(it).max(1)));
        names.retain(|other| *other != name);
        let notice = (!names.is_empty())
            .then(|| format!("The file also has {}; --event imports another.", names.join(", ")));
        Ok(Self { setup, notice, periods: periods.collect() })
    }

    /// `None` for a sample of another event.
    pub(super) fn weigh(&self, attr_index: usize, sample: &SampleRecord) -> Option<u64> {
        self.periods.get(attr_index)?.map(|period| sample.period.unwrap_or(period))
    }
}

fn sampled_name(description: &AttributeDescription) -> Option<&str> {
    let is_sampled = !matches!(description.attr.sampling_policy, SamplingPolicy::NoSampling)
        && !matches!(description.attr.type_, PerfEventType::Software(SoftwareCounterType::Dummy));
    is_sampled.then(|| plain_name(description.name().unwrap_or("unknown")))
}

/// `cycles` for `cpu_atom/cycles/P` and for `cycles:ppp`; a tracepoint keeps its two parts.
fn plain_name(name: &str) -> &str {
    let name = match name.split('/').collect::<Vec<_>>()[..] {
        [unit, event, _] if unit.starts_with("cpu") && !unit.contains('-') => event,
        [event, ..] => event,
        [] => name,
    };
    let is_modifier = |letter: char| "ukhIGHpPSDWeb".contains(letter);
    name.rsplit_once(':')
        .filter(|(_, tail)| tail.chars().all(is_modifier))
        .map_or(name, |(event, _)| event)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_core_types_of_a_hybrid_processor_share_a_name() {
        let names = [
            "cpu_atom/cycles/P",
            "cpu_core/cycles:P/",
            "cycles:ppp",
            "cycles/period=9/",
            "sched:sched_switch",
        ];
        assert_eq!(
            names.map(super::plain_name),
            ["cycles", "cycles", "cycles", "cycles", "sched:sched_switch"]
        );
    }
}
