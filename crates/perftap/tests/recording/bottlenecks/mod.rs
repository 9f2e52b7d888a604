//! The verdict and `what-if`, on programs whose bottleneck is planted.

/// Defines a test of programs that were written without knowledge of the method. They measure it, and some
/// verdicts are `unknown`; docs/bottleneck.md has the figures.
macro_rules! held_out {
    (fn $name:ident($env:ident) $body:block) => {
        #[test]
        #[ignore = "measures the verdict's accuracy"]
        fn $name() {
            let test = |$env: &$crate::support::TestEnv| $body;
            $crate::support::TestEnv::new($crate::support::TestConfig::ebpf())
                .iter()
                .for_each(test);
        }
    };
}

mod blind;
mod commands;
mod eighth;
mod fifth;
mod fourth;
mod gains;
mod goroutines;
mod held_out;
mod services;
mod seventh;
mod sixth;
mod third;

use std::path::Path;

use serde_json::Value;

use crate::support::{MS, Run, TestEnv, say_skipped, steal_time};

/// A command, the kind of its bottleneck, and the function if it has one.
type Case<'a> = (&'a str, &'a str, Option<&'a str>);

const RECORD: &str = "record --mode concurrency -o out";

const MAX_STEAL_TIME: u64 = 300 * MS;

fn build_c(env: &TestEnv, source: &str) {
    env.build(&format!("planted/{source} -g -fopenmp -o planted"));
}

pub fn build_go(env: &TestEnv, go: &str, source: &str, flags: &str) {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
    let mut command = env.command(&format!("{go} build -buildvcs=false {flags} -o planted"));
    command.arg(TestEnv::workload(&format!("planted/{source}"))).env("GOCACHE", cache).ok();
}

/// Adds a case that waits for the disk, unless the test's folder is on tmpfs.
fn push_if_on_disk<'a>(env: &TestEnv, cases: &mut Vec<Case<'a>>, case: Case<'a>) {
    match rustix::fs::statfs(env.path("")).unwrap().f_type == 0x0102_1994 {
        true => say_skipped("a disk, not tmpfs, for its I/O"),
        false => cases.push(case),
    }
}

/// Attaches to each command's program, and checks the verdict.
#[track_caller]
fn assert_verdicts(env: &TestEnv, cases: &[Case]) {
    let _machine = env.take_machine();
    let errors = Vec::from_iter(cases.iter().filter_map(|case| {
        let program = env.start(case.0);
        let before = steal_time();
        env.perftap(&format!("{RECORD} -d 700ms -p {}", program.pid)).ok();
        let is_disturbed = steal_time() - before > MAX_STEAL_TIME;
        // A shortage of CPUs is then the truth, whatever was planted.
        if is_disturbed && env.json("report out --format json")["bottleneck"]["kind"] == "cores" {
            say_skipped(&format!("a hypervisor that leaves it its CPUs, for `{}`", case.0));
            return None;
        }
        error_of(env, case)
    }));
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

/// What is wrong with the verdict on the recording.
fn error_of(env: &TestEnv, &(command, kind, function): &Case) -> Option<String> {
    let verdict = &env.json("report out --format json")["bottleneck"];
    let what_if = env.json("report out --format json --view what-if");
    assert_eq!(what_if["bottleneck"], *verdict);
    let is_right = verdict["kind"] == kind && verdict["function"] == Value::from(function);
    let is_top_row = function.is_none() || what_if["rows"][0]["function"] == verdict["function"];
    let shown = || env.perftap("report out --view what-if").ok().stdout;
    (!is_right || !is_top_row)
        .then(|| format!("{command}: not {kind} in {function:?}, but {verdict}\n{}", shown()))
}

/// Each installed Go, with flags for it. The newest builds a stripped, position-independent program.
pub fn go_toolchains() -> impl Iterator<Item = (String, &'static str)> {
    let debians =
        std::fs::read_dir("/usr/lib").unwrap().flatten().map(|it| it.path().join("bin/go"));
    let debians =
        debians.filter(|it| it.to_string_lossy().starts_with("/usr/lib/go-") && it.exists());
    let toolchains = debians.map(|it| (it.display().to_string(), "-ldflags=-s"));
    toolchains.chain([("go".into(), "-ldflags=-s -buildmode=pie")])
}
