//! Targets that fork, exec and exit all the time.

use super::{Footprint, is_full, options, print_figures};
use crate::support::{MS, Run, TestEnv, wait_until};

in_modes!(a_storm_is_accounted_for_and_leaves_nothing_behind;
    sample: ebpf perf ptrace, concurrency: ebpf perf, trace: perf ptrace, memory: perf ptrace);

fn a_storm_is_accounted_for_and_leaves_nothing_behind(env: &TestEnv, mode: &str) {
    env.build("endurance/storm.c -o storm");
    let mut storm = env.start("./storm");
    let mut recorder = env.begin_recording(&format!("{} -p {}", options(mode), storm.pid));
    let footprint = || {
        // The session releases exited processes before it replies.
        env.perftap("mark calm").ok();
        Footprint::of(env, recorder.pid)
    };
    let (first, rest) = if is_full() { (50, 250) } else { (1, 5) };
    assert_eq!(storm.ask(&first.to_string()), 0);
    let before = footprint();
    assert_eq!(storm.ask(&rest.to_string()), 0);
    // Debug files may still be being read in a short run.
    let before = if is_full() { before } else { Footprint { kibibytes: 256 << 10, ..before } };
    wait_until(&format!("it is back at {before:?}"), || footprint().is_as_flat_as(before));
    let after = footprint();
    let truth = storm.finish().succeeded();
    recorder.finish().succeeded();

    let (profile, seen, truth) = match mode {
        "trace" | "memory" => {
            let metric = if mode == "trace" { "calls" } else { "allocations" };
            let profile = env.profile(&format!("out --metric {metric}"));
            let seen = profile.weight(|frames| frames.last().is_some_and(|it| it == "piece"));
            assert_eq!(seen, truth.figure("pieces"), "{profile}");
            (profile, seen, truth.figure("pieces"))
        }
        _ => {
            let profile = env.profile("out --metric cpu");
            let (seen, truth) = (profile.total(), truth.figure("cpu"));
            // With random sampling, a difference within the noise is not reported as a gap.
            let period = if env.config.collector == "ptrace" { 4 * MS } else { MS };
            let noise = 4 * (truth * period).isqrt() + truth / 10 + 10 * MS;
            // An overloaded machine makes the ptrace collector overestimate short tasks, as
            // docs/collectors.md says.
            let may_exceed = env.config.collector == "ptrace" && !is_full();
            let error = if may_exceed { truth.saturating_sub(seen) } else { seen.abs_diff(truth) };
            assert!(error <= noise, "{seen}, not {truth}, in\n{profile}");
            // The total includes the gaps. Only eBPF samples tasks that are shorter than a period.
            let unsampled = profile.quality("unsampled");
            assert!(env.config.collector != "ebpf" || unsampled <= noise, "{profile}");
            (profile, seen, truth)
        }
    };
    let missing = profile.quality("unsampled");
    print_figures(format!(
        "{seen} of {truth}, {missing} of it not sampled; {before:?}, then {after:?}"
    ));
}
