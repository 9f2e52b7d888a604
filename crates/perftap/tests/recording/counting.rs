//! The numbers are accurate, or the report says by how much they are off.

use std::fs;
use std::process::Command;

use perftap_proc as proc;
use rustix::process::Signal;

use crate::support::*;

const SPLIT: [&str; 3] = ["sixty", "thirty", "ten"];

/// The CPU time that `split.c` has measured.
fn split_time(truth: &Finished) -> u64 {
    SPLIT.iter().map(|name| truth.figure(name)).sum()
}

on_collectors! { all;
    fn kernel_time_is_sampled_or_shown_as_its_own_entry(env) {
        env.build("kernel_half.c -o half");
        let (profile, truth) = env.record("-- ./half");
        let all = truth.figure("compute") + truth.figure("read_zeros");
        let in_kernel = match env.config.is_plain_user
            && proc::sysctl("kernel/perf_event_paranoid") == Some(2)
        {
            true => profile.under("half;[kernel, not sampled]"),
            false => profile
                .weight(|it| it.contains(&"read_zeros".into()) && it.contains(&"vfs_read".into())),
        };
        assert_share(
            (profile.under("compute"), profile.total()),
            (truth.figure("compute"), all),
            &profile,
        );
        assert_share((in_kernel, profile.total()), (truth.figure("read_zeros"), all), &profile);
        profile.assert_time("compute", truth.figure("compute"));
        assert_near(profile.quality("kernel_cpu_ns"), all, 3, &profile);
    }
}

on_collectors! { perf, plain_user;
    fn tasks_that_live_about_a_period_get_their_share(env) {
        env.build("brief.c -o brief");
        for arguments in ["threads 300 2000", "children 600 2000"] {
            let (profile, truth) = env.record(&format!("-- ./brief {arguments}"));
            let [all, steady, brief] = ["all", "steady", "brief"].map(|it| truth.figure(it));
            profile.assert_time_near(profile.total(), all, 4);
            profile.assert_time("main;steady", steady);
            assert_share((profile.under("steady"), profile.total()), (steady, all), &profile);

            let in_brief = profile.weight(|stack| stack[1..].contains(&"brief".into()));
            // For a plain user, the tasks' system time has a frame of its own.
            let gap = profile.under("[not sampled]") + profile.under("[kernel, not sampled]");
            let margin = all * 3 / 100;
            // A task's first 170 to 210 µs are never sampled. A child spends them before its exec.
            let unsampled = if arguments.starts_with("threads") { 2000 * 210_000 } else { 0 };
            profile.assert_time_in(in_brief, brief - unsampled - margin..brief + margin);
            // The gap may hold the time to create and reap the tasks, but nothing of `steady`.
            profile.assert_time_in(in_brief + gap, brief - margin..all - steady + margin);
        }
    }
}

on_collectors! {
    fn periodic_work_is_not_sampled_in_lockstep(env) {
        env.build("rhythm.c -o rhythm");
        let (profile, truth) = env.record("--rate 1000 -- ./rhythm");
        profile.assert_split(&truth, &["early", "late"]);
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn a_loop_does_not_lock_onto_the_sampling_period(env) {
        env.build("lockstep.c -o lockstep");
        // A loop that is preempted does not lock on.
        let _machine = env.take_machine();
        // A launched program's thread has only inherited events.
        let runs: &[_] = match env.config.collector {
            // A stop shortens the half that waits for the clock, so it has to be rare.
            "ptrace" => &[(241, "4130 8000")],
            _ => &[(997, "993 3000"), (997, "990 3000 thread")],
        };
        for (rate, arguments) in runs {
            let (profile, truth) = env.record(&format!("--rate {rate} -- ./lockstep {arguments}"));
            let [work, time] = ["fixed_work", "fixed_time"].map(|it| truth.figure(it));
            profile.assert_time_near(profile.under("loop"), work + time, 3);
            // A fixed period is 50 points off. The interrupts' own time is 1 to 2 in a VM.
            profile.assert_time_near(profile.under("fixed_work"), work, 10);
        }
    }
}

on_collectors! {
    fn recursion_counts_once(env) {
        env.build("split.c -o split");
        let (profile, truth) = env.record("-- ./split 500 1 10");
        let functions = env.rows("functions");
        let recurse = functions.iter().find(|row| row["function"] == "recurse").unwrap();
        assert_eq!(recurse["total"], profile.under("recurse"));
        profile.assert_time_near(profile.under("recurse;recurse"), split_time(&truth), 5);
        assert_eq!(
            functions.iter().map(|row| row["self"].as_u64().unwrap()).sum::<u64>(),
            profile.total()
        );
    }
}

on_collectors! {
    fn the_timer_is_never_called_cycles(env) {
        let has_counter =
            env.perftap("record -o out --event cycles -- true").run().status == Some(0);
        let (profile, finished) = env.record("-- true");
        assert_eq!(profile.summary["event"], if has_counter { "cycles" } else { "timer" });
        assert_eq!(finished.stderr.contains("cycles"), has_counter, "{}", finished.stderr);
    }
}

on_collectors! {
    /// Each made-up core type counts a "cycle" per nanosecond, unlike the processor's nominal rate.
    fn both_core_types_of_a_hybrid_processor_count(env) {
        needs!(root);
        needs!(proc::online_cpus().starts_with(&[0, 1]), "two CPUs");
        for (pmu, cpus) in [("cpu_core", "0"), ("cpu_atom", "1")] {
            for (file, text) in [
                ("type", "1"),
                ("cpus", cpus),
                ("events/cpu-cycles", "event=0x1"),
                ("format/event", "config:0-7"),
            ] {
                let path = env.path("devices").join(pmu).join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        env.build("each_cpu.c -o each_cpu");
        let script = "mount --bind devices /sys/bus/event_source/devices && ./perftap record -o \
            out -- ./each_cpu";
        let truth = env.command("unshare -m sh -c").arg(script).ok();
        let profile = env.profile("out");
        assert_eq!(profile.summary["event"], "cycles");
        profile.assert_time("on_first", truth.figure("on_first"));
        profile.assert_time("on_second", truth.figure("on_second"));
    }
}

fn count_perf_events(pid: u32) -> usize {
    let targets = proc::descriptors(pid)
        .into_iter()
        .filter_map(|fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok());
    targets.filter(|it| it.as_os_str() == "anon_inode:[perf_event]").count()
}

on_collectors! { ebpf, perf;
    fn a_cpu_that_comes_online_is_sampled(env) {
        needs!(proc::online_cpus().starts_with(&[0, 1]), "two CPUs");
        env.build("each_cpu.c -o each_cpu");
        fs::write(env.path("online"), "0\n").unwrap();
        let script = "mount --bind online /sys/devices/system/cpu/online && exec taskset -c 0 \
            ./perftap record -o out -- sh -c 'echo ready 1; read line; ./each_cpu'";
        let recorder = env.command("unshare -m sh -c").arg(script).start().ready();
        let mut recorder = env.attached(recorder);
        let before = count_perf_events(recorder.pid);
        fs::write(env.path("online"), "0-1\n").unwrap();
        wait_until("the new CPU has events", || count_perf_events(recorder.pid) > before);
        // The recorder replies once it has opened all of them.
        env.perftap("status").ok();
        let truth = recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("on_first", truth.figure("on_first"));
        profile.assert_time("on_second", truth.figure("on_second"));
    }
}

on_collectors! {
    fn a_rate_above_the_kernels_limit_is_lowered_with_a_notice(env) {
        let limit: u64 = proc::sysctl("kernel/perf_event_max_sample_rate").unwrap();
        env.build("split.c -o split");
        let (profile, truth) =
            env.record(&format!("--event timer --rate {} -- ./split 500", 2 * limit));
        assert!(profile.summary["interval"].as_u64().unwrap() >= 1_000_000_000 / limit);
        assert!(profile.notices().contains("The rate was lowered"), "{profile}");
        // A busy recorder loses samples at this rate. The others must have their true weight.
        let (sampled, all) = (profile.under("work"), split_time(&truth));
        let [lost, throttled, unsampled] =
            ["[lost]", "[throttled]", "[not sampled]"].map(|it| profile.under(it));
        profile.assert_time_near(sampled + lost + throttled + unsampled, all, 5);
        assert!(throttled < all / 4, "{profile}");
        // Some virtual machines cannot run a timer this fast. That is a gap, and makes no sample lighter.
        let figure = |key: &str| profile.summary[key].as_u64().unwrap();
        assert!(profile.quality("sampled") >= figure("samples") * figure("interval") / 20 * 19, "{profile}");
        assert!(SPLIT.iter().all(|it| profile.under(it) > 0), "{profile}");
    }
}

on_collectors! { perf, plain_user;
    fn samples_lost_while_the_recorder_stalls_are_counted(env) {
        let mut puppet = env.puppet();
        env.build("plugin.c -o late.so -shared -fPIC -DNAME=loaded_meanwhile");
        let recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        recorder.signal(Signal::STOP);
        let stalled = puppet.ask("alpha 1000");
        puppet.ask("load ./late.so");
        recorder.signal(Signal::CONT);
        env.perftap("status").ok();
        let afterwards = puppet.ask("plugin 300");
        let profile = env.stop();
        // The ring keeps the first samples of the stall.
        assert!(profile.under("alpha") > 0 && profile.under("[lost]") > stalled / 3, "{profile}");
        profile.assert_time_near(profile.under("[lost]") + profile.under("alpha"), stalled, 5);
        profile.assert_time("loaded_meanwhile", afterwards);
    }
}

/// `perftap record` with this `RLIMIT_MEMLOCK`, as a user that no other test has. The kernel adds
/// `perf_event_mlock_kb` to the limit, but all of a user's processes share that.
fn record_with_memlock(env: &TestEnv, uid: u32, limit: usize, arguments: &str) -> Command {
    env.command(&format!(
        "prlimit --memlock={limit} setpriv --reuid {uid} --regid {uid} --clear-groups \
         ./perftap record {arguments}"
    ))
}

fn unused_uid() -> u32 {
    fastrand::u32(1 << 24..1 << 30)
}

on_collectors! { plain_user;
    fn a_low_limit_on_locked_memory_shrinks_the_ring_buffers(env) {
        needs!(root);
        env.build("split.c -o split");
        // A ring then holds three samples, so the rate is low. The run is long enough for one
        // sample to be far less than the tolerance.
        let arguments = "-o out --rate 50 -- ./split 4000";
        let truth = record_with_memlock(env, unused_uid(), 64 << 10, arguments).ok();
        let profile = env.profile("out");
        let (sampled, lost) = (profile.under("work"), profile.under("[lost]"));
        assert!(sampled > lost, "{profile}");
        profile.assert_time_near(sampled + lost, split_time(&truth), 8);
        assert_eq!(profile.notices().contains("ulimit -l"), lost > 0, "{profile}");
    }
}

on_collectors! { plain_user;
    fn a_launch_is_refused_if_no_locked_memory_is_left(env) {
        needs!(root);
        env.build("puppet.c -o puppet");
        let uid = unused_uid();
        // Its rings use up what the user's processes share.
        let _first = record_with_memlock(env, uid, 8 << 20, "-o first -- ./puppet").start().ready();
        let arguments = format!("-o out --session {}2 -- echo ran", env.name);
        let refused = record_with_memlock(env, uid, 0, &arguments)
            .fails(&["cannot lock memory", "ulimit -l"]);
        assert_eq!(refused.stdout, "", "the program must not have run");
    }
}

on_collectors! { plain_user;
    fn the_limit_on_locked_memory_is_named_only_once_samples_are_lost(env) {
        let mut puppet = env.puppet();
        // As much for each CPU as the usual 8 MiB leave on a machine with eight.
        let limit = (1 << 20) * proc::online_cpus().len();
        let record = format!("prlimit --memlock=0:{limit} ./perftap record -o out");
        let launched =
            env.as_user(&format!("{record} -- prlimit --memlock --raw --noheadings -o SOFT")).ok();
        assert_eq!(launched.stdout.trim(), "0", "the program keeps its own soft limit");
        assert!(!env.profile("out").notices().contains("locked memory"));

        let recorder = env.attached(env.as_user(&format!("{record} -p {}", puppet.pid)).start());
        recorder.signal(Signal::STOP);
        puppet.ask("alpha 200");
        recorder.signal(Signal::CONT);
        let profile = env.stop();
        assert!(
            profile.quality("lost") > 0 && profile.notices().contains("limits.conf"),
            "{profile}"
        );
        let report = env.perftap("report out").ok().stdout;
        assert!(report.contains("Samples account for"), "{report}");
    }
}
