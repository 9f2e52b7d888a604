//! A perf map, after a byte that chooses the runtime.

#![no_main]

mod shared;

use perftap_runtimes::jit::parse_perf_map;
use perftap_stacks::{CodeChange, CodeEvent};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&runtime, map)) = input.split_first() else { return };
    let Ok((code, used)) = parse_perf_map(map, &shared::formatter(runtime)) else { return };
    assert!(used <= map.len());
    let listed = |(time, code)| CodeEvent { time, change: CodeChange::Listed(code) };
    shared::record((0..).zip(code).map(listed).collect());
});
