//! A file of many segments says what a file of one would, in every mode.

use std::fs::File;

use perftap_format::{Reader, Record};
use serde_json::Value;

use crate::support::*;

/// Records `long_lived.c` in short segments.
fn record(env: &TestEnv, options: &str) -> (Profile, Finished) {
    env.build("long_lived.c -o long");
    let recorded = env.record(&format!("--segment-length 400ms {options} -- ./long"));
    // Each segment defines the program again.
    let records = Reader::new(File::open(env.path("out")).unwrap()).unwrap().map(Result::unwrap);
    let definitions =
        records.filter(|it| matches!(it, Record::Module(it) if it.path.ends_with("/long")));
    assert!(definitions.count() >= 4 && !recorded.0.is_partial());
    assert_eq!(env.rows("processes").len(), 1);
    recorded
}

fn row(env: &TestEnv, view: &str, function: &str) -> Value {
    let mut rows = env.rows(view);
    rows.retain(|row| row["function"] == function);
    assert_eq!(rows.len(), 1, "{view} of {function}: {rows:#?}");
    rows.remove(0)
}

on_collectors! { ebpf, plain_user;
    fn samples_add_up(env) {
        let (profile, truth) = record(env, "");
        profile.assert_complete_stacks();
        profile.assert_split(&truth, &["seventy", "thirty"]);
        assert!(row(env, "functions", "seventy")["module"] == "long");
    }
}

on_collectors! { ebpf;
    fn a_long_wait_stays_one_wait(env) {
        let (profile, truth) = record(env, "--mode concurrency");
        let wait = row(env, "contention", "waiter");
        assert_eq!((&wait["resource"], &wait["waits"]), (&"long_lock".into(), &1.into()));
        profile.assert_time_near(wait["time_ns"].as_u64().unwrap(), truth.figure("waiter"), 2);
        assert_eq!(env.rows("threads").len(), 2);
    }
}

on_collectors! { perf;
    fn a_long_call_stays_one_call(env) {
        let (profile, truth) = record(env, "--mode trace --exclude clock_gettime");
        let calls = |function| row(env, "statistics", function)["calls"].as_u64().unwrap();
        assert_eq!(["rounds", "seventy", "thirty", "waiter"].map(calls), [1, 100, 100, 1]);
        let longest = row(env, "statistics", "rounds")["max_ns"].as_u64().unwrap();
        profile.assert_time_near(longest, truth.figure("rounds"), 2);
        assert_eq!(env.profile("out --metric calls").under("main;rounds;seventy"), 100);
    }
}

on_collectors! { perf;
    fn a_block_is_freed_in_a_later_segment(env) {
        record(env, "--mode memory --interval 1");
        let figures = |metric| {
            let profile = env.profile(&format!("out --metric {metric}"));
            ["main;hold", "main;rounds;leak"].map(|path| profile.under(path))
        };
        assert_eq!([figures("bytes"), figures("live-bytes")], [[200_000, 10_000], [0, 10_000]]);
    }
}
