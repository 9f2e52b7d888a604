//! Stacks that cross between Go and C.

use std::path::Path;

use crate::support::*;

const MAIN: &str = "runtime.goexit;runtime.main;main.main";

/// Each function that the workload times, and its callers apart from cgo's own.
const CALLERS: [(&str, &str); 6] = [
    ("keeps_fp", "main.callKeepingFp"),
    ("reuses_fp", "main.callReusingFp"),
    ("after_move", "main.callMovingStack"),
    ("main.inCallback", "main.callBack;call_go;goCallback;main.goCallback"),
    ("nested", "main.callBack;call_go;goCallback;main.goCallback"),
    ("main.onCThread", "thread_main;call_go;goCallback;main.goCallback"),
];

fn build(env: &TestEnv, flags: &str) {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
    let mut command = env.command(&format!("go build -buildvcs=false {flags} -o"));
    command.arg(env.path("cgo")).current_dir(TestEnv::workload("cgo")).env("GOCACHE", cache).ok();
}

/// The callers of a function in a stack, without the process and the frames that cgo adds.
fn callers(stack: &[String], function: &str) -> Option<String> {
    let is_glue = |name: &str| {
        [
            "runtime.cgocall",
            "runtime.asmcgocall",
            "crosscall2",
            "_cgo",
            "main._Cfunc_",
            "main.goCallback.func",
        ]
        .iter()
        .any(|prefix| name.starts_with(prefix))
    };
    let frames = stack[1..stack.iter().position(|it| it == function)?].iter();
    Some(frames.map(String::as_str).filter(|it| !is_glue(it)).collect::<Vec<_>>().join(";"))
}

fn is_whole(found: &str, callers: &str) -> bool {
    match callers.starts_with("thread_main") {
        true => !found.starts_with("[truncated]") && found.ends_with(&format!(";{callers}")),
        false => found == format!("{MAIN};{callers}"),
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn callers_are_found_across_calls_and_callbacks_or_the_stack_is_truncated(env) {
        needs!(tool "go");
        for flags in ["", "-buildmode=pie"] {
            build(env, flags);
            // A signal handler runs on a third stack.
            let mut record = env.perftap(&format!("record -o out {HIGH_RATE} -- ./cgo"));
            let truth = record.env("GODEBUG", "asyncpreemptoff=1").ok();
            let profile = env.profile("out");
            for (function, expected) in CALLERS {
                let weight = |predicate: &dyn Fn(&str) -> bool| {
                    profile
                        .weight(|stack| callers(stack, function).is_some_and(|it| predicate(&it)))
                };
                let whole = weight(&|found| is_whole(found, expected));
                let truncated = weight(&|found| {
                    found
                        .strip_prefix("[truncated]")
                        .is_some_and(|rest| format!(";{MAIN};{expected}").ends_with(rest))
                });
                profile.assert_time(function, truth.figure(function));
                assert_eq!(
                    whole + truncated,
                    profile.under(function),
                    "{function} {flags}:\n{profile}"
                );
                if env.config.collector != "perf" {
                    assert_eq!(truncated, 0, "{function} {flags}:\n{profile}");
                } else if function == "keeps_fp" {
                    // Perf events copy one stack. Frame pointers lead to the other, except from the
                    // C library.
                    assert_near(whole, whole + truncated, 3, &profile);
                }
            }
        }
    }
}

on_collectors! { ebpf;
    fn a_thread_that_was_waiting_in_c_before_the_attach_has_its_go_callers(env) {
        needs!(tool "go");
        build(env, "");
        let waiter = env.start("./cgo wait");
        let is_reading = || {
            let calls = perftap_proc::tasks(waiter.pid).into_iter();
            let mut calls =
                calls.map(|tid| std::fs::read_to_string(format!("/proc/{tid}/syscall")));
            calls.any(|it| it.is_ok_and(|it| it.starts_with("0 0x0 ")))
        };
        wait_until("it reads its input", is_reading);
        let (profile, _) = env.record(&format!("--mode concurrency -d 0.3s -p {}", waiter.pid));
        let expected = "main.callBack;call_go;goCallback;main.goCallback";
        let whole = profile.weight(|stack| {
            callers(stack, "wait_for_line").is_some_and(|it| is_whole(&it, expected))
        });
        assert!(whole > 0 && whole == profile.under("wait_for_line"), "{profile}");
    }
}
