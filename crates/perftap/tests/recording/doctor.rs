//! `perftap doctor` predicts what `record` does.

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// With no collector forced, since `doctor` reports on the default one.
fn perftap(env: &TestEnv, arguments: &str) -> Command {
    let mut command = env.perftap(arguments);
    command.env_remove("PERFTAP_COLLECTOR");
    command
}

on_collectors! { ebpf, plain_user, ptrace;
    fn record_agrees_with_each_verdict(env) {
        needs!(root);
        let found: Value =
            serde_json::from_str(&perftap(env, "doctor --json").ok().stdout).unwrap();
        assert_eq!(found["account"]["may_open_perf_events"], env.config != TestConfig::ptrace());
        assert_eq!(found["abilities"][0]["collector"], env.config.collector);
        let own = env.puppet();
        let foreign =
            env.command("setpriv --reuid 1 --regid 1 --clear-groups ./puppet").start().ready();
        let targets = [
            ("launch", "-- true".to_owned()),
            ("attach_own", format!("-d 1ms -p {}", own.pid)),
            ("attach_others", format!("-d 1ms -p {}", foreign.pid)),
        ];
        let mut tried = 0;
        for ability in found["abilities"].as_array().unwrap() {
            let event = ability["event"].as_str();
            if event.is_some_and(|it| {
                !["cpu", "page-faults", "instructions", "sched:sched_switch"].contains(&it)
            }) {
                continue;
            }
            let mode = ability["mode"].as_str().unwrap();
            let how = event.map_or(format!("--mode {mode}"), |event| format!("--event {event}"));
            for (way, target) in &targets {
                let finished = perftap(env, &format!("record -o /dev/null {how} {target}")).run();
                let verdict = &ability[way];
                assert_eq!(
                    verdict["works"],
                    finished.status == Some(0),
                    "{how} {target}: {verdict}\n{}",
                    finished.stderr
                );
                if let Some(reason) = verdict["why_not"].as_str().filter(|_| *way == "launch") {
                    finished.assert_stderr(&[reason]);
                }
                tried += 1;
            }
        }
        assert_eq!(tried, 21);
    }
}

on_collectors! { ptrace;
    fn the_table_names_each_problem_and_its_fix(env) {
        let table = env.perftap("doctor").ok().stdout;
        let row = |start: &str| {
            let mut rows =
                table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
            rows.find(|row| row.starts_with(start))
                .unwrap_or_else(|| panic!("no {start} in\n{table}"))
        };
        assert_eq!(row("sample cpu"), "sample cpu ptrace (1) yes yes no (2)");
        assert!(row("(1)").contains("PERFMON") && row("(2)").contains("CAP_SYS_PTRACE"), "{table}");
        assert!(row("concurrency").starts_with("concurrency - no"), "{table}");
        assert_eq!(
            (row("seccomp"), row("perf events")),
            ("seccomp a filter is in force".into(), "perf events denied".into())
        );
    }
}
