//! Memory mode.

mod allocators;
mod known_allocations;
mod reports;
mod services;

use serde_json::Value;

use crate::support::{Finished, Profile, TestEnv};

const MEMORY: &str = "--mode memory";
const METRICS: [&str; 3] = ["bytes", "allocations", "live-bytes"];

/// Attaches to a workload that waits, and has it run its round.
fn attach_to_round(env: &TestEnv, program: &str, options: &str) -> Finished {
    let mut target = env.start(&format!("{program} wait"));
    let mut recorder = env.begin_recording(&format!("{MEMORY} {options} -p {}", target.pid));
    target.send_line("go");
    let truth = target.finish().succeeded();
    recorder.finish().succeeded();
    truth
}

/// Each figure that the workload printed: its name, its value in the file `out`, and its true
/// value.
fn measured_and_expected(env: &TestEnv, truth: &Finished) -> Vec<(String, u64, u64)> {
    let mut figures = Vec::new();
    for metric in METRICS {
        let profile = in_metric(env, metric);

        for (name, _) in truth.figures() {
            if let Some(function) = name.strip_suffix(metric).and_then(|it| it.strip_suffix('/')) {
                figures.push((name.to_owned(), profile.under(function), truth.figure(name)));
            }
        }
    }
    assert!(figures.len() >= 6, "{}", truth.stdout);
    figures
}

#[track_caller]
fn assert_allocations(env: &TestEnv, truth: &Finished, what: &str) {
    let mut figures = measured_and_expected(env, truth);
    figures.retain(|it| it.1 != it.2);
    let profile = env.profile("out");
    assert!(
        figures.is_empty() && profile.under("[truncated]") == 0,
        "{what}: {figures:?} in\n{profile}"
    );
}

fn in_metric(env: &TestEnv, metric: &str) -> Profile {
    env.profile(&format!("out --metric {metric}"))
}

/// The sum of a column over the rows of a function.
fn sum_of(rows: &[Value], function: &str, column: &str) -> u64 {
    let rows = rows.iter().filter(|row| row["function"] == function);
    rows.map(|row| row[column].as_u64().unwrap()).sum()
}
