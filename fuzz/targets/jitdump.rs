//! A jitdump, after a byte that chooses the runtime and one that says where its reading was
//! interrupted.

#![no_main]

mod shared;

use perftap_runtimes::jit::{Clocks, Jitdump};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[runtime, cut], dump)) = input.split_first_chunk() else { return };
    let clocks = Clocks { now: 1 << 40, ticks: 1 << 42, tick_length: 0.3, ..Clocks::default() };
    let read = |pieces: &[usize]| {
        let (mut parser, mut position, mut changes) = (Jitdump::default(), 0, Vec::new());
        for &end in pieces {
            let piece = &dump[position..end];
            let Ok((more, used)) = parser.parse(piece, &shared::formatter(runtime), &clocks) else {
                break;
            };
            changes.extend(more);
            position += used;
        }
        changes
    };
    let whole = read(&[dump.len()]);
    assert_eq!(read(&[dump.len() * usize::from(cut) / 256, dump.len()]), whole);
    shared::record(whole);
});
