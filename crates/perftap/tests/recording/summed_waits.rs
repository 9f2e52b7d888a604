//! Concurrency mode on a program that switches so often that the kernel sums its short waits.

use serde_json::Value;

use crate::support::*;

const MODE: &str = "--mode concurrency";
const NOTICE: &str = "were summed by stack";

/// The rows of a view that have a text in a column.
fn rows_with(env: &TestEnv, view: &str, column: &str, text: &str) -> Vec<Value> {
    env.rows(view).into_iter().filter(|it| it[column] == text).collect()
}

fn sum(rows: &[Value], column: &str) -> u64 {
    rows.iter().map(|it| it[column].as_u64().unwrap()).sum()
}

/// Each caller has exactly its sleeps, and each slow request is a wait of its own with its waker.
#[track_caller]
fn assert_exact(env: &TestEnv, profile: &Profile, truth: &Finished, rounds: u64) {
    assert!(!profile.notices().contains("lost"), "{profile}");
    for caller in ["often", "sometimes"] {
        let blocked = env
            .json(&format!("report out --metric synchronization --focus {caller} --format json"));
        assert_eq!(blocked["samples"], truth.figure(caller), "{caller}: {profile}");
    }
    profile.assert_time_near(profile.under("client;slow;call"), truth.figure("slow"), 5);
    let late = rows_with(env, "wakers --focus slow", "waker_function", "answer_late");
    assert_eq!(sum(&late, "waits"), rounds / 50_000, "{late:#?}");
    let server = rows_with(env, "threads", "name", "server");
    let states =
        ["running_ns", "synchronization_ns", "sleep_ns", "preempted_ns"].map(|it| sum(&server, it));
    profile.assert_time_near(states.iter().sum(), truth.figure("elapsed"), 1);
    profile.assert_time_near(states[2], rounds / 50_000 * 30 * MS, 5);
}

on_collectors! { ebpf;
    fn totals_stay_exact_and_long_waits_keep_their_stacks_and_wakers(env) {
        env.build("busy_pair.c -o busy");
        let _machine = env.take_machine();
        for (options, rounds, is_summed) in
            [("", 400_000, true), ("--segment-length 700ms", 400_000, true), ("--all-switches", 200_000, false), ("", 50_000, false)]
        {
            let (profile, truth) = env.record(&format!("{MODE} {options} -- ./busy {rounds}"));
            assert_eq!(profile.notices().contains(NOTICE), is_summed, "{options}: {profile}");
            assert_exact(env, &profile, &truth, rounds);
            let prompt = rows_with(env, "wakers --focus often", "waker_function", "answer");
            assert_near(sum(&prompt, "waits"), truth.figure("often"), 2, &profile);
            let on_cores = sum(&rows_with(env, "cores", "name", "server"), "switches");
            assert_eq!(on_cores < rounds * 3 / 4, is_summed, "{options}: {on_cores}");
        }
    }
}

on_collectors! { ebpf;
    fn a_pause_and_a_detach_leave_no_time_unaccounted(env) {
        env.build("busy_pair.c -o busy");
        let _machine = env.take_machine();
        let mut target = env.start("./busy 1000000000");
        let _recorder = env.begin_recording(&format!("{MODE} -p {}", target.pid));
        target.send_line("");
        let summed_since = |from| {
            let report = env.perftap(&format!("report out --view threads --from {from}")).run();
            report.stdout.contains(NOTICE)
        };
        wait_until("waits are summed", || summed_since("0"));
        for command in ["pause", "resume", "mark again"] {
            env.perftap(command).ok();
        }
        wait_until("they are summed again", || summed_since("again"));
        let profile = env.stop();
        // A thread's state is read a moment before a pause or the end.
        let server = rows_with(env, "threads", "name", "server");
        assert!(is_within(sum(&server, "lost_ns"), 50 * MS, profile.steal_time), "{server:#?}");
        assert_near(3 * waits_under(env, "sometimes"), waits_under(env, "often"), 1, &profile);
    }
}

fn waits_under(env: &TestEnv, function: &str) -> u64 {
    env.json(&format!("report out --focus {function} --format json"))["samples"].as_u64().unwrap()
}

on_collectors! { ebpf;
    fn a_program_that_pauses_its_own_collection_has_every_switch(env) {
        env.build(&format!("busy_pair.c -o busy -DPAUSES -I{}/../perftap-api/include", env!("CARGO_MANIFEST_DIR")));
        let (profile, _) = env.record(&format!("{MODE} -- ./busy 300000"));
        assert!(waits_under(env, "often") > 150_000 && !profile.notices().contains(NOTICE), "{profile}");
    }
}
