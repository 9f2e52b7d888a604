//! The seventh set of held-out services, written and model-labelled without running the method.
//!
//! The two that wait for I/O have peers that are not their descendants, so an attach omits them.

use super::services::build_rust;
use super::{assert_verdicts, build_c, build_go};
use crate::dotnet;
use crate::support::{Run, TestEnv};

held_out! {
    fn in_c(env) {
        build_c(env, "seventh.c");
        assert_verdicts(env, &[
            ("./planted motion_planner", "lock", Some("check_clearance")),
            ("./planted firmware_upload", "io", Some("read_acknowledgement")),
            ("./planted flow_collector", "cpu", Some("append_flow")),
        ]);
    }
}

held_out! {
    fn in_cpp(env) {
        build_c(env, "seventh.cpp");
        assert_verdicts(env, &[
            ("./planted finite_elements", "serial", Some("Mesh::solve_system()")),
            ("./planted wafer_test", "sleep", Some("RelayMatrix::wait_until_settled() const")),
            ("./planted vector_index", "lock", Some("VectorIndex::insert(int)")),
        ]);
    }
}

held_out! {
    fn in_rust(env) {
        build_rust(env, "seventh");
        assert_verdicts(env, &[
            ("./seventh row_groups", "uneven", Some("seventh::encode_text_column")),
            ("./seventh crawl_frontier", "lock", Some("seventh::choose_host")),
            ("./seventh license_server", "idle", None),
        ]);
    }
}

held_out! {
    fn in_go(env) {
        needs!(tool "go");
        build_go(env, "go", "seventh.go", "");
        assert_verdicts(env, &[
            ("./planted click_stream", "cpu", Some("main.classifyUserAgent")),
            ("./planted git_pushes", "lock", Some("main.rewriteReferences")),
            ("./planted site_builds", "serial", Some("main.buildSearchIndex")),
        ]);
    }
}

held_out! {
    fn in_java(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Seventh.java")).ok();
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Seventh::*";
        let line = |case| format!("java {flags} Seventh {case}");
        assert_verdicts(env, &[
            (&line("publisher_confirms"), "io", Some("Seventh.awaitConfirm")),
            (&line("unique_visitors"), "lock", Some("Seventh.mergeSketch")),
            (&line("commit_wait"), "sleep", Some("Seventh.waitOutClockUncertainty")),
        ]);
    }
}

held_out! {
    fn in_csharp(env) {
        needs!(dotnet::install_workload(env, "planted/Seventh.cs"), dotnet::NEEDED);
        let line = |case| format!("env TMPDIR={} {} {case}", env.path("").display(), dotnet::APP);
        assert_verdicts(env, &[
            (&line("picking_waves"), "uneven", Some("Seventh.PlanRoute")),
            (&line("purchase_orders"), "cpu", Some("Seventh.JoinSegments")),
        ]);
    }
}

held_out! {
    fn in_python(env) {
        needs!(tool "/usr/bin/python3");
        std::fs::copy(TestEnv::workload("planted/seventh.py"), env.path("seventh.py")).unwrap();
        assert_verdicts(env, &[
            ("/usr/bin/python3 seventh.py host_settings", "cpu", Some("apply_overrides")),
            ("/usr/bin/python3 seventh.py asset_scans", "sleep", Some("add_jitter")),
            ("/usr/bin/python3 seventh.py disk_monitor", "idle", None),
        ]);
    }
}
