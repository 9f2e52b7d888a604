//! The names of a perf.data file's events.

use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    HardwareEventId, PerfEventType, SoftwareCounterType,
};

/// The event's name in the file. Pipe output of perf before 4.14 has none, so it gets the name that
/// `perf list` uses.
pub(super) fn full_name(description: &AttributeDescription) -> String {
    use {HardwareEventId as H, SoftwareCounterType as S};
    if let Some(name) = description.name() {
        return format!("{name:.1024}");
    }
    match description.attr.type_ {
        PerfEventType::Hardware(H::CpuCycles, _) => "cycles".into(),
        PerfEventType::Hardware(H::RefCpuCycles, _) => "ref-cycles".into(),
        PerfEventType::Hardware(event, _) => kebab_case(event),
        PerfEventType::Software(S::PageFaultsMin) => "minor-faults".into(),
        PerfEventType::Software(S::PageFaultsMaj) => "major-faults".into(),
        PerfEventType::Software(event) => kebab_case(event),
        PerfEventType::HwCache(cache, operation, result, _) => {
            [kebab_case(cache), kebab_case(operation), kebab_case(result)].join("-")
        }
        PerfEventType::Tracepoint(id) => format!("tracepoint-{id}"),
        PerfEventType::Breakpoint(_, address, _) => format!("breakpoint-{:#x}", address.0),
        PerfEventType::DynamicPmu(pmu, config, ..) => format!("pmu{pmu}-{config:#x}"),
    }
}

/// `cache-misses` for `CacheMisses`: the parser's variants have the kernel's names.
fn kebab_case(variant: impl std::fmt::Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('-'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// `cycles` for `cpu_atom/cycles/P` and for `cycles:ppp`; a tracepoint keeps its two parts.
pub(super) fn base_event_name(name: &str) -> &str {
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

/// Whether two names are the same event on different core types of a hybrid processor.
pub(super) fn are_hybrid_pair(one: &str, other: &str) -> bool {
    one.split_once('/').zip(other.split_once('/')).is_some_and(|(one, other)| {
        one.0.starts_with("cpu_")
            && other.0.starts_with("cpu_")
            && one.0 != other.0
            && one.1 == other.1
    })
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
            names.map(super::base_event_name),
            ["cycles", "cycles", "cycles", "cycles", "sched:sched_switch"]
        );
        assert!(super::are_hybrid_pair("cpu_atom/cycles/P", "cpu_core/cycles/P"));
        assert!(!super::are_hybrid_pair("cpu_atom/cycles/u", "cpu_core/cycles/k"));
    }
}
