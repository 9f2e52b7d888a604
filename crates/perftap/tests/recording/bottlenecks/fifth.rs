//! The fifth set of held-out services, written and model-labelled without running the method.
//!
//! The two that wait for I/O have a peer that is not their descendant, so an attach leaves it out.

use super::services::build_rust;
use super::{assert_verdicts, build_c, build_go};
use crate::dotnet;
use crate::support::{Run, TestEnv};

held_out! {
    fn in_c(env) {
        build_c(env, "fifth.c");
        assert_verdicts(env, &[
            ("./planted dhcp_leases", "lock", Some("allocate_address")),
            ("./planted modbus_gateway", "sleep", Some("wait_between_frames")),
            ("./planted volume_mirror", "io", Some("send_extent")),
        ]);
    }
}

held_out! {
    fn in_cpp(env) {
        build_c(env, "fifth.cpp");
        assert_verdicts(env, &[
            ("./planted map_labels", "lock", Some("GlyphCache::rasterize(unsigned int)")),
            ("./planted localization", "serial", Some("ParticleFilter::resample()")),
            ("./planted deduplication", "cpu", Some("Chunker::find_boundaries() const")),
        ]);
    }
}

held_out! {
    fn in_rust(env) {
        build_rust(env, "fifth");
        assert_verdicts(env, &[
            ("./fifth ray_tracing", "uneven", Some("fifth::trace_rows")),
            ("./fifth matchmaking", "lock", Some("fifth::find_opponent")),
            ("./fifth mqtt_broker", "cpu", Some("fifth::match_subscriptions")),
        ]);
    }
}

held_out! {
    fn in_go(env) {
        needs!(tool "go");
        build_go(env, "go", "fifth.go", "");
        assert_verdicts(env, &[
            ("./planted templates", "lock", Some("main.reloadTemplates")),
            ("./planted code_checks", "uneven", Some("main.findCopiedCode")),
            ("./planted feature_flags", "idle", None),
        ]);
    }
}

held_out! {
    fn in_java(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Fifth.java")).ok();
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Fifth::*";
        let line = |case| format!("java {flags} Fifth {case}");
        assert_verdicts(env, &[
            (&line("ad_budgets"), "lock", Some("Fifth.reserveBudget")),
            (&line("value_at_risk"), "serial", Some("Fifth.findPercentile")),
            (&line("sanctions"), "cpu", Some("Fifth.findClosestName")),
        ]);
    }
}

held_out! {
    fn in_csharp(env) {
        needs!(dotnet::install_workload(env, "planted/Fifth.cs"), dotnet::NEEDED);
        let line = |case| format!("env TMPDIR={} {} {case}", env.path("").display(), dotnet::APP);
        assert_verdicts(env, &[
            (&line("geofences"), "cpu", Some("Fifth.CountCrossings")),
            (&line("outbox"), "sleep", Some("Fifth.WaitForNextBatch")),
        ]);
    }
}

held_out! {
    fn in_python(env) {
        needs!(tool "/usr/bin/python3");
        std::fs::copy(TestEnv::workload("planted/fifth.py"), env.path("fifth.py")).unwrap();
        assert_verdicts(env, &[
            ("/usr/bin/python3 fifth.py mail_filter", "io", Some("scan_attachment")),
            ("/usr/bin/python3 fifth.py drop_folder", "sleep", Some("wait_until_unchanged")),
            ("/usr/bin/python3 fifth.py certificate_checks", "idle", None),
        ]);
    }
}
