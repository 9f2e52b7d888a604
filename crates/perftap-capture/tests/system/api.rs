use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use perftap_api::Level;
use perftap_capture::api::{Action, Call, Channels, Scope, is_channel, launch_environment};
use perftap_proc as proc;
use perftap_sys::clock::now;

use crate::support::{Workload, compile, have_root, wait_until};

fn built(name: &str, command: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    compile(command, &path);
    path
}

fn caller() -> &'static PathBuf {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| built("api-caller", "gcc caller.c -ldl"))
}

fn attach(pid: u32) -> Channels {
    let mut channels = Channels::default();
    channels.discover(pid);
    channels.publish(|_| true);
    channels
}

fn attached() -> (Workload, Channels) {
    let workload = Workload::start(&mut Command::new(caller()));
    let channels = attach(workload.pid());
    (workload, channels)
}

fn drain(channels: &mut Channels) -> Vec<Call> {
    let mut calls = Vec::new();
    assert_eq!(channels.drain(&mut calls), 0);
    calls
}

fn actions(channels: &mut Channels) -> Vec<Action> {
    drain(channels).into_iter().map(|call| call.action).collect()
}

fn mark(id: i64, text: &str) -> Action {
    Action::Mark { id: Some(id).filter(|&id| id != 0), text: text.into(), at: None }
}

#[track_caller]
fn converse(workload: &mut Workload, exchanges: &[(&str, &str)]) {
    for (command, answer) in exchanges {
        assert_eq!(workload.ask(command), *answer, "{command}");
    }
}

#[test]
fn a_launched_program_loses_no_call_however_it_was_built() {
    let compilers = [
        "gcc -std=c99 -pedantic -Wconversion -Wshadow",
        "gcc -std=c99 -m32",
        "g++ -std=c++11 -pedantic -xc++",
        "clang -std=c99 -pedantic",
        "musl-gcc -static",
    ];
    // A shell under this name stands in for perftap's child, held before its exec.
    let folder = tempfile::tempdir().unwrap();
    let launcher = folder.path().join("perftap");
    std::os::unix::fs::symlink("/bin/sh", &launcher).unwrap();
    for compiler in compilers {
        let program = built("api-once", &format!("{compiler} once.c plugin.c"));
        assert!(Command::new(&program).status().unwrap().success(), "{compiler}");
        let mut command = Command::new(&launcher);
        command.args(["-c", r#"echo ready; read go; exec "$0""#]).arg(program);
        let mut held = Workload::start(command.envs(launch_environment()));
        let mut channels = attach(held.pid());
        held.tell("go");
        assert!(held.child.wait().unwrap().success(), "{compiler}");
        channels.forget(held.pid());
        let expected = [mark(0, "constructor"), mark(7, "main"), mark(0, "elsewhere")];
        assert_eq!(actions(&mut channels), expected, "{compiler}");
        assert!(channels.is_empty());
    }
    let disabled = built("api-once", "gcc -DPERFTAP_DISABLE once.c plugin.c");
    assert!(!std::fs::read(disabled).unwrap().windows(11).any(|text| text == b"perftap-api"));
}

#[test]
fn only_calls_between_attach_and_detach_count() {
    let mut workload = Workload::start(&mut Command::new(caller()));
    let pid = workload.pid();
    for _ in 0..2 {
        converse(&mut workload, &[("mark 1 before", "never"), ("stop 1", "never")]);
        let (mut first, mut second, start) = (attach(pid), attach(pid), now());
        converse(&mut workload, &[("mark 2 both", "ok")]);
        first.forget(pid);
        converse(&mut workload, &[("mark 3 one", "ok")]);
        let calls = drain(&mut first);
        assert_eq!(calls, [Call { time: calls[0].time, pid, tid: pid, action: mark(2, "both") }]);
        assert!((start..now()).contains(&calls[0].time));
        converse(&mut workload, &[("stop 3", "ok")]);
        let expected = [mark(2, "both"), mark(3, "one"), Action::Stop(Scope::Thread(pid))];
        assert_eq!(actions(&mut second), expected);
    }
}

#[test]
fn return_codes_follow_the_counting_rules() {
    let (mut workload, mut channels) = attached();
    #[rustfmt::skip]
    converse(&mut workload, &[
        ("mark 0", "reserved"), ("start 4", "no level"), ("stop 2 4194305", "no id"),
        ("stop 1", "ok"), ("stop 1", "ok"), ("start 3", "ok"), ("mark 1", "off"),
        ("start 1", "ok"), ("mark 1", "ok"),
        ("suspend 2", "ok"), ("suspend 2", "ok"), ("resume 2", "ok"), ("start 2", "ok"),
        ("mark 1", "off"), ("resume 2", "ok"), ("mark 1", "ok"),
        ("resume 3", "ok"), ("suspend 3", "ok"), ("mark 1", "ok"), ("stop 1", "ok"),
    ]);
    drain(&mut channels);
    for (is_on, answer) in [(false, "off"), (true, "ok")] {
        channels.publish(|_| is_on);
        converse(&mut workload, &[("mark 1", answer)]);
    }
    drain(&mut channels);
    #[rustfmt::skip]
    converse(&mut workload, &[
        ("name 3 9lives", "invalid"), ("name 3 a.b", "invalid"), ("name 3 io", "ok"),
        ("name 3 again", "named"), (&format!("name 2 {}", "é".repeat(32)), "cut"),
        (&format!("mark 1 {}", "é".repeat(128)), "cut"), ("wide 2", "ok"),
    ]);
    let expected = [
        Action::Name(Scope::Thread(workload.pid()), "io".into()),
        Action::Name(Scope::Process(workload.pid()), "é".repeat(31)),
        mark(1, &"é".repeat(127)),
        mark(2, "aé€😀"),
    ];
    assert_eq!(actions(&mut channels), expected);
}

#[test]
fn each_call_of_a_flood_arrives_whole_or_is_counted() {
    let (mut workload, mut channels) = attached();
    let (mut calls, mut lost) = (Vec::new(), 0);
    workload.ask("flood 3000");
    workload.tell("flood 50000");
    wait_until("all calls are accounted for", || {
        lost += channels.drain(&mut calls);
        calls.len() as u64 + lost >= 4 * 53_000
    });
    assert_eq!(calls.len() as u64 + lost, 4 * 53_000);
    assert!(lost >= 4 * 3000 - 8192 && calls.len() >= 8000, "{lost} lost");
    let mut last = HashMap::new();
    for call in calls {
        let Action::Mark { id: Some(id), text, .. } = call.action else { panic!("{call:?}") };
        assert_eq!(text, format!("{id:0width$}", width = id as usize % 190));
        assert!(last.insert(call.tid, id) < Some(id));
    }
}

#[test]
fn a_start_waits_for_the_profiler_but_not_for_a_stalled_one() {
    let (mut workload, mut channels) = attached();
    channels.publish(|_| false);
    let start = Instant::now();
    workload.ask("toggle 1000");
    let waited = start.elapsed();
    assert!((Duration::from_millis(100)..Duration::from_secs(20)).contains(&waited), "{waited:?}");
    assert_eq!(drain(&mut channels).len(), 2000);

    // Without a reader, the program eventually stops writing calls.
    converse(&mut workload, &[("toggle 600000", "ok"), ("mark 1", "never")]);
    channels.drain(&mut Vec::new());
    channels.publish(|_| true);
    converse(&mut workload, &[("mark 1", "ok")]);
}

#[test]
fn calls_survive_fork_exec_and_libraries() {
    let (mut workload, mut channels) = attached();
    let (pid, child) = (workload.pid(), workload.ask("fork 0").parse().unwrap());
    workload.line();
    assert_eq!(drain(&mut channels), []);
    channels.discover(child);
    let calls: Vec<_> =
        drain(&mut channels).into_iter().map(|c| (c.pid, c.tid, c.action)).collect();
    assert_eq!(calls, [(child, child, mark(child.into(), ""))]);

    converse(&mut workload, &[("exec 0", "ready"), ("mark 1 unseen", "never")]);
    channels.discover(pid);
    assert_eq!(actions(&mut channels), [mark(1, "unseen")]);

    let plugin = built("api-plugin.so", "gcc -shared -fPIC plugin.c");
    workload.ask(&format!("load 50 {}", plugin.display()));
    assert_eq!(actions(&mut channels), vec![mark(0, "elsewhere"); 50]);
    let maps = proc::maps(pid).unwrap();
    assert_eq!(
        maps.iter().filter(|m| is_channel(m.path.as_os_str().as_encoded_bytes())).count(),
        1
    );
}

#[test]
fn ids_and_times_are_translated_from_another_users_namespaces() {
    if !have_root() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    compile("gcc -m32 caller.c -ldl", &folder.path().join("caller"));
    std::os::unix::fs::chown(&folder, Some(65534), None).unwrap();
    let arguments = "--pid --mount-proc --time --monotonic 5000 --kill-child setpriv --reuid 65534 \
                     --pdeathsig KILL ./caller";
    let mut workload =
        Workload::start(Command::new("unshare").args(arguments.split(' ')).current_dir(&folder));
    workload.ask("close 0");
    let pid = proc::children(workload.pid())[0];
    let (mut channels, start) = (attach(pid), now());
    converse(&mut workload, &[("thread 0", "ok"), ("suspend 2 1", "ok")]);
    let tid = proc::tasks(pid).into_iter().find(|&tid| tid != pid).unwrap();
    let calls = drain(&mut channels);
    let ids: Vec<_> = calls.iter().map(|call| (call.pid, call.tid)).collect();
    assert_eq!(ids, [(pid, tid), (pid, tid), (pid, pid)]);
    assert_eq!(calls[0].action, Action::Name(Scope::Thread(tid), "worker".into()));
    assert_eq!(calls[2].action, Action::Suspend(Scope::Process(pid)));
    let Action::Mark { at: Some(at), .. } = calls[1].action else { panic!("{calls:?}") };
    assert!([start, calls[0].time, at, calls[1].time, calls[2].time, now()].is_sorted());
}

#[test]
fn without_privilege_the_channel_is_found_by_its_descriptor() {
    if !have_root() {
        return;
    }
    // Another test again, without the capabilities that open `map_files`.
    let without = "-sys_admin,-checkpoint_restore";
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set", without, "--inh-caps", without]);
    command.arg(std::env::current_exe().unwrap()).arg("the_rust_crate_makes_the_same_calls");
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
fn a_program_that_overwrites_its_channel_does_no_harm() {
    let (mut workload, mut channels) = attached();
    let mut calls = Vec::new();
    converse(&mut workload, &[("scribble 0", "ok")]);
    channels.drain(&mut calls);
    assert_eq!(calls, []);
    drop(channels);
    converse(&mut workload, &[("mark 1", "never")]);
}

#[test]
fn the_rust_crate_makes_the_same_calls() {
    let mut channels = attach(std::process::id());
    let (pid, tid) = (std::process::id(), rustix::thread::gettid().as_raw_pid() as u32);
    perftap_api::name_thread("tester");
    perftap_api::stop(Level::Global);
    perftap_api::start(Level::Process);
    perftap_api::suspend(Level::Thread);
    perftap_api::resume(Level::Thread);
    let (outer, inner) = (perftap_api::span("outer"), perftap_api::span(""));
    perftap_api::mark(&"marked"[..4]);
    drop((inner, outer));
    let actions = actions(&mut channels);
    let [outer, inner] = [5, 6].map(|index| match actions[index] {
        Action::SpanBegin { span, .. } => span,
        _ => panic!("{actions:?}"),
    });
    let expected = [
        Action::Name(Scope::Thread(tid), "tester".into()),
        Action::Stop(Scope::Global),
        Action::Start(Scope::Process(pid)),
        Action::Suspend(Scope::Thread(tid)),
        Action::Resume(Scope::Thread(tid)),
        Action::SpanBegin { span: outer, text: "outer".into() },
        Action::SpanBegin { span: inner, text: String::new() },
        mark(0, "mark"),
        Action::SpanEnd { span: inner },
        Action::SpanEnd { span: outer },
    ];
    assert_eq!(actions, expected);
    assert_ne!(outer, inner);
}
