//! Workloads that know what they have allocated.

use super::{
    MEMORY, assert_allocations, attach_to_round, in_metric, measured_and_expected, sum_of,
};
use crate::support::{Run, TestEnv};

fn assert_at_launch_and_on_attach(env: &TestEnv, what: &str) {
    assert_allocations(env, &attach_to_round(env, "./app", "--interval 1"), what);
    let (profile, truth) = env.record(&format!("{MEMORY} -- ./app"));
    assert_allocations(env, &truth, what);
    let mut notices = profile.summary["quality"]["notices"].as_array().unwrap().iter();
    assert!(notices.all(|it| it.to_string().contains("Without perf events")), "{what}: {profile}");
}

on_collectors! { perf, plain_user, ptrace;
    fn c_matches_to_the_byte(env) {
        env.build("memory/ledger.c -o app");
        assert_at_launch_and_on_attach(env, "glibc");
        let profile = env.profile("out");
        let deep = format!("main;round_of_allocations;{}deepest", "descends;".repeat(501));
        assert_eq!(profile.under(&deep), 2100, "{profile}");
        let is_under_main = |it: &[String]| {
            ["main", "in_handler"].iter().all(|name| it.contains(&name.to_string()))
        };
        assert_eq!(profile.weight(is_under_main), 10, "{profile}");
        let peak = in_metric(env, "peak-bytes");
        assert_eq!((peak.total(), peak.under("large")), (90_000_000, 90_000_000), "{peak}");

        let lives = env.rows("lifetime");
        let fates =
            |function| ["temporary", "long_lived", "alive"].map(|it| sum_of(&lives, function, it));
        assert_eq!(fates("leaks"), [0, 0, 77]);
        assert_eq!(fates("outlasts"), [0, 1, 0]);
        // A thread may be preempted for a long time.
        assert!(fates("temporary")[0] >= 4990 && fates("produces")[0] == 0, "{lives:?}");
        let sites = env.rows("allocations");
        let sizes =
            ["smallest", "largest", "allocations"].map(|it| sum_of(&sites, "temporary", it));
        assert_eq!(sizes, [0, 99, 5000]);
    }
}

on_collectors! { perf;
    fn cpp_and_rust_match_to_the_byte(env) {
        env.build("memory/ledger.cpp -o app -g");
        assert_at_launch_and_on_attach(env, "C++");
        assert_eq!(sum_of(&env.rows("functions"), "objects", "self"), 8639);
        assert_eq!(sum_of(&env.rows("allocations"), "containers", "allocations"), 11);
        env.command("rustc -O --edition 2021 -o app")
            .arg(TestEnv::workload("memory/crates/src/main.rs"))
            .ok();
        assert_at_launch_and_on_attach(env, "Rust");
    }
}

on_collectors! { perf, ptrace;
    fn an_exec_begins_a_new_heap(env) {
        env.build("memory/ledger.c -o app");
        let truth =
            env.perftap(&format!("record -o out {MEMORY} -- sh -c")).arg("./app; exec ./app").ok();
        assert_allocations(env, &truth, "two runs");
        assert_eq!(truth.figure("leaks/allocations"), 154);
        assert_eq!(in_metric(env, "peak-bytes").under("large"), 90_000_000);
    }
}

on_collectors! { perf, ptrace;
    /// Each figure rests on 7,000 samples or more, so 5% is over four standard errors.
    fn an_attach_samples_without_bias(env) {
        env.build("memory/crowd.c -o app");
        let truth = attach_to_round(env, "./app", "");
        for (name, seen, truth) in measured_and_expected(env, &truth) {
            assert!(seen.abs_diff(truth) * 20 <= truth, "{name}: {seen}, not {truth}");
        }
        let profile = env.profile("out");
        assert!(profile.notices().contains("sampled about every 512 KiB"), "{profile}");
        assert!(profile.summary["samples"].as_u64().unwrap() < 100_000, "{profile}");
    }
}

on_collectors! { perf;
    fn a_real_program_agrees_with_heaptrack(env) {
        needs!(tool "heaptrack");
        let source = TestEnv::workload("memory/server.c");
        let compiler = env.command("gcc -print-prog-name=cc1").ok().stdout;
        let machine = env.command("gcc -print-multiarch").ok().stdout;
        let line = format!(
            "{} -quiet -O2 -imultiarch {} {} -o s.s",
            compiler.trim(),
            machine.trim(),
            source.display()
        );
        let notices = env.record(&format!("{MEMORY} -- {line}")).0.notices();
        assert!(!notices.contains("unseen"), "{notices}");
        env.command(&format!("heaptrack -o theirs {line}")).ok();
        let mut files = std::fs::read_dir(env.path(".")).unwrap().map(|it| it.unwrap().path());
        let file = files.find(|it| it.file_stem().is_some_and(|it| it == "theirs")).unwrap();
        env.command("heaptrack_print -H sizes -f").arg(file).ok();
        let mut theirs = [0, 0];
        for line in std::fs::read_to_string(env.path("sizes")).unwrap().lines() {
            let numbers: Vec<u64> = line.split_whitespace().map(|it| it.parse().unwrap()).collect();
            theirs = [theirs[0] + numbers[1], theirs[1] + numbers[0] * numbers[1]];
        }
        // heaptrack sees no mappings, and brings a C++ library with allocations of its own.
        let report = env.json("report out --format json --view allocations");
        let blocks =
            report["sizes"].as_array().unwrap().iter().filter(|it| it["size"] != "mappings");
        let ours = ["allocations", "bytes"]
            .map(|key| blocks.clone().map(|it| it[key].as_u64().unwrap()).sum::<u64>());
        assert!(
            ours[0] > 10_000 && (0..2).all(|it| ours[it].abs_diff(theirs[it]) * 100 <= theirs[it]),
            "{ours:?}, not {theirs:?}"
        );
    }
}

on_collectors! { perf, ptrace;
    fn stacks_lead_through_generated_code(env) {
        env.build("memory/generated.c -o app");
        let mut target = env.start("./app");
        let _recorder = env.begin_recording(&format!("{MEMORY} --interval 1 -p {}", target.pid));
        target.ask("");
        let profile = env.stop();
        let predicate = |it: &[String]| matches!(it, [.., a, b, _, c] if [a, b, c] == ["main", "above", "beneath"]);
        assert_eq!(
            (profile.weight(predicate), profile.under("[truncated]")),
            (7770, 0),
            "{profile}"
        );
    }
}
