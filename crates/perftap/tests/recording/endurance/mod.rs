//! Long and rough use, in every mode and on every tier.
//!
//! These run briefly. With `PERFTAP_ENDURANCE=full` they take their full length, and print their figures.

/// Defines a test for each of these modes on each of its tiers.
macro_rules! in_modes {
    ($test:ident; $($mode:ident: $($tier:ident)+),+) => {
        $(mod $mode {$(
            #[test]
            fn $tier() {
                if let Some(lab) = $crate::support::Lab::new($crate::support::Tier::$tier()) {
                    super::$test(&lab, stringify!($mode));
                }
            }
        )+})+
    };
}

mod disk;
mod kills;
mod server;
mod storms;

use std::io::Write;

use perftap_collect::proc;

use crate::support::{Lab, Running};

fn is_full() -> bool {
    std::env::var("PERFTAP_ENDURANCE").as_deref() == Ok("full")
}

/// Prints past the harness, in a full run.
fn tell(figures: String) {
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
fn steady(lab: &Lab) -> Running {
    lab.build("trace/steady.c -o steady");
    lab.start("./steady")
}

/// What a recorder holds.
#[derive(Clone, Copy, Debug)]
struct Footprint {
    kibibytes: u64,
    descriptors: usize,
    threads: usize,
}

impl Footprint {
    fn of(lab: &Lab, pid: u32) -> Self {
        let memory = proc::status_field(pid, "RssAnon").unwrap();
        Self {
            kibibytes: memory.trim_end_matches(" kB").parse().unwrap(),
            descriptors: lab.descriptors_but_timers(pid),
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
