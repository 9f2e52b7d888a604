//! Short bursts of work between sleeps, as a server has them.

use crate::support::*;

/// Shares are of the whole recording, so time without samples counts against them.
#[track_caller]
fn assert_shares(profile: &Profile, truth: &Finished) {
    let all = truth.figure("long_run") + truth.figure("bursts");
    for function in ["long_run", "bursts"] {
        let seen = profile.under(&format!("main;{function}"));
        assert_share((seen, profile.total()), (truth.figure(function), all), profile);
    }
}

on_collectors! { ebpf, perf, ptrace;
    /// With its timer slack, a sleep of this length can lock onto a periodic timer of 997 Hz.
    fn bursts_have_their_share_from_start_to_end(env) {
        env.build("bursts.c -o workload");
        let rate = if env.config.collector == "ptrace" { "--rate 2000" } else { "" };
        let (profile, truth) = env.record(&format!("{rate} -- ./workload 250 200 4000"));
        assert_shares(&profile, &truth);
        let halves = [profile.under("first_half"), profile.under("second_half")];
        let (difference, limit) = (halves[0].abs_diff(halves[1]), profile.total() * 6 / 100);
        assert!(is_within(difference, limit, profile.steal_time), "{profile}");
    }
}

on_collectors! { ebpf, perf;
    fn the_time_of_wake_ups_is_charged_to_the_calls_that_sleep(env) {
        env.build("bursts.c -o workload");
        let (profile, truth) = env.record("--rate 4000 -- ./workload 30 50 2000");
        assert_shares(&profile, &truth);
        let in_sleeps = profile.under("clock_nanosleep;[context switch]") as f64;
        let (sleeps, preemptions) =
            (truth.figure("sleeps") as f64, truth.figure("preemptions") as f64);
        let share = in_sleeps / profile.under("[context switch]") as f64;
        assert!(share > sleeps / (sleeps + preemptions) - 0.1, "{}{profile}", truth.stdout);
    }
}

on_collectors! { ptrace;
    fn bursts_too_short_for_a_ptrace_stop_give_a_notice(env) {
        env.build("bursts.c -o workload");
        let (profile, _) = env.record("--rate 2000 -- ./workload 4 50 1000");
        assert!(profile.notices().contains("Shares may be off by up to"), "{profile}");
    }
}

on_collectors! { ptrace;
    /// Nearly every time slice of these threads ends in a call that reads the CPU clock.
    fn threads_that_end_on_an_overloaded_cpu_keep_their_last_samples(env) {
        env.build("crowd.c -o crowd");
        let mut crowd = env.start("taskset -c 0 ./crowd 0");
        let line = format!("taskset -c 0 ./perftap record -o out -p {}", crowd.pid);
        let mut recorder = env.attached(env.as_user(&line).start());
        let truth = crowd.finish();
        recorder.finish().succeeded();
        let profile = env.profile("out");
        for busy in ["first", "second", "late"] {
            profile.assert_time(&format!("{busy};measured"), truth.figure(busy));
        }
    }
}
