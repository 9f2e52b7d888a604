//! A disk that something else fills during a recording.

use std::fs::{self, File};

use super::{options, steady};
use crate::support::{Run, TestEnv, has, is_root, wait_until};

in_modes!(a_full_disk_ends_the_session_and_spares_the_target;
    sample: ptrace, concurrency: ebpf, trace: perf, memory: perf);

fn a_full_disk_ends_the_session_and_spares_the_target(env: &TestEnv, mode: &str) {
    if !has(is_root(), "root") {
        return;
    }
    let mut target = steady(env);
    let script = "mkdir disk && mount -t tmpfs -o size=16m none disk && echo ready 1 && read line";
    let holder = env.as_user("unshare -Urm sh -c").arg(script).start().ready();
    let disk = format!("/proc/{}/cwd/disk", holder.pid);
    let line = format!("record -o {disk}/out {} -p {}", options(mode), target.pid);
    let mut recorder = env.attached(env.perftap(&line).start());
    let report = format!("report {disk}/out --format json");
    wait_until("something is on the disk", || env.json(&report)["total"].as_u64() > Some(0));

    let filler = format!("{disk}/filler");
    env.as_user(&format!("cp /dev/zero {filler}")).fails(&[]);
    assert!(File::open(filler).unwrap().metadata().unwrap().len() > 8 << 20);
    wait_until("the recorder has ended", || recorder.has_exited());
    let finished = recorder.finish().assert_stderr(&["room"]);
    assert_eq!(finished.signal, None);
    fs::write(env.path("out"), fs::read(format!("{disk}/out")).unwrap()).unwrap();
    let profile = env.profile("out");
    assert!(profile.is_partial() && profile.total() > 0, "{profile}");

    let rounds = target.ask("");
    wait_until("the target gets on", || target.ask("") > rounds);
    let truth = target.finish().succeeded();
    assert_eq!(["wrong", "interrupted", "lost_signals"].map(|it| truth.figure(it)), [0; 3]);
}
