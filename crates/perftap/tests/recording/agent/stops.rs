//! The target does not notice a ptrace stop, and a recording ends promptly.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use perftap_proc as proc;
use rustix::process::Signal;

use super::MODES;
use crate::support::*;

on_collectors! { perf, plain_user;
    fn waits_keep_their_deadlines_and_their_results(env) {
        env.build("agent/waits.c -o waits -luring");
        let mut target = env.start("./waits");
        // Part of each timeout must have elapsed, for a restart with the full one to show.
        std::thread::sleep(Duration::from_millis(1000));
        for mode in MODES {
            env.record(&format!("{mode} -d 100ms -p {}", target.pid));
        }
        assert!(!target.has_exited(), "the stops came too late");
        let truth = target.finish().succeeded();
        assert_eq!((truth.figure("wrong"), truth.figure("early")), (0, 0), "{}", truth.stdout);
        // A wait that restarted with its full timeout would be late by over 1000 ms.
        assert!(
            truth.figures().count() == 13 && truth.figures().all(|(_, late)| late < 500),
            "{}",
            truth.stdout
        );
    }
}

on_collectors! { perf;
    fn transfers_of_every_kind_are_finished(env) {
        env.build("ptrace/transfers.c -o transfers");
        env.perftap("start -o out --mode trace --include main").ok();
        let mut target = env.command("./transfers").start();
        let mut stops = 0;
        while !target.has_exited() {
            stops += ["attach", "detach"]
                .iter()
                .filter(|it| env.perftap(&format!("{it} {}", target.pid)).run().status == Some(0))
                .count();
        }
        let truth = target.finish().succeeded();
        assert!(
            stops > 4 && truth.figures().filter(|(_, harmed)| *harmed == 0).count() == 15,
            "{stops}: {}",
            truth.stdout
        );
    }
}

on_collectors! { perf;
    fn a_process_that_reads_urandom_through_io_uring_is_refused(env) {
        env.build("ptrace/uring.c -o uring -luring");
        let mut target = env.command("./uring inline").start();
        let is_open = |it: &u32| {
            std::fs::read_link(format!("/proc/{}/fd/{it}", target.pid))
                .is_ok_and(|it| it.ends_with("urandom"))
        };
        wait_until("it reads", || proc::descriptors(target.pid).iter().any(is_open));
        env.perftap(&format!("record --mode trace -p {}", target.pid))
            .fails(&["io_uring", "--mode sample"]);
        assert_eq!(target.finish().succeeded().figure("wrong"), 0);
    }
}

on_collectors! { perf;
    fn a_frozen_process_is_refused_and_can_be_detached(env) {
        needs!(root);
        env.build("trace/steady.c -o steady");
        let versions = [
            ("cgroup.freeze", ["0", "1"], "cgroup.events", "frozen 1"),
            ("freezer.state", ["THAWED", "FROZEN"], "freezer.state", "FROZEN"),
        ];
        let mut tried = 0;
        for (file, values, state, frozen) in versions {
            let Some(cgroup) = Cgroup::with(env, file) else { continue };
            let mut target = env.start(&format!("{} ./steady", cgroup.prefix(env)));
            let freeze = |on: bool| {
                cgroup.write(file, values[usize::from(on)]);
                wait_until("the freezer is done", || cgroup.read(state).contains(frozen) == on);
            };
            for mode in MODES {
                freeze(true);
                let refused = env.perftap(&format!("record {mode} -p {}", target.pid)).run();
                let was_untouched = is_unpatched(target.pid);
                freeze(false);
                assert!(
                    refused.assert_stderr(&["frozen", &env.name, "thaw"]).status == Some(1)
                        && was_untouched
                );

                let mut recorder = env.begin_recording(&format!("{mode} -p {}", target.pid));
                target.ask("");
                freeze(true);
                let (detached, is_restored) =
                    (env.perftap("detach").run(), is_unpatched(target.pid));
                freeze(false);
                assert!(detached.succeeded().stderr.contains("Detached") && is_restored, "{file}");
                recorder.finish().succeeded();
            }
            // The freezer itself interrupts `epoll_wait`.
            let truth = target.finish().succeeded();
            assert_eq!((truth.figure("wrong"), truth.figure("lost_signals")), (0, 0));
            tried += 1;
        }
        needs!(tried > 0, "a cgroup freezer");
    }
}

on_collectors! { perf;
    fn ctrl_z_of_perftap_leaves_no_thread_stopped(env) {
        env.build("trace/steady.c -o steady");
        let target = env.start("./steady");
        let is_traced = || {
            proc::tasks(target.pid)
                .into_iter()
                .any(|it| proc::status_field(it, "TracerPid").is_some_and(|it| it != "0"))
        };
        let mut met = 0;
        for _ in 0..10 {
            // In its own process group, since the kernel does not stop an orphaned group on
            // SIGTSTP.
            let line = format!("record -o out --mode trace --include * -d 200ms -p {}", target.pid);
            let mut recorder = env.perftap(&line).process_group(0).start();
            while !is_traced() && !recorder.has_exited() {}
            if !recorder.has_exited() {
                recorder.signal(Signal::TSTP);
                wait_until("perftap has stopped", || {
                    proc::stat(recorder.pid).is_some_and(|it| matches!(it.state, b'T' | b'Z'))
                });
                assert!(!is_traced());
                recorder.signal(Signal::CONT);
                met += 1;
            }
            recorder.finish().succeeded();
        }
        assert!(met > 5);
    }
}

on_collectors! { perf;
    fn a_detach_that_leaves_patches_fails(env) {
        needs!(tool "strace");
        env.build("trace/rapid.c -o rapid");
        let mut target = env.start("./rapid");
        for command in ["detach", "stop"] {
            env.perftap(&format!("start -o out --mode trace -p {}", target.pid)).ok();
            let debugger = env.command(&format!("strace -o /dev/null -p {}", target.pid)).start();
            wait_until("it is being debugged", || {
                proc::status_field(target.pid, "TracerPid").unwrap() != "0"
            });
            env.perftap(command).fails(&["rapid", "keeps its probes", "is debugging it"]);
            drop(debugger);
            env.perftap("stop").run();
            target.ask("1000");
        }
    }
}

on_collectors! { perf;
    /// The recorder is stuck in a write to a full pipe, which is as far behind as it can be.
    fn the_duration_a_signal_and_detach_take_effect_while_the_recorder_is_behind(env) {
        env.build("agent/fibers.c -o fibers");
        env.command("mkfifo pipe").ok();
        let mut target = env.start("./fibers");
        for end in ["duration", "signal", "detach", "stop"] {
            let duration = if end == "duration" { "-d 3s" } else { "" };
            let mut recorder = env
                .perftap(&format!("record -o pipe --mode trace {duration} -p {}", target.pid))
                .start();
            let mut pipe = File::open(env.path("pipe")).unwrap();
            rustix::pipe::fcntl_setpipe_size(&pipe, 4096).unwrap();
            let is_stuck = || {
                std::fs::read_to_string(format!("/proc/{}/wchan", recorder.pid))
                    .unwrap()
                    .contains("pipe_write")
            };
            wait_until("the recorder is stuck", is_stuck);
            assert!(!is_unpatched(target.pid));
            if end == "signal" {
                recorder.signal(Signal::INT);
            }
            let command = matches!(end, "detach" | "stop").then(|| env.perftap(end).start());
            wait_until("the target is restored", || is_unpatched(target.pid));
            assert!(is_stuck(), "{end}");
            let mut recording = Vec::new();
            pipe.read_to_end(&mut recording).unwrap();
            command.map(|mut it| it.finish().succeeded());
            recorder.finish().succeeded();
            std::fs::write(env.path("out"), recording).unwrap();
            assert!(!env.profile("out").is_partial() && target.ask("") == 0);
        }
    }
}
