//! The browser interface in Chromium. The scenarios are in `perftap-view/tests`.

use std::path::Path;

use crate::support::{Run, TestEnv, has, has_tool};

fn run_scenario(env: &TestEnv, name: &str) {
    let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("../perftap-view");
    let has_driver = has_tool("node") && web.join("node_modules/playwright-core").is_dir();
    if has(has_driver, "node, and what .ci/check-web installs")
        && has(has_tool("chromium") || std::env::var_os("CHROMIUM").is_some(), "chromium")
    {
        env.command("node").arg(web.join("tests").join(name)).ok();
    }
}

on_collectors! { perf;
    fn attaches_pauses_marks_detaches_and_explores(env) {
        env.build("puppet.c -g -o puppet");
        run_scenario(env, "attach.js");
    }
}

on_collectors! { perf;
    fn saves_settings_launches_and_terminates(env) {
        env.build("puppet.c -o puppet");
        env.build("split.c -g -o split");
        run_scenario(env, "control.js");
    }
}

on_collectors! { perf;
    fn an_export_opens_from_disk_and_escapes_names(env) {
        run_scenario(env, "export.js");
    }
}

on_collectors! { ebpf;
    fn finds_a_contended_lock_and_its_waker(env) {
        env.build("held.c -o held");
        run_scenario(env, "lock.js");
    }
}

on_collectors! { perf;
    fn finds_a_call_in_the_flame_chart(env) {
        env.build("trace/ledger.c -o ledger");
        run_scenario(env, "chart.js");
    }
}

on_collectors! { perf;
    fn shows_the_heap_over_time_and_its_leak(env) {
        env.build("memory/server.c -o server");
        run_scenario(env, "heap.js");
    }
}

on_collectors! { perf;
    fn shows_the_types_and_collections_of_a_managed_heap(env) {
        needs!(crate::dotnet::install(env), crate::dotnet::NEEDED);
        env.record(&format!("--mode memory -- {} age:10", crate::dotnet::APP));
        run_scenario(env, "managed.js");
    }
}

on_collectors! { perf;
    fn tells_static_functions_of_one_name_apart(env) {
        env.build(&format!(
            "statics/main.c -o statics -g {}",
            TestEnv::workload("statics/other.c").display()
        ));
        env.record("-- ./statics");
        run_scenario(env, "statics.js");
    }
}
