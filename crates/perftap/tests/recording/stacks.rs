//! Stacks and names, from the kernel's samples to the report.

use crate::support::*;

on_collectors! { ebpf, perf, ptrace;
    fn a_deep_stack_is_whole_or_marked(env) {
        env.build("split.c -o split");
        for (kib, frames) in [(4, 0), (56, 0), (1, 500), (256, 0)] {
            // The ptrace collector takes a quarter as many samples.
            let time = if env.config.collector == "ptrace" { 1200 } else { 300 };
            let (profile, truth) = env.record(&format!("-- ./split {time} {kib} {frames}"));
            let fits = kib < 64 || env.config.collector != "perf";
            let as_expected = profile.weight(|stack| {
                let count = |name: &str| stack.iter().filter(|frame| *frame == name).count();
                let is_whole =
                    stack[1] == "_start" && count("pad") == kib && count("recurse") == frames + 1;
                count("sixty") == 1 && if fits { is_whole } else { stack[1] == "[truncated]" }
            });
            assert_eq!(
                as_expected,
                profile.under("sixty"),
                "{kib} KiB, {frames} frames:\n{profile}"
            );
            profile.assert_time("sixty", truth.figure("sixty"));
            assert_eq!(profile.quality("truncated"), profile.under("[truncated]"));
        }
    }
}

on_collectors! {
    fn every_linker_gives_the_same_stack_and_line(env) {
        needs!(tool "ld.lld");
        needs!(tool "mold");
        let source = std::fs::read_to_string(TestEnv::workload("truth.h")).unwrap();
        let line =
            source.lines().position(|line| line.contains("INLINED void spin")).unwrap() as u64 + 1;
        for linker in ["bfd", "lld", "mold"] {
            for kind in ["-pie", "-no-pie", "-static"] {
                env.build(&format!("split.c -o split -g -fuse-ld={linker} {kind}"));
                let (profile, truth) = env.record("-- ./split 200");
                profile.assert_time("main;pad;recurse;work;sixty;burn;spin", truth.figure("sixty"));
                let hottest = &env.rows("lines")[0];
                assert!(
                    (line..line + 6).contains(&hottest["line"].as_u64().unwrap()),
                    "{linker} {kind}: {hottest}"
                );
            }
        }
    }
}

on_collectors! {
    fn code_with_only_a_debug_frame_is_unwound(env) {
        env.build("split.c -o split -g -gz -fno-asynchronous-unwind-tables");
        let (profile, truth) = env.record("-- ./split 500");
        profile.assert_time("main;pad;recurse;work;sixty", truth.figure("sixty"));
        // A sample may fall into the start-up code, which has no CFI.
        assert!(profile.quality("by_frame_pointer") * 100 < profile.total(), "{profile}");
    }
}

on_collectors! {
    fn signal_handlers_calls_that_never_return_and_generated_code(env) {
        env.build("oddities.c -o oddities");
        let (profile, truth) = env.record("-- ./oddities");
        profile.assert_time("main;faults_at_once", truth.figure("handler"));
        profile.assert_time("main;ends_in_a_call;never_returns", truth.figure("never_returns"));
        profile.assert_time("main;generate", truth.figure("beneath_generated"));
        assert_near(
            profile.quality("by_frame_pointer"),
            profile.under("beneath_generated"),
            1,
            &profile,
        );
        assert_eq!(profile.under("neighbour"), 0);
        profile.assert_complete_stacks();
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn a_plugin_loaded_where_another_was_has_its_own_names(env) {
        let mut puppet = env.puppet();
        env.build("plugin.c -o a.so -shared -fPIC -DNAME=in_a");
        env.build("plugin.c -o b.so -shared -fPIC -DNAME=in_b");
        let _recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let cpus = perftap_proc::online_cpus();
        let phases = [("a", 100), ("b", 400), ("a", 100)].into_iter().zip(cpus.iter().cycle());
        let phases = phases.map(|((name, time), cpu)| {
            let address = puppet.ask(&format!("load ./{name}.so"));
            env.command(&format!("taskset -pc {cpu} {}", puppet.pid)).ok();
            (address, puppet.ask(&format!("plugin {time}")))
        });
        let (addresses, used): (Vec<u64>, Vec<u64>) = phases.unzip();
        assert_eq!(addresses, [addresses[0]; 3]);
        let profile = env.stop();
        profile.assert_time("obey;enter;in_a", used[0] + used[2]);
        profile.assert_time("obey;enter;in_b", used[1]);
    }
}

on_collectors! { perf;
    fn a_library_cut_short_in_place_does_not_end_the_recording(env) {
        let mut puppet = env.puppet();
        env.build("plugin.c -o a.so -shared -fPIC -DNAME=in_a");
        // Names of one length would give both the same build id.
        env.build("plugin.c -o b.so -shared -fPIC -DNAME=in_the_new_one");
        env.build("plugin.c -o other.so -shared -fPIC -DNAME=other");
        let _recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let first = ["load ./a.so", "plugin 300", "load ./other.so"].map(|job| puppet.ask(job))[1];
        wait_until("it has been named", || env.profile("out").under("in_a") > first / 2);
        env.command("cp b.so a.so").ok();
        let second = ["load ./a.so", "plugin 300"].map(|job| puppet.ask(job))[1];
        let profile = env.stop();
        profile.assert_time("in_a", first);
        profile.assert_time("in_the_new_one", second);
    }
}

on_collectors! { perf;
    fn stripped_code_is_one_unnamed_function_until_its_debug_file_is_given(env) {
        env.build("split.c -o split -g -rdynamic -Wl,--build-id -fvisibility=hidden");
        let symbols = env.command("nm split").ok().stdout;
        let start = symbols
            .lines()
            .find_map(|line| line.strip_suffix(" t sixty"))
            .unwrap()
            .trim_start_matches('0');
        for line in
            ["mkdir symbols", "objcopy --only-keep-debug split symbols/split.debug", "strip split"]
        {
            env.command(line).ok();
        }
        let (profile, truth) = env.record("-- ./split 500");
        profile.assert_time(&format!("split+0x{start}"), truth.figure("sixty"));
        let unnamed = profile.weight(|stack| stack.last().unwrap().contains("+0x"));
        assert_eq!(profile.quality("unnamed"), unnamed, "{profile}");
        assert_eq!(profile.under("sixty") + profile.under("main"), 0, "{profile}");
        profile.assert_complete_stacks();

        let (profile, truth) = env.record("--symbol-path symbols -- ./split 500");
        profile.assert_time("work;sixty;burn", truth.figure("sixty"));
        let flat = env.profile("out --no-inline");
        assert_eq!(
            (flat.under("burn"), flat.under("work;sixty")),
            (0, profile.under("work;sixty"))
        );
    }
}

on_collectors! { perf;
    fn cpp_names_are_demangled_with_inline_frames(env) {
        needs!(tool "g++");
        env.build("shapes.cpp -o shapes -g");
        let (profile, truth) = env.record("-- ./shapes");
        let predicate = |pair: &[String]| {
            pair[0].contains("shapes::Circle<int>::roll") && pair[1].contains("shapes::polish")
        };
        profile.assert_time_near(
            profile.weight(|stack| stack.windows(2).any(predicate)),
            truth.figure("roll"),
            10);
    }
}

on_collectors! {
    fn rust_names_are_demangled(env) {
        env.command("rustc -O -o split").arg(TestEnv::workload("split.rs")).ok();
        let (profile, _) = env.record("-- ./split");
        assert_near(profile.under("split::Engine<T>::run"), profile.total(), 5, &profile);
        profile.assert_complete_stacks();
    }
}

on_collectors! { all;
    fn a_stripped_go_program_has_names_and_whole_stacks(env) {
        needs!(tool "go");
        let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
        env.command("go build -o split")
            .arg("-ldflags=-s -w")
            .arg(TestEnv::workload("split.go"))
            .env("GOCACHE", cache)
            .ok();
        let (profile, truth) = env.record("-- ./split");
        profile.assert_split(&truth, &["main.seventy", "main.thirty"]);
        profile.assert_time(
            "runtime.main;main.main;main.seventy;main.burn",
            truth.figure("main.seventy"),
        );
        profile.assert_complete_stacks();
    }
}

on_collectors! { perf;
    fn static_functions_of_one_name_stay_apart(env) {
        env.build(&format!(
            "statics/main.c -o statics -g {}",
            TestEnv::workload("statics/other.c").display()
        ));
        let (profile, truth) = env.record("-- ./statics");
        for (caller, file) in [("main", "main.c"), ("call_other", "other.c")] {
            let name = format!("helper@{file}");
            profile.assert_time(&format!("{caller};{name}"), truth.figure(file));
            assert_eq!(env.profile(&format!("out --focus {name}")).total(), profile.under(&name));
            let callers = &env.rows(&format!("callers --function {name}"))[0];
            assert_eq!(
                (&callers["function"], &callers["total"]),
                (&caller.into(), &profile.under(&name).into())
            );
        }
    }
}
