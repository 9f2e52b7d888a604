//! The sixth set of held-out services, written and model-labelled without running the method.
//!
//! The two that wait for I/O have peers that are not their descendants, so an attach omits them.

use super::services::build_rust;
use super::{assert_verdicts, build_c, build_go};
use crate::dotnet;
use crate::support::{Run, TestEnv};

held_out! {
    fn in_c(env) {
        build_c(env, "sixth.c");
        assert_verdicts(env, &[
            ("./planted calendar_feeds", "lock", Some("convert_to_local_times")),
            ("./planted parallel_dump", "uneven", Some("dump_table")),
            ("./planted table_vacuum", "sleep", Some("apply_cost_delay")),
        ]);
    }
}

held_out! {
    fn in_cpp(env) {
        build_c(env, "sixth.cpp");
        assert_verdicts(env, &[
            ("./planted fraud_scores", "io", Some("FeatureStore::fetch_row(long) const")),
            ("./planted erasure_coding", "cpu", Some("Stripe::encode_parity()")),
            ("./planted door_access", "idle", None),
        ]);
    }
}

held_out! {
    fn in_rust(env) {
        build_rust(env, "sixth");
        assert_verdicts(env, &[
            ("./sixth reconciliation", "cpu", Some("sixth::join_with_invoices")),
            ("./sixth proxy_scripts", "lock", Some("sixth::run_script")),
            ("./sixth block_import", "serial", Some("sixth::execute_transactions")),
        ]);
    }
}

held_out! {
    fn in_go(env) {
        needs!(tool "go");
        build_go(env, "go", "sixth.go", "");
        assert_verdicts(env, &[
            ("./planted hedged_requests", "lock", Some("main.updateTimeout")),
            ("./planted sealed_records", "io", Some("main.unwrapKey")),
            ("./planted controller", "sleep", Some("main.waitForCacheUpdate")),
        ]);
    }
}

held_out! {
    fn in_java(env) {
        needs!(tool "javac");
        env.command("javac -d .").arg(TestEnv::workload("planted/Sixth.java")).ok();
        let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Sixth::*";
        let line = |case| format!("java {flags} Sixth {case}");
        assert_verdicts(env, &[
            (&line("shared_deflater"), "lock", Some("Sixth.compressResponse")),
            (&line("book_export"), "uneven", Some("Sixth.layOutChapter")),
            (&line("chat_moderation"), "cpu", Some("Sixth.countBlockedWords")),
        ]);
    }
}

held_out! {
    fn in_csharp(env) {
        needs!(dotnet::install_workload(env, "planted/Sixth.cs"), dotnet::NEEDED);
        let line = |case| format!("env TMPDIR={} {} {case}", env.path("").display(), dotnet::APP);
        assert_verdicts(env, &[
            (&line("spreadsheet"), "lock", Some("Sixth.ApplyEdit")),
            (&line("parking_meters"), "idle", None),
        ]);
    }
}

held_out! {
    fn in_python(env) {
        needs!(tool "/usr/bin/python3");
        std::fs::copy(TestEnv::workload("planted/sixth.py"), env.path("sixth.py")).unwrap();
        assert_verdicts(env, &[
            ("/usr/bin/python3 sixth.py websockets", "cpu", Some("unmask_frame")),
            ("/usr/bin/python3 sixth.py deploy_hooks", "sleep", Some("wait_for_hook")),
            ("/usr/bin/python3 sixth.py photo_albums", "serial", Some("group_similar")),
        ]);
    }
}
