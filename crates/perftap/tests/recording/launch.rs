//! Recording a program from its start.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const SPLIT: [&str; 3] = ["sixty", "thirty", "ten"];

on_collectors! { all;
    fn a_known_split_shows_beneath_48_kib_of_stack(env) {
        env.build("split.c -o split");
        let (profile, truth) = env.record("-- ./split 1500 48");
        profile.assert_split(&truth, &SPLIT);
        profile.assert_complete_stacks();
        profile.assert_time("split;_start", SPLIT.map(|name| truth.figure(name)).iter().sum());
        assert_eq!(profile.summary["collector"], env.config.collector);
        truth.assert_stderr(&["sixty", "perftap report out"]);
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn a_32_bit_program_is_sampled(env) {
        needs!(std::path::Path::new("/usr/lib32/crt1.o").exists(), "gcc-multilib");
        env.build("split.c -o split -m32");
        let (profile, truth) = env.record("-- ./split 1000");
        profile.assert_split(&truth, &SPLIT);
        profile.assert_complete_stacks();
    }
}

on_collectors! { all;
    fn short_lived_children_have_names_from_their_constructors_on(env) {
        env.build("brief.c -o brief_program_with_a_long_name");
        let (profile, truth) = env.record("-- ./brief_program_with_a_long_name children 20000 40");
        profile.assert_time("early;brief", truth.figure("brief") / 2);
        profile.assert_time("main;brief", truth.figure("brief") / 2);
        assert_eq!(profile.under("brief_program_with_a_long_name"), profile.total());
        profile.assert_complete_stacks();
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn the_program_keeps_its_streams_and_gives_record_its_status(env) {
        let mut recorder =
            env.perftap("record -o out -- sh -c").arg("read word; echo $word; exit 7").start();
        recorder.send_line("hello");
        let finished = recorder.finish();
        assert_eq!((finished.status, finished.stdout.as_str()), (Some(7), "hello\n"));
        assert_eq!(
            env.perftap("record -o out -- sh -c").arg("kill -9 $$").run().status,
            Some(128 + 9)
        );
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn the_program_starts_in_the_state_of_a_bare_run(env) {
        env.build("initial_state.c -o initial_state");
        let setups = [
            "ulimit -Sn 500",
            "trap '' PIPE CHLD HUP XFSZ BUS; exec 7</dev/null",
            "exec 0<&- 2>&-",
            "export ZZ=1 AA=2 NODE_OPTIONS=--no-warnings",
        ];
        for (setup, mode) in
            setups.into_iter().flat_map(|it| ["sample", "trace", "memory"].map(|mode| (it, mode)))
        {
            // Not as the last command, which bash would exec with a lower SHLVL.
            let state = |perftap: &str| {
                let script = format!("{setup}; {perftap} ./initial_state; exit");
                let mut shell = env.as_user("env --block-signal=USR1,TERM bash -c");
                let state = shell.arg(script).ok().stdout;
                state
                    .lines()
                    .filter(|it| !it.starts_with("PERFTAP_API_"))
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            let bare = state("");
            assert!(bare.contains(&"_=./initial_state".into()), "{bare:?}");
            assert_eq!(
                state(&format!("./perftap record --mode {mode} -o out --")),
                bare,
                "{setup}"
            );
        }
    }
}

on_collectors! {
    fn a_duration_ends_the_recording_and_not_the_program(env) {
        env.build("puppet.c -o puppet");
        let mut recorder = env.perftap("record -o out -d 200ms -- ./puppet").start().ready();
        wait_until("the file is closed", || !env.profile("out").is_partial());
        recorder.ask("alpha 50");
        recorder.finish().succeeded().assert_stderr(&["Waiting for the program"]);
        let profile = env.profile("out");
        assert_eq!(profile.under("alpha"), 0);
        assert!(profile.summary["duration_ns"].as_u64().unwrap() >= 200 * MS);
    }
}

on_collectors! {
    fn sigterm_ends_the_recording_and_does_not_reach_the_program(env) {
        env.build("heartbeat.c -o heartbeat");
        let mut recorder = env.begin_recording("-- ./heartbeat").ready();
        recorder.signal(Signal::TERM);
        wait_until("the file is closed", || !env.profile("out").is_partial());
        assert_eq!(recorder.finish().succeeded().figure("signals"), 0);
    }
}

on_collectors! {
    fn a_program_can_run_as_another_user(env) {
        needs!(root);
        env.build("split.c -o split");
        fs::write(env.path("run"), "echo uid $(id -u); echo groups $(id -G); ./split 500").unwrap();
        let (profile, truth) = env.record("--as nobody -- sh run");
        assert_eq!((truth.figure("uid"), truth.figure("groups")), (65534, 65534));
        profile.assert_time("sixty", truth.figure("sixty"));
    }
}

on_collectors! { all;
    fn a_setuid_program_is_recorded_or_gives_a_notice(env) {
        needs!(root);
        env.build("split.c -o split");
        env.command("chown 1 split").ok();
        env.command("chmod u+s split").ok();
        let (profile, truth) = env.record("-- ./split 1500");
        if env.config.is_plain_user {
            assert!(profile.notices().contains("recorded no further"), "{profile}");
        } else {
            profile.assert_time_near(
                profile.total(),
                SPLIT.map(|name| truth.figure(name)).iter().sum(),
                5);
            assert!(profile.under("sixty") > truth.figure("sixty") / 2, "{profile}");
        }
    }
}

on_collectors! { perf;
    fn progress_is_shown_and_the_program_keeps_the_terminal(env) {
        needs!(tool "script");
        env.build("split.c -o split");
        let line = "./perftap record -o out -- sh -c 'test -t 0 && test -t 1 && ./split 800'";
        let screen =
            env.command("script -qe /dev/null -c").arg(line).env("TERM", "xterm").ok().stdout;
        assert!(
            screen.matches("[recording ").count() >= 2 && screen.contains("sixty "),
            "{screen}"
        );
    }
}
