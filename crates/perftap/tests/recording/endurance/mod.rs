//! Stress and soak tests, in every mode and with every collector.
//!
//! These run briefly. With `PERFTAP_ENDURANCE=full` they take their full length, and print their
//! figures.

/// Defines a test for each of these modes with each of its collectors.
macro_rules! in_modes {
    ($test:ident; $($mode:ident: $($config:ident)+),+) => {
        $(mod $mode {$(
            #[test]
            fn $config() {
                let config = $crate::support::TestConfig::$config();
                if let Some(env) = $crate::support::TestEnv::new(config) {
                    super::$test(&env, stringify!($mode));
                }
            }
        )+})+
    };
}

mod disk;
mod kills;
mod server;
mod stacks;
mod storms;

use std::io::Write;

use perftap_proc as proc;

use crate::support::{Running, TestEnv};

fn is_full() -> bool {
    std::env::var("PERFTAP_ENDURANCE").as_deref() == Ok("full")
}

/// In a full run, prints to standard error, bypassing the harness's capture.
fn print_figures(figures: String) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    if is_full() {
        std::io::stderr().write_all(format!("{test}: {figures}\n").as_bytes()).unwrap();
    }
}

/// Every allocation is recorded, and every call but those that would swamp a slow machine.
fn options(mode: &str) -> String {
    match mode {
        "memory" => "--mode memory --interval 1".into(),
        "trace" => {
            "--mode trace --exclude step --exclude mix --exclude atoi --exclude strtol".into()
        }
        _ => format!("--mode {mode}"),
    }
}

/// A service that checks its own results.
fn steady(env: &TestEnv) -> Running {
    env.build("trace/steady.c -o steady");
    env.start("./steady")
}

/// A recorder's resource usage.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    kibibytes: u64,
    descriptors: usize,
    threads: usize,
}

impl Footprint {
    fn of(env: &TestEnv, pid: u32) -> Self {
        let memory = proc::status_field(pid, "RssAnon").unwrap();
        Self {
            kibibytes: memory.trim_end_matches(" kB").parse().unwrap(),
            descriptors: env.count_fds_except_timers(pid),
            threads: proc::tasks(pid).len(),
        }
    }

    /// New stacks take some memory, and a few descriptors and threads come and go.
    fn is_as_flat_as(self, before: Self) -> bool {
        self.kibibytes <= before.kibibytes + (8 << 10)
            && self.descriptors <= before.descriptors + 3
            && self.threads <= before.threads + 1
    }
}
