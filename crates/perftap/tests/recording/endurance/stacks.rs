//! A recorder's memory stays flat however many distinct stacks it sees.

use std::time::{Duration, Instant};

use super::{Footprint, print_figures};

on_collectors! { ebpf;
    fn ever_new_stacks_take_no_more_memory(env) {
        // Each sample adds about 90 stack nodes, so a segment is full after 9,000.
        const SAMPLES_PER_SEGMENT: u64 = 9_000;
        env.build("new_stacks.c -o stacks");
        let target = env.start("./stacks");
        let recorder = env.begin_recording(&format!("--rate 8000 -p {}", target.pid));
        let began = Instant::now();
        // The recorder's sizes in KiB, from now until it has filled this many segments.
        let sizes_until = |segments: u64| {
            let mut sizes = Vec::new();
            loop {
                sizes.push(Footprint::of(env, recorder.pid).kibibytes);
                if env.json("status --json")["samples"].as_u64() >= Some(segments * SAMPLES_PER_SEGMENT) {
                    return sizes;
                }
                assert!(began.elapsed() < Duration::from_secs(120), "too few samples");
                std::thread::sleep(Duration::from_millis(100));
            }
        };
        let [early, _, late] = [3, 9, 11].map(sizes_until);
        print_figures(format!("{early:?} KiB, then {late:?}"));
        // The size rises and falls with each segment. Keeping 7 million stacks would take 100 MB.
        let (peak, low) = (early.iter().max().unwrap(), late.iter().min().unwrap());
        assert!(*low < peak + (16 << 10), "{early:?} KiB, then {late:?}");
    }
}
