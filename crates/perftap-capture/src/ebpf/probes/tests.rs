//! Runs the real programs on the test's own thread.

use std::io::Write;

use perftap_binary::unwind::CompactRule;
use perftap_sys::clock;
use zerocopy::{FromZeros, IntoBytes};

use crate::ebpf::abi::*;
use crate::ebpf::records::{self, Record};
use crate::ebpf::{ProbeCommand, ProbeConfig, ProbeControl, Probes, is_allowed};
use crate::{Hooks, arch, events};

/// Samples one system call. Returns its stack's format, its address if the stack was copied, and
/// the tables that have been evicted.
fn sample_call(probes: &mut Probes) -> (StackFormat, Option<u64>, Vec<(u64, u64)>) {
    #[inline(never)]
    fn call() {
        std::hint::black_box(rustix::process::getppid());
    }
    probes.execute(ProbeCommand::SetPaused(Some(Vec::new())));
    call();
    probes.execute(ProbeCommand::SetPaused(None));
    let mut batch = Vec::new();
    let evicted = probes.take(&mut batch, false).unwrap().evicted_tables;
    let is_the_call = |Record { header, .. }: &Record| {
        header.kind == Kind::Sample
            && header.tid == rustix::thread::gettid().as_raw_pid() as u32
            && header.payload.sample().unwrap().syscall_nr == libc::SYS_getppid
    };
    let record = records::split(&batch).filter_map(Record::parse).find(is_the_call).unwrap();
    let words: Vec<u64> = record.user_words().collect();
    let pc =
        words.first_chunk().map(|it| arch::registers(it, crate::arch::Arch::NATIVE).unwrap().pc());
    (record.header.format, pc, evicted)
}

/// Loads a table by which every address is a root frame.
fn load_table(probes: &mut Probes, file_id: u64, chunk: u64) {
    let mut table = Table::new_zeroed();
    table.rules[0] = CompactRule::Root.encode();
    probes.execute(ProbeCommand::LoadTable { file_id, chunk, table: table.as_bytes().to_vec() });
}

/// Writes past the harness's output capture, so that the notice is seen.
pub(super) fn skip(needed: &str) {
    assert!(std::env::var_os("CI").is_none(), "a test needs {needed}");
    writeln!(std::io::stderr(), "SKIPPED: a test needs {needed}").unwrap();
}

#[test]
fn a_full_map_evicts_the_tables_that_were_used_least_recently() {
    if !is_allowed() {
        return skip("eBPF");
    }
    const HOT_FILE: u64 = 10;
    const COLD_FILE: u64 = 11;
    let mut event = events::resolve("syscalls", Default::default()).unwrap();
    event.interval = 1;
    let mut probes = Probes::new(&ProbeConfig {
        event: Some(event),
        hooks: Hooks::None,
        scope: Default::default(),
    })
    .unwrap();
    let pid = std::process::id();
    probes.follow(pid).unwrap();

    let start = sample_call(&mut probes).1.unwrap();
    let mut layout = Layout::new_zeroed();
    (layout.generation, layout.count) = (probes.counters(pid).unwrap().changes, 1);
    layout.mappings[0] = Mapping { start, size: 1, pgoff: 0, file_id: HOT_FILE };
    probes.execute(ProbeCommand::Layout { pid, layout: layout.as_bytes().to_vec() });
    assert_eq!(sample_call(&mut probes).0, StackFormat::TableMiss);

    // The hot table is the first to be loaded, and the last to be used.
    load_table(&mut probes, HOT_FILE, 0);
    (1..MAX_TABLES as u64).for_each(|chunk| load_table(&mut probes, COLD_FILE, chunk));
    let filled = clock::now();
    while clock::now() / TABLE_USE_RESOLUTION == filled / TABLE_USE_RESOLUTION {}
    assert_eq!(sample_call(&mut probes), (StackFormat::Walked, None, Vec::new()));

    let generation = |probes: &Probes| probes.maps.controls.get().unwrap().table_generation;
    let before = generation(&probes);
    load_table(&mut probes, COLD_FILE, 0);
    assert_ne!(generation(&probes), before);
    let (format, _, mut evicted) = sample_call(&mut probes);
    assert_eq!(format, StackFormat::Walked);
    evicted.sort();
    assert!(evicted.into_iter().eq((1..=MAX_TABLES as u64 / 8).map(|chunk| (COLD_FILE, chunk))));

    probes.execute(ProbeCommand::UnloadTables(HOT_FILE));
    assert_eq!(sample_call(&mut probes).0, StackFormat::TableMiss);
}

/// The kernel's timer stands in for the cycle counter, which a virtual machine may lack.
#[test]
fn samples_of_cycles_add_up_to_the_cpu_time_while_the_period_varies() {
    if !is_allowed() {
        return skip("eBPF");
    }
    let mut event = events::resolve("timer", Default::default()).unwrap();
    (event.trigger, event.nominal_hz) = (events::Trigger::Cycles, 1_000_000_000);
    let config = ProbeConfig { event: Some(event), hooks: Hooks::None, scope: Default::default() };
    let mut probes = Probes::new(&config).unwrap();
    probes.follow(std::process::id()).unwrap();
    probes.execute(ProbeCommand::SetPaused(Some(Vec::new())));
    let (began, tid, mut weights) =
        (clock::thread_cpu_time(), rustix::thread::gettid().as_raw_pid() as u32, Vec::new());
    for round in 1..=100 {
        while clock::thread_cpu_time() - began < round * 10_000_000 {}
        let mut batch = Vec::new();
        probes.take(&mut batch, false).unwrap();
        let own = records::split(&batch)
            .filter_map(Record::parse)
            .filter(|it| it.header.kind == Kind::Sample && it.header.tid == tid);
        weights.extend(own.map(|it| it.header.payload.sample().unwrap().weight));
    }
    let (truth, total) = (clock::thread_cpu_time() - began, weights.iter().sum::<u64>());
    assert!(total.abs_diff(truth) <= truth / 12, "{total}, not {truth}");
    weights.sort_unstable();
    assert!(weights[weights.len() * 9 / 10] > weights[weights.len() / 10] / 4 * 5, "{weights:?}");
}
