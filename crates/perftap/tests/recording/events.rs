//! Sampling on other events than the CPU, reading counters, and logging tracepoints.

use rustix::process::Signal;

use crate::support::*;

/// Records the loop alone, without the program's start and exit.
fn record_loop(env: &TestEnv, event: &str, arguments: &str, stall: bool) -> Profile {
    let mut workload = env.start(&format!("./loops {arguments}"));
    let recorder = env.begin_recording(&format!("--event {event} -p {}", workload.pid));
    if stall {
        recorder.signal(Signal::STOP);
    }
    workload.ask("go");
    recorder.signal(Signal::CONT);
    env.stop()
}

fn assert_even_split(env: &TestEnv, event: &str, kind: &str, leaf: &str) {
    // With one sample in 11, the 3 points that a share may be off are 4.4 standard deviations.
    const COUNT: u64 = 60_000;
    env.build("loops.c -o loops");
    for callers in [2, 5, 10] {
        let profile = record_loop(env, event, &format!("{kind} {COUNT} {callers} 30000"), false);
        assert_near(profile.total(), COUNT, 2, &profile);
        assert_near(profile.under("main;loop") + profile.under("[lost]"), COUNT, 2, &profile);
        for caller in 0..callers {
            let seen = profile.under(&format!("loop;caller{caller}{leaf}"));
            assert_share((seen, profile.under("loop")), (1, callers), &profile);
        }
        assert_eq!(profile.summary["metric"], "events");
    }
}

on_collectors! { all;
    fn page_faults_are_counted_in_the_right_functions(env) {
        assert_even_split(env, "page-faults", "faults", "");
    }
}

on_collectors! {
    fn system_calls_are_counted_with_their_name_as_the_leaf(env) {
        needs!(root);
        assert_even_split(env, "syscalls", "calls", ";syscall;getppid");
    }
}

on_collectors! {
    fn any_tracepoint_can_be_sampled(env) {
        needs!(root);
        env.build("loops.c -o loops");
        let profile =
            record_loop(env, "syscalls:sys_enter_getppid --interval 1", "calls 200 2 40000", false);
        assert_eq!(
            (profile.under("caller0"), profile.under("caller1"), profile.total()),
            (100, 100, 200)
        );
    }
}

on_collectors! { perf, plain_user;
    fn a_burst_that_overruns_the_buffers_keeps_its_total(env) {
        env.build("loops.c -o loops");
        let profile = record_loop(env, "page-faults", "faults 50000 2 0", true);
        assert_near(profile.total(), 50_000, 2, &profile);
        assert!(profile.under("[lost]") > 10_000 && profile.under("loop") > 100, "{profile}");
    }
}

on_collectors! { plain_user;
    fn an_event_that_does_not_work_here_is_an_error_and_is_listed_so(env) {
        let listed = env.json("events --json");
        let events = listed["events"].as_array().unwrap();
        for name in ["page-faults", "syscalls", "instructions"] {
            let event = events.iter().find(|event| event["name"] == name).unwrap();
            let finished = env.perftap(&format!("record -o out --event {name} -- true")).run();
            assert_eq!(event["works"], finished.status == Some(0), "{name}: {}", finished.stderr);
            match event["why_not"].as_str() {
                Some(reason) => drop(finished.assert_stderr(&[reason])),
                None => assert_eq!(env.profile("out").summary["event"], name),
            }
        }
    }
}

on_collectors! {
    fn a_hardware_counter_follows_the_work(env) {
        if env.perftap("record -o out --event instructions -- true").run().status != Some(0) {
            return say_skipped("hardware counters");
        }
        env.build("split.c -o split");
        let (profile, truth) = env.record("--event instructions -- ./split 1500");
        // The three functions run the same loop, so their instructions follow their time.
        let all = ["sixty", "thirty", "ten"].map(|name| truth.figure(name)).iter().sum();
        assert_share(
            (profile.under("sixty"), profile.under("work")),
            (truth.figure("sixty"), all),
            &profile,
        );
    }
}

on_collectors! { perf;
    fn counters_are_read_at_their_interval(env) {
        let mut puppet = env.puppet();
        puppet.ask("worker tid");
        let counters =
            "--counter process-threads --counter process-cpu --counter cpu --counter-interval 50ms";
        let _recorder = env.begin_recording(&format!("{counters} -p {}", puppet.pid));
        let await_reading = || {
            let now = env.json("status --json")["elapsed_ns"].as_u64();
            wait_until("the counters are read again", || {
                let rows = env.rows("counters");
                rows.iter().any(|row| row["name"] == "process-cpu" && row["time_ns"].as_u64() > now)
            });
        };
        await_reading();
        let used = puppet.ask("alpha 600");
        await_reading();
        env.stop();
        let rows = env.rows("counters");
        let series = |name: &str| {
            let rows = rows.iter().filter(|row| row["name"] == name);
            rows.map(|row| (row["time_ns"].as_f64().unwrap(), row["value"].as_f64().unwrap()))
                .collect::<Vec<_>>()
        };
        let threads = series("process-threads");
        assert!(series("cpu").len() >= 8 && threads.len() >= 8, "{rows:?}");
        assert!(threads.iter().all(|it| it.1 == 2.0), "{rows:?}");
        let time: f64 = series("process-cpu")
            .windows(2)
            .map(|pair| (pair[1].0 - pair[0].0) * pair[1].1 / 100.0)
            .sum();
        assert!((0.95..1.05).contains(&(time / used as f64)), "{time} of {used}");
    }
}

on_collectors! {
    fn tracepoints_of_the_targets_are_logged_with_their_fields(env) {
        needs!(root);
        let mut puppet = env.puppet();
        let mut stranger = env.start("./puppet");
        let _recorder = env.begin_recording(&format!("--log-events process -p {}", puppet.pid));
        let child = puppet.ask("fork");
        puppet.ask("return");
        stranger.ask("child alpha 1");
        env.perftap("pause").ok();
        puppet.ask("child alpha 1");
        env.stop();
        let rows = env.rows("events");
        let logged: Vec<_> = rows
            .iter()
            .map(|row| (row["name"].as_str().unwrap(), row["pid"].as_u64().unwrap()))
            .collect();
        assert_eq!(
            logged,
            [("sched:sched_process_fork", puppet.pid.into()), ("sched:sched_process_exit", child)]
        );
        assert!(
            rows[0]["fields"].to_string().contains(&format!("child_pid={child}")),
            "{}",
            rows[0]
        );
    }
}
