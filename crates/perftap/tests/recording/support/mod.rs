//! What the tests share.

mod cgroup;
mod lab;
mod process;
mod profile;
mod target;

use std::io::Write;
use std::time::{Duration, Instant};

pub use cgroup::Cgroup;
pub use lab::{Lab, Tier};
pub use process::{Finished, Run, Running};
pub use profile::{Profile, assert_near, assert_share};
pub use target::{is_unpatched, status_bytes};

pub const MS: u64 = 1_000_000;

/// Defines a test for each collector, or for the tiers that are listed.
macro_rules! on_tiers {
    ($(#[$doc:meta])* fn $name:ident($lab:ident) $body:block) => {
        on_tiers!(ebpf, perf; $(#[$doc])* fn $name($lab) $body);
    };
    (all; $($test:tt)*) => {
        on_tiers!(ebpf, perf, plain_user; $($test)*);
    };
    ($($tier:ident),+; $(#[$doc:meta])* fn $name:ident($lab:ident) $body:block) => {
        $(#[$doc])*
        fn $name($lab: &$crate::support::Lab) $body

        mod $name {$(
            #[test]
            fn $tier() {
                if let Some(lab) = $crate::support::Lab::new($crate::support::Tier::$tier()) {
                    super::$name(&lab);
                }
            }
        )+}
    };
}

/// Leaves the test, aloud, if the machine lacks something.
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

/// Writes past the harness, which would hide the output of a test that passes.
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

/// Waits for something that another process does in its own time.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
