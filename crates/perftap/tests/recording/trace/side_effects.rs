//! The target behaves as it does untraced, whatever happens.

use std::fs;
use std::time::Duration;

use perftap_proc as proc;
use rustix::process::Signal;

use super::{TRACE, assert_calls, statistics};
use crate::support::{Run, Running, TestEnv, is_unpatched};

/// Runs a command with and without tracing.
#[track_caller]
fn assert_same_output(env: &TestEnv, options: &str, command: &str) {
    let (_, traced) = env.record(&format!("{TRACE} {options} -- {command}"));
    assert_eq!(traced.stdout, env.command(command).ok().stdout);
}

#[track_caller]
fn assert_unharmed(mut steady: Running) {
    let finished = steady.finish().succeeded();
    let harm = ["wrong", "interrupted", "lost_signals"].map(|it| finished.figure(it));
    assert_eq!(harm, [0; 3]);
}

on_collectors! { perf;
    fn unwinding_jumps_signals_and_registers_are_undisturbed(env) {
        env.build("trace/hazards.cpp -o hazards");
        let named = "--include hazards --include after --include one_byte --include entered \
            --include keeper --include vector";
        let (_, traced) = env.record(&format!("{TRACE} {named} -- ./hazards"));
        assert_eq!(traced.stdout, env.command("./hazards").ok().stdout);
        let signals = traced.stderr.lines().next().unwrap().strip_prefix("signals ").unwrap();
        let unwound = [
            ("thrower", 400),
            ("rethrower", 100),
            ("jumper", 300),
            ("yields", 100),
            ("is_odd", 50_000),
        ];
        assert_calls(env, "", &unwound);
        let kept = [
            ("vector", 100_000),
            ("one_byte", 100_000),
            ("keeper", 100_000),
            ("countdown", 100_000),
            ("handler", signals.parse().unwrap()),
        ];
        assert_calls(env, "", &kept);
        // What follows a throw, a longjmp or a switch is back under its true caller.
        let calls = env.profile("out --metric calls");
        for (path, count) in
            [("exceptions;after", 100), ("jumps;after", 100), ("coroutines;after", 101)]
        {
            assert_eq!(calls.under(&format!("main;{path}")), count, "{calls}");
        }
        let skipped = env.rows("skipped");
        let names: Vec<_> = skipped.iter().map(|row| row["function"].as_str().unwrap()).collect();
        assert_eq!(names, ["entered"]);
        assert!(skipped[0]["reason"].as_str().unwrap().contains("no room"));

        // The same with the unwinder and the C library traced too.
        assert_same_output(env, "--include *", "./hazards");
        env.build("trace/hazards.cpp -o hazards -static");
        assert_same_output(env, "", "./hazards");
    }
}

on_collectors! { perf;
    fn rust_panics_are_caught(env) {
        env.command("rustc -O -o panics").arg(TestEnv::workload("trace/panics.rs")).ok();
        assert_same_output(env, "", "./panics");
        assert_calls(env, "", &[("panics::descend", 200)]);
    }
}

on_collectors! { perf;
    fn perftap_itself_gives_the_same_report(env) {
        env.build("trace/ledger.c -o ledger");
        env.perftap(&format!("record {TRACE} -o small -- ./ledger child")).ok();
        assert_same_output(env, "", "./perftap report small --view calltree --format json");
        assert!(statistics(env, "").len() > 300);
    }
}

on_collectors! { perf;
    fn python_passes_its_own_tests(env) {
        const PYTHON: &str = "/usr/bin/python3";
        let has_tests = fs::exists(PYTHON).unwrap()
            && env.command(PYTHON).args(["-c", "import test.test_struct"]).run().status == Some(0);
        needs!(has_tests, "Python's test suite");
        let command = format!("{PYTHON} -B -m unittest -v test.test_bisect test.test_generators");
        // One of them needs SIGINT, which a shell has its background jobs ignore.
        let run = |line: &str| env.command(&format!("env --default-signal=INT {line}")).ok();
        let verdicts = |text: &str| {
            text.lines().filter(|it| it.contains(" ... ")).map(String::from).collect::<Vec<_>>()
        };
        let traced = run(&format!("./perftap record -o out {TRACE} -- {command}"));
        let plain = verdicts(&run(&command).stderr);
        assert!(plain.len() > 50);
        assert_eq!(verdicts(&traced.stderr), plain);
        assert!(
            traced.stderr.contains("of elapsed time")
                && env.path("out").metadata().unwrap().len() > 1 << 20
        );
    }
}

on_collectors! { perf;
    fn a_hundred_attaches_change_no_result(env) {
        env.build("trace/steady.c -o steady");
        let target = env.start("./steady");
        let mut recorder =
            env.perftap(&format!("record -o out {TRACE} --wait {}", env.name)).start();
        recorder = env.attached(recorder);
        let regions = || {
            proc::maps(target.pid).unwrap()
                .iter()
                .filter(|it| it.executable)
                .map(|it| it.end - it.start)
                .sum::<u64>()
        };
        let mut first = None;
        for _ in 0..100 {
            env.perftap(&format!("attach {}", target.pid)).ok();
            assert!(!is_unpatched(target.pid));
            env.perftap(&format!("detach {}", target.pid)).ok();
            assert!(is_unpatched(target.pid));
            assert_eq!(*first.get_or_insert_with(regions), regions());
        }
        env.perftap("stop").ok();
        recorder.finish().succeeded();
        assert!(statistics(env, "")["check"]["calls"].as_u64() > Some(100));
        assert_unharmed(target);
    }
}

on_collectors! { perf;
    fn the_target_outlives_a_killed_recorder(env) {
        env.build("trace/steady.c -o steady");
        let mut target = env.start("./steady");
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..30 {
            let mut recorder =
                env.perftap(&format!("record -o killed {TRACE} -p {}", target.pid)).start();
            std::thread::sleep(Duration::from_micros(random.u64(..90_000)));
            recorder.signal(Signal::KILL);
            recorder.finish();
            target.ask("");
        }
        // The next recorder removes the patches that the killed ones left.
        env.record(&format!("{TRACE} -p {} -d 200ms", target.pid));
        assert!(is_unpatched(target.pid) && statistics(env, "").contains_key("check"));
        // A recorder that is killed at that instant cannot restart a system call that its ptrace
        // stop interrupted.
        let finished = target.finish().succeeded();
        assert_eq!((finished.figure("wrong"), finished.figure("lost_signals")), (0, 0));
    }
}

on_collectors! { perf;
    fn a_stalled_recorder_costs_events_and_not_time(env) {
        env.build("trace/rapid.c -o rapid");
        let mut target = env.start("./rapid");
        let mut recorder =
            env.begin_recording(&format!("{TRACE} --include call -p {}", target.pid));
        recorder.signal(Signal::STOP);
        // It answers, though its ring has room for an eighth of these.
        target.ask("1000000");
        recorder.signal(Signal::CONT);
        env.perftap("status").ok();
        target.ask("1000");
        let notices = env.stop().notices();
        recorder.finish().succeeded();
        let (count, _) = notices.split_once(" entries and exits were dropped").unwrap();
        let dropped: u64 = count.replace(|it: char| !it.is_ascii_digit(), "").parse().unwrap();
        let calls = statistics(env, "")["call"]["calls"].as_u64().unwrap();
        assert_eq!(calls + dropped / 2, 1_001_000);
    }
}

on_collectors! { perf;
    fn a_wait_for_the_recorder_is_not_counted_as_the_cost_of_probes(env) {
        env.build("trace/rapid.c -o rapid");
        // The program has the recorder's input and output.
        let mut recorder = env.begin_recording(&format!("{TRACE} -- ./rapid")).ready();
        recorder.signal(Signal::STOP);
        recorder.ask("1000000");
        recorder.signal(Signal::CONT);
        recorder.finish().succeeded();
        let head = env.profile("out").summary;
        let figure = |key: &str| head[key].as_f64().unwrap();
        assert!(
            figure("overhead_ns") <= 2.0 * figure("samples") * figure("probe_cost_ns") * 1.01,
            "{head}"
        );
        assert!(figure("stalled_ns") > figure("overhead_ns"), "{head}");
    }
}

on_collectors! { perf;
    fn a_stopped_target_stays_stopped(env) {
        env.build("trace/rapid.c -o rapid");
        let mut target = env.start("./rapid");
        let is_stopped = |pid| proc::stat(pid).unwrap().state == b'T';
        target.signal(Signal::STOP);
        crate::support::wait_until("it has stopped", || is_stopped(target.pid));
        env.record(&format!("{TRACE} -p {} -d 50ms", target.pid));
        crate::support::wait_until("it has stopped again", || is_stopped(target.pid));
        target.signal(Signal::CONT);
        target.ask("5");
    }
}

on_collectors! { perf;
    fn confined_targets_are_traced_only_where_that_is_safe(env) {
        needs!(root);
        env.build("trace/confined.c -o confined");
        for (how, forbidden) in [("memfd", "memfd_create"), ("sleep", "clock_nanosleep")] {
            let mut target = env.start(&format!("./confined {how}"));
            let before = proc::maps(target.pid).unwrap();
            env.perftap(&format!("record {TRACE} -p {}", target.pid))
                .fails(&["seccomp", forbidden]);
            assert!(proc::maps(target.pid).unwrap() == before && is_unpatched(target.pid));
            assert_eq!(target.ask(""), 1);
        }
        for how in ["harmless", "mdwe"] {
            let mut target = env.start(&format!("./confined {how}"));
            let mut recorder = env.begin_recording(&format!("{TRACE} -p {}", target.pid));
            target.ask("");
            target.finish().succeeded();
            recorder.finish().succeeded();
            assert_calls(env, "", &[("work", 500_000)]);
        }
        // A filter that comes later turns the agent off.
        for how in ["sleep", "sleep-by-number"] {
            let (profile, finished) = env.record(&format!("{TRACE} -- ./confined {how}"));
            assert!(
                finished.figure("confined") == 1 && profile.notices().contains("seccomp"),
                "{profile}"
            );
        }
        let mut target = env.as_nobody("./confined harmless").start().ready();
        env.as_nobody(&format!("./perftap record {TRACE} -p {}", target.pid)).fails(&["sudo"]);
        let as_root =
            format!("setpriv --bounding-set -sys_admin ./perftap record {TRACE} -p {}", target.pid);
        assert!(
            !env.command(&as_root)
                .fails(&["CAP_SYS_ADMIN", "outside the container"])
                .stderr
                .contains("sudo")
        );
        assert_eq!(target.ask(""), 1);
    }
}

on_collectors! { perf;
    fn programs_that_the_agent_cannot_run_in_are_refused(env) {
        needs!(tool "go");
        env.build("trace/rapid.c -o narrow -m32");
        env.perftap(&format!("record {TRACE} -- ./narrow 1")).fails(&["narrow", "32-bit"]);
        let mut target = env.start("./narrow");
        env.perftap(&format!("record {TRACE} -p {}", target.pid)).fails(&["narrow", "32-bit"]);
        target.ask("1");
        let refused = env.perftap(&format!("record {TRACE} -- go version")).fails(&["Go program"]);
        assert_eq!(refused.stdout, "");

        env.build("trace/rapid.c -o rapid");
        let mut shadowed = env.command("./rapid");
        let target = shadowed.env("GLIBC_TUNABLES", "glibc.cpu.hwcaps=SHSTK").start().ready();
        env.perftap(&format!("record {TRACE} -p {}", target.pid)).fails(&["shadow stack"]);

        let target = env.start("./rapid");
        let _first = env.begin_recording(&format!("{TRACE} -p {}", target.pid));
        env.perftap(&format!("record {TRACE} --session {}2 -p {}", env.name, target.pid))
            .fails(&["is tracing it"]);
    }
}

on_collectors! { perf;
    fn a_container_needs_nothing_installed(env) {
        needs!(root);
        env.build("trace/ledger.c -o ledger -static-pie");
        let mut target =
            env.start("unshare --pid --fork --kill-child --mount --root . /ledger wait");
        let inner = proc::children(target.pid)[0];
        let mut recorder = env.begin_recording(&format!(
            "{TRACE} --include branch --include round_of_calls -p {inner}"
        ));
        target.ask("round");
        env.stop();
        recorder.finish().succeeded();
        assert_calls(env, "", &[("branch", 3000)]);
        assert_calls(env, &format!("--tid {inner}"), &[("round_of_calls", 1), ("branch", 0)]);
    }
}

on_collectors! { perf;
    fn a_blocked_write_is_not_cut_short(env) {
        env.build("trace/blocked_write.c -o writer");
        let mut target = env.start("./writer");
        env.record(&format!("{TRACE} -p {} -d 10ms", target.pid));
        // This time the code that the write returns to is patched.
        let _recorder = env.begin_recording(&format!("{TRACE} --include *write -p {}", target.pid));
        let truth = target.finish().succeeded();
        assert_eq!([truth.figure("written"), truth.figure("read")], [1 << 20; 2]);
    }
}
