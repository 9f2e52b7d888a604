//! A program must not be able to notice the ptrace stops that sample it.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use perftap_proc as proc;
use rustix::process::Signal;

use crate::support::*;

/// A rate high enough for the stops to hit every part of a short workload.
const OFTEN: &str = "--rate 4999";

fn state(pid: u32) -> u8 {
    proc::stat(pid).unwrap().state
}

on_collectors! { ptrace;
    fn waits_see_no_eintr_and_their_timeouts_hold(env) {
        needs!(std::path::Path::new("/usr/lib32/crt1.o").exists(), "gcc-multilib");
        // A stop lasts until perftap gets a CPU, which would make a round late too.
        let _machine = env.take_machine();
        for (flags, rate, rounds) in [("", "", 500), ("", OFTEN, 1000), ("-m32", OFTEN, 500)] {
            env.build(&format!("ptrace/timeouts.c -o timeouts {flags}"));
            let mut target = env.start(&format!("./timeouts {rounds}"));
            let mut recorder = env.begin_recording(&format!("{rate} -p {}", target.pid));
            let truth = target.finish().succeeded();
            recorder.finish().succeeded();
            assert_eq!(
                (truth.figure("interruptions"), truth.figure("early")),
                (0, 0),
                "{flags} {rate}"
            );
            let profile = env.profile("out");
            let (late, long_wait) = (truth.figure("late"), truth.figure("long_wait"));
            // A round is late if it has lost 0.8 ms.
            assert!(is_within(late, rounds / 5, profile.steal_time / 800_000), "{}", truth.stdout);
            assert!(long_wait >= 200 * MS && is_within(long_wait, 400 * MS, profile.steal_time), "{}", truth.stdout);
            let missed = truth.figure("work").saturating_sub(profile.under("work"));
            assert!(
                rate.is_empty() || is_within(missed, truth.figure("work") / 2, profile.steal_time),
                "{}{profile}",
                truth.stdout
            );
        }
    }
}

on_collectors! { ptrace;
    fn large_transfers_are_not_cut_short(env) {
        needs!(std::path::Path::new("/usr/lib32/crt1.o").exists(), "gcc-multilib");
        for flags in ["", "-m32"] {
            env.build(&format!("ptrace/transfers.c -o transfers {flags}"));
            let (profile, truth) = env.record(&format!("{OFTEN} -- ./transfers"));
            let harmed: Vec<_> = truth.figures().filter(|(_, count)| *count > 0).collect();
            assert_eq!((harmed, truth.figures().count()), (vec![], 15), "{flags}");
            assert!(
                profile.under("main;transmit") > 0 && profile.under("receive") > 0,
                "{profile}"
            );
            assert!(!profile.notices().contains("return early"), "{profile}");
            profile.assert_complete_stacks();
        }
    }
}

on_collectors! { ptrace;
    fn io_uring_requests_complete_as_in_a_bare_run(env) {
        env.build("ptrace/uring.c -o uring -luring");
        needs!(env.as_user("./uring wait").run().status != Some(77), "io_uring");
        for (kind, frame) in [
            ("worker", "[kernel]"),
            ("inline", "[not stopped]"),
            ("wait", "work_and_wait"),
            ("signals", "work_and_be_interrupted"),
        ] {
            let mut target = env.start(&format!("./uring {kind}"));
            let mut recorder = env.begin_recording(&format!("{OFTEN} -p {}", target.pid));
            let truth = target.finish();
            recorder.finish().succeeded();
            let profile = env.profile("out");
            assert_eq!(truth.figure("wrong"), 0, "{kind}");
            assert!(profile.under(frame) > truth.figure("cpu") / 2, "{kind}: {profile}");
        }
    }
}

on_collectors! { ptrace;
    fn signals_and_job_control_pass_unchanged(env) {
        env.build("ptrace/signals.c -o signals");
        let (profile, truth) = env.record(&format!("{OFTEN} -- ./signals"));
        let expected = [
            ("received", 4000),
            ("disordered", 0),
            ("continued", 1),
            ("status", 7),
            ("stops", 40),
            ("ran_while_stopped", 0),
        ];
        assert_eq!(truth.figures().collect::<Vec<_>>(), expected);
        assert!(profile.under("busy") > profile.total() / 2, "{profile}");
    }
}

on_collectors! { ptrace;
    fn a_setuid_program_keeps_its_privileges_when_sampled_during_exec(env) {
        needs!(root);
        env.build("ptrace/execs.c -o execs");
        for line in ["cp execs setuid", "chown 1 setuid", "chmod u+s setuid"] {
            env.command(line).ok();
        }
        // Not under the seccomp filter, which itself prevents gaining privileges.
        let truth =
            env.as_user(&format!("./perftap record -o out {OFTEN} -- ./execs ./setuid")).ok();
        assert_eq!(truth.figure("deprived"), 0);
        assert!(env.profile("out").under("run") > 0);
    }
}

on_collectors! { ptrace;
    fn neither_ctrl_z_nor_kill_9_of_perftap_leaves_a_busy_target_stopped(env) {
        let mut puppet = env.puppet();
        puppet.send_line("alpha 600000");
        let mut random = fastrand::Rng::with_seed(3);
        let mut pause = || std::thread::sleep(Duration::from_micros(random.u64(0..8000)));
        for _ in 0..8 {
            // In its own process group, since the kernel does not stop an orphaned group on
            // SIGTSTP.
            let line = format!("record -o /dev/null {OFTEN} -p {}", puppet.pid);
            let mut recorder = env.attached(env.perftap(&line).process_group(0).start());
            for _ in 0..6 {
                pause();
                recorder.signal(Signal::TSTP);
                wait_until("perftap has stopped", || state(recorder.pid) == b'T');
                assert_eq!(proc::status_field(puppet.pid, "TracerPid").unwrap(), "0");
                recorder.signal(Signal::CONT);
            }
            pause();
            recorder.signal(Signal::KILL);
            assert_eq!(recorder.finish().signal, Some(9));
            assert_eq!(state(puppet.pid), b'R');
        }
    }
}
