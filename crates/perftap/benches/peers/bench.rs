//! Runs and measures commands, and prints the rows of the table.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const COLLECTORS: [&str; 2] = ["perf", "ebpf"];

/// A scratch folder, in which `./perftap` is the release build.
pub struct Bench(tempfile::TempDir);

/// A command that runs beside the measurement, and is killed with its children when dropped.
pub struct Background(Child);

pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
    Around(f64, f64),
}

impl Bench {
    pub fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_perftap"), bench.path("perftap")).unwrap();
        bench
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PERFTAP_SESSION", format!("benchmark-{}", std::process::id()));
        command.env("PERFTAP_CRATE", env!("CARGO_MANIFEST_DIR")).env_remove("DEBUGINFOD_URLS");
        command
    }

    /// The standard output of a shell script; `Err` with its standard error if it fails.
    pub fn attempt(&self, script: &str) -> Result<String, String> {
        let output = self.command(script).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn run(&self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|error| panic!("`{script}` failed:\n{error}"))
    }

    pub fn spawn(&self, script: &str) -> Background {
        let mut command = self.command(script);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Background(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    pub fn wait_for(&self, script: &str) {
        let start = Instant::now();
        while self.attempt(script).is_err() {
            assert!(start.elapsed() < Duration::from_secs(30), "`{script}` never succeeded");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Compiles one of the benchmark's workloads, or of the tests'.
    pub fn build(&self, name: &str) {
        let [own, shared] =
            ["benches/peers", "tests/recording"].map(|it| format!("{it}/workloads"));
        let is_own = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(&own)
            .join(name)
            .with_extension("c")
            .exists();
        let folder = if is_own { own } else { shared.clone() };
        self.run(&format!(r#"gcc -O2 -pthread -I"$PERFTAP_CRATE/{shared}" "$PERFTAP_CRATE/{folder}/{name}.c" -o {name}"#));
    }

    /// The seconds that a command takes, at best of three, and its peak memory in MB.
    pub fn cost(&self, command: &str) -> (f64, f64) {
        (0..3).map(|_| self.cost_of_one_run(command)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    }

    pub fn cost_of_one_run(&self, command: &str) -> (f64, f64) {
        let time =
            seconds(|| drop(self.run(&format!("env time -o peak -f %M {command} > /dev/null"))));
        let kibibytes: f64 = fs::read_to_string(self.path("peak")).unwrap().trim().parse().unwrap();
        (time, kibibytes * 1024.0 / 1e6)
    }

    pub fn size(&self, file: &str) -> f64 {
        fs::metadata(self.path(file)).unwrap().len() as f64
    }

    pub fn summary(&self, file: &str) -> Value {
        serde_json::from_str(&self.run(&format!("./perftap report {file} --format json"))).unwrap()
    }
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn wait(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            let group = rustix::process::Pid::from_raw(self.pid() as i32).unwrap();
            rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
            self.0.wait().unwrap();
        }
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The sum of the numbers that a workload has printed under a name.
pub fn figure(output: &str, name: &str) -> f64 {
    output.lines().filter_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok()).sum()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The median of each variant's results. The runs are interleaved, so that the machine's drift
/// affects all alike.
pub fn interleaved_medians<T>(
    variants: &[T],
    rounds: usize,
    measure: impl Fn(&T) -> f64,
) -> Vec<f64> {
    let rounds: Vec<Vec<f64>> =
        (0..rounds).map(|_| variants.iter().map(&measure).collect()).collect();
    let median = |index: usize| {
        let mut results: Vec<f64> = rounds.iter().map(|round| round[index]).collect();
        results.sort_by(f64::total_cmp);
        results[results.len() / 2]
    };
    (0..variants.len()).map(median).collect()
}

pub fn row(what: &str, value: f64, unit: &str, target: Target) {
    let (wanted, is_met) = match target {
        Target::None => (String::new(), true),
        Target::AtMost(most) => (format!("≤ {most}"), value <= most),
        Target::AtLeast(least) => (format!("≥ {least}"), value >= least),
        Target::Around(middle, margin) => {
            (format!("{middle} ± {margin}"), (value - middle).abs() <= margin)
        }
    };
    let decimals = [10.0, 100.0, 1000.0].iter().filter(|&&step| value.abs() < step).count();
    println!(
        "| {what} | {value:.decimals$}{unit} | {wanted} | {} |",
        if is_met { "" } else { "**missed**" }
    );
}
