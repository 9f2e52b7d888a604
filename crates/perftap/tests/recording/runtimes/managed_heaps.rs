//! The heaps of Java and Go.

use std::fs;

use rustix::process::Signal;

use super::programs::{Language, Runtime};
use crate::support::*;

/// The bytes between samples, by default.
const INTERVAL: u64 = 512 << 10;
const FUNCTIONS: [&str; 3] = ["small", "large", "keep"];

/// Has an `allocations` workload do a round, and returns its first figures.
fn round<const COUNT: usize>(program: &mut Running) -> [u64; COUNT] {
    program.send_line("");
    [(); COUNT].map(|()| program.figure())
}

fn record_round<const COUNT: usize>(env: &TestEnv, program: &mut Running) -> [u64; COUNT] {
    let mut recorder =
        env.begin_recording(&format!("--mode memory --runtime-attach -p {}", program.pid));
    let truth = round(program);
    env.stop();
    recorder.finish().succeeded();
    truth
}

/// Each function has its share and, within five standard errors, its bytes. What is kept is alive, at its line.
#[track_caller]
fn assert_heap(env: &TestEnv, prefix: &str, source: &str, truth: &[u64]) {
    let (all, alive) = (env.profile("out"), env.profile("out --metric live-bytes"));
    let is_estimate =
        |seen: u64, truth: u64| seen.abs_diff(truth) <= 5 * (truth * INTERVAL).isqrt();
    for (function, &bytes) in FUNCTIONS.iter().zip(truth) {
        let seen = all.under(&format!("{prefix}.{function}"));
        assert!(is_estimate(seen, bytes), "{function}: {bytes} in\n{all}");
        assert_share((seen, all.total()), (bytes, truth[..3].iter().sum()), &all);
    }
    assert_eq!(
        all.under(&format!("{prefix}.main;{prefix}.bytesOf")) * 100 / all.total() / 99,
        1,
        "{all}"
    );
    all.assert_complete_stacks();
    assert!(all.notices().contains("objects are estimates"), "{all}");
    let kept = alive.under(&format!("{prefix}.keep"));
    assert!(is_estimate(kept, truth[2]) && alive.total() - kept <= 10 * INTERVAL, "{alive}");

    let text = fs::read_to_string(TestEnv::workload(source)).unwrap();
    let line = text.lines().position(|it| it.ends_with(" allocates")).unwrap() + 1;
    let site = &env.rows("growth")[0];
    assert_eq!(site["line"], line, "{site}");
}

mod java {
    use super::*;

    fn start(env: &TestEnv, options: &str) -> Option<Running> {
        let java = Runtime::new(env, Language::Java)?;
        Some(env.start(&java.line(&format!("-Xmx400m {options}"), "allocations")))
    }

    #[track_caller]
    fn assert_java_heap(env: &TestEnv, truth: [u64; 4]) {
        assert_heap(env, "Allocations", "runtimes/Allocations.java", &truth);
        let types = Vec::from_iter(env.rows("types").into_iter().map(|it| it["type"].clone()));
        assert_eq!(types[..3], ["Allocations$Order", "byte[]", "long[]"]);
    }

    fn has_agent_thread(pid: u32) -> bool {
        let mut names = perftap_proc::tasks(pid)
            .into_iter()
            .filter_map(|tid| perftap_proc::thread_name(pid, tid));
        names.any(|it| it == b"perftap heap")
    }

    on_collectors! { perf, plain_user;
        fn an_attach_has_types_stacks_and_collections(env) {
            for collector in ["Serial", "Parallel", "G1"] {
                let Some(mut program) = start(env, &format!("-XX:+Use{collector}GC")) else { return };
                let truth = record_round(env, &mut program);
                assert_java_heap(env, truth);
                let pauses = env.rows("collections");
                assert!(pauses.iter().any(|it| it["reason"] == "System.gc()"), "{pauses:?}");
                // G1 also pauses for its concurrent cycles, and the others may collect twice in one pause.
                assert!(pauses.len() as u64 + 1 >= truth[3] && (collector == "G1" || pauses.len() as u64 <= truth[3]), "{truth:?}: {pauses:?}");
                assert_eq!(program.finish().succeeded().stdout, "");
            }
        }
    }

    on_collectors! { perf;
        /// Without shared classes, the JVM listens long before its live phase.
        fn a_launch_has_them_too(env) {
            let Some(java) = Runtime::new(env, Language::Java) else { return };
            let line = format!("record --mode memory --runtime-attach -o out -- {}", java.line("-Xmx400m -Xshare:off", "allocations"));
            let mut recorder = env.perftap(&line).start().ready();
            let pid = env.json("status --json")["processes"][0]["pid"].as_u64().unwrap() as u32;
            wait_until("the agent runs", || has_agent_thread(pid));
            let truth = round(&mut recorder);
            recorder.finish().succeeded();
            assert_java_heap(env, truth);
        }
    }

    on_collectors! { perf;
        fn the_agent_stops_at_a_detach_and_with_a_killed_recorder(env) {
            let Some(mut program) = start(env, "") else { return };
            let mut recorder = env.begin_recording(&format!("--mode memory --runtime-attach -p {}", program.pid));
            wait_until("the agent runs", || has_agent_thread(program.pid));
            program.send_line("");
            recorder.signal(Signal::KILL);
            recorder.finish();
            assert!([(); 4].map(|()| program.figure())[0] > 0);
            wait_until("the agent has stopped", || !has_agent_thread(program.pid));
            // The JVM lets only one agent sample at a time.
            assert_java_heap(env, record_round(env, &mut program));
            wait_until("the agent has stopped", || !has_agent_thread(program.pid));
            program.finish().succeeded();
        }
    }
}

mod go {
    use super::*;
    use crate::bottlenecks::{build_go, go_toolchains};

    on_collectors! { perf, plain_user;
        fn an_attach_has_stacks_and_what_stays_alive(env) {
            needs!(tool "go");
            for (go, flags) in go_toolchains() {
                build_go(env, &go, "../allocations.go", flags);
                let mut program = env.start("./planted");
                assert_eq!(program.ask("rate"), 0);
                let truth: [u64; 3] = record_round(env, &mut program);
                assert_heap(env, "main", "allocations.go", &truth);
                let profile = env.profile("out");
                assert_eq!(profile.under("main.small;main.newOrder"), profile.under("main.small"), "{profile}");
                assert_eq!(profile.weight_matching("runtime.mallocgc"), 0, "{profile}");
                assert_eq!(program.ask("rate"), 0);
                program.finish().succeeded();
            }
        }
    }

    on_collectors! { perf;
        fn a_launch_has_them_too(env) {
            needs!(tool "go");
            build_go(env, "go", "../allocations.go", "");
            let mut recorder = env.perftap("record --mode memory -o out -- ./planted").start().ready();
            wait_until("it samples", || recorder.ask("rate") == INTERVAL);
            let truth: [u64; 3] = round(&mut recorder);
            env.stop();
            recorder.finish().succeeded();
            assert_heap(env, "main", "allocations.go", &truth);
        }
    }

    on_collectors! { perf;
        fn sampling_ends_with_a_killed_recorder(env) {
            needs!(tool "go");
            build_go(env, "go", "../allocations.go", "");
            let mut program = env.start("./planted");
            let recorder = env.begin_recording(&format!("--mode memory -p {}", program.pid));
            assert_eq!(program.ask("rate"), INTERVAL);
            recorder.signal(Signal::KILL);
            wait_until("sampling is off", || program.ask("rate") == 0);
            assert!(round::<3>(&mut program)[0] >= 64 * 30_000_000);
            program.finish().succeeded();
        }
    }
}
