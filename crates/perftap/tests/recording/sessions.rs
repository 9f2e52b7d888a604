//! Background sessions: attach, pause, mark and detach at will.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use perftap_collect::proc;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

fn session_pid(lab: &Lab) -> u32 {
    lab.json("status --json")["pid"].as_u64().unwrap() as u32
}

fn attached(lab: &Lab) -> Vec<u64> {
    let status = lab.json("status --json");
    status["processes"].as_array().unwrap().iter().map(|it| it["pid"].as_u64().unwrap()).collect()
}

on_tiers! { ebpf, perf, plain_user, ptrace;
    fn only_the_time_that_is_switched_on_and_attached_is_recorded(lab) {
        let mut puppet = lab.puppet();
        lab.build("plugin.c -o late.so -shared -fPIC -DNAME=loaded_in_a_pause");
        lab.perftap("start -o out --paused").ok();
        lab.perftap(&format!("attach {}", puppet.pid)).ok().says(&["puppet"]);
        puppet.ask("beta 50");
        lab.perftap("resume").ok();
        let mut alpha = puppet.ask("alpha 200");

        lab.perftap("pause").ok();
        let size = fs::metadata(lab.path("out")).unwrap().len();
        for job in ["beta 600", "load ./late.so", "worker beta 50", "child beta 50"] {
            puppet.ask(job);
        }
        assert!(fs::metadata(lab.path("out")).unwrap().len() < size + 2000, "only late names may be added");
        lab.perftap("resume").ok();
        let plugin = puppet.ask("worker plugin 200");

        lab.perftap("detach").ok().says(&["puppet"]);
        puppet.ask("beta 50");
        lab.perftap(&format!("attach {}", puppet.pid)).ok();
        alpha += puppet.ask("alpha 200");
        lab.perftap("stop").ok().says(&["alpha", "perftap report"]);
        puppet.ask("beta 1");

        let profile = lab.profile("out");
        profile.assert_time("alpha", alpha);
        profile.assert_time("do_jobs;do_one_job;obey;enter;loaded_in_a_pause", plugin);
        profile.assert_time("puppet", alpha + plugin);
        assert_eq!((profile.under("beta"), profile.is_partial()), (0, false));
    }
}

on_tiers! { perf;
    /// Events that stayed on would fill the buffers of a stopped collector, and cost it memory later.
    fn a_pause_disables_the_events_and_does_not_just_drop_their_samples(lab) {
        lab.build("split.c -o split");
        lab.perftap("start -o out --rate 5000").ok();
        let mut shell = lab.as_user("sh").start();
        lab.perftap(&format!("attach {}", shell.pid)).ok();
        let collector = session_pid(lab);
        let signal = |signal| kill_process(Pid::from_raw(collector as i32).unwrap(), signal).unwrap();
        let faults = || proc::stat(collector).unwrap().minor_faults;
        let mut pages_to_catch_up = || {
            let before = faults();
            signal(Signal::STOP);
            shell.ask("./split 300 40 > /dev/null; echo done 0");
            signal(Signal::CONT);
            lab.perftap("status").ok();
            faults() - before
        };
        lab.perftap("pause").ok();
        let paused = pages_to_catch_up();
        lab.perftap("resume").ok();
        let resumed = pages_to_catch_up();
        assert!(paused * 3 < resumed, "{paused} pages while paused, {resumed} while on");
    }
}

on_tiers! { ebpf, perf, plain_user, ptrace;
    fn processes_and_threads_are_switched_one_by_one(lab) {
        let mut puppet = lab.puppet();
        let mut other = lab.start("./puppet");
        lab.perftap("start -o out").ok();
        lab.perftap(&format!("attach {} {}", puppet.pid, other.pid)).ok();
        puppet.ask("worker tid");
        lab.perftap(&format!("pause --tid {}", puppet.pid)).ok();
        lab.perftap(&format!("pause --pid {}", other.pid)).ok();
        puppet.ask("beta 100");
        other.ask("beta 100");
        let mut gamma = puppet.ask("worker gamma 200");

        let status = lab.json("status --json");
        let process = |pid: u32| status["processes"].as_array().unwrap().iter().find(|it| it["pid"] == pid).unwrap();
        assert_eq!(process(puppet.pid)["paused_threads"], serde_json::json!([puppet.pid]));
        assert_eq!((&process(puppet.pid)["threads"], &process(other.pid)["paused"]), (&2.into(), &true.into()));

        lab.perftap("resume -t puppet,nobody").fails(&["no attached process has a thread nobody"]);
        lab.perftap("pause -p nobody").fails(&["nobody is not attached"]);
        assert_eq!(lab.json("status --json")["processes"], status["processes"]);

        for command in ["pause -p puppet -t worker".into(), format!("resume --tid {}", puppet.pid), format!("resume --pid {}", other.pid)] {
            lab.perftap(&command).ok();
        }
        puppet.ask("worker beta 100");
        let alpha = puppet.ask("alpha 200");
        gamma += other.ask("gamma 200");
        lab.perftap("pause --pid 99999999").fails(&["not attached"]);
        lab.perftap("pause --tid 99999999").fails(&["99999999"]);

        let profile = lab.stop();
        profile.assert_time("alpha", alpha);
        profile.assert_time("gamma_", gamma);
        profile.assert_time("puppet", alpha + gamma);
        assert_eq!(profile.under("beta"), 0);
    }
}

on_tiers! {
    fn a_detached_child_is_left_out_while_its_parent_goes_on(lab) {
        let mut puppet = lab.puppet();
        let _recorder = lab.begin_recording(&format!("-p {}", puppet.pid));
        let child = puppet.ask("fork");
        let before = puppet.ask("gamma 200");
        lab.perftap(&format!("detach {child}")).ok();
        assert_eq!(attached(lab), [u64::from(puppet.pid)]);
        puppet.ask("beta 300");
        puppet.ask("return");
        let after = puppet.ask("alpha 200");
        lab.perftap(&format!("detach {child}")).fails(&["not attached"]);
        let profile = lab.stop();
        profile.assert_time("puppet", before + after);
        assert_eq!(profile.under("beta"), 0);
    }
}

on_tiers! { ebpf, perf, ptrace;
    fn marks_cut_the_report(lab) {
        let mut puppet = lab.puppet();
        let _recorder = lab.begin_recording(&format!("-p {}", puppet.pid));
        puppet.ask("alpha 100");
        lab.perftap("mark load").ok();
        let between = puppet.ask("beta 300");
        lab.perftap("mark <done>;\"\x1b[2J").ok();
        puppet.ask("gamma 100");
        lab.stop();
        let profile = lab.profile("out --from load --to <done>;\"\x1b[2J");
        profile.assert_time("puppet", between);
        assert_eq!(profile.under("alpha") + profile.under("gamma_"), 0);
        assert_eq!(lab.rows("marks").len(), 2);
        assert!(!lab.perftap("report out --view marks").ok().stdout.contains('\x1b'));
    }
}

on_tiers! { ebpf, perf, ptrace;
    fn launch_uses_its_callers_folder_environment_and_streams(lab) {
        lab.build("split.c -o split");
        fs::create_dir(lab.path("elsewhere")).unwrap();
        lab.perftap("start -o out").ok();
        let mut launch = lab.as_user("../perftap launch -- sh -c");
        launch.arg("read word; echo $word $GREETING ${PWD##*/}; ../split 300");
        let mut launched = launch.current_dir(lab.path("elsewhere")).env("GREETING", "there").start();
        wait_until("launch has returned", || launched.has_exited());
        launched.tell("hello");
        let truth = launched.finish().succeeded();
        assert!(truth.stdout.starts_with("hello there elsewhere\n"), "{}", truth.stdout);
        wait_until("its exit is noticed", || attached(lab).is_empty());
        lab.stop().assert_time("sixty", truth.figure("sixty"));
    }
}

on_tiers! { perf;
    fn stop_terminate_sends_sigterm_once_and_nothing_more(lab) {
        lab.build("heartbeat.c -o heartbeat");
        let mut target = lab.start("./heartbeat");
        lab.perftap(&format!("start -o out -p {}", target.pid)).ok();
        lab.perftap("stop --terminate").ok().says(&["SIGTERM", &format!("heartbeat (pid {})", target.pid)]);
        assert_eq!(target.finish().succeeded().figure("signals"), 1);
    }
}

on_tiers! {
    fn two_hundred_attaches_leak_nothing_and_interrupt_nothing(lab) {
        lab.build("heartbeat.c -o heartbeat");
        let mut target = lab.start("./heartbeat");
        lab.perftap("start -o out").ok();
        let descriptors = |pid: u32| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let (collector, in_target) = (session_pid(lab), descriptors(target.pid));
        let after_cycles = |count| {
            for _ in 0..count {
                lab.perftap(&format!("attach {}", target.pid)).ok();
                lab.perftap("detach").ok();
            }
            lab.descriptors_but_timers(collector)
        };
        // The last client's connection may not be closed yet.
        assert!(after_cycles(1).abs_diff(after_cycles(200)) <= 1);
        assert_eq!(descriptors(target.pid), in_target);
        let truth = target.finish().succeeded();
        assert_eq!((truth.figure("interruptions"), truth.figure("signals")), (0, 0));
    }
}

on_tiers! { perf;
    fn the_event_is_free_until_the_first_target_joins(lab) {
        let puppet = lab.puppet();
        lab.perftap("start -o out --rate 100").ok();
        lab.perftap(&format!("attach --event page-faults {} 99999999", puppet.pid)).fails(&["99999999"]);
        lab.perftap(&format!("attach --event page-faults {}", puppet.pid)).ok();
        lab.perftap(&format!("attach --event page-faults --interval 10 {}", puppet.pid)).ok();
        lab.perftap(&format!("attach --event cpu {}", puppet.pid)).fails(&["page-faults", "another session"]);
        assert_eq!(lab.stop().summary["event"], "page-faults");
    }
}

on_tiers! { perf;
    /// In a network namespace of its own, where the other tests' sessions cannot be seen.
    fn one_session_is_implied_and_several_need_a_name(lab) {
        needs!(root);
        let script = "set -e; unset PERFTAP_SESSION
            ./perftap status 2> none || true
            ./perftap start -o first; ./perftap mark implied
            ./perftap start -o never 2> taken || true
            ./perftap start -o out --session second
            ./perftap mark ambiguous 2> several || true
            ./perftap stop --session default; ./perftap mark second; ./perftap stop";
        lab.command("unshare -n sh -c").arg(script).ok();
        for (file, words) in [("none", "perftap start"), ("taken", "running already"), ("several", "default, second")] {
            let message = fs::read_to_string(lab.path(file)).unwrap();
            assert!(message.contains(words), "{message}");
        }
        assert_eq!(lab.rows("marks").iter().map(|row| &row["text"]).collect::<Vec<_>>(), ["second"]);
        assert!(!lab.path("never").exists());
    }
}

on_tiers! { perf;
    fn a_session_outlives_its_terminal_and_a_dead_one_blocks_nothing(lab) {
        needs!(tool "script");
        let mut puppet = lab.puppet();
        lab.command("script -q /dev/null -c").arg(format!("./perftap start -o dead -p {}; kill -HUP 0", puppet.pid)).run();
        let used = puppet.ask("alpha 200");
        std::thread::sleep(Duration::from_secs(1));
        let collector = session_pid(lab);
        kill_process(Pid::from_raw(collector as i32).unwrap(), Signal::KILL).unwrap();
        wait_until("it is dead", || proc::stat(collector).is_none_or(|it| it.has_exited()));
        lab.perftap("status").fails(&["no session"]);
        lab.perftap("start -o out").ok();
        lab.profile("dead").assert_time("alpha", used);
    }
}

on_tiers! { perf;
    fn other_accounts_are_refused_unless_they_are_let_in_to_mark_and_switch(lab) {
        needs!(root);
        lab.perftap("start -o out").ok();
        for command in ["mark intruder", "pause", "status", "stop"] {
            lab.as_nobody(&format!("./perftap {command}")).fails(&["another account", "--allow-user"]);
        }
        lab.stop();
        assert_eq!(lab.rows("marks").len(), 0);

        lab.perftap("start -o out --allow-user nobody").ok();
        lab.as_nobody("./perftap mark guest").ok();
        lab.as_nobody("./perftap pause").ok();
        for command in ["status", "stop --terminate", "detach", "launch -- true"] {
            lab.as_nobody(&format!("./perftap {command}")).fails(&["only mark, pause and resume"]);
        }
        lab.command("setpriv --reuid 1 ./perftap mark intruder").fails(&["another account"]);
        assert_eq!(lab.json("status --json")["paused"], true);
        lab.stop();
        assert_eq!(lab.rows("marks")[0]["text"], "guest");
    }
}

on_tiers! { plain_user, ptrace;
    fn ps_tells_what_is_attached_and_what_may_be(lab) {
        needs!(root);
        let mut own = lab.puppet();
        own.ask("worker tid");
        let foreign = lab.command("./puppet").start().ready();
        lab.perftap(&format!("start -o out -p {}", own.pid)).ok();
        let rows = lab.json("ps --json");
        let row = |pid: u32| {
            let row = rows.as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap();
            ["name", "user", "threads", "attached", "may_attach"].map(|key| row[key].to_string()).join(" ")
        };
        assert_eq!(row(own.pid), r#""puppet" "nobody" 2 true true"#);
        assert_eq!(row(foreign.pid), r#""puppet" "root" 1 false false"#);
        assert!(lab.perftap("ps").ok().stdout.contains(&format!("yes ({})", lab.name)));
    }
}

/// A unit's folder in the hierarchy that systemd would use.
struct Unit(PathBuf);

impl Drop for Unit {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}

on_tiers! {
    fn a_unit_is_followed_across_restarts(lab) {
        needs!(root);
        let folders = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(PathBuf::from);
        let root = folders.into_iter().find(|it| it.join("cgroup.procs").exists());
        let folder = root.map(|root| root.join(format!("{}.service", lab.name))).filter(|it| fs::create_dir(it).is_ok());
        needs!(folder.is_some(), "a writable cgroup2 hierarchy");
        let unit = Unit(folder.unwrap());
        lab.build("puppet.c -o puppet");
        let start_service = || {
            let script = format!("echo $$ > {}/cgroup.procs; exec ./puppet", unit.0.display());
            lab.command("sh -c").arg(script).start().ready()
        };
        for target in [format!("--unit {}", lab.name), format!("--cgroup {}", unit.0.display())] {
            let mut service = start_service();
            let _recorder = lab.begin_recording(&target);
            let first = service.ask("alpha 200");
            service.finish();
            wait_until("its exit is noticed", || attached(lab).is_empty());
            let mut service = start_service();
            wait_until("its restart is noticed", || attached(lab) == [u64::from(service.pid)]);
            let second = service.ask("child beta 200");
            let profile = lab.stop();
            profile.assert_time("alpha", first);
            profile.assert_time("beta", second);
        }
        lab.perftap("record --unit no-such-unit-here").fails(&["no-such-unit-here"]);
    }
}
