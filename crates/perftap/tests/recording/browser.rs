//! The browser interface in Chromium. The scenarios are in `perftap-view/tests`.

use std::path::Path;

use crate::support::{Lab, Run, has, has_tool};

fn run_scenario(lab: &Lab, name: &str) {
    let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("../perftap-view");
    let has_driver = has_tool("node") && web.join("node_modules/playwright-core").is_dir();
    if has(has_driver, "node, and what .ci/check-web installs")
        && has(has_tool("chromium") || std::env::var_os("CHROMIUM").is_some(), "chromium")
    {
        lab.command("node").arg(web.join("tests").join(name)).ok();
    }
}

on_tiers! { perf;
    fn attaches_pauses_marks_detaches_and_explores(lab) {
        lab.build("puppet.c -g -o puppet");
        run_scenario(lab, "attach.js");
    }
}

on_tiers! { perf;
    fn saves_settings_launches_and_terminates(lab) {
        lab.build("puppet.c -o puppet");
        lab.build("split.c -g -o split");
        run_scenario(lab, "control.js");
    }
}

on_tiers! { perf;
    fn an_export_opens_from_disk_and_keeps_names_text(lab) {
        run_scenario(lab, "export.js");
    }
}

on_tiers! { ebpf;
    fn finds_a_contended_lock_and_its_waker(lab) {
        lab.build("held.c -o held");
        run_scenario(lab, "lock.js");
    }
}

on_tiers! { perf;
    fn finds_a_call_in_the_flame_chart(lab) {
        lab.build("trace/ledger.c -o ledger");
        run_scenario(lab, "chart.js");
    }
}

on_tiers! { perf;
    fn shows_the_heap_over_time_and_its_leak(lab) {
        lab.build("memory/server.c -o server");
        run_scenario(lab, "heap.js");
    }
}

on_tiers! { perf;
    fn shows_the_types_and_collections_of_a_managed_heap(lab) {
        needs!(crate::dotnet::install(lab), crate::dotnet::NEEDED);
        lab.record(&format!("--mode memory -- {} age:10", crate::dotnet::APP));
        run_scenario(lab, "managed.js");
    }
}

on_tiers! { perf;
    fn tells_static_functions_of_one_name_apart(lab) {
        lab.build(&format!("statics/main.c -o statics -g {}", Lab::workload("statics/other.c").display()));
        lab.record("-- ./statics");
        run_scenario(lab, "statics.js");
    }
}
