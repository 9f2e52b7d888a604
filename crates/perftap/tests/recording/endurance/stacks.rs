//! A recorder's memory stays flat however many distinct stacks it sees.

use perftap_proc::Status;

use super::print_figures;
use crate::support::wait_until;

on_collectors! { ebpf;
    fn ever_new_stacks_take_no_more_memory(env) {
        // Each sample adds about 90 stack nodes, so a segment is full after 10,000.
        const SAMPLES_PER_SEGMENT: u64 = 10_000;
        env.build("new_stacks.c -o stacks");
        let target = env.start("./stacks");
        let recorder = env.begin_recording(&format!("--rate 10000 -p {}", target.pid));
        let peak_after = |segments: u64| {
            let samples = || env.json("status --json")["samples"].as_u64().unwrap();
            wait_until("it has enough samples", || samples() >= segments * SAMPLES_PER_SEGMENT);
            Status::read(recorder.pid).unwrap().bytes("VmHWM").unwrap()
        };
        let (early, late) = (peak_after(4), peak_after(10));
        print_figures(format!("{early} bytes, then {late}"));
        // Keeping the stacks would take 13 bytes for each of 5 million.
        assert!(late < early + (20 << 20), "{early} bytes, then {late}");
    }
}
