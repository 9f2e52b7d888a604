//! Concurrency mode, on workloads that measure their own off-CPU time.

use std::fs;
use std::path::{Path, PathBuf};

use perftap_proc as proc;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const MODE: &str = "--mode concurrency";

fn metric(env: &TestEnv, name: &str) -> Profile {
    env.profile(&format!("out --metric {name}"))
}

fn sum(rows: &[Value], column: &str, predicate: impl Fn(&Value) -> bool) -> u64 {
    rows.iter().filter(|row| predicate(row)).map(|row| row[column].as_u64().unwrap()).sum()
}

fn finding(env: &TestEnv) -> String {
    env.json("report out --format json")["advice"].to_string()
}

/// The first and the last of the machine's CPUs.
fn two_cpus() -> (u32, u32) {
    let cpus = proc::online_cpus();
    (cpus[0], cpus[cpus.len() - 1])
}

/// A workload cannot separate its blocked time from the run queue delay that follows, so it
/// measures both. It also counts as off-CPU the time that a hypervisor has `stolen` while it was
/// running.
#[track_caller]
fn assert_wait(env: &TestEnv, category: &str, function: &str, truth: u64, stolen: u64) {
    let (own, blocked) = (metric(env, category), metric(env, "blocked"));
    assert!(
        own.under(function) > 0 && own.under(function) == blocked.under(function),
        "{function}:\n{blocked}"
    );
    let seen = own.under(function) + metric(env, "preempted").under(function);
    assert!(
        (truth.saturating_sub(truth / 20 + stolen + MS)..truth + truth / 20 + MS).contains(&seen),
        "{function}: {seen}, not {truth}, in\n{own}"
    );
}

on_collectors! { ebpf;
    fn each_wait_has_its_category_stack_object_and_waker(env) {
        env.build("waits.c -o waits");
        let (blocked, truth) = env.record(&format!("{MODE} -- ./waits"));
        blocked.assert_complete_stacks();
        let mut waits = vec![
            ("synchronization", "take_lock"),
            ("synchronization", "await_work"),
            ("sleep", "doze"),
            ("io", "read_pipe"),
        ];
        match rustix::fs::statfs(env.path("data")).unwrap().f_type == 0x0102_1994 {
            true => say_skipped("a disk, not tmpfs, for its fsync and its page faults"),
            false => waits.extend([("io", "flush_file"), ("paging", "touch_page")]),
        }
        let running = sum(&env.rows("threads"), "running_ns", |row| row["pid"] == row["tid"]);
        let stolen = running.saturating_sub(truth.figure("cpu"));
        for (category, function) in waits {
            assert_wait(env, category, &format!("main;{function}"), truth.figure(function), stolen);
        }

        let wakers = env.rows("wakers");
        for (waiter, waker) in [
            ("take_lock", "release_lock"),
            ("await_work", "give_work"),
            ("read_pipe", "write_pipe"),
        ] {
            let time = |predicate: &dyn Fn(&Value) -> bool| {
                sum(&wakers, "time_ns", |row| row["function"] == waiter && predicate(row))
            };
            assert!(
                time(&|row| row["waker_function"] == waker) > time(&|_| true) / 20 * 19,
                "{waiter}: {wakers:#?}"
            );
        }
        let contention = env.json("report out --view contention --format json");
        let (lock, idle) = (&contention["rows"][0], contention["idle"].to_string());
        assert_eq!(
            [&lock["resource"], &lock["function"], &lock["waker_function"]],
            ["cache_lock", "take_lock", "release_lock"]
        );
        assert!(
            idle.contains("has_work") && !contention["rows"].to_string().contains("has_work"),
            "{contention:#}"
        );

        let files = env.rows("files");
        let moved = |name: &str, operation: &str| {
            let predicate = |row: &Value| {
                row["name"].as_str().unwrap().starts_with(name) && row["operation"] == operation
            };
            (sum(&files, "calls", predicate), sum(&files, "bytes", predicate))
        };
        let data = env.path("data").to_str().unwrap().to_owned();
        assert_eq!(
            [moved(&data, "write"), moved(&data, "sync"), moved("pipe:[", "read")],
            [(20, 20 << 16), (20, 0), (20, 2000)]
        );
        let latency =
            sum(&files, "time_ns", |row| row["kind"] == "pipe" && row["operation"] == "read");
        blocked.assert_time_near(latency, truth.figure("read_pipe"), 5);
    }
}

on_collectors! { ebpf;
    fn a_rust_mutex_is_a_named_lock(env) {
        env.command("rustc -O -o mutex").arg(TestEnv::workload("mutex.rs")).ok();
        let (_, truth) = env.record(&format!("{MODE} -- ./mutex"));
        assert_wait(env, "synchronization", "mutex::take_lock", truth.figure("take_lock"), 0);
        let locks = env.rows("contention");
        assert!(
            sum(&locks, "waits", |row| row["resource"] == "mutex::LEDGER" && row["kind"] == "lock")
                >= 10,
            "{locks:#?}"
        );
    }
}

on_collectors! { all;
    fn threads_that_share_a_cpu_are_preempted_and_are_not_the_wakers_of_timers(env) {
        env.build("jostle.c -o jostle");
        let line =
            format!("taskset -c {} ./perftap record {MODE} -o out -- ./jostle 4 150", two_cpus().0);
        let truth = env.as_user(&line).ok();
        let (threads, profile) = (env.rows("threads"), env.profile("out"));
        for state in ["running", "preempted"] {
            let seen = sum(&threads, &format!("{state}_ns"), |row| row["pid"] != row["tid"]);
            // Each thread also waits for the CPU before it can read its clock.
            let allowance = if state == "preempted" { 10 } else { 5 };
            profile.assert_time_near(seen, truth.figure(state), allowance);
        }
        assert!(finding(env).contains("too many threads"), "{}", finding(env));
        assert_eq!(
            profile.notices().contains("needs eBPF"),
            env.config.collector == "perf",
            "{profile}"
        );
        assert_eq!(profile.notices().contains("sudo"), env.config.is_plain_user, "{profile}");
        if env.config.collector == "perf" {
            return assert!(
                sum(&threads, "unknown_ns", |row| row["pid"] == row["tid"]) >= 200 * MS
            );
        }
        let wakers = env.rows("wakers");
        assert_eq!(
            sum(&wakers, "waits", |row| row["function"] == "nap" && row["waker"] != "[timer]"),
            0,
            "{wakers:#?}"
        );
        assert!(sum(&wakers, "waits", |row| row["function"] == "nap") >= 95, "{wakers:#?}");
        profile.assert_time_near(
            metric(env, "preempted").under("compute"),
            truth.figure("preempted"),
            5);
    }
}

on_collectors! { ebpf;
    fn each_hand_over_names_the_other_thread(env) {
        env.build("handover.c -o handover");
        let (first, last) = two_cpus();
        for other in [last, first] {
            let (profile, _) = env.record(&format!("{MODE} -- ./handover 10000 {first} {other}"));
            let (wakers, contention) =
                (env.rows("wakers"), env.json("report out --view contention --format json"));
            let waits = sum(contention["idle"].as_array().unwrap(), "waits", |row| {
                row["function"] == "receive"
            });
            let is_right =
                |row: &Value| row["waker_function"] == "serve" && row["waker_tid"] != row["tid"];
            assert!(
                waits > 5000 && sum(&wakers, "waits", is_right) * 100 >= waits * 99,
                "{waits}: {wakers:#?}"
            );
            assert_eq!(sum(&env.rows("threads"), "lost_ns", |_| true), 0);
            profile.assert_complete_stacks();
        }
    }
}

on_collectors! { all;
    fn a_thread_that_stays_blocked_is_shown_and_a_pause_is_not_off_cpu_time(env) {
        let mut puppet = env.puppet();
        puppet.ask("worker tid");
        let _recorder = env.begin_recording(&format!("{MODE} -p {}", puppet.pid));
        // A phase of known length after each command.
        let timed = |command: &str| {
            env.perftap(command).ok();
            let start = std::time::Instant::now();
            std::thread::sleep(std::time::Duration::from_millis(300));
            start.elapsed().as_nanos() as u64
        };
        let (before, paused, after) = (timed("status"), timed("pause"), timed("resume"));
        let blocked = env.stop();
        let threads = env.rows("threads");
        assert_eq!(threads.len(), 2);
        for row in &threads {
            let time = |state: &str| row[format!("{state}_ns")].as_u64().unwrap();
            assert!(time("blocked") >= before + after && time("paused") >= paused, "{row}");
            assert_eq!(
                time("blocked") + time("paused") + time("running") + time("preempted"),
                time("time"),
                "{row}"
            );
        }
        if env.config.collector == "ebpf" {
            assert_near(
                blocked.under("main;serve") + blocked.under("start_thread;do_jobs"),
                blocked.total(),
                1,
                &blocked,
            );
            blocked.assert_complete_stacks();
        }
    }
}

on_collectors! { ebpf;
    fn the_waker_for_a_loopback_packet_is_its_sender(env) {
        env.build("echo.c -o echo");
        let (_, truth) = env.record(&format!("{MODE} -- ./echo"));
        let wakers = env.rows("wakers");
        for sender in ["ask", "answer"] {
            let seen = sum(&wakers, "waits", |row| {
                row["waker_function"] == sender && row["waker_tid"] != row["tid"]
            });
            // A byte may come just before its reader would have slept.
            let waits = truth.figure(sender);
            assert!(
                seen <= waits && seen * 10 >= waits * 8 && waits > 10,
                "{sender}, {waits}: {wakers:#?}"
            );
        }
    }
}

on_collectors! { ebpf;
    fn a_waker_outside_the_session_is_only_a_name(env) {
        let mut puppet = env.puppet();
        let _recorder = env.begin_recording(&format!("{MODE} -p {}", puppet.pid));
        puppet.ask("alpha 1");
        env.stop();
        let own_name = String::from_utf8(proc::stat(std::process::id()).unwrap().name).unwrap();
        let row = &env.rows("wakers")[0];
        assert!(row["waker"].as_str().unwrap().starts_with(&own_name), "{row}");
        assert!(row["waker_tid"].is_null() && row["waker_function"].is_null(), "{row}");
    }
}

on_collectors! { ebpf, plain_user;
    fn time_whose_switches_were_lost_is_a_state_of_its_own(env) {
        env.build("handover.c -o handover");
        let mut handover = env.start(&format!("./handover 150000 {0} {0}", two_cpus().0));
        let recorder = env.begin_recording(&format!("{MODE} -p {}", handover.pid));
        recorder.signal(Signal::STOP);
        let elapsed = handover.ask("go");
        recorder.signal(Signal::CONT);
        (0..2).for_each(|_| drop(env.perftap("status").ok()));
        // The thread blocks on its input for this long after the loss, which must show as a wait.
        std::thread::sleep(std::time::Duration::from_millis(800));
        let profile = env.stop();
        let threads = env.rows("threads");
        let main_thread =
            |state: &str| sum(&threads, &format!("{state}_ns"), |row| row["pid"] == row["tid"]);
        assert!(
            main_thread("lost") > elapsed / 4 && profile.notices().contains("were lost"),
            "{threads:#?}"
        );
        assert!(main_thread("running") + main_thread("preempted") < elapsed, "{threads:#?}");
        assert!(main_thread("io") + main_thread("unknown") > 400 * MS, "{threads:#?}");
    }
}

on_collectors! { ebpf;
    fn a_program_that_starts_while_events_are_lost_is_not_shown_as_running(env) {
        env.build("handover.c -o handover");
        let script =
            format!("./handover 200000 {0} {0}; sleep 0.4; echo slept 0; read line", two_cpus().0);
        let mut shell = env.command("sh -c").arg(script).start().ready();
        let recorder = env.begin_recording(&format!("{MODE} -p {}", shell.pid));
        recorder.signal(Signal::STOP);
        shell.ask("go");
        let [_cpu, _ready, _slept] = [shell.figure(), shell.figure(), shell.ask("end")];
        recorder.signal(Signal::CONT);
        env.stop();
        let threads = env.rows("threads");
        let of_sleep = |state| sum(&threads, state, |row| row["name"] == "sleep");
        assert!(of_sleep("lost_ns") >= 400 * MS && of_sleep("running_ns") == 0, "{threads:#?}");
    }
}

on_collectors! { all;
    fn the_slow_worker_of_a_jacobi_relaxation_is_named(env) {
        env.build("jacobi.c -o jacobi");
        let jacobi = env.start("./jacobi");
        env.record(&format!("{MODE} -d 700ms -p {}", jacobi.pid));
        let finding = finding(env);
        assert!(
            finding.contains("uneven work") && finding.contains("works, in `refine_boundary`"),
            "{finding}"
        );
        if env.config.collector == "ebpf" {
            let barrier = &env.rows("contention")[0];
            assert!(
                barrier["kind"] == "barrier"
                    && barrier["resource"].as_str().unwrap().starts_with("sweep_done"),
                "{barrier}"
            );
        }
    }
}

/// A cgroup with a quota of a fifth of a CPU.
struct Limited(PathBuf);

impl Limited {
    fn new(name: &str) -> Option<Self> {
        let versions = [("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"), ("/sys/fs/cgroup", "cpu.max")];
        let (root, file) =
            versions.into_iter().find(|it| Path::new(it.0).join("cgroup.procs").exists())?;
        let folder = Path::new(root).join(name);
        let limited = fs::create_dir(&folder).ok().map(|()| Self(folder))?;
        fs::write(limited.0.join(file), "20000").ok().map(|()| limited)
    }
}

impl Drop for Limited {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}

on_collectors! { ebpf;
    fn a_cpu_quota_is_named(env) {
        let limited = Limited::new(&env.name);
        needs!(limited.is_some(), "a writable cgroup with the cpu controller");
        let mut puppet = env.puppet();
        fs::write(limited.as_ref().unwrap().0.join("cgroup.procs"), puppet.pid.to_string())
            .unwrap();
        let _recorder = env.begin_recording(&format!("{MODE} -p {}", puppet.pid));
        puppet.ask("alpha 150");
        env.stop();
        let finding = finding(env);
        assert!(
            finding.contains(&format!("cgroup /{} is limited to 0.2 cores", env.name)),
            "{finding}"
        );
    }
}

on_collectors! { ebpf;
    /// With one branch, every transaction updates the same row, and holds it while its commit is
    /// flushed.
    fn postgres_under_pgbench_waits_for_the_row_that_all_update(env) {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let tools =
            versions.map(|it| it.path().join("bin")).find(|it| it.join("postgres").exists());
        needs!(tools.is_some(), "postgresql");
        let tool =
            |line: &str| env.as_nobody(&format!("{}/{line}", tools.as_ref().unwrap().display()));
        let folder = env.path("").display().to_string();
        tool("initdb --no-sync -D data -U bench").ok();
        let mut server =
            tool(&format!("postgres -D data -k {folder} -c listen_addresses=")).start();
        let client = format!("-h {folder} -U bench");
        wait_until("the server is up", || {
            tool(&format!("pg_isready {client} -d postgres")).run().status == Some(0)
        });
        tool(&format!("pgbench {client} -i -q postgres")).ok();
        let _recorder = env.begin_recording(&format!("{MODE} --all-io -p {}", server.pid));
        tool(&format!("pgbench {client} -n -c 8 -t 100 postgres")).ok();
        let blocked = env.stop();
        server.signal(Signal::INT);
        server.finish();

        blocked.assert_complete_stacks();
        let lock = &env.rows("contention")[0];
        assert_eq!([&lock["kind"], &lock["waker_function"]], ["lock", "ProcLockWakeup"], "{lock}");
        assert!(
            blocked.under("standard_ExecutorRun") > blocked.under("ProcSleep") / 10 * 9,
            "{blocked}"
        );
        let idle = env.json("report out --format json")["idle_waits"].to_string();
        assert!(idle.contains("CheckpointerMain"), "{idle}");
        let files = env.rows("files");
        let calls = |name: &str, operation: &str| {
            sum(&files, "calls", |row| {
                row["name"].as_str().unwrap().contains(name) && row["operation"] == operation
            })
        };
        assert!((400..1200).contains(&calls("/pg_wal/", "sync")), "{files:#?}");
        assert!(
            (7 * 800..7 * 820).contains(&calls(&format!("unix {folder}"), "write")),
            "{files:#?}"
        );
    }
}

on_collectors! { ebpf;
    fn reads_and_writes_are_sampled_only_while_threads_switch_often(env) {
        env.build("ping_pong.c -o ping_pong");
        let _machine = env.take_machine();
        for (option, rounds, is_sampled) in [("", 60_000, true), ("--all-io", 20_000, false), ("", 200, false)] {
            env.record(&format!("{MODE} {option} -- ./ping_pong {rounds}"));
            let report = env.json("report out --view files --format json");
            let says_so = report["quality"]["notices"].to_string().contains("were sampled");
            assert_eq!(says_so, is_sampled, "{report}");
            for (column, truth) in [("calls", 4 * rounds), ("bytes", 28 * rounds)] {
                let seen = sum(report["rows"].as_array().unwrap(), column, |row| row["kind"] == "pipe");
                assert!(seen.abs_diff(truth) <= if is_sampled { truth / 20 } else { 0 }, "{report}");
            }
        }
    }
}

on_collectors! { ebpf;
    fn vsperfcmd_starts_it_and_only_the_cpu_can_be_sampled(env) {
        env.build("waits.c -o waits");
        env.perftap("vsperfcmd /start:concurrency,resourceonly /output:out.vsp /launch:./waits")
            .ok();
        env.perftap("vsperfcmd /shutdown").ok();
        env.perftap("vsperfreport out.vsp /summary:Contention").ok();
        let reports = fs::read_dir(env.path(""))
            .unwrap()
            .flatten()
            .filter(|it| it.path().extension() == Some("csv".as_ref()));
        assert!(
            reports
                .map(|it| fs::read_to_string(it.path()).unwrap())
                .any(|it| it.contains("cache_lock"))
        );
        env.perftap("vsperfcmd /start:concurrency,threadsonly /output:other.vsp")
            .fails(&["threadonly"]);
        env.perftap(&format!("record {MODE} --event page-faults -- true"))
            .fails(&["page-faults", "sample mode"]);
    }
}
