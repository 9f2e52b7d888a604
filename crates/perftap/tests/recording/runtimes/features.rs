//! What is particular to each runtime. `.ci/all-runtimes` runs these on each version.

use super::programs::{Language, Runtime, record_to_end};
use crate::support::{Finished, Profile, Run, TestEnv};

fn record(
    env: &TestEnv,
    language: Language,
    options: &str,
    feature: &str,
) -> Option<(Profile, Finished)> {
    let line = Runtime::new(env, language)?.line(options, "features");
    Some(record_to_end(env, &format!("{line} {feature}"), ""))
}

/// The stacks that have frames which end like these, in this order, hold the time that was measured.
#[track_caller]
fn assert_order(profile: &Profile, names: &[&str], truth: u64) {
    let has_all = |frames: &[String]| {
        let mut frames = frames.iter();
        names.iter().all(|name| frames.any(|it| it.ends_with(name)))
    };
    profile.assert_time_near(profile.weight(has_all), truth, 13);
}

mod python {
    use super::*;

    on_collectors! { ebpf, ptrace;
        fn generators_coroutines_callbacks_and_forks_have_their_callers(env) {
            let Some((profile, truth)) = record(env, Language::Python, "", "calls") else { return };
            profile.assert_time("calls;delegate;produce;burn", truth.figure("produce"));
            assert_order(&profile, &["calls", "_run_once", "handle", "fetch", "burn"], truth.figure("fetch"));
            assert_order(&profile, &["calls", "測る", "burn"], truth.figure("method"));
            profile.assert_time(&format!("<module>;calls;{}burn", "descend;".repeat(301)), truth.figure("descend"));
            assert_order(&profile, &["sort_in_c", "qsort_r", "compare", "burn"], truth.figure("compare"));
            profile.assert_time("<module>;calls;worker;burn", truth.figure("worker"));
            profile.assert_complete_stacks();
        }
    }

    on_collectors! { ebpf;
        fn a_function_that_is_freed_at_once_lends_its_name_to_no_other(env) {
            let Some((profile, _)) = record(env, Language::Python, "", "churn") else { return };
            let under = |caller: &str, callee: &str| {
                profile.weight(|frames| frames.windows(2).any(|it| it[0] == caller && it[1].starts_with(callee)))
            };
            assert_eq!(under("even", "made_odd") + under("odd", "made_even"), 0, "{profile}");
            assert!(under("even", "") > profile.total() / 4, "{profile}");
        }
    }

    on_collectors! { ebpf;
        fn source_that_is_compiled_again_has_its_new_file(env) {
            let Some((profile, truth)) = record(env, Language::Python, "", "recompile") else { return };
            let rows = env.rows("functions");
            for job in (0..6).map(|it| format!("job_{it}")) {
                let row = rows.iter().find(|it| it["file"] == format!("{job}.py"));
                let time = row.and_then(|it| it["total"].as_u64()).unwrap_or_else(|| panic!("{rows:?}"));
                profile.assert_time_near(time, truth.figure(&job), 25);
            }
        }
    }

    on_collectors! { ebpf, ptrace;
        fn a_subinterpreter_has_its_frames_under_its_caller(env) {
            let Some((profile, truth)) = record(env, Language::Python, "", "subinterpreter") else { return };
            assert_order(&profile, &["subinterpreter", "<module>", "in_subinterpreter"], truth.figure("inner"));
        }
    }

    on_collectors! { plain_user;
        fn a_plain_user_gets_the_rate_that_it_asks_for(env) {
            let Some(python) = Runtime::new(env, Language::Python) else { return };
            for (option, rate) in [("", "at 241 Hz"), ("-F 499", "at 499 Hz")] {
                let mut record = env.perftap(&format!("record -o out {option} -- {}", python.line("", "split")));
                record.env_remove("PERFTAP_COLLECTOR").ok();
                assert!(env.profile("out").notices().contains(rate));
            }
        }
    }

    on_collectors! { ebpf;
        fn an_interpreter_of_another_name_is_found(env) {
            let Some(mut python) = Runtime::new(env, Language::Python) else { return };
            std::fs::copy("/usr/bin/python3", env.path("service")).unwrap();
            python.executable = "./service".into();
            let (profile, truth) = record_to_end(env, &(python.line("", "features") + " calls"), "");
            assert_order(&profile, &["calls", "delegate", "produce", "burn"], truth.figure("produce"));
        }
    }
}

mod java {
    use super::*;

    on_collectors! { ebpf;
        fn inlined_methods_have_frames(env) {
            let options = "-Xbatch -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Features::outer";
            let Some((profile, truth)) = record(env, Language::Java, options, "inlining") else { return };
            profile.assert_time("Features.outer;Features.middle;Features.small", truth.figure("outer"));
            let flat = env.profile("out --no-inline");
            assert!(flat.under("Features.small") < truth.figure("outer") / 2, "{flat}");
        }
    }

    on_collectors! { ebpf;
        fn code_that_is_recompiled_and_calls_through_stubs_has_its_callers(env) {
            let Some((profile, truth)) = record(env, Language::Java, "", "recompiling") else { return };
            let path = ["Features.main", "Features.repeat", "Features.measure"];
            assert_order(&profile, &path, truth.figure("measure"));
            profile.assert_complete_stacks();
        }
    }
}

mod node {
    use super::*;

    on_collectors! { ebpf;
        fn every_tier_has_frames_and_lines(env) {
            for (tier, is_inlined) in [("--max-lazy --jitless", false), ("--always-sparkplug --no-opt --no-maglev", false), ("--no-maglev", true)] {
                let Some((profile, truth)) = record(env, Language::Node, tier, "inlining") else { return };
                profile.assert_time("repeat;outer;middle;small", truth.figure("outer"));
                profile.assert_complete_stacks();
                assert_eq!(env.rows("lines")[0]["line"], 13, "{tier}");
                let apart = env.profile("out --no-inline").under("middle;small");
                assert_eq!(apart < truth.figure("outer") / 2, is_inlined, "{tier}: {profile}");
            }
        }
    }

    on_collectors! { ebpf;
        fn maglevs_code_has_inlined_functions_or_the_head_says_that_it_has_none(env) {
            let Some((profile, truth)) = record(env, Language::Node, "--maglev --no-turbofan", "inlining") else { return };
            let inlined = if profile.notices().contains("Maglev") { "" } else { ";middle;small" };
            profile.assert_time(&format!("repeat;outer{inlined}"), truth.figure("outer"));
        }
    }

    on_collectors! { ebpf;
        fn a_worker_thread_has_frames(env) {
            let Some((profile, truth)) = record(env, Language::Node, "--no-maglev", "workers") else { return };
            profile.assert_time("inWorker;repeat;outer;middle;small", truth.figure("worker"));
        }
    }

    on_collectors! { ebpf;
        fn workers_with_like_scripts_keep_their_own_names(env) {
            let Some((profile, truth)) = record(env, Language::Node, "--no-maglev", "twins") else { return };
            for name in ["aaa", "bbb"] {
                profile.assert_time(&format!("in_{name};repeat;outer"), truth.figure(name));
            }
        }
    }

    on_collectors! { ebpf;
        fn code_that_the_collector_moves_keeps_its_name(env) {
            let options = "--expose-gc --stress-compaction --no-turbo-inlining --no-maglev-inlining";
            let Some((profile, truth)) = record(env, Language::Node, options, "moving") else { return };
            profile.assert_time("moving;repeat;outer;middle;small", truth.figure("outer"));
            let is_misplaced = |frames: &[String]| frames.windows(2).any(|it| it[1] == "small" && it[0] != "middle");
            assert_eq!(profile.weight(is_misplaced), 0, "{profile}");
        }
    }
}

mod ruby {
    use super::*;

    on_collectors! { ebpf, ptrace;
        fn blocks_fibers_threads_and_forks_have_their_callers(env) {
            for options in ["", "--yjit"] {
                let Some((profile, truth)) = record(env, Language::Ruby, options, "") else { return };
                assert_order(&profile, &["<main>", "in_block", "block in in_block", "burn"], truth.figure("block"));
                for place in ["fiber", "thread", "child"] {
                    profile.assert_time(&format!("block in <main>;in_{place};burn"), truth.figure(place));
                }
                profile.assert_complete_stacks();
            }
        }
    }
}

mod php {
    use super::*;

    on_collectors! { ebpf, ptrace;
        fn methods_callbacks_generators_and_fibers_have_their_callers(env) {
            for options in ["", "-dopcache.enable_cli=1 -dopcache.jit=tracing -dopcache.jit_buffer_size=16M"] {
                let Some((profile, truth)) = record(env, Language::Php, options, "") else { return };
                profile.assert_time(r"{main};Shop\Cart::price;Shop\burn", truth.figure("method"));
                profile.assert_time(r"{main};usort;Shop\compare;Shop\burn", truth.figure("callback"));
                profile.assert_time(r"Shop\produce;Shop\burn", truth.figure("generator"));
                profile.assert_time(r"{main};Fiber::start;Shop\in_fiber;Shop\burn", truth.figure("fiber"));
                profile.assert_complete_stacks();
            }
        }
    }
}
