//! The eighth set of held-out services, written and model-labelled without running the method.
//!
//! Three wait for peers that are not their descendants, so an attach omits the peers.
//! `video_recorder` waits for the disk, and needs `/var/tmp` to be on one.

use super::services::build_rust;
use super::{assert_verdicts, build_c, build_go};
use crate::dotnet;
use crate::support::{Run, TestEnv};

held_out! {
    fn in_c(env) {
        build_c(env, "eighth.c");
        assert_verdicts(env, &[
            ("./planted video_recorder", "io", Some("store_segment")),
            ("./planted web_filter", "cpu", Some("is_blocked")),
            ("./planted name_server", "lock", Some("reload_zone")),
        ]);
    }
}

held_out! {
    fn in_cpp(env) {
        build_c(env, "eighth.cpp");
        assert_verdicts(env, &[
            ("./planted market_data", "cpu", Some("OrderBook::format_snapshot()")),
            ("./planted map_labels", "lock", Some("GlyphCache::get(unsigned int)")),
            ("./planted portfolio_risk", "uneven", Some("Portfolio::price_position(int)")),
        ]);
    }
}

held_out! {
    fn in_rust(env) {
        build_rust(env, "eighth");
        assert_verdicts(env, &[
            ("./eighth block_import", "serial", Some("eighth::apply_transactions")),
            ("./eighth api_quotas", "lock", Some("eighth::record_usage")),
            ("./eighth push_gateway", "sleep", Some("eighth::back_off")),
        ]);
    }
}

held_out! {
    fn in_go(env) {
        needs!(tool "go");
        build_go(env, "go", "eighth.go", "");
        assert_verdicts(env, &[
            ("./planted order_history", "io", Some("main.queryLineItems")),
            ("./planted service_registry", "lock", Some("main.(*registry).listInstances")),
            ("./planted trace_exporter", "cpu", Some("main.compressBatch")),
        ]);
    }
}

held_out! {
    fn in_java(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Eighth.java")).ok();
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Eighth::*";
        let line = |case| format!("java {flags} Eighth {case}");
        assert_verdicts(env, &[
            (&line("checkout"), "io", Some("Eighth.fetchTaxRate")),
            (&line("token_issuer"), "lock", Some("Eighth.signToken")),
            (&line("meter_readings"), "cpu", Some("Eighth.parseTimestamp")),
        ]);
    }
}

held_out! {
    fn in_csharp(env) {
        needs!(dotnet::install_workload(env, "planted/Eighth.cs"), dotnet::NEEDED);
        let line = |case| format!("env TMPDIR={} {} {case}", env.path("").display(), dotnet::APP);
        assert_verdicts(env, &[
            (&line("payment_events"), "cpu", Some("Eighth.IsDuplicate")),
            (&line("room_bookings"), "idle", None),
        ]);
    }
}

held_out! {
    fn in_python(env) {
        needs!(tool "/usr/bin/python3");
        std::fs::copy(TestEnv::workload("planted/eighth.py"), env.path("eighth.py")).unwrap();
        assert_verdicts(env, &[
            ("/usr/bin/python3 eighth.py product_search", "cpu", Some("suggest_spelling")),
            ("/usr/bin/python3 eighth.py coupon_service", "io", Some("log_request")),
            ("/usr/bin/python3 eighth.py outbox_relay", "sleep", Some("relay_outbox")),
        ]);
    }
}
