//! Workloads that the tests drive over their standard streams.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// Whether the test can go on. If not it says so, and in CI it fails.
pub fn have(what: &str, present: bool) -> bool {
    if !present {
        assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "this test needs {what}");
        skip(what);
    }
    present
}

pub fn skip(what: &str) {
    // Unlike `eprintln!`, this is not captured.
    std::io::stderr().write_all(format!("SKIPPED: a test needs {what}\n").as_bytes()).unwrap();
}

pub fn have_root() -> bool {
    have("root", rustix::process::geteuid().is_root())
}

/// Runs a compiler in the directory of the workloads.
pub fn compile(command: &str, output: &Path) {
    let mut words = command.split(' ');
    let result = Command::new(words.next().unwrap())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/workloads"))
        .args([
            "-O1",
            "-pthread",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-I../../../../perftap-api/include",
        ])
        .args(words)
        .arg("-o")
        .arg(output)
        .output()
        .unwrap();
    assert!(result.status.success(), "{command}: {}", String::from_utf8_lossy(&result.stderr));
}

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A program that prints a line when it is ready, and then answers each line with a line.
pub struct Workload {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Workload {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn start(command: &mut Command) -> Self {
        let mut workload = Self::spawn(command);
        assert_eq!(workload.line(), "ready");
        workload
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn tell(&mut self, command: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.line()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
