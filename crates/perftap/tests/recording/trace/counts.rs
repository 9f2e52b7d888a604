//! Counts are exact, and times are those that the program measures.

use rustix::process::Signal;

use super::{ROUND, TRACE, assert_calls, statistics};
use crate::support::{MS, Run, TestEnv, is_within};

#[track_caller]
fn assert_times(env: &TestEnv, timed: u64, timed_cpu: u64, naps: u64) {
    let rows = statistics(env, "");
    let figure = |function: &str, key: &str| rows[function][key].as_u64().unwrap();
    let near = |seen: u64, truth: u64| {
        assert!(seen.abs_diff(truth) * 20 <= truth, "{seen}, not {truth}: {rows:#?}")
    };
    // Between its reading of the clock and the call, the program may be preempted, or wait for the
    // recorder to drain its ring. Its own figure includes that, and the function's must not.
    let off_cpu =
        |function| figure(function, "elapsed_self_ns") - figure(function, "application_self_ns");
    let outside = off_cpu("clock_gettime") + off_cpu("measure") + figure("measure", "stalled_ns");
    let assert_elapsed = |function, truth: u64| {
        let elapsed = figure(function, "elapsed_ns");
        near(elapsed + truth.saturating_sub(elapsed).min(outside), truth);
    };
    assert_elapsed("timed", timed);
    // Steal time counts as on-CPU, but the thread's CPU clock leaves it out.
    let application = figure("timed", "application_ns");
    near(application, application.clamp(timed_cpu, timed.max(timed_cpu)));
    // It jumps to the library instead of calling it, and sleeps there.
    for function in ["naps", "usleep"] {
        assert_elapsed(function, naps);
        assert!(figure(function, "elapsed_ns") >= 20 * MS, "{rows:#?}");
    }
    assert!(is_within(figure("naps", "application_ns"), 2 * MS, env.steal_time()), "{rows:#?}");
    let spread = ["min_ns", "p50_ns", "p90_ns", "p99_ns", "max_ns"].map(|key| figure("timed", key));
    assert!(spread.is_sorted() && spread[0] > 0, "{spread:?}");
    assert_eq!(figure("timed", "mean_ns"), figure("timed", "elapsed_ns") / 2000);
}

on_collectors! { perf, plain_user;
    fn a_launched_program_is_counted_and_timed(env) {
        env.build("trace/ledger.c -o ledger");
        let (_, truth) = env.record(&format!("{TRACE} -- ./ledger measure"));
        assert_calls(env, "", &ROUND);
        assert_calls(
            env,
            "",
            &[("constructor", 1), ("main", 1), ("leaf", 14_001), ("timed", 2000)],
        );
        assert_times(env, truth.figure("timed"), truth.figure("timed_cpu"), truth.figure("naps"));
        let calls = env.profile("out --metric calls");
        assert_eq!(calls.under("worker;branch;jumps_on;leaf"), 3000);
        assert_eq!(calls.under("worker;branch;leaf"), 9000);
        assert_eq!(statistics(env, "")["getppid"]["module"], "libc.so.6");
        // Each worker has taken over the stack of the one before.
        assert_eq!(env.rows("threads").len(), 4);
    }
}

on_collectors! { perf;
    fn a_running_program_is_counted_and_timed(env) {
        env.build("trace/ledger.c -o ledger");
        let mut target = env.start("./ledger wait");
        target.ask("round");
        let mut recorder = env.begin_recording(&format!("{TRACE} -p {}", target.pid));
        target.ask("round");
        let (timed_cpu, timed, naps) = (target.ask("measure"), target.figure(), target.figure());
        target.figure();
        recorder.signal(Signal::INT);
        recorder.finish().succeeded();
        target.ask("round");
        assert_calls(env, "", &ROUND);
        assert_times(env, timed, timed_cpu, naps);
        target.finish().succeeded();
    }
}

on_collectors! { perf;
    fn every_way_of_linking_is_traced(env) {
        needs!(tool "musl-gcc");
        needs!(tool "clang");
        let source = TestEnv::workload("trace/ledger.c");
        for compiler in [
            "gcc -static",
            "gcc -no-pie -fno-plt -Os",
            "musl-gcc",
            "musl-gcc -static",
            "clang -fuse-ld=lld -w",
        ] {
            env.command(&compiler.replacen(' ', " -O2 ", 1))
                .args(["-pthread", "-o", "ledger"])
                .arg(&source)
                .ok();
            env.record(&format!(
                "{TRACE} --include !main --include worker --include branch \
                --include constructor -- ./ledger family"
            ));
            let expected = [("main", 2), ("branch", 1), ("constructor", 2)];
            assert_calls(env, "", &expected[..if compiler.starts_with("clang") { 1 } else { 3 }]);
        }
    }
}

on_collectors! { perf, plain_user;
    fn forks_execs_and_new_libraries_are_followed(env) {
        env.build("trace/ledger.c -o ledger -DPLUGIN");
        env.build("trace/library.c -o libplugin.so -shared -fPIC");
        let (profile, _) = env
            .record(&format!("{TRACE} --include ledger --include libplugin* -- ./ledger family"));
        assert_calls(env, "", &[("constructor", 2), ("in_child", 1), ("execl", 2), ("branch", 1)]);
        assert_calls(env, "", &[("plugin_start", 2), ("plugin_entry", 2), ("plugin_work", 16)]);
        assert_eq!(profile.notices(), "[]");
    }
}

on_collectors! { perf, ptrace;
    fn short_lived_children_are_traced_from_their_start(env) {
        env.build("trace/ledger.c -o ledger");
        let script = "for i in $(seq 50); do ./ledger child & ./ledger child; done; wait";
        env.perftap(&format!("record -o out {TRACE} --include ledger -- sh -c")).arg(script).ok();
        assert_calls(env, "", &[("constructor", 100), ("main", 100), ("branch", 100)]);
    }
}

on_collectors! { perf;
    fn patterns_choose_the_functions(env) {
        env.build("trace/ledger.c -o ledger");
        let (profile, _) = env
            .record(&format!("{TRACE} --include tiny --include *_on --include absent -- ./ledger"));
        assert_calls(env, "", &[("tiny", 9000), ("jumps_on", 3000), ("branch", 0), ("leaf", 0)]);
        assert!(profile.notices().contains("matched --include absent"), "{profile}");
        env.record(&format!("{TRACE} --exclude fib* --exclude getppid -- ./ledger"));
        assert_calls(
            env,
            "",
            &[("branch", 3000), ("fibonacci", 0), ("getppid", 0), ("pthread_join", 3)],
        );
        env.record(&format!("{TRACE} --exclude libc.so* -- ./ledger"));
        assert_calls(env, "", &[("branch", 3000), ("getppid", 0), ("pthread_join", 0)]);
        // A call that is seen from both sides counts once.
        env.record(&format!(
            "{TRACE} --include ledger --include getppid --save-config saved -- ./ledger"
        ));
        assert_calls(env, "", &[("getppid", 3000)]);
        env.record("--config saved");
        assert_calls(env, "", &[("getppid", 3000)]);
        env.perftap("record --include f -- ./ledger").fails(&["--mode trace"]);
        env.perftap(&format!("record {TRACE} --rate 100 -- ./ledger")).fails(&["--rate"]);
    }
}

on_collectors! { perf, ptrace;
    fn pauses_and_marks_apply(env) {
        env.build("trace/ledger.c -o ledger");
        let mut target = env.start("./ledger wait");
        let mut recorder = env.begin_recording(&format!("{TRACE} --paused -p {}", target.pid));
        for command in ["resume", "mark half", "pause", "resume", "pause"] {
            target.ask("round");
            env.perftap(command).ok();
        }
        target.finish().succeeded();
        recorder.finish().succeeded();
        assert_calls(env, "", &[("round_of_calls", 3), ("branch", 9000)]);
        assert_calls(env, "--to half", &ROUND);
        assert_calls(env, "--from half", &[("round_of_calls", 2), ("branch", 6000)]);
    }
}

on_collectors! { perf;
    fn the_api_pauses_between_two_calls(env) {
        let include = concat!(env!("CARGO_MANIFEST_DIR"), "/../perftap-api/include");
        env.build(&format!("trace/switching.c -o switching -I {include}"));
        env.record(&format!("{TRACE} -- ./switching"));
        assert_calls(env, "", &[("wanted", 200), ("unwanted", 0)]);
        assert_eq!(env.profile("out --metric calls").under("main;wanted"), 200);
    }
}

on_collectors! { perf;
    fn a_call_takes_four_bytes_at_most(env) {
        env.build("trace/rapid.c -o rapid");
        let (profile, _) = env.record(&format!("{TRACE} -- ./rapid 2000000"));
        assert_calls(env, "", &[("call", 2_000_000)]);
        assert!(env.path("out").metadata().unwrap().len() <= 8_000_000);
        // The probes take far longer than the function, and are not charged to it.
        let row = &statistics(env, "")["main"];
        assert!(row["overhead_ns"].as_u64() > row["application_ns"].as_u64(), "{row} in {profile}");
    }
}

on_collectors! { perf;
    fn a_large_trace_is_indexed_when_its_session_ends(env) {
        use perftap_format::{IndexedReader, Reader, RecordOrBlock};
        env.build("trace/rapid.c -o rapid");
        for (calls, indices) in [(1000, 0), (3_000_000, 1)] {
            let (profile, _) = env.record(&format!("{TRACE} -- ./rapid {calls}"));
            let file = std::fs::File::open(env.path("out")).unwrap();
            let stored = IndexedReader::new(Reader::new(&file).unwrap(), &file).map(Result::unwrap);
            assert_eq!(stored.filter(|it| matches!(it, RecordOrBlock::CallIndex(_))).count(), indices);
            assert!(!profile.is_partial(), "{profile}");
            assert_eq!(env.profile("out --metric calls").under("call"), calls);
        }
    }
}
