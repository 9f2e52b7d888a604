//! A test's own folder, session name and user.

use std::cell::RefCell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use perftap_capture::denial;
use perftap_proc::counters::KernelStat;
use serde_json::Value;

use super::{Finished, MS, Profile, Run, Running, has, is_root, steal_time, wait_until};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Tests share it, except those whose answer holds only while the CPUs are free.
static MACHINE: RwLock<()> = RwLock::new(());

/// The mean number of idle CPUs during the next 200 ms.
fn idle_cpus() -> f64 {
    let ticks = || KernelStat::read().cpus.iter().map(|it| it.idle + it.iowait).sum::<u64>() as f64;
    let (start, before) = (Instant::now(), ticks());
    std::thread::sleep(Duration::from_millis(200));
    let seconds = (ticks() - before) / rustix::param::clock_ticks_per_second() as f64;
    seconds / start.elapsed().as_secs_f64()
}

/// A collector, and the user that runs it.
#[derive(Clone, Copy, PartialEq)]
pub struct TestConfig {
    pub collector: &'static str,
    pub is_plain_user: bool,
}

impl TestConfig {
    pub fn ebpf() -> Self {
        Self { collector: "ebpf", is_plain_user: false }
    }

    pub fn perf() -> Self {
        Self { collector: "perf", is_plain_user: !is_root() }
    }

    pub fn plain_user() -> Self {
        Self { collector: "perf", is_plain_user: true }
    }

    /// The default collector of an unprivileged user under a seccomp filter that denies perf
    /// events.
    pub fn ptrace() -> Self {
        Self { collector: "ptrace", is_plain_user: true }
    }
}

pub struct TestEnv {
    pub config: TestConfig,
    /// Unique among all tests, and short enough to name a program.
    pub name: String,
    folder: tempfile::TempDir,
    share: RefCell<Option<RwLockReadGuard<'static, ()>>>,
    /// When the test began, and the steal time then.
    start: (Instant, u64),
}

impl TestEnv {
    /// `None` if the machine does not allow recording with this configuration.
    pub fn new(config: TestConfig) -> Option<Self> {
        let paranoid = perftap_proc::sysctl::<i32>("kernel/perf_event_paranoid");
        let (is_allowed, need) = match config {
            _ if config == TestConfig::ptrace() => {
                (denial::yama_scope() == 0, "a ptrace_scope of 0")
            }
            _ if config.is_plain_user => (paranoid <= Some(2), "perf_event_paranoid of 2 or less"),
            _ => (is_root(), "root"),
        };
        if !has(is_allowed, need) {
            return None;
        }
        let folder = tempfile::Builder::new().prefix("pt").rand_bytes(8).tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let name = folder.path().file_name().unwrap().to_str().unwrap().to_owned();
        let share = RefCell::new(Some(MACHINE.read().unwrap_or_else(PoisonError::into_inner)));
        let env = Self { config, name, folder, share, start: (Instant::now(), steal_time()) };
        // Other users may be unable to reach the build's folder.
        if fs::hard_link(env!("CARGO_BIN_EXE_perftap"), env.path("perftap")).is_err() {
            env.command("cp").args([env!("CARGO_BIN_EXE_perftap"), "."]).ok();
        }
        if config == TestConfig::ptrace() {
            env.build("deny_events.c -o deny");
        }
        Some(env)
    }

    /// Waits for the other tests that are running, and keeps the next ones from starting.
    pub fn take_machine(&self) -> RwLockWriteGuard<'static, ()> {
        self.share.take();
        let guard = MACHINE.write().unwrap_or_else(PoisonError::into_inner);
        // The kernel still tears down the last test's processes and writes back its files.
        wait_until("two CPUs are idle", || idle_cpus() >= 1.75);
        guard
    }

    /// The steal time since the test began.
    pub fn steal_time(&self) -> u64 {
        steal_time() - self.start.1
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command of space-separated words, run in the test's folder as the test's own user.
    pub fn command(&self, line: &str) -> Command {
        // A command may begin or end a recording, whose steal time is taken from these readings.
        steal_time();
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("PERFTAP_SESSION", &self.name).env("PERFTAP_COLLECTOR", self.config.collector);
        command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID").env_remove("SUDO_GID");
        command
    }

    /// The same, run by `nobody`.
    pub fn as_nobody(&self, line: &str) -> Command {
        self.command(&format!("{AS_NOBODY} {line}"))
    }

    /// The same, run as the configuration's user.
    pub fn as_user(&self, line: &str) -> Command {
        if self.config.is_plain_user && is_root() {
            self.as_nobody(line)
        } else {
            self.command(line)
        }
    }

    pub fn perftap(&self, arguments: &str) -> Command {
        if self.config != TestConfig::ptrace() {
            return self.as_user(&format!("./perftap {arguments}"));
        }
        let mut command = self.as_user(&format!("./deny ./perftap {arguments}"));
        command.env_remove("PERFTAP_COLLECTOR");
        command
    }

    /// Compiles a workload as it would be shipped. The line is `SOURCE -o NAME [FLAGS]`.
    pub fn build(&self, line: &str) {
        let (source, flags) = line.split_once(' ').unwrap();
        let compiler = if source.ends_with(".cpp") { "g++ -U_GNU_SOURCE" } else { "gcc" };
        let mut command = self.command(&format!(
            "{compiler} -O2 -fomit-frame-pointer -pthread -Wall -Wextra -Werror"
        ));
        command.arg(Self::workload(source)).args(flags.split_whitespace()).ok();
    }

    pub fn workload(source: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording/workloads").join(source)
    }

    /// Starts a workload as the configuration's user, and waits until it is ready.
    pub fn start(&self, line: &str) -> Running {
        self.as_user(line).start().ready()
    }

    /// Builds and starts `puppet.c`, a workload that runs commands from its input.
    pub fn puppet(&self) -> Running {
        self.build("puppet.c -o puppet");
        self.start("./puppet")
    }

    /// Runs `perftap record` to its end.
    pub fn record(&self, arguments: &str) -> (Profile, Finished) {
        let finished = self.perftap(&format!("record -o out {arguments}")).ok();
        (self.profile("out"), finished)
    }

    /// Starts `perftap record`, and waits until it has attached.
    pub fn begin_recording(&self, arguments: &str) -> Running {
        self.attached(self.perftap(&format!("record -o out {arguments}")).start())
    }

    /// Waits until a `record` answers, which it does once it has attached.
    pub fn attached(&self, mut recorder: Running) -> Running {
        wait_until("the recorder has attached", || {
            assert!(
                !recorder.has_exited(),
                "the recorder has exited: {}",
                recorder.finish().stderr
            );
            self.perftap("status").run().status == Some(0)
        });
        recorder
    }

    /// Runs `perftap stop`, and reads the file `out`.
    pub fn stop(&self) -> Profile {
        self.perftap("stop").ok();
        self.profile("out")
    }

    /// Counts a process's file descriptors, except the fixed number of extra timers that the eBPF
    /// collector opens when it detects short bursts.
    pub fn count_fds_except_timers(&self, pid: u32) -> usize {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
        let links = links.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        let is_timer = |it: &PathBuf| {
            ["anon_inode:[perf_event]", "anon_inode:bpf_link"].contains(&&*it.to_string_lossy())
        };
        let (events, others): (Vec<_>, Vec<_>) = links.partition(is_timer);
        let timers = 34 * perftap_proc::online_cpus().len() + 16;
        others.len()
            + events.len().saturating_sub(if self.config.collector == "ebpf" { timers } else { 0 })
    }

    /// Reads a recording. Filters may follow its name.
    pub fn profile(&self, file: &str) -> Profile {
        // It is read twice, and may be growing.
        let (name, filters) = file.split_once(' ').unwrap_or((file, ""));
        fs::write(self.path("as-it-was"), fs::read(self.path(name)).unwrap()).unwrap();
        let file = format!("as-it-was {filters}");
        let folded = self.perftap(&format!("export --format folded {file}")).ok().stdout;
        Profile::new(&folded, self.json(&format!("report --format json {file}")))
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.perftap(arguments).ok().stdout).unwrap()
    }

    /// The rows of a view of the file `out`.
    pub fn rows(&self, view: &str) -> Vec<Value> {
        self.json(&format!("report out --format json --view {view}"))["rows"]
            .as_array()
            .unwrap()
            .clone()
    }
}

impl Drop for TestEnv {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let stolen = self.steal_time() / MS;
            println!("steal time: {stolen} ms in {:.1?}", self.start.0.elapsed());
        }
        // A test that has failed may have left its session running.
        self.perftap("stop").run();
    }
}
