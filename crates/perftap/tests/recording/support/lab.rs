//! A test's own folder, session name and account.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use perftap_collect::denial;
use serde_json::Value;

use super::{Finished, Profile, Run, Running, has, is_root, wait_until};

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// A collector, and the account that uses it.
#[derive(Clone, Copy, PartialEq)]
pub struct Tier {
    pub collector: &'static str,
    pub is_plain_user: bool,
}

impl Tier {
    pub fn ebpf() -> Self {
        Self { collector: "ebpf", is_plain_user: false }
    }

    pub fn perf() -> Self {
        Self { collector: "perf", is_plain_user: !is_root() }
    }

    pub fn plain_user() -> Self {
        Self { collector: "perf", is_plain_user: true }
    }

    /// What is left, with no option, to a plain user under a filter that denies perf events.
    pub fn ptrace() -> Self {
        Self { collector: "ptrace", is_plain_user: true }
    }
}

pub struct Lab {
    pub tier: Tier,
    /// Unique among all tests, and short enough to name a program.
    pub name: String,
    folder: tempfile::TempDir,
}

impl Lab {
    /// `None` if the machine does not let this tier record.
    pub fn new(tier: Tier) -> Option<Self> {
        let paranoid = perftap_collect::proc::setting::<i32>("kernel/perf_event_paranoid");
        let (is_allowed, need) = match tier {
            _ if tier == Tier::ptrace() => (denial::yama_scope() == 0, "a ptrace_scope of 0"),
            _ if tier.is_plain_user => (paranoid <= Some(2), "perf_event_paranoid of 2 or less"),
            _ => (is_root(), "root"),
        };
        if !has(is_allowed, need) {
            return None;
        }
        let folder = tempfile::Builder::new().prefix("pt").rand_bytes(8).tempdir().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        let name = folder.path().file_name().unwrap().to_str().unwrap().to_owned();
        let lab = Self { tier, name, folder };
        // Other accounts may be unable to reach the build's folder.
        if fs::hard_link(env!("CARGO_BIN_EXE_perftap"), lab.path("perftap")).is_err() {
            lab.command("cp").args([env!("CARGO_BIN_EXE_perftap"), "."]).ok();
        }
        if tier == Tier::ptrace() {
            lab.build("deny_events.c -o deny");
        }
        Some(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command of words apart by spaces, run in the lab by the test's own account.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("PERFTAP_SESSION", &self.name).env("PERFTAP_COLLECTOR", self.tier.collector);
        command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID").env_remove("SUDO_GID");
        command
    }

    /// The same, run by `nobody`.
    pub fn as_nobody(&self, line: &str) -> Command {
        self.command(&format!("{AS_NOBODY} {line}"))
    }

    /// The same, run by the tier's account.
    pub fn as_user(&self, line: &str) -> Command {
        if self.tier.is_plain_user && is_root() { self.as_nobody(line) } else { self.command(line) }
    }

    pub fn perftap(&self, arguments: &str) -> Command {
        if self.tier != Tier::ptrace() {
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

    /// Starts a workload as the tier's account, and waits until it is ready.
    pub fn start(&self, line: &str) -> Running {
        self.as_user(line).start().ready()
    }

    /// Builds and starts the puppet.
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

    /// The eBPF collector opens a fixed number of further timers when it meets short bursts.
    pub fn descriptors_but_timers(&self, pid: u32) -> usize {
        let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
        let links = links.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        let is_timer = |it: &PathBuf| {
            ["anon_inode:[perf_event]", "anon_inode:bpf_link"].contains(&&*it.to_string_lossy())
        };
        let (events, others): (Vec<_>, Vec<_>) = links.partition(is_timer);
        let timers = 34 * perftap_collect::proc::online_cpus().len() + 16;
        others.len()
            + events.len().saturating_sub(if self.tier.collector == "ebpf" { timers } else { 0 })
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

impl Drop for Lab {
    /// A test that has failed may have left its session running.
    fn drop(&mut self) {
        self.perftap("stop").run();
    }
}
