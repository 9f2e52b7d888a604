//! Cgroups of a test's own.

use std::fs;
use std::path::PathBuf;

use super::{TestEnv, wait_until};

/// Dropping it kills its processes, and removes it.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// One with a file such as `memory.max`, in any hierarchy; `None` if there is none, or we may
    /// not make it.
    pub fn with(env: &TestEnv, file: &str) -> Option<Self> {
        let controller = file.split('.').next().unwrap();
        ["", controller, "unified"].into_iter().find_map(|hierarchy| {
            let root = PathBuf::from("/sys/fs/cgroup").join(hierarchy);
            root.join("cgroup.procs").exists().then_some(())?;
            fs::create_dir(root.join(&env.name)).ok()?;
            Some(Self(root.join(&env.name))).filter(|it| it.0.join(file).exists())
        })
    }

    /// One with a memory limit.
    pub fn with_memory(env: &TestEnv, bytes: u64) -> Option<Self> {
        let limited = |file| Self::with(env, file).inspect(|it| it.write(file, &bytes.to_string()));
        limited("memory.max").or_else(|| limited("memory.limit_in_bytes"))
    }

    /// The start of a command line that runs the rest in it.
    pub fn prefix(&self, env: &TestEnv) -> &'static str {
        let script = format!("echo $$ > {}/cgroup.procs && exec \"$@\"\n", self.0.display());
        fs::write(env.path("in-cgroup"), script).unwrap();
        "sh in-cgroup"
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::write(self.0.join(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for pid in self
            .read("cgroup.procs")
            .lines()
            .flat_map(str::parse)
            .filter_map(rustix::process::Pid::from_raw)
        {
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).ok();
        }
        if self.0.join("freezer.state").exists() {
            self.write("freezer.state", "THAWED");
        }
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}
