//! Processes that a test runs, and their output.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

pub struct Finished {
    pub status: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The sum of the numbers that a workload has printed under a name.
    #[track_caller]
    pub fn figure(&self, name: &str) -> u64 {
        let told: Vec<u64> =
            self.figures().filter(|(it, _)| *it == name).map(|(_, figure)| figure).collect();
        assert!(!told.is_empty(), "no {name} in {:?}", self.stdout);
        told.iter().sum()
    }

    pub fn figures(&self) -> impl Iterator<Item = (&str, u64)> {
        self.stdout.lines().filter_map(|line| {
            line.split_once(' ').and_then(|(name, it)| Some((name, it.parse().ok()?)))
        })
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn assert_stderr(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr);
        }
        self
    }
}

pub trait Run {
    /// Runs it to its end.
    fn run(&mut self) -> Finished;

    /// Starts it, with pipes for its streams.
    fn start(&mut self) -> Running;

    #[track_caller]
    fn ok(&mut self) -> Finished {
        self.run().succeeded()
    }

    /// It must fail cleanly, with these words in its message.
    #[track_caller]
    fn fails(&mut self, words: &[&str]) -> Finished {
        let finished = self.run().assert_stderr(words);
        assert!(
            matches!(finished.status, Some(1 | 2 | 126 | 127)),
            "{:?}: {}",
            finished.status,
            finished.stderr
        );
        finished
    }
}

impl Run for Command {
    fn run(&mut self) -> Finished {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {self:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (status, signal) = (output.status.code(), output.status.signal());
        Finished { status, signal, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    fn start(&mut self) -> Running {
        let mut child = self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Running { pid: child.id(), stdout: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

/// A process that is killed if the test leaves it running.
pub struct Running {
    pub pid: u32,
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Running {
    pub fn ready(mut self) -> Self {
        self.figure();
        self
    }

    /// Reads its next line, and returns the number in it.
    #[track_caller]
    pub fn figure(&mut self) -> u64 {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        let figure = line.trim().split_once(' ').and_then(|(_, figure)| figure.parse().ok());
        figure
            .unwrap_or_else(|| panic!("expected a figure, got {line:?}; {}", self.finish().stderr))
    }

    pub fn send_line(&mut self, line: &str) {
        // In one write, since a workload may end as soon as it has the first byte.
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends it a line, and returns the number in its reply.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> u64 {
        self.send_line(line);
        self.figure()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid as i32).unwrap(), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its input, and waits for its end.
    pub fn finish(&mut self) -> Finished {
        drop(self.child.stdin.take());
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.stdout.read_to_string(&mut stdout).unwrap();
        self.child.stderr.as_mut().unwrap().read_to_string(&mut stderr).unwrap();
        let status = self.child.wait().unwrap();
        Finished { status: status.code(), signal: status.signal(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
