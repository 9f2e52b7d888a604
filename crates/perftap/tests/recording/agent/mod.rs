//! What trace and memory mode must not do to a target.

mod limits;
mod non_dumpable;
mod patching;
mod stops;
mod unwinding;

use crate::support::TestEnv;

/// Both modes, each at its most demanding.
const MODES: [&str; 2] = ["--mode trace", "--mode memory --interval 1"];

/// How many calls or allocations the file `out` has beneath a function.
fn count_under(env: &TestEnv, mode: &str, function: &str) -> u64 {
    let metric = if mode.contains("trace") { "calls" } else { "allocations" };
    env.profile(&format!("out --metric {metric}")).under(function)
}
