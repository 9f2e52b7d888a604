//! The browser interface in Chromium. The scenarios are in `perftap-view/tests`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use perftap_format::history::SegmentName;
use perftap_format::*;

use crate::machine::in_namespace;
use crate::support::{Run, TestEnv, has, has_tool};

const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../perftap-api/include");

/// `None` if a tool is missing.
fn scenario(name: &str) -> Option<PathBuf> {
    let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("../perftap-view");
    let has_driver = has_tool("node") && web.join("node_modules/playwright-core").is_dir();
    let has_tools = has(has_driver, "node, and what .ci/check-web installs")
        && has(has_tool("chromium") || std::env::var_os("CHROMIUM").is_some(), "chromium");
    has_tools.then(|| web.join("tests").join(name))
}

fn run_scenario(env: &TestEnv, name: &str) {
    if let Some(path) = scenario(name) {
        env.command("node").arg(path).ok();
    }
}

fn record_browse(env: &TestEnv, options: &str) {
    env.build(&format!("browse.cpp -g {INCLUDE} -o browse"));
    // Beside another test, the slow request's cause would be the wait for a core.
    let _machine = env.take_machine();
    env.perftap(&format!("record -o out {options} -- ./browse")).ok();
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

on_collectors! { perf;
    fn tells_namesakes_apart_and_leaves_no_state_behind(env) {
        let Some(path) = scenario("links.js") else { return };
        for file in ["browse.cpp", "truth.h"] {
            fs::copy(TestEnv::workload(file), env.path(file)).unwrap();
        }
        env.command("node").arg(path).args(["-U_GNU_SOURCE", "-O2", "-g", "-gdwarf-4", "-pthread", INCLUDE]).ok();
    }
}

on_collectors! { perf;
    fn random_clicks_in_samples_lead_to_the_same_costs(env) {
        record_browse(env, "");
        run_scenario(env, "random.js");
    }
}

on_collectors! { ebpf;
    fn locks_spans_and_random_clicks_lead_on_in_a_concurrency_recording(env) {
        record_browse(env, "--mode concurrency");
        ["waits.js", "random.js"].into_iter().for_each(|it| run_scenario(env, it));
    }
}

on_collectors! { perf;
    fn the_slowest_call_and_random_clicks_lead_on_in_a_trace(env) {
        record_browse(env, "--mode trace");
        env.perftap("record -o one-function --mode trace --include serve* -- ./browse").ok();
        ["calls.js", "random.js"].into_iter().for_each(|it| run_scenario(env, it));
    }
}

on_collectors! { perf;
    fn a_leak_and_random_clicks_lead_on_in_a_heap(env) {
        record_browse(env, "--mode memory --interval 1");
        ["leak.js", "random.js"].into_iter().for_each(|it| run_scenario(env, it));
    }
}

on_collectors! { perf;
    fn exceptions_lead_to_their_lines_and_frames_have_their_language(env) {
        needs!(crate::dotnet::install_workload(env, "Traced.cs"), crate::dotnet::NEEDED);
        env.perftap(&format!("record -o out -- {} throw:100", crate::dotnet::APP)).ok();
        run_scenario(env, "exceptions.js");
    }
}

on_collectors! { perf;
    fn a_periodic_spike_is_selected_in_the_heat_map(env) {
        env.build("spikes.c -o spikes");
        let machine = env.take_machine();
        env.perftap("record -o out -- ./spikes sweep").ok();
        drop(machine);
        run_scenario(env, "spikes.js");
    }
}

on_collectors! { perf;
    fn a_command_reaches_only_its_own_session(env) {
        env.build("puppet.c -o puppet");
        run_scenario(env, "sessions.js");
    }
}

on_collectors! { perf;
    fn a_save_loses_nothing_and_writes_only_what_can_record(env) {
        env.build("puppet.c -o puppet");
        run_scenario(env, "settings.js");
    }
}

on_collectors! { perf;
    fn an_export_of_a_part_says_so_in_chromium_and_in_firefox(env) {
        record_browse(env, "");
        run_scenario(env, "exported_part.js");
        needs!(tool "firefox-esr");
        for path in ["exported_part.js", "export.js"].into_iter().filter_map(scenario) {
            env.command("node").arg(path).env("FIREFOX", "firefox-esr").env("HOME", env.path("")).ok();
        }
    }
}

on_collectors! { ebpf;
    fn records_the_whole_machine(env) {
        let Some(path) = scenario("machine.js") else { return };
        env.build("puppet.c -o puppet");
        in_namespace(env, &format!("node '{}'", path.display()));
    }
}

on_collectors! { perf;
    fn finds_one_minute_of_a_service_in_a_day(env) {
        write_day(&env.path("day"));
        run_scenario(env, "history.js");
    }
}

/// A history from midnight, in hourly segments. The container `shop` takes a tenth of a core throughout.
fn write_day(folder: &Path) {
    const SECOND: Nanos = 1_000_000_000;
    const HOUR: Nanos = 3600 * SECOND;
    /// 2027-01-01T00:00:00Z.
    const MIDNIGHT: u64 = 1_798_761_600 * SECOND;
    fs::create_dir(folder).unwrap();
    let origin = Origin { unix_time: MIDNIGHT, monotonic_time: 1, ..Origin::default() };
    let mut segment = SegmentBuilder::new(origin.clone());
    for hour in 0..24 {
        let (start, weight) = (hour * HOUR, SECOND / 10);
        segment.wall_clock(WallClock { time: start, unix_time: MIDNIGHT + start });
        let [mode, collector, event] = ["sample", "ebpf", "timer"].map(String::from);
        segment.setup(Setup {
            mode,
            collector,
            event,
            label: None,
            weight: Weight::CpuTime,
            interval: weight,
            kernel: true,
        });
        let minute = start + 1200 * SECOND..start + (1200 + 60 * u64::from(hour == 3)) * SECOND;
        for (pid, label, function, times) in [
            (10, ("container", "shop"), "serve", (start..start + HOUR).step_by(SECOND as usize)),
            (20, ("unit", "batch.service"), "compress", minute.step_by(weight as usize)),
        ] {
            let process =
                segment.process(Process { pid, parent_pid: 1, name: function.into(), start: 0 });
            segment.labels(Labels {
                process: Some(process),
                pairs: vec![(label.0.into(), label.1.into())],
            });
            let thread =
                segment.thread(Thread { process, tid: pid, name: function.into(), start: 0 });
            let module = segment.module(Module {
                path: format!("/srv/{function}"),
                build_id: vec![1; 20],
                kind: ModuleKind::Elf,
                modified: 0,
            });
            let (frame, _) = segment.frame(Frame { module, address: 16, found: Found::ByTable });
            let function = segment.function(Function {
                module,
                name: Some(function.into()),
                extent: None,
                source: None,
            });
            segment.name(FrameName { frame, calls: vec![Call { function, at: None }] });
            let stack = segment.stack(StackId::WHOLE, frame);
            times.for_each(|time| segment.sample(Sample { time, thread, stack, weight, cpu: 0 }));
        }
        segment.add(End { time: start + HOUR, cut_short: None });
        segment.end_chunk();
        let name = SegmentName::new(hour, MIDNIGHT + start, HOUR).to_string();
        let mut file = Encoder::new(File::create(folder.join(name)).unwrap()).unwrap();
        segment.take_chunks().into_iter().for_each(|it| file.write(it));
        file.finish().unwrap();
        segment.begin_next(origin.clone(), start + HOUR, Vec::new());
    }
}
