//! Each error names its cause and its remedy, and leaves nothing behind.

use crate::support::*;

on_collectors! { perf;
    fn no_such_process(env) {
        env.perftap("record -o out -p 99999999").fails(&["99999999"]);
        env.perftap(&format!("record -o out -p {}", env.name)).fails(&[&env.name, "perftap ps"]);
        env.perftap("record -o out").fails(&["nothing to record"]);
        assert!(!env.path("out").exists());
    }
}

on_collectors! { perf;
    fn an_ambiguous_name_lists_its_matches(env) {
        env.build(&format!("puppet.c -o {}", env.name));
        let twins = [(); 2].map(|()| env.start(&format!("./{}", env.name)));
        let pids = twins.each_ref().map(|twin| twin.pid.to_string());
        env.perftap(&format!("record -o out -p {}", env.name)).fails(&[&pids[0], &pids[1]]);
    }
}

on_collectors! { plain_user, ptrace;
    fn another_users_process(env) {
        needs!(root);
        env.build("puppet.c -o puppet");
        let foreign = env.command("./puppet").start().ready();
        env.perftap(&format!("record -o out -p {}", foreign.pid)).fails(&[
            "another user",
            "CAP_SYS_PTRACE",
            "sudo",
        ]);
        assert!(!env.path("out").exists());
    }
}

on_collectors! { perf;
    fn a_root_that_lacks_a_capability_is_not_told_to_use_sudo(env) {
        needs!(root);
        env.build("puppet.c -o puppet");
        let foreign = env.as_nobody("./puppet").start().ready();
        for (mode, capability, remedy) in [
            ("trace", "sys_ptrace", "--cap-add SYS_PTRACE"),
            ("memory", "dac_override", "CAP_DAC_OVERRIDE"),
        ] {
            let line = format!(
                "setpriv --bounding-set -{capability} ./perftap record -o out -d 1s --mode {mode} \
                 -p {}",
                foreign.pid
            );
            let message = env.command(&line).fails(&[remedy]).stderr;
            assert!(!message.contains("sudo") && !message.contains("--mode trace"), "{message}");
        }
    }
}

on_collectors! { ptrace;
    fn what_needs_the_events_that_a_filter_denies(env) {
        for options in [
            "--collector perf",
            "--collector ebpf",
            "--event page-faults",
            "--event cycles",
            "--mode concurrency",
        ] {
            let line = format!("record -o out {options} -- echo started");
            let finished = env.perftap(&line).fails(&["seccomp", "PERFMON", "perftap doctor"]);
            assert!(finished.stdout.is_empty() && !env.path("out").exists());
        }
        env.as_user("./perftap record -o out --event page-faults -- true")
            .fails(&["--collector ptrace"]);
    }
}

on_collectors! { ptrace;
    fn a_filter_that_denies_ptrace_too(env) {
        env.build("deny_events.c -o deny -DAND_PTRACE");
        for mode in ["sample", "trace"] {
            let line = format!("record -o out --mode {mode} -- echo started");
            assert_eq!(
                env.perftap(&line).fails(&["SYS_PTRACE", "PERFMON", "perftap doctor"]).stdout,
                ""
            );
        }
    }
}

on_collectors! { plain_user;
    fn an_unwritable_output_fails_before_the_program_starts(env) {
        for output in ["/proc/out", "missing/out", "."] {
            let finished = env
                .perftap(&format!("record -o {output} -- echo started"))
                .fails(&["cannot write", "-o"]);
            assert_eq!(finished.stdout, "");
        }
    }
}

on_collectors! { perf;
    fn a_command_that_cannot_run_gives_the_shells_status(env) {
        assert_eq!(
            env.perftap("record -- no-such-command")
                .fails(&["no-such-command", "not found"])
                .status,
            Some(127)
        );
        assert_eq!(env.perftap("record -- /etc/passwd").fails(&["/etc/passwd"]).status, Some(126));
    }
}

on_collectors! { perf;
    fn bad_options(env) {
        for (options, word) in [
            ("-d 0", "above zero"),
            ("-d soon", "such as 10s"),
            ("--rate 0", "rate"),
            ("--rate 10 --interval 10", "cannot be used with"),
            ("--event page-faults --rate 10", "--interval"),
            ("--event page-falts", "page-faults"),
            ("--mode guess", "sample"),
            ("--max-size 1k", "at least"),
            ("--as no-such-user", "no-such-user"),
            ("--counter no-such-counter", "no-such-counter"),
            ("--symbol-path missing", "missing"),
            ("--session a/b", "cannot name a session"),
        ] {
            assert_eq!(
                env.perftap(&format!("record -o out {options} -- echo started"))
                    .fails(&[word])
                    .stdout,
                ""
            );
            assert!(!env.path("out").exists());
        }
    }
}

on_collectors! { perf;
    fn the_proc_of_another_pid_namespace(env) {
        needs!(root);
        assert_eq!(
            env.command("unshare -pf ./perftap record -o out -- echo started")
                .fails(&["--mount-proc"])
                .stdout,
            ""
        );
    }
}
