//! Code is found and named wherever a process has put it, and wherever its symbols are kept.

use std::fs;

use crate::support::*;

const MODES: [&str; 4] = ["sample", "concurrency", "trace --include inner", "memory --interval 1"];
/// Where `moved_text.c` expects its library in an archive.
const LIBRARY_OFFSET: usize = 64 * 4096;

fn attach(env: &TestEnv, program: &str, options: &str) -> (Profile, Finished) {
    let mut target = env.start(program);
    let mut recorder = env.begin_recording(&format!("{options} -p {}", target.pid));
    target.send_line("");
    let truth = target.finish().succeeded();
    recorder.finish().succeeded();
    (env.profile("out"), truth)
}

/// Checks a recording of `moved_text.c` in one of the [`MODES`].
#[track_caller]
fn assert_found(env: &TestEnv, mode: &str, truth: &Finished) {
    let (path, calls) = ("main;outer;inner", truth.figure("calls"));
    match &mode[..5] {
        "trace" => {
            let profile = env.profile("out --metric calls");
            assert_eq!(profile.under("inner"), calls, "{profile}");
        }
        "memor" => {
            assert_eq!(env.profile("out").under(path), 100 * calls, "{}", env.profile("out"))
        }
        "concu" => env.profile("out --metric cpu").assert_time(path, truth.figure("outer")),
        _ => env.profile("out").assert_time(path, truth.figure("outer")),
    }
}

fn build_with_library(env: &TestEnv) {
    env.build("moved_text.c -o libmoved.so -DLIBRARY -shared -fPIC");
    env.build("moved_text.c -o loads");
    let library = fs::read(env.path("libmoved.so")).unwrap();
    for (name, mut head) in [("archive", vec![7]), ("bundle", fs::read(env.path("loads")).unwrap())]
    {
        head.resize(LIBRARY_OFFSET, 0);
        fs::write(env.path(name), [&head[..], &library].concat()).unwrap();
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn remapped_text_keeps_its_names(env) {
        env.build("moved_text.c -o moves -DWITH_CODE");
        build_with_library(env);
        for program in [
            "moves mremap",
            "moves mmap",
            "moves memfd",
            "loads mmap",
            "loads archive",
            "loads bundle",
        ] {
            assert_found(env, "sample", &attach(env, &format!("./{program}"), HIGH_RATE).1);
            assert_found(env, "sample", &env.record(&format!("{HIGH_RATE} -- ./{program}")).1);
        }
    }
}

on_collectors! { perf;
    fn remapped_text_is_traced_and_unwound_by_the_agent(env) {
        build_with_library(env);
        for mode in &MODES[2..] {
            for program in ["./loads mmap", "./loads memfd", "./loads archive", "./loads bundle"] {
                assert_found(env, mode, &attach(env, program, &format!("--mode {mode}")).1);
            }
        }
    }
}

on_collectors! { perf;
    fn text_that_other_processes_may_share_is_not_patched(env) {
        build_with_library(env);
        for program in ["./loads shared", "./loads shared-writable"] {
            assert_found(env, "sample", &attach(env, program, "").1);
            let (profile, _) = attach(env, program, "--mode trace --include inner");
            assert_eq!(profile.weight_matching("inner"), 0, "{profile}");
            let skipped = env.rows("skipped");
            let reason = skipped
                .iter()
                .find(|it| it["function"] == "inner")
                .map(|it| it["reason"].to_string());
            assert!(reason.is_some_and(|it| it.contains("shared mapping")), "{skipped:?}");
        }
    }
}

on_collectors! { ebpf;
    fn every_mode_reads_symbols_and_unwind_tables_from_a_debug_file(env) {
        env.build("moved_text.c -o app -DWITH_CODE -g -fno-asynchronous-unwind-tables");
        let run = |line: &str| drop(env.command(line).ok());
        run("mkdir symbols");
        run("objcopy --only-keep-debug app symbols/app.debug");
        run("objcopy --strip-all app bare");
        run("cp symbols/app.debug beside.debug");
        run("objcopy --add-gnu-debuglink=beside.debug bare linked");
        for (program, option) in [("app", ""), ("linked", ""), ("bare", "--symbol-path symbols")] {
            for mode in MODES {
                let (profile, truth) =
                    env.record(&format!("--mode {mode} {option} -- ./{program} mremap"));
                assert_found(env, mode, &truth);
                // A sample may fall into the start-up code, which has no CFI.
                let guessed = profile.summary["quality"]["by_frame_pointer"].as_u64().unwrap_or(0);
                assert!(guessed * 20 <= profile.total(), "{program} in {mode}: {profile}");
            }
        }
    }
}

on_collectors! { ebpf;
    fn every_mode_reads_mini_debug_info(env) {
        needs!(tool "xz");
        env.build("moved_text.c -o app -DWITH_CODE");
        for line in [
            "objcopy --only-keep-debug app symbols",
            "xz symbols",
            "objcopy --strip-all --add-section .gnu_debugdata=symbols.xz app",
        ] {
            env.command(line).ok();
        }
        for mode in MODES {
            assert_found(env, mode, &env.record(&format!("--mode {mode} -- ./app mremap")).1);
        }
    }
}

on_collectors! { perf, ptrace;
    fn a_program_is_traced_however_it_is_named_or_started(env) {
        env.build("moved_text.c -o app -DWITH_CODE");
        fs::copy(env.path("app"), env.path("two\nlines")).unwrap();
        fs::copy(env.path("app"), env.path("one\\012line")).unwrap();
        for program in
            [&["/lib64/ld-linux-x86-64.so.2", "./app"][..], &["./two\nlines"], &["./one\\012line"]]
        {
            let truth =
                env.perftap("record -o out --mode trace --").args(program).arg("mremap").ok();
            assert_found(env, "trace", &truth);
            assert_eq!(env.profile("out").weight_matching("_dl_"), 0);
            fs::remove_file(env.path("out")).unwrap();

            let mut target = env.as_user("env").args(program).arg("mremap").start();
            target.figure();
            let mut recorder = env.begin_recording(&format!("--mode trace -p {}", target.pid));
            target.send_line("");
            let truth = target.finish().succeeded();
            recorder.finish().succeeded();
            assert_found(env, "trace", &truth);
            fs::remove_file(env.path("out")).unwrap();
        }
    }
}

on_collectors! { perf;
    fn folded_functions_have_both_names(env) {
        needs!(tool "ld.lld");
        for debug in ["-g", ""] {
            env.build(&format!(
                "folded.c -o folded {debug} -ffunction-sections -fuse-ld=lld -Wl,--icf=all"
            ));
            let (profile, truth) = env.record("-- ./folded");
            profile.assert_time("main;first | second", truth.figure("second"));
            profile.assert_time("main;work", truth.figure("work"));
            assert_eq!(env.rows("callers --function second")[0]["function"], "main");
            assert_eq!(
                env.profile("out --focus ^second$").total(),
                profile.under("first | second")
            );
        }
        for name in ["first", "second"] {
            env.record(&format!("--mode trace --include {name} -- ./folded"));
            let calls = env.rows("statistics");
            let row = calls.iter().find(|it| it["function"] == "first | second");
            assert_eq!(row.map(|it| &it["calls"]), Some(&1.into()), "{calls:?}");
        }
    }
}

on_collectors! { perf;
    fn folded_functions_of_a_library_have_both_names(env) {
        needs!(tool "ld.lld");
        needs!(tool "ld.gold");
        env.build("folded.c -o app -DPROGRAM -ldl");
        // GNU ld folds nothing, but the compiler does.
        for (options, folded) in [
            ("-fuse-ld=lld -Wl,--icf=all", "first | second"),
            ("-fuse-ld=gold -Wl,--icf=all", "first | second"),
            ("-fuse-ld=bfd", "second"),
        ] {
            env.build(&format!(
                "folded.c -o libfolded.so -DLIBRARY -shared -fPIC \
                -Wl,-soname,libfolded.so -ffunction-sections {options}"
            ));
            let (profile, truth) = env.record("-- ./app");
            profile.assert_time(&format!("run;{folded}"), truth.figure("second"));
            profile.assert_time("run;decode | encode", truth.figure("encode"));
            profile.assert_time("run;work", truth.figure("work"));
        }
    }
}

on_collectors! { perf;
    fn a_function_is_included_by_an_alias(env) {
        env.build("folded.c -o folded");
        for alias in ["app_work", "labour"] {
            env.record(&format!("--mode trace --include {alias} -- ./folded"));
            let calls = env.rows("statistics");
            let row = calls.iter().find(|it| it["function"] == "work");
            assert_eq!(row.map(|it| &it["calls"]), Some(&1.into()), "{calls:?}");
        }
    }
}

on_collectors! { perf;
    fn static_functions_of_one_name_stay_apart_without_debug_info(env) {
        env.build(&format!(
            "statics/main.c -o statics {}",
            TestEnv::workload("statics/other.c").display()
        ));
        let (profile, truth) = env.record("-- ./statics");
        profile.assert_time("main;helper@main.c", truth.figure("main.c"));
        profile.assert_time("call_other;helper@other.c", truth.figure("other.c"));
    }
}
