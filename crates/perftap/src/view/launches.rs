//! How the programs that were launched from the page have ended, and what they wrote.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::process::Child;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use perftap_report::display::escape::printable;
use perftap_sys::threads::lock;
use rustix::process::Signal;
use serde_json::{Value, json};

/// How much of the end of a program's output is shown.
const MAX_OUTPUT_SIZE: u64 = 16 << 10;

/// Those that commonly end a program.
const SIGNALS: [(Signal, &str); 9] = [
    (Signal::HUP, "SIGHUP"),
    (Signal::INT, "SIGINT"),
    (Signal::ILL, "SIGILL"),
    (Signal::ABORT, "SIGABRT"),
    (Signal::BUS, "SIGBUS"),
    (Signal::FPE, "SIGFPE"),
    (Signal::KILL, "SIGKILL"),
    (Signal::SEGV, "SIGSEGV"),
    (Signal::TERM, "SIGTERM"),
];

#[derive(Default)]
pub struct LaunchedPrograms {
    by_recording: Mutex<HashMap<String, LaunchedProgram>>,
}

struct LaunchedProgram {
    log: File,
    /// As a shell would give it. The recorder exits with that of its program.
    status: Arc<OnceLock<i32>>,
}

impl LaunchedPrograms {
    /// Reaps a recorder in the background. `log` is that of the program, if it has launched one.
    pub fn add(&self, recording: &str, mut recorder: Child, log: Option<File>) {
        let status = Arc::new(OnceLock::new());
        let launch =
            log.map(|log| (recording.into(), LaunchedProgram { log, status: Arc::clone(&status) }));
        lock(&self.by_recording).extend(launch);
        thread::spawn(move || recorder.wait().ok()?.code().map(|it| status.set(it)));
    }

    /// Null unless the program of a recording has failed.
    pub fn failure(&self, recording: &str) -> Value {
        let launches = lock(&self.by_recording);
        let Some(LaunchedProgram { log, status }) = launches.get(recording) else {
            return Value::Null;
        };
        let Some(&status) = status.get().filter(|&&it| it != 0) else { return Value::Null };
        let signal = SIGNALS.iter().find(|it| 128 + it.0.as_raw() == status).map(|it| it.1);
        json!({ "status": status, "signal": signal, "output": end_of(log).unwrap_or_default() })
    }
}

/// The last lines of a file that is open for appending, and so may be sought.
pub fn end_of(mut log: &File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(MAX_OUTPUT_SIZE)))?;
    log.take(MAX_OUTPUT_SIZE).read_to_end(&mut bytes)?;
    Ok(Vec::from_iter(String::from_utf8_lossy(&bytes).trim().lines().map(printable)).join("\n"))
}
