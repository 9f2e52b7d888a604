//! Trace mode.

mod counters;
mod counts;
mod reports;
mod side_effects;
mod startup;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Finished, Run, TestEnv};

const TRACE: &str = "--mode trace";

/// Runs a script where it can find no session but its own.
pub fn run_isolated(env: &TestEnv, script: &str) -> Finished {
    for tool in ["VSPerfCmd", "VSPerfCLREnv", "VSInstr"] {
        std::os::unix::fs::symlink("perftap", env.path(tool)).ok();
    }
    let script = format!("trap './perftap stop 2>/dev/null || true' EXIT\n{script}");
    env.command("unshare --net sh -e -c").arg(script).env("XDG_DATA_HOME", env.path("data")).ok()
}

/// The row of each function in the file `out`. Filters may follow.
pub fn statistics(env: &TestEnv, filters: &str) -> BTreeMap<String, Value> {
    let rows = env.rows(&format!("statistics {filters}"));
    rows.into_iter().map(|row| (row["function"].as_str().unwrap().to_owned(), row)).collect()
}

/// Each function has been called exactly so often; 0 for one that must not appear.
#[track_caller]
pub fn assert_calls(env: &TestEnv, filters: &str, expected: &[(&str, u64)]) {
    let rows = statistics(env, filters);
    let calls = |name: &str| rows.get(name).map_or(0, |row| row["calls"].as_u64().unwrap());
    let found: Vec<(&str, u64)> = expected.iter().map(|&(name, _)| (name, calls(name))).collect();
    assert_eq!(found, expected, "{}", env.profile("out"));
}

/// What one round of `ledger.c` calls.
const ROUND: [(&str, u64); 7] = [
    ("round_of_calls", 1),
    ("worker", 3),
    ("branch", 3000),
    ("jumps_on", 3000),
    ("fibonacci", 1973),
    ("getppid", 3000),
    ("tiny", 0),
];
