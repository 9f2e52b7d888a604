//! Trace mode.

mod counts;
mod reports;
mod side_effects;
mod startup;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::TestEnv;

const TRACE: &str = "--mode trace";

/// The row of each function in the file `out`. Filters may follow.
fn statistics(env: &TestEnv, filters: &str) -> BTreeMap<String, Value> {
    let rows = env.rows(&format!("statistics {filters}"));
    rows.into_iter().map(|row| (row["function"].as_str().unwrap().to_owned(), row)).collect()
}

/// Each function has been called exactly so often; 0 for one that must not appear.
#[track_caller]
fn assert_calls(env: &TestEnv, filters: &str, expected: &[(&str, u64)]) {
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
