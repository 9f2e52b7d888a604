//! Lines of the control protocol. Those that parse as requests go to a live session, which must
//! answer each, and leave a whole recording.

#![no_main]

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use perftap_format::{Ending, Reader};
use perftap_session::control::{Peer, Reply, Request, Scope, Target};
use perftap_session::{CollectorKind, RecordOptions, Session, Settings};

/// Stands for the pid of the fuzzer's own child.
const CHILD: u32 = 1;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = || input.split(|&byte| byte == b'\n');
    lines().for_each(|line| drop(serde_json::from_slice::<Result<Reply, String>>(line)));
    let requests: Result<Vec<Request>, _> = lines().map(serde_json::from_slice).collect();
    if let Ok(requests) = requests {
        drive(requests);
    }
});

fn drive(requests: Vec<Request>) {
    let folder = tempfile::tempdir().unwrap();
    let (name, output) = (format!("fuzz-{}", std::process::id()), folder.path().join("out"));
    let settings = Settings {
        history: None,
        push: None,
        labels: Vec::new(),
        segment_length: None,
        name: Some(name.clone()),
        options: RecordOptions::default(),
        collector: Some(CollectorKind::Perf),
        output: Some(output.clone()),
        title: "fuzz".into(),
        paused: false,
        duration: None,
        max_size: 1 << 30,
        counters: Vec::new(),
        counter_interval: Duration::from_secs(1),
        log_events: Vec::new(),
        symbol_paths: Vec::new(),
        allowed_users: Vec::new(),
        background: true,
    };
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let (listens, listening) = mpsc::channel();
    let session = thread::spawn(move || {
        let (session, signals) = Session::new(settings).unwrap();
        listens.send(()).unwrap();
        session.run(&signals, drop)
    });
    listening.recv().unwrap();
    let peer = Peer::find(Some(&name)).unwrap();
    let confined = requests.into_iter().take(8).map(|request| confine(request, child.id()));
    for request in confined.chain([Request::Stop { terminate: false }]) {
        match peer.send(&request) {
            Ok(Reply::Stopped(_)) => break,
            Err(error) => assert!(!error.to_string().contains("without an answer"), "{error}"),
            Ok(_) => {}
        }
    }
    session.join().unwrap();
    child.wait().unwrap();
    let mut reader = Reader::new(std::fs::File::open(output).unwrap()).unwrap();
    reader.by_ref().for_each(drop);
    assert_eq!(reader.ending(), Some(Ending::Clean));
}

/// Keeps a request from reaching any process but our child, and from waiting.
fn confine(mut request: Request, child: u32) -> Request {
    match &mut request {
        Request::Attach { targets, .. } => {
            targets.retain(|it| matches!(it, Target::Process(CHILD)));
            targets.fill(Target::Process(child));
        }
        Request::Switch { scope: Scope::Process(id) | Scope::Thread(id), .. } if *id == CHILD => {
            *id = child
        }
        Request::StopWhenIdle { patience } => *patience = Some(Duration::ZERO),
        Request::To { request, .. } => **request = confine((**request).clone(), child),
        _ => {}
    }
    request
}
