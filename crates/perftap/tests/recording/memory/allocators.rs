//! Allocators other than the C library's, and heaps that no allocator's function sees.

use std::path::Path;
use std::process::Command;

use super::{MEMORY, assert_allocations, attach_to_round};
use crate::support::{Run, TestEnv};

/// Records `./app`, whose every call must be seen, and counted once.
#[track_caller]
fn assert_exact(env: &TestEnv, what: &str) {
    let mut record = env.perftap(&format!("record -o out {MEMORY} -- ./app"));
    let record = record.env("ASAN_OPTIONS", "detect_leaks=0").env("LSAN_OPTIONS", "detect_leaks=0");
    assert_allocations(env, &record.ok(), what);
    let notices = env.profile("out").notices();
    assert!(!notices.contains("are unseen"), "{what}: {notices}");
}

fn has_library(env: &TestEnv, name: &str) -> bool {
    env.command(&format!("gcc -print-file-name={name}")).ok().stdout.starts_with('/')
}

/// Builds the Rust workload with a feature, as `./app`. The crates are compiled once.
fn build_with_crate(env: &TestEnv, feature: &str) {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("allocator-crates");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--locked", "--features", feature]);
    cargo.current_dir(TestEnv::workload("memory/crates")).env("CARGO_TARGET_DIR", &target).ok();
    std::fs::copy(target.join("release/ledger"), env.path("app")).unwrap();
}

on_collectors! { perf;
    fn other_allocators_match_to_the_byte(env) {
        let libraries =
            ["libjemalloc.a", "libmimalloc.so", "libtcmalloc_minimal.a", "libtbbmalloc.so"];
        needs!(
            libraries.iter().all(|it| has_library(env, it)),
            "jemalloc, mimalloc, gperftools and oneTBB"
        );
        for build in [
            "ledger.c -static",
            "ledger.c -ljemalloc",
            "ledger.c -l:libjemalloc_pic.a -lm",
            "ledger.c -lmimalloc",
            "ledger.c -ltcmalloc_minimal",
            "ledger.cpp -static-libstdc++",
            "ledger.cpp -ljemalloc",
            "ledger.cpp -lmimalloc -DNO_THROWING",
            "ledger.cpp -ltcmalloc_minimal",
            "ledger.cpp -l:libtcmalloc_minimal.a",
            "ledger.cpp -ltbbmalloc_proxy",
            "entry_points.c -DJEMALLOC -ljemalloc",
            "entry_points.c -DMIMALLOC -lmimalloc",
            "entry_points.c -DTCMALLOC -ltcmalloc_minimal",
            "entry_points.c -DTBB -ltbbmalloc",
        ] {
            env.build(&format!("memory/{} -o app", build.replacen(' ', " -Wl,--no-as-needed ", 1)));
            assert_exact(env, build);
        }
        env.build("memory/ledger.cpp -o app -ltcmalloc_minimal");
        assert_allocations(
            env,
            &attach_to_round(env, "./app", "--interval 1"),
            "an attach to tcmalloc",
        );
    }
}

on_collectors! { perf;
    fn the_allocators_of_sanitizers_match_to_the_byte(env) {
        needs!(tool "clang");
        for sanitizer in ["address", "leak", "thread"] {
            for source in ["ledger.cpp -DNO_THROWING", "entry_points.c"] {
                env.build(&format!("memory/{source} -o app -fsanitize={sanitizer}"));
                assert_exact(env, &format!("{source} with {sanitizer}"));
            }
        }
        for sanitizer in ["address", "scudo"] {
            let flags = "-O2 -w -DNO_THROWING -Dnoipa=noinline -std=c++17 -o app";
            let mut clang = env.command(&format!("clang++ {flags} -fsanitize={sanitizer}"));
            clang.arg(TestEnv::workload("memory/ledger.cpp")).ok();
            assert_exact(env, &format!("clang with {sanitizer}"));
        }
    }
}

on_collectors! { perf;
    fn a_programs_own_new_is_seen_at_one_level(env) {
        let own = TestEnv::workload("memory/own_new.cpp");
        let objects = |flags: &str| {
            env.build(&format!("memory/ledger.cpp -o app -DNO_THROWING {flags} {}", own.display()));
            env.record(&format!("{MEMORY} -- ./app")).0.under("containers")
        };
        assert_eq!((objects(""), objects("-DHEADER")), (2047 * 4, 2047 * 4 + 11 * 16));
    }
}

on_collectors! { perf;
    fn rusts_allocator_crates_match_to_the_byte(env) {
        for feature in ["mimalloc", "snmalloc-rs", "rpmalloc", "own"] {
            build_with_crate(env, feature);
            assert_exact(env, feature);
        }
        build_with_crate(env, "dlmalloc");
        let notices = env.record(&format!("{MEMORY} -- ./app")).0.notices();
        assert!(notices.contains("app has a global allocator written in Rust"), "{notices}");
    }
}

on_collectors! { perf;
    fn allocator_calls_that_bypass_the_hooks_are_reported(env) {
        env.build("memory/unseen.c -o app");
        let notices = env.record(&format!("{MEMORY} -- ./app")).0.notices();
        assert!(notices.contains("unseen") && notices.contains("96"), "{notices}");
        env.build("memory/unmatched.c -o app");
        let notices = env.record(&format!("{MEMORY} -- ./app")).0.notices();
        assert!(notices.contains("At least 1000 allocations of app"), "{notices}");
        let notices = env.record(&format!("{MEMORY} -- ./app frees")).0.notices();
        assert!(notices.contains("Some frees of app") && notices.contains("999 of"), "{notices}");
    }
}

on_collectors! { perf;
    fn allocator_wrappers_are_recognized_by_behaviour(env) {
        for level in ["-O2", "-O0", "-Os"] {
            env.build(&format!("memory/wrappers.c -o app -g {level}"));
            env.record(&format!("{MEMORY} -- ./app"));
            let rows = env.rows("growth").into_iter();
            let sites: Vec<_> = rows
                .map(|it| format!("{} {}", it["function"].as_str().unwrap(), it["live_bytes"]))
                .collect();
            let truth = [
                "from_arena 4096",
                "alloc_session 2000",
                "inlined_second 1006",
                "inlined_first 1005",
                "aligned 1004",
                "cleared 1003",
                "with_header 1002",
                "obtained 1001",
                "without_result 203",
                "and_sums 104",
                "alloc_node 24",
            ];
            assert_eq!(sites, truth.map(|it| format!("leaks_{it}")), "{level}");
        }
    }
}
