//! `kill -9` of perftap while it attaches, records and detaches.

use std::fs;
use std::time::{Duration, Instant};

use perftap_proc as proc;
use rustix::process::Signal;

use super::{is_full, options, print_figures, steady};
use crate::support::{Run, TestEnv, wait_until};

in_modes!(the_target_and_the_file_outlive_perftap;
    sample: ebpf perf ptrace, concurrency: ebpf perf, trace: perf ptrace, memory: perf ptrace);

fn the_target_and_the_file_outlive_perftap(env: &TestEnv, mode: &str) {
    let mut target = steady(env);
    let pid = target.pid;
    let start = || env.perftap(&format!("record -o out {} -p {pid}", options(mode))).start();
    // Returns how long the attach and the detach took.
    let record_in_peace = || {
        let began = Instant::now();
        let mut recorder = env.attached(start());
        let attach = began.elapsed();
        recorder.signal(Signal::INT);
        recorder.finish().succeeded();
        fs::remove_file(env.path("out")).unwrap();
        (attach, began.elapsed() - attach)
    };
    let (attach, detach) = record_in_peace();

    let mut random = fastrand::Rng::with_seed(12);
    let (kills, mut files) = (if is_full() { 100 } else { 3 }, 0);
    for kill in 0..kills {
        let mut recorder = if kill % 3 == 0 { start() } else { env.attached(start()) };
        // The recorder's last part, which names the frames, no longer touches the target.
        let longest = [attach, Duration::from_millis(500), detach.min(Duration::from_millis(40))];
        if kill % 3 == 2 {
            recorder.signal(Signal::INT);
        }
        std::thread::sleep(longest[kill % 3].mul_f64(random.f64()));
        recorder.signal(Signal::KILL);
        recorder.finish();

        let is_free = |tid| proc::thread_stat(pid, tid).is_none_or(|it| !b"tT".contains(&it.state));
        assert!(proc::tasks(pid).into_iter().all(is_free), "stopped by kill {kill}");
        let rounds = target.ask("");
        wait_until("the target gets on", || target.ask("") > rounds);
        // Until it has attached, there may be nothing in the file.
        if kill % 3 != 0 || fs::metadata(env.path("out")).is_ok_and(|it| it.len() > 0) {
            env.perftap("report out").ok();
            files += 1;
        }
        fs::remove_file(env.path("out")).ok();
    }
    record_in_peace();

    let truth = target.finish().succeeded();
    assert_eq!((truth.figure("wrong"), truth.figure("lost_signals")), (0, 0));
    // A recorder that is killed at that instant cannot restart a system call that its ptrace stop
    // interrupted.
    let stops = matches!(mode, "trace" | "memory") || env.config.collector == "ptrace";
    let interrupted = truth.figure("interrupted");
    assert!(interrupted <= if stops { 2 + kills as u64 / 20 } else { 0 }, "{interrupted}");
    print_figures(format!("{kills} kills, {files} files, {interrupted} interrupted waits"));
}
