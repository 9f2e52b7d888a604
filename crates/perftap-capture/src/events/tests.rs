//! Tests of event resolution on simulated machines.

use std::fs;

use perftap_sys::perf::abi;
use tempfile::TempDir;

use super::catalogue::{hardware, list, resolve};
use super::pmu::Pmu;
use super::*;

/// A machine with two core types. If both use the software PMU type, their events really open.
fn hybrid(types: [&str; 2], atom_cycles: &str) -> (Machine, TempDir) {
    let devices = TempDir::new().unwrap();
    for (path, text) in [
        ("cpu_atom/type", types[0]),
        ("cpu_atom/cpus", "2-3,6"),
        ("cpu_atom/format/event", "config:0-7"),
        ("cpu_atom/events/cpu-cycles", atom_cycles),
        ("cpu_core/type", types[1]),
        ("cpu_core/cpus", "0-1"),
        ("cpu_core/format/event", "config:0-7,32-35"),
        ("cpu_core/format/umask", "config:8-15"),
        ("cpu_core/format/edge", "config:18"),
        ("cpu_core/format/ldlat", "config1:0-15"),
        ("cpu_core/events/cpu-cycles", "event=0x01"),
        ("cpu_core/events/mem-loads", "event=0x02,ldlat=3"),
        ("cpu_core/events/mem-loads.scale", "2"),
        ("cpu_offline/type", "11"),
        ("cpu_offline/cpus", ""),
        ("uncore_imc/type", "12"),
        ("uncore_imc/events/data_reads", "event=1"),
    ] {
        let path = devices.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    (Machine { pmus: Pmu::core_pmus(devices.path()), ..plain(100_000) }, devices)
}

fn plain(max_sample_rate: u64) -> Machine {
    Machine { pmus: Vec::new(), nominal_hz: 2_000_000_000, max_sample_rate }
}

fn error(machine: &Machine, name: &str, rate_setting: SamplingRate) -> String {
    format!("{:#}", resolve(machine, name, rate_setting).unwrap_err())
}

#[test]
fn the_cpu_is_cycles_on_both_types_of_core() {
    let (machine, _tree) = hybrid(["1", "1"], "event=0x00");
    let event = resolve(&machine, "cpu", SamplingRate::Default).unwrap();
    assert_eq!((&*event.name, event.trigger), ("cycles", Trigger::Cycles));
    assert_eq!((event.interval, event.notices.len()), (2_000_000_000 / 997, 0));
    let source = |config, cpus: &[u32]| Source { kind: 1, config, cpus: Some(cpus.into()) };
    assert_eq!(event.sources, [source([0, 0, 0], &[2, 3, 6]), source([1, 0, 0], &[0, 1])]);
    let counted = resolve(&machine, "Non Halted Cycles", SamplingRate::Cycles(10_000_000)).unwrap();
    assert_eq!(counted.interval, 9_999_991);
}

#[test]
fn one_type_of_core_without_working_cycles_means_the_timer() {
    // Software event 99 does not exist, and 9 never counts.
    for cycles in ["event=99", "event=9"] {
        let (machine, _tree) = hybrid(["1", "1"], cycles);
        let event = resolve(&machine, "cpu", SamplingRate::Cycles(20_000_000)).unwrap();
        assert_eq!((&*event.name, event.interval), ("timer", 1_000_000_000 / 101));
        assert!(
            error(&machine, "cycles", SamplingRate::Default)
                .starts_with("cannot sample on `cycles`")
        );
    }
}

#[test]
fn terms_are_spread_over_their_bits() {
    let (machine, _tree) = hybrid(["10", "4"], "event=0x3c");
    let core = &machine.pmus[1];
    let config = |terms| core.encode(terms).map(|source| source.config).map_err(|e| e.to_string());
    assert_eq!(config("event=0x1c2,umask=0x41,edge"), Ok([0x1_0004_41c2, 0, 0]));
    assert_eq!(config("mem-loads,ldlat=4"), Ok([2, 4, 0]));
    assert_eq!(config("umask=256"), Err("256 is too large for `umask`".into()));
    assert!(config("umsk=1").unwrap_err().contains("did you mean `umask`"));
    let generic = hardware(&machine, abi::PERF_TYPE_HARDWARE, 5, Some("branch-misses")).unwrap();
    let generic: Vec<_> = generic.iter().map(|source| (source.kind, source.config[0])).collect();
    assert_eq!(generic, [(0, 10 << 32 | 5), (0, 4 << 32 | 5)]);
}

#[test]
fn a_processors_own_counters_are_listed_and_resolved() {
    let (machine, _tree) = hybrid(["1", "1"], "event=0");
    let rows = list(&machine);
    let own: Vec<_> = rows[portable::ALL.len()..].iter().map(|r| (&*r.name, r.works)).collect();
    assert_eq!(own, [("mem-loads", true)]);
    let event = resolve(&machine, "MEM_LOADS", SamplingRate::Default).unwrap();
    assert_eq!((event.sources.len(), event.interval), (1, 1_000_003));
    assert_eq!(event.notices, ["Work on the cpu_atom cores is not counted by mem-loads."]);
    assert_eq!(resolve(&machine, "r2", SamplingRate::Default).unwrap().sources.len(), 2);
    let spelled_out =
        resolve(&machine, "cpu_core/event=2,ldlat=3/", SamplingRate::Default).unwrap();
    assert_eq!(spelled_out.sources, event.sources);
    assert!(
        error(&machine, "mem-laods", SamplingRate::Default).contains("did you mean `mem-loads`")
    );
}

#[test]
fn intervals_avoid_round_numbers() {
    let interval =
        |name, rate_setting| resolve(&plain(100_000), name, rate_setting).unwrap().interval;
    assert_eq!(interval("timer", SamplingRate::Default), 1_000_000_000 / 997);
    assert_eq!(interval("timer", SamplingRate::Rate(10_000)), 1_000_000_000 / 10_007);
    assert_eq!(interval("timer", SamplingRate::Interval(1_000_000)), 1_000_000_000 / 997);
    assert_eq!(interval("timer", SamplingRate::Interval(2_000_000_000)), 2_006_018_054);
    assert_eq!(interval("page-faults", SamplingRate::Default), 11);
    let counted = [1, 2, 5, 100].map(|n| interval("PageFaults", SamplingRate::Interval(n)));
    assert_eq!(counted, [1, 3, 7, 101]);
    assert!(error(&plain(100_000), "faults", SamplingRate::Rate(100)).contains("--interval"));
    for wrong in [SamplingRate::Rate(0), SamplingRate::Interval(u64::MAX)] {
        assert!(error(&plain(100_000), "timer", wrong).contains("from 1 to"));
    }
}

#[test]
fn rates_stay_under_the_kernels_limits() {
    let event = resolve(&plain(2000), "timer", SamplingRate::Rate(4000)).unwrap();
    assert_eq!(event.interval, 1_000_000_000 / 1499);
    assert!(event.notices[0].contains("perf_event_max_sample_rate is 2000"));
    let event = resolve(&plain(1_000_000), "timer", SamplingRate::Interval(1)).unwrap();
    assert_eq!(event.interval, 10_000);
    assert!(event.notices[0].contains("10 µs"));
}

#[test]
fn a_system_call_number_is_read_from_its_tracepoint() {
    assert_eq!(syscall_number(&[9, 9, 9, 9, 9, 9, 9, 9, 1, 1, 0, 0, 0, 0, 0, 0, 9]), Some(257));
    assert_eq!(syscall_number(&[0; 15]), None);
}
