//! `--trigger`, with a window of seconds in place of a minute.

use std::fs;

use super::in_namespace;
use crate::support::{MS, Profile, Run, TestEnv, assert_near, wait_until};

fn trigger_files(env: &TestEnv) -> Vec<String> {
    let names = fs::read_dir(env.path("history"))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    names.filter(|it| it.starts_with("trigger-")).collect()
}

/// The only firing's file, and the text of its mark.
fn only_firing(env: &TestEnv) -> (Profile, String) {
    let [name] = &trigger_files(env)[..] else { panic!("{:?}", trigger_files(env)) };
    fs::copy(env.path("history").join(name), env.path("out")).unwrap();
    let marks = Vec::from_iter(env.rows("marks").iter().map(|it| it.to_string()));
    (env.profile("out"), marks.into_iter().find(|it| it.contains("trigger ")).unwrap())
}

on_collectors! {
    fn high_cpu_keeps_its_surroundings_beyond_the_retention_and_fires_once(env) {
        env.build("requests.c -o requests");
        let mut program = env.start("./requests");
        let options = "--keep 1s --segment-length 300ms -F 997 -o history --trigger cpu>10% --trigger-window 2s";
        env.perftap(&format!("start {options} -p {}", program.pid)).ok();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        assert_eq!(trigger_files(env), [""; 0]);
        program.ask("1 200");
        wait_until("the burst has left the history", || {
            trigger_files(env).len() == 1 && env.json("report history --format json")["total"] == 0
        });
        program.ask("200 0");
        env.perftap("stop").ok();
        let (profile, mark) = only_firing(env);
        assert!(mark.contains("trigger cpu>10%: "), "{mark}");
        profile.assert_time_near(profile.under("sort"), 205 * MS, 15);
        assert_near(profile.summary["duration_ns"].as_u64().unwrap(), 2000 * MS, 15, &profile);
    }
}

on_collectors! { ebpf;
    fn a_long_span_of_any_process_fires(env) {
        let include = concat!(env!("CARGO_MANIFEST_DIR"), "/../perftap-api/include");
        env.build(&format!("slow_span.c -I{include} -o slow_span"));
        in_namespace(env, "
            perftap start -a --keep 1h -F 997 -o history --trigger 'span>200ms' --trigger-window 4s
            slow_span; within 'ls history/trigger-* >/dev/null 2>&1'; perftap stop
        ");
        let (profile, mark) = only_firing(env);
        assert!(mark.contains("trigger span>200ms: slow took"), "{mark}");
        profile.assert_time_near(profile.under("slow"), 300 * MS, 15);
    }
}

on_collectors! { perf;
    fn pressure_fires_when_tasks_wait_for_a_cpu(env) {
        needs!(perftap_proc::stalled_time("cpu").is_some(), "pressure stall information");
        env.build("split.c -o split");
        let busy: Vec<_> = (0..3).map(|_| env.command("taskset -c 0 ./split 60000").start()).collect();
        let options = "--keep 1h -F 997 -o history --trigger pressure>0.5% --trigger-window 3s";
        env.perftap(&format!("start {options} -p {}", busy[0].pid)).ok();
        wait_until("it has fired", || !trigger_files(env).is_empty());
        env.perftap("stop").ok();
        let mark = only_firing(env).1;
        assert!(mark.contains("trigger pressure>0.5%: ") && mark.contains("% on "), "{mark}");
    }
}
