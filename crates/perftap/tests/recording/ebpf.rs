//! What only the eBPF collector can do, and how it is chosen.

use std::fs;

use perftap_proc as proc;
use rustix::process::Signal;

use crate::support::*;

on_collectors! { ebpf;
    fn brief_threads_and_children_have_their_true_share(env) {
        env.build("brief.c -o brief");
        for (arguments, caller) in
            [("threads 300 2000", "start_thread;brief"), ("children 2000 300", "main;brief")]
        {
            let (profile, truth) = env.record(&format!("--rate 4000 -- ./brief {arguments}"));
            let brief = profile.weight(|stack| stack[1..].contains(&"brief".into()));
            let (true_brief, true_steady) = (truth.figure("brief"), truth.figure("steady"));
            assert_share(
                (brief, brief + profile.under("steady")),
                (true_brief, true_brief + true_steady),
                &profile,
            );
            profile.assert_time_near(brief, true_brief, 8);
            assert!(profile.under(caller) > brief * 2 / 5, "{profile}");
            profile.assert_time_near(profile.quality("sampled"), truth.figure("all"), 8);
            // A thread that has yet to run its first instruction has no callers to be found.
            let truncated = profile.under("[truncated]") - profile.under("[truncated];clone3");
            assert!(
                truncated * 100 <= profile.total() && profile.quality("lost") == 0,
                "{profile}"
            );
        }
    }
}

on_collectors! { ebpf;
    fn deep_stacks_are_whole_and_under_the_right_caller(env) {
        env.build("two_callers.c -o two");
        let (profile, truth) = env.record("-- ./two");
        profile.assert_split(&truth, &["left", "right"]);
        let beneath =
            |caller| profile.under(&format!("alternate;{caller};{}leaf", "descend;".repeat(16)));
        assert_eq!(beneath("left") + beneath("right"), profile.under("leaf"), "{profile}");
        profile.assert_complete_stacks();
    }
}

on_collectors! { ebpf;
    fn a_stack_at_the_stated_limits_is_whole_and_a_deeper_one_is_marked(env) {
        env.build("split.c -o split");
        for (kib, frames, root) in
            [(1024, 0, "_start"), (1, 8000, "_start"), (2048, 0, "[truncated]")]
        {
            let (profile, _) = env.record(&format!("--rate 200 -- ./split 300 {kib} {frames}"));
            let as_expected =
                profile.weight(|stack| stack[1] == root && stack.contains(&"work".into()));
            assert_eq!(
                as_expected,
                profile.under("work"),
                "{kib} KiB, {frames} frames:\n{profile}"
            );
            profile.assert_time_near(as_expected, 300 * MS, 30);
        }
    }
}

on_collectors! { ebpf;
    fn a_burst_of_faults_or_calls_is_counted_with_nothing_lost(env) {
        env.build("loops.c -o loops");
        for (event, cause) in [("page-faults", "faults"), ("syscalls", "calls")] {
            let (profile, _) =
                env.record(&format!("--event {event} -- ./loops {cause} 50000 10 0"));
            assert_near(profile.under("main;loop"), 50_000, 2, &profile);
            for caller in 0..10 {
                assert_share(
                    (profile.under(&format!("caller{caller}")), 50_000),
                    (1, 10),
                    &profile,
                );
            }
            profile.assert_complete_stacks();
        }
    }
}

on_collectors! { ebpf;
    fn five_thousand_threads_need_no_descriptors(env) {
        env.build("crowd.c -o crowd");
        let mut crowd = env.start("./crowd 5000");
        let line = format!("prlimit --nofile=1024:1024 ./perftap record -o out -p {}", crowd.pid);
        let mut recorder = env.attached(env.command(&line).start());
        let descriptors = fs::read_dir(format!("/proc/{}/fd", recorder.pid)).unwrap().count();
        assert!(descriptors < 64 + proc::online_cpus().len(), "{descriptors}");
        assert_eq!(env.json("status --json")["processes"][0]["threads"], 5003);
        let truth = crowd.finish();
        recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("late;measured", truth.figure("late"));
        assert_eq!(profile.notices(), "[]");
    }
}

/// Records every system call of `zoo.c`: a few rounds to load the unwind rules, then many at once.
/// With `stall` those come while the recorder is stopped, when their copied stacks would overflow
/// the buffer.
fn record_zoo(env: &TestEnv, unwinding: &str, stall: bool) -> Profile {
    let mut zoo = env.start("./zoo");
    let mut command =
        env.perftap(&format!("record -o out --event syscalls --interval 1 -p {}", zoo.pid));
    let recorder = env.attached(command.env("PERFTAP_KERNEL_UNWINDING", unwinding).start());
    let ask_and_wait = |zoo: &mut Running, rounds| {
        zoo.ask(rounds);
        env.perftap("status").ok();
    };
    (0..3).for_each(|_| ask_and_wait(&mut zoo, "10"));
    if stall {
        recorder.signal(Signal::STOP);
        wait_until("it has stopped", || proc::stat(recorder.pid).unwrap().state == b'T');
        (0..10).for_each(|_| assert_eq!(zoo.ask("30"), 30));
        recorder.signal(Signal::CONT);
    } else {
        (0..10).for_each(|_| ask_and_wait(&mut zoo, "30"));
    }
    env.stop()
}

on_collectors! { ebpf;
    /// Attaching a program to a tracepoint, and detaching it, can wait for an RCU grace period.
    fn the_time_that_enabling_and_disabling_take_is_no_gap_in_the_samples(env) {
        needs!(tool "strace");
        env.build("guide.c -o busy");
        let target = env.start("./busy slow");
        // Each CPU's event is disabled first.
        let enable = format!("ioctl:delay_enter=300ms:when={}", proc::online_cpus().len() + 1);
        for (options, file, delay, delayed_call) in [
            ("", "[perf_event]", &*enable, "_ENABLE"),
            ("--paused", "[perf_event]", &*enable, "_ENABLE"),
            ("", "bpf_link", "close:delay_exit=200ms", "close"),
        ] {
            let strace = format!("strace -f -o delays -P anon_inode:{file} -e inject={delay}");
            let mut record = env.command(&format!("{strace} ./perftap record -o out {options} -p {}", target.pid));
            let mut recorder = env.attached(record.start());
            env.perftap("resume").ok();
            wait_until("it has samples", || env.profile("out").quality("sampled") > 100 * MS);
            let profile = env.stop();
            recorder.finish().succeeded();
            let delays = std::fs::read_to_string(env.path("delays")).unwrap();
            assert!(delays.lines().any(|it| it.contains(delayed_call) && it.contains("DELAYED")), "{delays}");
            let gap = profile.quality("kernel_cpu_ns").saturating_sub(profile.under("serve"));
            assert!(is_within(gap, 100 * MS, profile.steal_time), "{options} {delay}: {profile}");
        }
    }
}

on_collectors! { ebpf;
    fn in_kernel_unwinding_matches_unwinding_a_stack_copy(env) {
        for flags in ["-m64", "-m32 -mpreferred-stack-boundary=2", "-static"] {
            env.build(&format!("zoo.c -o zoo {flags}"));
            let stacks = |profile: Profile| {
                profile.assert_complete_stacks();
                assert_eq!(
                    profile.under("rounds;framed;uses_the_frame_pointer;call"),
                    330,
                    "{profile}"
                );
                assert_eq!(profile.under("handler;sized_at_run_time;call"), 13, "{profile}");
                env.perftap("export out --format folded --focus ^rounds$").ok().stdout
            };
            assert_eq!(
                stacks(record_zoo(env, "on", true)),
                stacks(record_zoo(env, "off", false)),
                "{flags}"
            );
        }
    }
}

on_collectors! { ebpf;
    fn events_lost_to_a_full_buffer_are_counted(env) {
        env.build("zoo.c -o zoo");
        let kept = record_zoo(env, "on", true);
        let overrun = record_zoo(env, "off", true);
        assert!(overrun.quality("lost") > kept.total() / 2, "{overrun}");
        // `zoo.c` needs one or two reads for each of the 13 lines.
        assert!(overrun.total().abs_diff(kept.total()) <= 14, "{overrun}\n{kept}");
    }
}

on_collectors! { ebpf;
    fn a_library_overwritten_between_loads_is_not_unwound_by_its_old_rules(env) {
        let mut puppet = env.puppet();
        env.build("plugin.c -o other.so -shared -fPIC -DNAME=other");
        env.build("plugin.c -o lean.so -shared -fPIC -DNAME=lean");
        env.build("plugin.c -o framed.so -shared -fPIC -DNAME=framed -O0 -fno-omit-frame-pointer");
        let _recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let used = ["lean", "framed"].map(|name| {
            env.command(&format!("cp {name}.so a.so")).ok();
            let used =
                ["load ./a.so", "plugin 300", "load ./other.so"].map(|job| puppet.ask(job))[1];
            let is_named = || {
                env.perftap("export out --format folded")
                    .ok()
                    .stdout
                    .contains(&format!("enter;{name}"))
            };
            wait_until("it has been named", is_named);
            used
        });
        let profile = env.stop();
        profile.assert_time("serve;obey;enter;lean", used[0]);
        profile.assert_time("serve;obey;enter;framed", used[1]);
    }
}

on_collectors! { ebpf;
    fn perftap_can_run_in_a_pid_namespace(env) {
        env.build("brief.c -o brief");
        let line =
            "unshare --pid --fork --mount-proc ./perftap record -o out -- ./brief children 5000 60";
        let truth = env.command(line).ok();
        let profile = env.profile("out");
        profile.assert_time("main;steady", truth.figure("steady"));
        profile.assert_time_near(
            profile.weight(|stack| stack[1..].contains(&"brief".into())),
            truth.figure("brief"),
            12);
        assert!(env.rows("threads").iter().all(|row| row["pid"].as_u64() < Some(100)));
    }
}

on_collectors! { ebpf;
    fn an_awaited_program_is_caught_from_its_first_instruction(env) {
        let name = &env.name;
        env.build("loops.c -o loops");
        env.command(&format!("cp loops {name}-file")).ok();
        env.command(&format!("ln -s {name}-file link")).ok();
        env.command("cp /bin/sh shell").ok();
        let script = format!("{name}-script-with-a-long-name");
        env.command("sh -c")
            .arg(format!("printf '#!./shell\\n./loops \"$@\"\\n' >{script}; chmod +x {script}"))
            .ok();
        for (awaited, line) in [
            (format!("{name}-file"), "exec ./link".to_owned()),
            (format!("{name}-alias"), format!("exec -a /some/{name}-alias ./loops")),
            (script.clone(), format!("exec ./{script}")),
        ] {
            let mut recorder =
                env.begin_recording(&format!("--event syscalls --interval 1 --wait {awaited}"));
            env.command("./loops calls 50 2 0").ok();
            env.command("bash -c").arg(format!("{line} calls 100 2 0")).ok();
            recorder.finish().succeeded();
            let profile = env.profile("out");
            assert_eq!(profile.under("main;loop"), 100, "{awaited}: {profile}");
            assert!(profile.under("brk") > 0, "the loader's first call is missing from\n{profile}");
            assert_eq!(profile.notices(), "[]");
            profile.assert_complete_stacks();
        }
    }
}

on_collectors! { ebpf;
    fn a_tracepoint_stays_visible_to_others(env) {
        env.build("loops.c -o loops");
        let event = "--event syscalls:sys_enter_getppid --interval 1";
        let mut first = env.start("./loops calls 300 2 0");
        let _recorder = env.begin_recording(&format!("{event} -p {}", first.pid));
        let other = format!(
            "record --collector perf --session {}2 -o other {event} -- ./loops calls 200 2 0",
            env.name
        );
        env.perftap(&other).ok();
        first.ask("go");
        assert_eq!(
            (env.stop().under("main;loop"), env.profile("other").under("main;loop")),
            (300, 200)
        );
    }
}

on_collectors! { ebpf;
    fn it_is_the_default_where_it_works_and_says_why_where_it_does_not(env) {
        let collector = |prefix: &str| {
            env.command(&format!("{prefix} ./perftap record -o out -- true"))
                .env_remove("PERFTAP_COLLECTOR")
                .ok();
            let profile = env.profile("out");
            (
                profile.summary["collector"].as_str().unwrap().to_owned(),
                profile.notices().contains("eBPF"),
            )
        };
        let (powerless, only_tracing) =
            ("setpriv --bounding-set -bpf,-sys_admin", "setpriv --bounding-set -all,+bpf,+perfmon");
        assert_eq!(collector(""), ("ebpf".into(), false));
        assert_eq!(collector(only_tracing), ("ebpf".into(), false));
        assert_eq!(collector(powerless), ("perf".into(), false));
        assert_eq!(collector("unshare --map-root-user"), ("perf".into(), true));
        let forced = env
            .command(&format!("{powerless} ./perftap record -o out -- echo started"))
            .fails(&["CAP_BPF", "--collector perf"]);
        assert_eq!(forced.stdout, "");
        env.perftap("record --collector dtrace -- true").fails(&["ebpf", "perf"]);
    }
}

on_collectors! { ebpf;
    /// The sampler may run in NMI, and the mmap_lock tracepoints slow every process on some
    /// kernels.
    fn the_sampler_has_a_ring_on_each_cpu_and_no_mmap_lock_hook(env) {
        let puppet = env.puppet();
        let recorder = env.begin_recording(&format!("--mode concurrency -p {}", puppet.pid));
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid)).unwrap();
        let all: String =
            descriptors.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok()).collect();
        assert_eq!(all.matches("map_type:\t27\n").count(), 1 + proc::online_cpus().len());
        assert!(all.contains("tp_name:\tma_write") && !all.contains("mmap_lock"), "{all}");
    }
}

on_collectors! { ebpf;
    fn nothing_stays_loaded_after_a_kill(env) {
        let puppet = env.puppet();
        let mut recorder = env.begin_recording(&format!("--mode concurrency -p {}", puppet.pid));
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", recorder.pid)).unwrap();
        let ids = descriptors.filter_map(|entry| {
            let info = fs::read_to_string(entry.ok()?.path()).ok()?;
            info.split_once("prog_id:\t")?.1.lines().next()?.parse().ok()
        });
        let ids: Vec<u32> = ids.collect();
        let is_loaded =
            || aya::programs::loaded_programs().flatten().any(|it| ids.contains(&it.id()));
        assert!(is_loaded());
        recorder.signal(Signal::KILL);
        recorder.finish();
        wait_until("the programs are unloaded", || !is_loaded());
    }
}
