//! Recording programs that are already running.

use std::fs;
use std::time::Duration;

use perftap_proc as proc;
use rustix::process::Signal;

use crate::support::*;

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn threads_and_children_are_followed_whenever_they_started(env) {
        let mut puppet = env.puppet();
        puppet.ask("worker tid");
        puppet.ask("alpha 100");
        let mut recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let used =
            ["worker alpha 300", "thread beta 300", "child gamma 300"].map(|job| puppet.ask(job));
        puppet.finish();
        recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("do_jobs;do_one_job;obey;alpha", used[0]);
        profile.assert_time("do_one_job;obey;beta", used[1]);
        profile.assert_time("main;serve;obey;obey;gamma_", used[2]);
        profile.assert_time("puppet", used.iter().sum());
        profile.assert_complete_stacks();
    }
}

on_collectors! {
    fn several_targets_by_name_and_pid_with_an_existing_child(env) {
        let mut by_pid = env.puppet();
        by_pid.ask("fork");
        env.command(&format!("cp puppet {}", env.name)).ok();
        let mut by_name = env.start(&format!("./{}", env.name));
        let mut stranger = env.start("./puppet");
        let mut recorder = env.begin_recording(&format!("-p {} {}", env.name, by_pid.pid));
        let used = [by_pid.ask("alpha 300"), by_name.ask("beta 300"), stranger.ask("gamma 100")];
        recorder.signal(Signal::INT);
        recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("alpha", used[0]);
        profile.assert_time(&env.name, used[1]);
        assert_eq!(profile.under("gamma_"), 0);
        assert!(!profile.is_partial() && !by_pid.has_exited() && !by_name.has_exited());
    }
}

on_collectors! {
    fn threads_created_during_the_attach_count_exactly_once(env) {
        env.build("spawner.c -o spawner");
        // A CPU's ticks fall on a thread by chance. Copies of stacks must fit the rings, since the
        // recorder gets little CPU time beside so many threads.
        let rate = if env.config.collector == "ebpf" { 10_000 } else { 1500 };
        for _ in 0..6 {
            let mut spawner = env.start("./spawner");
            let mut recorder = env.begin_recording(&format!("--rate {rate} -p {}", spawner.pid));
            let truth = spawner.finish();
            recorder.finish().succeeded();
            let threads = env.rows("threads --focus ^job$");
            assert!(truth.figures().count() >= 25);
            for (tid, used) in truth.figures() {
                let row = threads.iter().find(|row| row["tid"] == tid.parse::<u64>().unwrap());
                let seen = row.map_or(0, |row| row["total"].as_u64().unwrap());
                assert!(
                    seen > used / 2 && seen < used * 3 / 2,
                    "thread {tid} used {used}, and shows {seen} in\n{}",
                    env.profile("out")
                );
            }
        }
    }
}

on_collectors! { perf;
    fn a_thread_created_during_a_resume_is_sampled(env) {
        needs!(root);
        env.build("clone-race.c -o race");
        for _ in 0..3 {
            let mut race = env.start("./race");
            let event = "--event syscalls:sys_enter_getppid --interval 1";
            let mut recorder = env.begin_recording(&format!("--paused {event} -p {}", race.pid));
            race.ask("start");
            env.perftap("resume").ok();
            race.ask("stop");
            // By its second answer, the recorder has read the last clone's record.
            (0..2).for_each(|_| drop(env.perftap("status").ok()));
            let kept = race.finish().figure("kept");
            recorder.finish().succeeded();
            let profile = env.profile("out");
            assert!(kept > 0 && profile.total() == kept, "{kept} threads:\n{profile}");
        }
    }
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn recording_continues_after_the_main_thread_exits(env) {
        env.build("puppet.c -o puppet");
        env.build("plugin.c -o late.so -shared -fPIC -DNAME=loaded_late");
        for attach_first in [true, false] {
            let mut puppet = env.start("./puppet");
            if !attach_first {
                puppet.ask("retire");
                wait_until("the main thread has gone", || {
                    proc::stat(puppet.pid).unwrap().state == b'Z'
                });
            }
            let mut recorder = env.begin_recording(&format!("-p {}", puppet.pid));
            if attach_first {
                puppet.ask("retire");
            }
            let used = ["alpha 300", "load ./late.so", "plugin 300"].map(|job| puppet.ask(job));
            puppet.finish();
            recorder.finish().succeeded();
            let profile = env.profile("out");
            profile.assert_time("serve;obey;alpha", used[0]);
            profile.assert_time("enter;loaded_late", used[2]);
        }
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn thousands_of_sleepers_do_not_hide_the_busy_threads(env) {
        env.build("crowd.c -o crowd");
        let mut crowd = env.start("./crowd 2000");
        let line = format!("prlimit --nofile=1024:1024 ./perftap record -o out -p {}", crowd.pid);
        let mut recorder = env.attached(env.as_user(&line).start());
        let truth = crowd.finish();
        recorder.finish().succeeded();
        let profile = env.profile("out");
        for busy in ["first", "second", "late"] {
            profile.assert_time(&format!("{busy};measured"), truth.figure(busy));
        }
        assert_eq!(
            profile.notices().contains("not covered"),
            env.config.collector == "perf",
            "{profile}"
        );
    }
}

on_collectors! { all;
    fn replacing_the_binary_does_not_change_the_symbols(env) {
        env.build("puppet.c -o service -DALPHA=old_handler");
        env.build("plugin.c -o plugin.so -shared -fPIC -DNAME=old_plugin");
        let mut service = env.start("./service");
        service.ask("load ./plugin.so");
        env.build("puppet.c -o new -DALPHA=new_handler");
        fs::rename(env.path("new"), env.path("service")).unwrap();
        fs::remove_file(env.path("plugin.so")).unwrap();
        env.build("plugin.c -o plugin.so -shared -fPIC -DNAME=new_plugin");
        let _recorder = env.begin_recording(&format!("-p {}", service.pid));
        let used = ["alpha 300", "plugin 300"].map(|job| service.ask(job));
        let profile = env.stop();
        profile.assert_time("serve;obey;old_handler", used[0]);
        assert_eq!(profile.under("new_handler") + profile.under("new_plugin"), 0);
        // Only root can still open a deleted library. Other users can read its CFI from memory.
        if !env.config.is_plain_user {
            profile.assert_time("obey;enter;old_plugin", used[1]);
        } else if proc::sysctl("kernel/yama/ptrace_scope").unwrap_or(0) == 0 {
            profile.assert_time("main;serve;obey", used.iter().sum());
        }
    }
}

on_collectors! { all;
    fn a_container_is_symbolized_from_its_own_files(env) {
        needs!(env.as_user("unshare -Urm true").run().status == Some(0), "user namespaces");
        fs::create_dir(env.path("app")).unwrap();
        env.build("puppet.c -o app/service -DALPHA=outer_handler");
        env.build("puppet.c -o inner -DALPHA=inner_handler");
        let script = "mount -t tmpfs none app && cp inner app/service && exec app/service";
        let mut container =
            env.as_user("unshare -Urmpf --kill-child sh -c").arg(script).start().ready();
        let mut recorder = env.begin_recording(&format!("-p {}", proc::children(container.pid)[0]));
        let used = container.ask("alpha 300") + container.ask("child alpha 200");
        container.finish();
        recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("obey;inner_handler", used);
        profile.assert_complete_stacks();
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn killing_perftap_at_any_moment_leaves_the_target_alone(env) {
        env.build("heartbeat.c -o heartbeat");
        let mut target = env.start("./heartbeat");
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..25 {
            let mut recorder =
                env.perftap(&format!("record -o /dev/null -p {}", target.pid)).start();
            std::thread::sleep(Duration::from_millis(random.u64(0..200)));
            recorder.signal(Signal::KILL);
            assert_eq!(recorder.finish().signal, Some(9));
            assert!(b"RSD".contains(&proc::stat(target.pid).unwrap().state));
        }
        let truth = target.finish().succeeded();
        assert_eq!((truth.figure("interruptions"), truth.figure("signals")), (0, 0));
        assert!(truth.figure("beats") > 100);
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn a_stopped_target_stays_stopped(env) {
        let puppet = env.puppet();
        puppet.signal(Signal::STOP);
        let is_stopped = || proc::stat(puppet.pid).unwrap().state == b'T';
        wait_until("it has stopped", is_stopped);
        let (profile, _) = env.record(&format!("-d 100ms -p {}", puppet.pid));
        assert!(is_stopped());
        assert_eq!((profile.total(), profile.is_partial()), (0, false));
    }
}
