//! `diff` of real recordings.

use std::fs;

use crate::support::*;

/// Attaches to a service while it answers one line.
fn record_as(env: &TestEnv, name: &str, service: &mut Running, mode: &str, line: &str) {
    let mut recorder = env.begin_recording(&format!("-p {} --mode {mode}", service.pid));
    service.ask(line);
    env.perftap("stop").ok();
    recorder.finish().succeeded();
    fs::rename(env.path("out"), env.path(name)).unwrap();
}

fn verdict<'a>(json: &'a serde_json::Value, function: &str) -> &'a str {
    let row = json["rows"].as_array().unwrap().iter().find(|it| it["function"] == function);
    row.unwrap_or_else(|| panic!("no {function} in {json}"))["verdict"].as_str().unwrap()
}

on_collectors! { ebpf;
    fn idle_time_is_neither_load_nor_a_regression(env) {
        env.build("waiting_service.c -o service");
        // A wait for a CPU behind another test would be a true regression.
        needs!(env.command("chrt --fifo 1 true").run().status == Some(0), "real-time priority");
        let mut service = env.start("chrt --fifo 1 ./service");
        for (mode, metrics) in [
            ("concurrency", "blocked wall"),
            ("trace --exclude clock_gettime", "elapsed application"),
        ] {
            for (name, line) in [("base", "200 1 0"), ("quiet", "100 1 900"), ("slower", "100 4 0")]
            {
                record_as(env, name, &mut service, mode, line);
            }
            for metric in metrics.split(' ') {
                let diff =
                    |arguments: &str| format!("diff {arguments} --metric {metric} --inclusive");
                env.perftap(&diff("base quiet --fail-above 5")).ok();
                env.perftap(&diff("quiet base --fail-above 5")).ok();
                assert_eq!(
                    env.perftap(&diff("base slower --fail-above 5"))
                        .run()
                        .assert_stderr(&["sort grew"])
                        .status,
                    Some(3)
                );
                let [quiet, slower] = ["quiet", "slower"]
                    .map(|it| env.json(&diff(&format!("base {it} --format json"))));
                for (json, sort) in [(&quiet, "noise"), (&slower, "more")] {
                    assert!((json["scale"].as_f64().unwrap() - 0.5).abs() < 0.1, "{json}");
                    assert_eq!(
                        ["parse", "sort", "reply"].map(|it| verdict(json, it)),
                        ["noise", sort, "noise"],
                        "{json}"
                    );
                }
                if mode == "concurrency" {
                    assert_eq!(verdict(&quiet, "flusher"), "unknown", "{quiet}");
                }
            }
        }
    }
}

on_collectors! { perf;
    fn attaches_under_different_load_differ_only_in_what_changed(env) {
        env.build("requests.c -o requests");
        let mut service = env.start("./requests");
        for (mode, metrics) in [
            ("sample", "cpu samples"),
            ("concurrency", "cpu"),
            ("trace --exclude clock_gettime", "calls"),
            ("memory --interval 1", "bytes allocations live-bytes"),
        ] {
            for (name, requests) in [("base", "200 1"), ("busy", "500 1"), ("slower", "100 4")] {
                record_as(env, name, &mut service, mode, requests);
            }
            for metric in metrics.split(' ') {
                let diff = |arguments: &str| format!("diff base {arguments} --metric {metric}");
                env.perftap(&diff("busy --fail-above 5")).ok();
                assert_eq!(
                    env.perftap(&diff("busy --fail-above 5 --compare absolute")).run().status,
                    Some(3)
                );
                assert_eq!(
                    env.perftap(&diff("slower --fail-above 5"))
                        .run()
                        .assert_stderr(&["sort grew"])
                        .status,
                    Some(3)
                );
                let json = env.json(&diff("slower --format json --inclusive"));
                assert!((json["scale"].as_f64().unwrap() - 0.5).abs() < 0.1, "{json}");
                let changed =
                    json["rows"].as_array().unwrap().iter().filter(|it| it["verdict"] != "noise");
                let mut changed: Vec<_> =
                    changed.map(|it| it["function"].as_str().unwrap()).collect();
                changed.retain(|name| ["parse", "look_up", "sort", "reply"].contains(name));
                assert_eq!(changed, ["sort"], "{json}");
            }
        }
    }
}

on_collectors! { perf;
    fn a_launch_is_a_whole_run_if_it_is_recorded_until_it_exits(env) {
        env.build("split.c -o split");
        let compare = || env.json("diff out out --format json")["compare"].clone();
        env.record("-- sh -c ./split${IFS}50");
        assert_eq!(compare(), "absolute");
        env.record("-d 50ms -- ./split 1000");
        assert_eq!(compare(), "relative");
        env.build("puppet.c -o puppet");
        let mut recorder = env.begin_recording("-- ./puppet").ready();
        env.perftap("pause").ok();
        recorder.finish().succeeded();
        assert_eq!(compare(), "relative");
    }
}
