//! The waits of goroutines, which block no thread.

use super::{RECORD, build_go, go_toolchains};
use crate::support::{Run, TestEnv};

/// The mean number of goroutines that are parked in a function for a reason.
fn parked(env: &TestEnv, function: &str, kind: &str) -> f64 {
    let report = env.json("report out --view contention --format json");
    let mut rows = report["goroutines"].as_array().unwrap().iter();
    let row = rows.find(|it| it["function"] == function && it["kind"] == kind);
    row.unwrap_or_else(|| panic!("{report:#}"))["goroutines"].as_f64().unwrap()
}

on_collectors! { ebpf, perf, plain_user;
    fn are_counted_with_their_stacks_in_stripped_programs_of_each_version(env) {
        needs!(tool "go");
        for (go, flags) in go_toolchains() {
            build_go(env, &go, "planted.go", flags);
            let record = |case: &str| {
                let program = env.start(&format!("./planted {case}"));
                env.perftap(&format!("{RECORD} -d 600ms -p {}", program.pid)).ok();
            };
            // All but the holder wait, less those that sleep outside the lock.
            record("mutex");
            assert!((6.0..=7.2).contains(&parked(env, "main.post", "lock")), "{go}");
            let stacks = env.profile("out --metric goroutines");
            stacks.assert_complete_stacks();
            assert!(stacks.under("main.repeatOn.func1") > 0 && stacks.under("main.post;time.Sleep") > 0, "{stacks}");
            record("channel");
            assert!((2.5..=3.0).contains(&parked(env, "main.submit", "send")), "{go}");
            // Only some of these are read each time.
            record("many");
            assert!((4900.0..5100.0).contains(&parked(env, "main.post", "lock")), "{go}");
        }
    }
}
