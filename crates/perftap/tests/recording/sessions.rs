//! Background sessions: attach, pause, mark and detach at will.

use std::fs;
use std::path::PathBuf;

use perftap_proc as proc;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

fn session_pid(env: &TestEnv) -> u32 {
    env.json("status --json")["pid"].as_u64().unwrap() as u32
}

fn attached(env: &TestEnv) -> Vec<u64> {
    let status = env.json("status --json");
    status["processes"].as_array().unwrap().iter().map(|it| it["pid"].as_u64().unwrap()).collect()
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn only_time_that_is_attached_and_not_paused_is_recorded(env) {
        let mut puppet = env.puppet();
        env.build("plugin.c -o late.so -shared -fPIC -DNAME=loaded_in_a_pause");
        env.perftap("start -o out --paused").ok();
        env.perftap(&format!("attach {}", puppet.pid)).ok().assert_stderr(&["puppet"]);
        puppet.ask("beta 50");
        env.perftap("resume").ok();
        let mut alpha = puppet.ask("alpha 200");

        env.perftap("pause").ok();
        let size = fs::metadata(env.path("out")).unwrap().len();
        for job in ["beta 600", "load ./late.so", "worker beta 50", "child beta 50"] {
            puppet.ask(job);
        }
        assert!(
            fs::metadata(env.path("out")).unwrap().len() < size + 2000,
            "only late names may be added"
        );
        env.perftap("resume").ok();
        let plugin = puppet.ask("worker plugin 200");

        env.perftap("detach").ok().assert_stderr(&["puppet"]);
        puppet.ask("beta 50");
        env.perftap(&format!("attach {}", puppet.pid)).ok();
        alpha += puppet.ask("alpha 200");
        env.perftap("stop").ok().assert_stderr(&["alpha", "perftap report"]);
        puppet.ask("beta 1");

        let profile = env.profile("out");
        profile.assert_time("alpha", alpha);
        profile.assert_time("do_jobs;do_one_job;obey;enter;loaded_in_a_pause", plugin);
        profile.assert_time("puppet", alpha + plugin);
        assert_eq!((profile.under("beta"), profile.is_partial()), (0, false));
    }
}

on_collectors! { perf;
    /// Events that stayed on would fill the buffers of a stopped collector, and cost it memory
    /// later.
    fn a_pause_disables_the_events_and_does_not_just_drop_their_samples(env) {
        env.build("split.c -o split");
        env.perftap("start -o out --rate 5000").ok();
        let mut shell = env.as_user("sh").start();
        env.perftap(&format!("attach {}", shell.pid)).ok();
        let collector = session_pid(env);
        let signal =
            |signal| kill_process(Pid::from_raw(collector as i32).unwrap(), signal).unwrap();
        let faults = || proc::stat(collector).unwrap().minor_faults;
        let mut pages_to_catch_up = || {
            let before = faults();
            signal(Signal::STOP);
            shell.ask("./split 300 40 > /dev/null; echo done 0");
            signal(Signal::CONT);
            env.perftap("status").ok();
            faults() - before
        };
        env.perftap("pause").ok();
        let paused = pages_to_catch_up();
        env.perftap("resume").ok();
        let resumed = pages_to_catch_up();
        assert!(paused * 3 < resumed, "{paused} pages while paused, {resumed} while on");
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn processes_and_threads_are_paused_individually(env) {
        let mut puppet = env.puppet();
        let mut other = env.start("./puppet");
        env.perftap("start -o out").ok();
        env.perftap(&format!("attach {} {}", puppet.pid, other.pid)).ok();
        puppet.ask("worker tid");
        env.perftap(&format!("pause --tid {}", puppet.pid)).ok();
        env.perftap(&format!("pause --pid {}", other.pid)).ok();
        puppet.ask("beta 100");
        other.ask("beta 100");
        let mut gamma = puppet.ask("worker gamma 200");

        let status = env.json("status --json");
        let process = |pid: u32| {
            status["processes"].as_array().unwrap().iter().find(|it| it["pid"] == pid).unwrap()
        };
        assert_eq!(process(puppet.pid)["paused_threads"], serde_json::json!([puppet.pid]));
        assert_eq!(
            (&process(puppet.pid)["threads"], &process(other.pid)["paused"]),
            (&2.into(), &true.into())
        );

        env.perftap("resume -t puppet,nobody").fails(&["no attached process has a thread nobody"]);
        env.perftap("pause -p nobody").fails(&["nobody is not attached"]);
        assert_eq!(env.json("status --json")["processes"], status["processes"]);

        for command in [
            "pause -p puppet -t worker".into(),
            format!("resume --tid {}", puppet.pid),
            format!("resume --pid {}", other.pid),
        ] {
            env.perftap(&command).ok();
        }
        puppet.ask("worker beta 100");
        let alpha = puppet.ask("alpha 200");
        gamma += other.ask("gamma 200");
        env.perftap("pause --pid 99999999").fails(&["not attached"]);
        env.perftap("pause --tid 99999999").fails(&["99999999"]);

        let profile = env.stop();
        profile.assert_time("alpha", alpha);
        profile.assert_time("gamma_", gamma);
        profile.assert_time("puppet", alpha + gamma);
        assert_eq!(profile.under("beta"), 0);
    }
}

on_collectors! {
    fn a_detached_child_is_left_out_while_its_parent_goes_on(env) {
        let mut puppet = env.puppet();
        let _recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let child = puppet.ask("fork");
        let before = puppet.ask("gamma 200");
        env.perftap(&format!("detach {child}")).ok();
        assert_eq!(attached(env), [u64::from(puppet.pid)]);
        puppet.ask("beta 300");
        puppet.ask("return");
        let after = puppet.ask("alpha 200");
        env.perftap(&format!("detach {child}")).fails(&["not attached"]);
        let profile = env.stop();
        profile.assert_time("puppet", before + after);
        assert_eq!(profile.under("beta"), 0);
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn marks_select_a_time_range(env) {
        let mut puppet = env.puppet();
        let _recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        puppet.ask("alpha 100");
        env.perftap("mark load").ok();
        let between = puppet.ask("beta 300");
        env.perftap("mark <done>;\"\x1b[2J").ok();
        puppet.ask("gamma 100");
        env.stop();
        let profile = env.profile("out --from load --to <done>;\"\x1b[2J");
        profile.assert_time("puppet", between);
        assert_eq!(profile.under("alpha") + profile.under("gamma_"), 0);
        assert_eq!(env.rows("marks").len(), 2);
        assert!(!env.perftap("report out --view marks").ok().stdout.contains('\x1b'));
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn launch_uses_its_callers_folder_environment_and_streams(env) {
        env.build("split.c -o split");
        fs::create_dir(env.path("elsewhere")).unwrap();
        env.perftap("start -o out").ok();
        let mut launch = env.as_user("../perftap launch -- sh -c");
        launch.arg("read word; echo $word $GREETING ${PWD##*/}; ../split 300");
        let mut launched =
            launch.current_dir(env.path("elsewhere")).env("GREETING", "there").start();
        wait_until("launch has returned", || launched.has_exited());
        launched.send_line("hello");
        let truth = launched.finish().succeeded();
        assert!(truth.stdout.starts_with("hello there elsewhere\n"), "{}", truth.stdout);
        wait_until("its exit is noticed", || attached(env).is_empty());
        env.stop().assert_time("sixty", truth.figure("sixty"));
    }
}

on_collectors! { perf;
    fn stop_terminate_sends_sigterm_once_and_nothing_more(env) {
        env.build("heartbeat.c -o heartbeat");
        let mut target = env.start("./heartbeat");
        env.perftap(&format!("start -o out -p {}", target.pid)).ok();
        env.perftap("stop --terminate")
            .ok()
            .assert_stderr(&["SIGTERM", &format!("heartbeat (pid {})", target.pid)]);
        assert_eq!(target.finish().succeeded().figure("signals"), 1);
    }
}

on_collectors! {
    fn two_hundred_attaches_leak_nothing_and_interrupt_nothing(env) {
        env.build("heartbeat.c -o heartbeat");
        let mut target = env.start("./heartbeat");
        env.perftap("start -o out").ok();
        let descriptors = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let (collector, in_target) = (session_pid(env), descriptors(target.pid));
        let after_cycles = |count| {
            for _ in 0..count {
                env.perftap(&format!("attach {}", target.pid)).ok();
                env.perftap("detach").ok();
            }
            env.count_fds_except_timers(collector)
        };
        // The last client's connection may not be closed yet.
        assert!(after_cycles(1).abs_diff(after_cycles(200)) <= 1);
        assert_eq!(descriptors(target.pid), in_target);
        let truth = target.finish().succeeded();
        assert_eq!((truth.figure("interruptions"), truth.figure("signals")), (0, 0));
    }
}

on_collectors! { perf;
    fn the_event_can_change_until_the_first_target_joins(env) {
        let puppet = env.puppet();
        env.perftap("start -o out --rate 100").ok();
        env.perftap(&format!("attach --event page-faults {} 99999999", puppet.pid))
            .fails(&["99999999"]);
        env.perftap(&format!("attach --event page-faults {}", puppet.pid)).ok();
        env.perftap(&format!("attach --event page-faults --interval 10 {}", puppet.pid)).ok();
        env.perftap(&format!("attach --event cpu {}", puppet.pid))
            .fails(&["page-faults", "another session"]);
        assert_eq!(env.stop().summary["event"], "page-faults");
    }
}

on_collectors! { perf;
    /// In a network namespace of its own, where the other tests' sessions cannot be seen.
    fn one_session_is_implied_and_several_need_a_name(env) {
        needs!(root);
        let script = "set -e; unset PERFTAP_SESSION
            ./perftap status 2> none || true
            ./perftap start -o first; ./perftap mark implied
            ./perftap start -o never 2> taken || true
            ./perftap start -o out --session second
            ./perftap mark ambiguous 2> several || true
            ./perftap stop --session default; ./perftap mark second; ./perftap stop";
        env.command("unshare -n sh -c").arg(script).ok();
        for (file, words) in [
            ("none", "perftap start"),
            ("taken", "running already"),
            ("several", "default, second"),
        ] {
            let message = fs::read_to_string(env.path(file)).unwrap();
            assert!(message.contains(words), "{message}");
        }
        assert_eq!(
            env.rows("marks").iter().map(|row| &row["text"]).collect::<Vec<_>>(),
            ["second"]
        );
        assert!(!env.path("never").exists());
    }
}

on_collectors! { perf;
    fn a_session_survives_sighup_and_its_name_is_free_after_sigkill(env) {
        needs!(tool "script");
        let mut puppet = env.puppet();
        env.command("script -q /dev/null -c")
            .arg(format!("./perftap start -o dead -p {}; kill -HUP 0", puppet.pid))
            .run();
        let used = puppet.ask("alpha 200");
        wait_until("the samples are written", || env.profile("dead").has_time("alpha", used));
        let collector = session_pid(env);
        kill_process(Pid::from_raw(collector as i32).unwrap(), Signal::KILL).unwrap();
        wait_until("it is dead", || proc::stat(collector).is_none_or(|it| it.has_exited()));
        env.perftap("status").fails(&["no session"]);
        env.perftap("start -o out").ok();
        env.profile("dead").assert_time("alpha", used);
    }
}

on_collectors! { perf;
    fn other_users_are_refused_unless_allowed_to_mark_and_pause(env) {
        needs!(root);
        env.perftap("start -o out").ok();
        for command in ["mark intruder", "pause", "status", "stop"] {
            env.as_nobody(&format!("./perftap {command}"))
                .fails(&["belongs to another", "--allow-user"]);
        }
        env.stop();
        assert_eq!(env.rows("marks").len(), 0);

        env.perftap("start -o out --allow-user nobody").ok();
        env.as_nobody("./perftap mark guest").ok();
        env.as_nobody("./perftap pause").ok();
        for command in ["status", "stop --terminate", "detach", "launch -- true"] {
            env.as_nobody(&format!("./perftap {command}")).fails(&["only mark, pause and resume"]);
        }
        env.command("setpriv --reuid 1 ./perftap mark intruder").fails(&["--allow-user"]);
        assert_eq!(env.json("status --json")["paused"], true);
        env.stop();
        assert_eq!(env.rows("marks")[0]["text"], "guest");
    }
}

on_collectors! { plain_user, ptrace;
    fn ps_shows_which_processes_are_attached_or_attachable(env) {
        needs!(root);
        let mut own = env.puppet();
        own.ask("worker tid");
        let foreign = env.command("./puppet").start().ready();
        env.perftap(&format!("start -o out -p {}", own.pid)).ok();
        let rows = env.json("ps --json");
        let row = |pid: u32| {
            let row = rows.as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap();
            ["name", "user", "threads", "attached", "may_attach"]
                .map(|key| row[key].to_string())
                .join(" ")
        };
        assert_eq!(row(own.pid), r#""puppet" "nobody" 2 true true"#);
        assert_eq!(row(foreign.pid), r#""puppet" "root" 1 false false"#);
        assert!(env.perftap("ps").ok().stdout.contains(&format!("yes ({})", env.name)));
    }
}

on_collectors! { perf;
    fn ps_shows_the_cpu_that_a_process_uses(env) {
        let mut target = env.puppet();
        target.send_line("alpha 20000");
        let cpu_time = || perftap_sys::clock::process_cpu_time(target.pid).unwrap() as f64 / 1e9;
        let (before, start) = (cpu_time(), std::time::Instant::now());
        let rows = env.json("ps --json");
        let (spent, elapsed) = (cpu_time() - before, start.elapsed().as_secs_f64());
        let row = rows.as_array().unwrap().iter().find(|row| row["pid"] == target.pid).unwrap();
        // The table's window lies within ours, and is at least 0.2 s long.
        let bounds = ((spent - (elapsed - 0.2) - 0.02) / elapsed).max(0.01)..=spent / 0.2 + 0.01;
        let share = row["cpu_percent"].as_f64().unwrap() / 100.0;
        assert!(bounds.contains(&share), "{row} is not in {bounds:?}");
    }
}

/// A unit's folder in the hierarchy that systemd would use.
struct Unit(PathBuf);

impl Drop for Unit {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}

on_collectors! {
    fn a_unit_is_followed_across_restarts(env) {
        needs!(root);
        let folders = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(PathBuf::from);
        let root = folders.into_iter().find(|it| it.join("cgroup.procs").exists());
        let folder = root
            .map(|root| root.join(format!("{}.service", env.name)))
            .filter(|it| fs::create_dir(it).is_ok());
        needs!(folder.is_some(), "a writable cgroup2 hierarchy");
        let unit = Unit(folder.unwrap());
        env.build("puppet.c -o puppet");
        let start_service = || {
            let script = format!("echo $$ > {}/cgroup.procs; exec ./puppet", unit.0.display());
            env.command("sh -c").arg(script).start().ready()
        };
        for target in [format!("--unit {}", env.name), format!("--cgroup {}", unit.0.display())] {
            let mut service = start_service();
            let _recorder = env.begin_recording(&target);
            let first = service.ask("alpha 200");
            service.finish();
            wait_until("its exit is noticed", || attached(env).is_empty());
            let mut service = start_service();
            wait_until("its restart is noticed", || attached(env) == [u64::from(service.pid)]);
            let second = service.ask("child beta 200");
            let profile = env.stop();
            profile.assert_time("alpha", first);
            profile.assert_time("beta", second);
        }
        env.perftap("record --unit no-such-unit-here").fails(&["no-such-unit-here"]);
    }
}
