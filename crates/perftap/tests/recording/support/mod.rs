//! What the tests share.

mod cgroup;
mod process;
mod profile;
mod steal;
mod target;
mod test_env;

use std::io::Write;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use process::{Finished, Run, Running};
pub use profile::{Profile, assert_near, assert_share};
pub use steal::{is_within, steal_time};
pub use target::{is_unpatched, status_bytes};
pub use test_env::{TestConfig, TestEnv};

pub const MS: u64 = 1_000_000;

/// For the time of a function that runs for under half a second. At the default rate, the sampling
/// error of a thread that shares its CPU is a third of what [`Profile::assert_time`] allows.
pub const HIGH_RATE: &str = "--rate 3989";

/// Defines a test for the eBPF and perf collectors, or for each [`TestConfig`] that is listed.
macro_rules! on_collectors {
    ($(#[$doc:meta])* fn $name:ident($env:ident) $body:block) => {
        on_collectors!(ebpf, perf; $(#[$doc])* fn $name($env) $body);
    };
    (all; $($test:tt)*) => {
        on_collectors!(ebpf, perf, plain_user; $($test)*);
    };
    ($($config:ident),+; $(#[$doc:meta])* fn $name:ident($env:ident) $body:block) => {
        $(#[$doc])*
        fn $name($env: &$crate::support::TestEnv) $body

        mod $name {$(
            #[test]
            fn $config() {
                let config = $crate::support::TestConfig::$config();
                if let Some(env) = $crate::support::TestEnv::new(config) {
                    super::$name(&env);
                }
            }
        )+}
    };
}

/// Skips the test, with a message, if the machine lacks something.
macro_rules! needs {
    (root) => {
        needs!($crate::support::is_root(), "root")
    };
    (tool $tool:expr) => {
        needs!($crate::support::has_tool($tool), $tool)
    };
    ($condition:expr, $what:expr) => {
        if !$crate::support::has($condition, $what) {
            return;
        }
    };
}

/// Says that a test is skipped unless `present`. In CI nothing may be missing.
pub fn has(present: bool, what: &str) -> bool {
    if !present {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must have {what}");
        say_skipped(what);
    }
    present
}

/// Writes directly to standard error, since the harness would hide a passing test's output.
pub fn say_skipped(what: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: it needs {what}\n").as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn has_tool(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .any(|folder| folder.join(name).is_file())
}

/// Polls until a condition holds, and panics after 30 seconds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
