//! Code is found and named wherever a process has put it, and wherever its symbols are kept.

use std::fs;

use crate::support::*;

const MODES: [&str; 4] = ["sample", "concurrency", "trace --include inner", "memory --interval 1"];
/// Where `moved_text.c` expects its library in an archive.
const LIBRARY_OFFSET: usize = 64 * 4096;

fn attach(lab: &Lab, program: &str, options: &str) -> (Profile, Finished) {
    let mut target = lab.start(program);
    let mut recorder = lab.begin_recording(&format!("{options} -p {}", target.pid));
    target.tell("");
    let truth = target.finish().succeeded();
    recorder.finish().succeeded();
    (lab.profile("out"), truth)
}

/// Checks a recording of `moved_text.c` in one of the [`MODES`].
#[track_caller]
fn assert_found(lab: &Lab, mode: &str, truth: &Finished) {
    let (path, calls) = ("main;outer;inner", truth.figure("calls"));
    match &mode[..5] {
        "trace" => {
            let profile = lab.profile("out --metric calls");
            assert_eq!(profile.under("inner"), calls, "{profile}");
        }
        "memor" => {
            assert_eq!(lab.profile("out").under(path), 100 * calls, "{}", lab.profile("out"))
        }
        "concu" => lab.profile("out --metric cpu").assert_time(path, truth.figure("outer")),
        _ => lab.profile("out").assert_time(path, truth.figure("outer")),
    }
}

fn build_with_library(lab: &Lab) {
    lab.build("moved_text.c -o libmoved.so -DLIBRARY -shared -fPIC");
    lab.build("moved_text.c -o loads");
    let library = fs::read(lab.path("libmoved.so")).unwrap();
    for (name, mut head) in [("archive", vec![7]), ("bundle", fs::read(lab.path("loads")).unwrap())]
    {
        head.resize(LIBRARY_OFFSET, 0);
        fs::write(lab.path(name), [&head[..], &library].concat()).unwrap();
    }
}

on_tiers! { ebpf, perf, plain_user, ptrace;
    fn remapped_text_keeps_its_names(lab) {
        lab.build("moved_text.c -o moves -DWITH_CODE");
        build_with_library(lab);
        for program in ["moves mremap", "moves mmap", "moves memfd", "loads mmap", "loads archive", "loads bundle"] {
            assert_found(lab, "sample", &attach(lab, &format!("./{program}"), "").1);
            assert_found(lab, "sample", &lab.record(&format!("-- ./{program}")).1);
        }
    }
}

on_tiers! { perf;
    fn remapped_text_is_traced_and_unwound_by_the_agent(lab) {
        build_with_library(lab);
        for mode in &MODES[2..] {
            for program in ["./loads mmap", "./loads memfd", "./loads archive", "./loads bundle"] {
                assert_found(lab, mode, &attach(lab, program, &format!("--mode {mode}")).1);
            }
        }
    }
}

on_tiers! { perf;
    fn text_that_other_processes_may_share_is_not_patched(lab) {
        build_with_library(lab);
        for program in ["./loads shared", "./loads shared-writable"] {
            assert_found(lab, "sample", &attach(lab, program, "").1);
            let (profile, _) = attach(lab, program, "--mode trace --include inner");
            assert_eq!(profile.mentioning("inner"), 0, "{profile}");
            let skipped = lab.rows("skipped");
            let reason = skipped.iter().find(|it| it["function"] == "inner").map(|it| it["reason"].to_string());
            assert!(reason.is_some_and(|it| it.contains("shared mapping")), "{skipped:?}");
        }
    }
}

on_tiers! { ebpf;
    fn every_mode_reads_symbols_and_unwind_tables_from_a_debug_file(lab) {
        lab.build("moved_text.c -o app -DWITH_CODE -g -fno-asynchronous-unwind-tables");
        let run = |line: &str| drop(lab.command(line).ok());
        run("mkdir symbols");
        run("objcopy --only-keep-debug app symbols/app.debug");
        run("objcopy --strip-all app bare");
        run("cp symbols/app.debug beside.debug");
        run("objcopy --add-gnu-debuglink=beside.debug bare linked");
        for (program, option) in [("app", ""), ("linked", ""), ("bare", "--symbol-path symbols")] {
            for mode in MODES {
                let (profile, truth) = lab.record(&format!("--mode {mode} {option} -- ./{program} mremap"));
                assert_found(lab, mode, &truth);
                // A sample may fall into the start-up code, which has no tables.
                let guessed = profile.summary["quality"]["by_frame_pointer"].as_u64().unwrap_or(0);
                assert!(guessed * 20 <= profile.total(), "{program} in {mode}: {profile}");
            }
        }
    }
}

on_tiers! { ebpf;
    fn every_mode_reads_mini_debug_info(lab) {
        needs!(tool "xz");
        lab.build("moved_text.c -o app -DWITH_CODE");
        for line in [
            "objcopy --only-keep-debug app symbols",
            "xz symbols",
            "objcopy --strip-all --add-section .gnu_debugdata=symbols.xz app",
        ] {
            lab.command(line).ok();
        }
        for mode in MODES {
            assert_found(lab, mode, &lab.record(&format!("--mode {mode} -- ./app mremap")).1);
        }
    }
}

on_tiers! { perf, ptrace;
    fn a_program_is_traced_however_it_is_named_or_started(lab) {
        lab.build("moved_text.c -o app -DWITH_CODE");
        fs::copy(lab.path("app"), lab.path("two\nlines")).unwrap();
        fs::copy(lab.path("app"), lab.path("one\\012line")).unwrap();
        for program in [&["/lib64/ld-linux-x86-64.so.2", "./app"][..], &["./two\nlines"], &["./one\\012line"]] {
            let truth = lab.perftap("record -o out --mode trace --").args(program).arg("mremap").ok();
            assert_found(lab, "trace", &truth);
            assert_eq!(lab.profile("out").mentioning("_dl_"), 0);
            fs::remove_file(lab.path("out")).unwrap();

            let mut target = lab.as_user("env").args(program).arg("mremap").start();
            target.figure();
            let mut recorder = lab.begin_recording(&format!("--mode trace -p {}", target.pid));
            target.tell("");
            let truth = target.finish().succeeded();
            recorder.finish().succeeded();
            assert_found(lab, "trace", &truth);
            fs::remove_file(lab.path("out")).unwrap();
        }
    }
}

on_tiers! { perf;
    fn folded_functions_have_both_names(lab) {
        needs!(tool "ld.lld");
        for debug in ["-g", ""] {
            lab.build(&format!("folded.c -o folded {debug} -ffunction-sections -fuse-ld=lld -Wl,--icf=all"));
            let (profile, truth) = lab.record("-- ./folded");
            profile.assert_time("main;first | second", truth.figure("second"));
            profile.assert_time("main;work", truth.figure("work"));
            assert_eq!(lab.rows("callers --function second")[0]["function"], "main");
            assert_eq!(lab.profile("out --focus ^second$").total(), profile.under("first | second"));
        }
        for name in ["first", "second"] {
            lab.record(&format!("--mode trace --include {name} -- ./folded"));
            let calls = lab.rows("statistics");
            let row = calls.iter().find(|it| it["function"] == "first | second");
            assert_eq!(row.map(|it| &it["calls"]), Some(&1.into()), "{calls:?}");
        }
    }
}

on_tiers! { perf;
    fn folded_functions_of_a_library_have_both_names(lab) {
        needs!(tool "ld.lld");
        needs!(tool "ld.gold");
        lab.build("folded.c -o app -DPROGRAM -ldl");
        // GNU ld folds nothing, but the compiler does.
        for (options, folded) in [
            ("-fuse-ld=lld -Wl,--icf=all", "first | second"),
            ("-fuse-ld=gold -Wl,--icf=all", "first | second"),
            ("-fuse-ld=bfd", "second"),
        ] {
            lab.build(&format!("folded.c -o libfolded.so -DLIBRARY -shared -fPIC -Wl,-soname,libfolded.so -ffunction-sections {options}"));
            let (profile, truth) = lab.record("-- ./app");
            profile.assert_time(&format!("run;{folded}"), truth.figure("second"));
            profile.assert_time("run;decode | encode", truth.figure("encode"));
            profile.assert_time("run;work", truth.figure("work"));
        }
    }
}

on_tiers! { perf;
    fn a_function_is_included_by_an_alias(lab) {
        lab.build("folded.c -o folded");
        for alias in ["app_work", "labour"] {
            lab.record(&format!("--mode trace --include {alias} -- ./folded"));
            let calls = lab.rows("statistics");
            let row = calls.iter().find(|it| it["function"] == "work");
            assert_eq!(row.map(|it| &it["calls"]), Some(&1.into()), "{calls:?}");
        }
    }
}

on_tiers! { perf;
    fn static_functions_of_one_name_stay_apart_without_debug_info(lab) {
        lab.build(&format!("statics/main.c -o statics {}", Lab::workload("statics/other.c").display()));
        let (profile, truth) = lab.record("-- ./statics");
        profile.assert_time("main;helper@main.c", truth.figure("main.c"));
        profile.assert_time("call_other;helper@other.c", truth.figure("other.c"));
    }
}
