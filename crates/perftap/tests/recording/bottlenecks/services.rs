//! Services in each language, each with idle helper threads.

use std::path::Path;

use super::{assert_verdicts, build_c, build_go, push_if_on_disk};
use crate::dotnet;
use crate::support::{Run, TestEnv};

on_collectors! { ebpf;
    fn in_c(env) {
        build_c(env, "planted.c");
        let mut cases = vec![
            ("./planted cpu", "cpu", Some("checksum")),
            ("./planted tail_call", "lock", Some("post")),
            ("./planted long_holder", "lock", Some("rebuild")),
            ("./planted semaphore", "lock", Some("debit")),
            ("./planted critical", "lock", Some("critical._omp_fn.0")),
            ("./planted pipeline", "cpu", Some("transform")),
            ("./planted uneven", "uneven", Some("refine")),
            ("./planted serial", "serial", Some("merge")),
            ("./planted crowd", "cores", Some("checksum")),
            ("./planted slow_database", "io", Some("query_database")),
            ("./planted sleepy_server", "sleep", Some("throttle")),
            ("./planted quiet_server", "idle", None),
            ("./planted idle", "idle", None),
            ("./planted watchdog", "idle", None),
            ("./planted requests", "cpu", Some("transform")),
        ];
        push_if_on_disk(env, &mut cases, ("./planted flushes", "io", Some("append_log")));
        assert_verdicts(env, &cases);
    }
}

on_collectors! { ebpf;
    fn in_cpp(env) {
        build_c(env, "planted.cpp");
        assert_verdicts(env, &[
            ("./planted mutex", "lock", Some("Ledger::post()")),
            ("./planted shared_mutex", "lock", Some("Index::reload()")),
            ("./planted starved_pool", "cpu", Some("parse()")),
        ]);
    }
}

/// Builds the Rust workloads, and copies one here.
pub(super) fn build_rust(env: &TestEnv, name: &str) {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("planted");
    let mut cargo = env.command(concat!(env!("CARGO"), " build --release --locked --target-dir"));
    cargo.arg(&target).current_dir(TestEnv::workload("planted/rust")).ok();
    std::fs::copy(target.join("release").join(name), env.path(name)).unwrap();
}

on_collectors! { ebpf;
    fn in_rust(env) {
        build_rust(env, "planted");
        assert_verdicts(env, &[
            ("./planted mutex", "lock", Some("planted::post")),
            ("./planted parking_lot", "lock", Some("planted::refill")),
            ("./planted channel", "cpu", Some("planted::compress")),
            ("./planted blocking_task", "sleep", Some("planted::read_config")),
            ("./planted idle_tasks", "idle", None),
        ]);
    }
}

on_collectors! { ebpf;
    fn in_go(env) {
        needs!(tool "go");
        build_go(env, "go", "planted.go", "");
        assert_verdicts(env, &[
            ("./planted mutex", "lock", Some("main.post")),
            ("./planted channel", "cpu", Some("main.resize")),
            ("./planted waiting", "idle", None),
        ]);
    }
}

on_collectors! { ebpf;
    fn in_java(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Planted.java")).ok();
        assert_verdicts(env, &[
            ("java Planted monitor", "lock", Some("Planted.post")),
            ("java Planted reentrant", "lock", Some("Planted.refill")),
            ("java Planted queue", "cpu", Some("Planted.render")),
            ("java Planted idle", "idle", None),
        ]);
    }
}

on_collectors! { ebpf;
    /// The peer has made the connection, so the wait looks like one for a client.
    fn a_request_over_an_accepted_connection_is_not_called_idle(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Third.java")).ok();
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Third::*";
        assert_verdicts(env, &[(&format!("java {flags} Third slow_directory"), "unknown", None)]);
        let summary = env.perftap("report out").ok().stdout;
        assert!(summary.contains("`Third.lookUpUser` writes to an accepted connection"), "{summary}");
    }
}

on_collectors! { ebpf;
    fn goroutines_that_their_creator_awaits_are_uneven(env) {
        needs!(tool "go");
        build_go(env, "go", "third.go", "");
        assert_verdicts(env, &[("./planted tenants", "uneven", Some("main.billTenant"))]);
    }
}

on_collectors! { ebpf;
    fn in_csharp(env) {
        needs!(dotnet::install_workload(env, "planted/Planted.cs"), dotnet::NEEDED);
        let line = |case| format!("env TMPDIR={} {} {case}", env.path("").display(), dotnet::APP);
        assert_verdicts(env, &[
            (&line("lock"), "lock", Some("Planted.Post")),
            (&line("semaphore"), "lock", Some("Planted.Debit")),
            (&line("cpu"), "cpu", Some("Planted.Render")),
        ]);
    }
}

on_collectors! { ebpf;
    fn in_python(env) {
        needs!(tool "/usr/bin/python3");
        std::fs::copy(TestEnv::workload("planted/planted.py"), env.path("planted.py")).unwrap();
        assert_verdicts(env, &[
            ("/usr/bin/python3 planted.py lock", "lock", Some("post")),
            ("/usr/bin/python3 planted.py asyncio", "sleep", Some("read_config")),
            ("/usr/bin/python3 planted.py cpu", "cpu", Some("render")),
            ("/usr/bin/python3 planted.py gil", "lock", Some("render")),
        ]);
    }
}
