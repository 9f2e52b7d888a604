//! VSPerfCmd's syntax.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::*;

fn vsperfcmd(env: &TestEnv, line: &str) -> Command {
    symlink("perftap", env.path("VSPerfCmd.exe")).ok();
    env.as_user(&format!("./VSPerfCmd.exe {line}"))
}

on_collectors! {
    fn a_script_profiles_another_users_redis_between_on_and_off(env) {
        needs!(root);
        needs!(tool "redis-server");
        let server =
            env.as_nobody("redis-server --port 0 --unixsocket redis.sock --appendonly no").start();
        wait_until("redis answers", || {
            env.command("redis-cli -s redis.sock ping").run().stdout == "PONG\n"
        });
        let load = |test: &str| {
            env.command(&format!("redis-benchmark -s redis.sock -q -P 32 -n 400000 -t {test}")).ok()
        };
        let cpu_time = || perftap_sys::clock::process_cpu_time(server.pid).unwrap();

        vsperfcmd(env, "/start:sample /output:svc.vsp /user:nobody /CS /globaloff")
            .ok()
            .assert_stderr(&["/CS does nothing"]);
        vsperfcmd(env, &format!("/attach:{}", server.pid)).ok();
        load("sadd");
        vsperfcmd(env, "/globalon").ok();
        let before = cpu_time();
        vsperfcmd(env, "/mark:1,load").ok();
        (0..4).for_each(|_| drop(load("lpush,lpop")));
        let used = cpu_time() - before;
        vsperfcmd(env, "/globaloff").ok();
        load("sadd");
        vsperfcmd(env, "/detach").ok();
        vsperfcmd(env, "/shutdown").ok();

        let profile = env.profile("svc.vsp");
        let error = profile.total().abs_diff(used);
        assert!(is_within(error, used / 10 + 20 * MS, profile.steal_time), "{used} in
{profile}");
        assert!(profile.under("aeMain") > profile.quality("sampled") * 9 / 10, "{profile}");
        assert!(profile.quality("sampled") > used * 3 / 4, "{used} in\n{profile}");
        assert!(
            profile.under("pushGenericCommand") > 0 && profile.weight_matching("sadd") == 0,
            "{profile}"
        );
        assert_near(env.profile("svc.vsp --from load").total(), profile.total(), 5, &profile);
        assert_eq!(env.command("redis-cli -s redis.sock ping").ok().stdout, "PONG\n");
    }
}

on_collectors! { perf;
    fn shutdown_waits_for_the_targets_and_may_give_up(env) {
        let mut puppet = env.puppet();
        vsperfcmd(env, &format!("-START:Sample -Output:out -attach:{} -timer:2000000", puppet.pid))
            .ok();
        vsperfcmd(env, "/shutdown:1").fails(&["still attached"]);
        let mut shutdown = vsperfcmd(env, "/shutdown").start();
        let used = puppet.ask("alpha 300");
        assert!(
            vsperfcmd(env, "/status").ok().stdout.contains("out.vsp") && !shutdown.has_exited()
        );
        puppet.finish();
        shutdown.finish().succeeded();
        env.profile("out.vsp").assert_time("alpha", used);
        vsperfcmd(env, "/shutdown").fails(&["VSP1306"]);
    }
}

on_collectors! { perf;
    fn launch_with_arguments_an_event_and_a_counter(env) {
        env.build("loops.c -o loops");
        let counter = r"/wincounter:\Processor(_Total)\% Processor Time";
        vsperfcmd(env, "/start:sample /output:out.vsp /automark:20 /waitstart").arg(counter).ok();
        vsperfcmd(env, "/launch:loops /pf:100").arg("/args:faults '20000' 2 20000").ok();
        vsperfcmd(env, "/shutdown").ok();
        let profile = env.profile("out.vsp");
        assert_near(profile.under("loop"), 20_000, 2, &profile);
        assert!(
            env.perftap("report out.vsp --view counters").ok().stdout.contains("% Processor Time")
        );
    }
}

on_collectors! { perf;
    fn pausing_and_kernel_events_in_a_running_session(env) {
        needs!(root);
        let mut puppet = env.puppet();
        let worker = puppet.ask("worker tid");
        vsperfcmd(
            env,
            &format!(
                "/start:sample /output:out.vsp /attach:{0} /timer:1000000 /processoff:{0}",
                puppet.pid
            ),
        )
        .ok();
        puppet.ask("beta 100");
        vsperfcmd(env, &format!("/processon:{} /threadoff:{worker}", puppet.pid)).ok();
        puppet.ask("worker beta 100");
        vsperfcmd(env, "/events:on,Process,Registry").ok().assert_stderr(&["Registry"]);
        let used = puppet.ask("child alpha 400");
        vsperfcmd(env, "/events:off,Process").ok();
        puppet.ask("child alpha 0");
        vsperfcmd(env, &format!("/detach:{}", puppet.pid)).ok();
        vsperfcmd(env, "/shutdown:0").ok();
        let profile = env.profile("out.vsp");
        profile.assert_time("alpha", used);
        assert_eq!(profile.under("beta"), 0);
        let events = env.json("report out.vsp --view events --format json");
        assert_eq!(
            events["rows"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["name"] == "sched:sched_process_fork")
                .count(),
            1
        );
    }
}

on_collectors! { perf;
    fn the_rules_of_combination(env) {
        for (line, words) in [
            ("/strat:sample", "did you mean /start"),
            ("/start:sample", "VSP1311"),
            ("/output:a.vsp", "needs /start"),
            ("/start:sampel /output:a.vsp", "did you mean sample"),
            ("/start:coverage /output:a.vsp", "no coverage mode"),
            ("/start:sample /output:a.vsp /automark:100", "needs /wincounter"),
            ("/start:sample /output:a.vsp /shutdown", "must stand alone"),
            ("/start:sample /output:a.vsp /user:no-such-user", "no-such-user"),
            ("/attach:1 /pf /sys", "cannot share a line"),
            ("/attach:1 /timer:100", "at least 50000"),
            ("/attach:1 /args:x", "needs /launch"),
            ("/pf", "needs /launch"),
            ("/globalon /globaloff", "cannot share a line"),
            ("/mark:first", "a number"),
            ("/processon:self", "a number"),
            ("/attach 1", "not an option"),
            ("/globalon", "VSP1306"),
            ("/waitstart:0", "VSP1306"),
        ] {
            vsperfcmd(env, line).fails(&[words]);
        }
        assert!(!env.path("a.vsp").exists());
        assert!(env.perftap("vsperfcmd /QueryCounters").ok().stdout.contains("NonHaltedCycles"));
    }
}
