//! `report`, `diff`, `export` and `vsperfreport`, through the executable.

mod browser_queries;
mod code;
mod command_line;
mod concurrency;
mod diff;
mod fleet;
mod histories;
mod hostile_names;
mod import_folded;
mod import_perf;
mod import_pprof;
mod json_keys;
mod large_recordings;
mod made_up_hosts;
mod manual;
mod other_readers;
mod oversized_imports;
mod oversized_recordings;
#[path = "../../../perftap-report/tests/views/recording.rs"]
mod recording;
#[path = "../../../perftap-report/tests/views/simulation.rs"]
#[allow(dead_code, reason = "these tests need only one of the programs")]
mod simulation;
#[path = "../../../perftap-report/tests/views/small_blocks.rs"]
mod small_blocks;
mod vsperfreport;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

/// The views that need nothing but a recording.
const VIEWS: &str = "summary functions calltree inverted callers source lines ips modules \
                     processes threads marks counters events";

/// An empty folder to run commands in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder with one recording, `run.perftap`.
    fn with(recording: Vec<u8>) -> Self {
        let folder = Self::new();
        folder.write("run.perftap", recording);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// A command that runs in this folder, with space-separated arguments.
    fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        command.env_remove("COLUMNS").env_remove("NO_COLOR").env_remove("DEBUGINFOD_URLS");
        command
    }

    fn perftap(&self, arguments: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_perftap"), arguments)
    }

    /// The standard output of perftap, which must succeed.
    fn run(&self, arguments: &str) -> String {
        stdout(&mut self.perftap(arguments))
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json"))).unwrap()
    }

    /// The standard error of perftap, which must fail with status 1.
    fn fail(&self, arguments: &str) -> String {
        let output = self.perftap(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        stderr(&output)
    }
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A program on the `PATH`, or a file that `.ci/install-readers` installs. Without it a test skips,
/// except in CI.
fn tool(name: &str) -> Option<PathBuf> {
    let home =
        || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache/perftap-readers");
    let readers = std::env::var_os("PERFTAP_READERS").map_or_else(home, PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::iter::once(readers).chain(std::env::split_paths(&path));
    let found = folders.find_map(|folder| Some(folder.join(name)).filter(|it| it.is_file()));
    if found.is_none() {
        let message = format!("{name} is missing: see .ci/install-readers\n");
        assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "{message}");
        // Bypass the test harness, which captures the output of a passing test.
        std::io::Write::write_all(&mut std::io::stderr(), format!("SKIPPED: {message}").as_bytes())
            .unwrap();
    }
    found
}
