//! A long recording of a busy server.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::{Footprint, print_figures};
use crate::support::{Run, TestConfig, TestEnv, wait_until};

const SESSIONS: [(&str, &str); 6] = [
    ("ebpf", "--collector ebpf"),
    ("perf", "--collector perf"),
    ("concurrency", "--mode concurrency"),
    (
        "trace",
        "--mode trace --include processCommand --include setGenericCommand --include dictFind",
    ),
    ("memory", "--mode memory"),
    // Last, since its stops could be in the way of an attach.
    ("ptrace", "--collector ptrace"),
];

/// Sets keys of many sizes, 20 at a time.
fn load(server: &mut UnixStream, random: &mut fastrand::Rng) {
    let set =
        |_| format!("SET k{} {}\r\n", random.u32(..20_000), "x".repeat(random.usize(10..400)));
    server.write_all((0..20).map(set).collect::<String>().as_bytes()).unwrap();
    let mut replies = [0; 100];
    server.read_exact(&mut replies).unwrap();
    assert_eq!(replies, "+OK\r\n".repeat(20).as_bytes());
}

#[test]
#[ignore = "it takes 20 minutes"]
fn every_mode_has_flat_memory() {
    needs!(tool "redis-server");
    let Some(env) = TestEnv::new(TestConfig::ebpf()) else { return };
    // A process has one agent, so memory mode has a server of its own.
    let mut servers = ["first", "second"].map(|socket| {
        let mut command = env.command(&format!("redis-server --port 0 --unixsocket {socket}"));
        let server = command.args(["--save", "", "--logfile", "log"]).start();
        wait_until("redis listens", || UnixStream::connect(env.path(socket)).is_ok());
        (server, UnixStream::connect(env.path(socket)).unwrap())
    });
    let start = |(name, options)| {
        let pid = servers[usize::from(name == "memory")].0.pid;
        let session = format!("--session {}{name}", env.name);
        let recorder =
            env.perftap(&format!("record -o {name} {session} {options} -p {pid}")).start();
        let status = format!("status {session}");
        wait_until("it has attached", || env.perftap(&status).run().status == Some(0));
        (name, recorder, None)
    };
    let mut recorders = SESSIONS.map(start);

    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(12));
    for minute in 1..=20 {
        while began.elapsed() < Duration::from_secs(60 * minute) {
            servers.iter_mut().for_each(|it| load(&mut it.1, &mut random));
            std::thread::sleep(Duration::from_millis(5));
        }
        for (name, recorder, first) in &mut recorders {
            let (now, size) =
                (Footprint::of(&env, recorder.pid), env.path(name).metadata().unwrap().len());
            print_figures(format!("minute {minute}, {name}: {now:?}, {size} bytes"));
            assert!(
                now.is_as_flat_as(*first.get_or_insert(now)),
                "{name}: {first:?}, then {now:?}"
            );
        }
    }
    drop(servers);
    for (name, mut recorder, _) in recorders {
        recorder.finish().succeeded();
        let profile = env.profile(name);
        assert!(profile.total() > 0 && !profile.is_partial(), "{name}: {profile}");
    }
}
