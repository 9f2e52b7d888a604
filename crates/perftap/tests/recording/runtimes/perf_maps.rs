//! The perf maps of the JVM, Node and Python, which name their code where their structures are not read.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::Map;
use super::programs::{Language, Runtime, attach_to_split, work};
use crate::support::{HIGH_RATE, Run, TestEnv};

/// `perftap record`, with no reading of a runtime's structures.
fn record(env: &TestEnv, options: &str) -> Command {
    let mut command = env.perftap(&format!("record {options}"));
    command.env("PERFTAP_RUNTIME_FRAMES", "off");
    command
}

#[track_caller]
fn assert_tidy(env: &TestEnv, pid: u64) {
    for path in [format!("perf-{pid}.map"), format!(".java_pid{pid}"), format!(".attach_pid{pid}")]
    {
        assert!(!Path::new("/tmp").join(&path).exists(), "{path} is left");
    }
    let mut names = fs::read_dir(env.path(".")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.find(|name| name.to_string_lossy().ends_with(".log")), None);
}

on_collectors! {
    fn runtime_setup_gives_names_either_way_and_leaves_no_files(env) {
        for runtime in [Runtime::new(env, Language::Node), Runtime::newer(env, Language::Python), Runtime::new(env, Language::Java)] {
            let Some(runtime) = runtime else { continue };
            // Without its structures, the JVM's interpreted methods have no names.
            let line = runtime.line(if runtime.executable == "java" { "-Xcomp -XX:TieredStopAtLevel=1 -XX:-Inline" } else { "" }, "split");
            let options = format!("-o out {HIGH_RATE} --runtime-setup -- sh -c");
            for mut command in [record(env, &options), env.perftap(&format!("record {options}"))] {
                let truth = command.arg(format!("{line}; exit")).ok();
                let profile = env.profile("out --just-my-code");
                runtime.assert_split(&profile, &truth);
                assert!(!profile.notices().contains("no frames"), "{}", truth.stderr);
                assert_tidy(env, truth.figure("pid"));
            }
        }
    }
}

on_collectors! {
    perf;
    fn a_running_jvm_is_asked_for_names_only_with_consent_and_need(env) {
        let Some(java) = Runtime::new(env, Language::Java) else { return };
        let mut plain = env.start(&(java.line("", "split") + " wait"));
        let rows = env.json("ps --json");
        let row = rows.as_array().unwrap().iter().find(|row| row["pid"] == plain.pid).unwrap();
        assert_eq!(row["runtime"], "JVM");
        env.perftap(&format!("record --mode trace -p {}", plain.pid)).fails(&["managed code (JVM)"]);
        let (profile, truth) = attach_to_split(env, &mut plain, record(env, ""));
        for flag in ["--runtime-attach", "-XX:+PreserveFramePointer"] {
            assert!(profile.notices().contains(flag), "{profile}");
        }
        assert!(profile.under("[truncated]") > truth.figure("seventy") / 2, "{profile}");
        assert_tidy(env, plain.pid.into());

        for (command, is_asked) in [(record(env, "--runtime-attach"), true), (env.perftap("record --runtime-attach"), false)] {
            let mut jvm = env.start(&(java.line("-XX:+PreserveFramePointer", "split") + " wait"));
            let mut recorder = env.attached({ command }.args(["-o", "out", "-p", &jvm.pid.to_string()]).start());
            let socket = format!("/tmp/.java_pid{}", jvm.pid);
            let truth = work(&mut jvm, || {
                env.perftap("stop").ok();
                recorder.finish().succeeded();
                assert_eq!(Path::new(&socket).exists(), is_asked);
            });
            let profile = env.profile("out");
            assert!(profile.under("Split.seventy") > truth.figure("seventy") / 2, "{profile}");
            assert_tidy(env, jvm.pid.into());
        }
    }
}

on_collectors! {
    perf;
    fn a_jvm_that_would_die_of_the_signal_or_print_its_threads_gets_none(env) {
        let Some(java) = Runtime::new(env, Language::Java) else { return };
        fs::write(env.path("options"), "-XX:+DisableAttachMechanism").unwrap();
        for (options, reason) in [("@options", "DisableAttachMechanism"), ("-Xrs", "SIGQUIT")] {
            let mut jvm = env.start(&(java.line(options, "split") + " wait"));
            // With -Xrs it listens from its start, until somebody tidies /tmp.
            fs::remove_file(format!("/tmp/.java_pid{}", jvm.pid)).ok();
            let (profile, _) = attach_to_split(env, &mut jvm, record(env, "--runtime-attach"));
            assert!(profile.notices().contains(reason), "{profile}");
        }
    }
}

on_collectors! {
    perf;
    fn an_attach_uses_the_map_of_a_forked_python_worker_and_its_parent(env) {
        let Some(python) = Runtime::newer(env, Language::Python) else { return };
        let mut parent = env.as_user(&(python.line("-X perf", "split") + " fork")).start();
        let maps = [parent.figure(), parent.pid.into()].map(Map::of);
        let (profile, truth) = attach_to_split(env, &mut parent, env.perftap("record"));
        python.assert_split(&profile, &truth);
        assert!(maps.iter().all(|map| map.0.exists()));
    }
}

on_collectors! {
    perf;
    fn without_names_the_summary_gives_the_flag(env) {
        for (runtime, flag) in [(Runtime::new(env, Language::Node), "--perf-basic-prof"), (Runtime::newer(env, Language::Python), "-X perf")] {
            let Some(runtime) = runtime else { continue };
            let truth = record(env, &format!("-o out -- {}", runtime.line("", "split"))).ok();
            assert_eq!(env.profile("out").under("seventy"), 0);
            truth.assert_stderr(&[flag, "--runtime-setup"]);
        }
    }
}

on_collectors! {
    perf;
    fn a_launch_keeps_the_users_options_and_the_map_that_they_asked_for(env) {
        let mut record = env.perftap("record -o out --runtime-setup -- printenv JAVA_TOOL_OPTIONS \
            PYTHONPERFSUPPORT");
        let shown = record.env("JAVA_TOOL_OPTIONS", "-Xmx9m").env("PYTHONPERFSUPPORT", "0").ok().stdout;
        assert!(shown.contains("-XX:+PreserveFramePointer") && shown.ends_with(" -Xmx9m\n0\n"), "{shown}");

        needs!(tool "node");
        env.perftap("record --mode trace -- node -v").fails(&["managed code (Node)"]);
        let record = env.perftap("record -o out --runtime-setup -- node -p").arg("`pid ${process.pid}`").env("NODE_OPTIONS", "--perf-basic-prof").ok();
        assert!(Map::of(record.figure("pid")).0.exists());
    }
}

on_collectors! {
    perf;
    /// V8 would then log to standard output.
    fn node_in_a_folder_that_it_cannot_write_to_has_names_and_its_own_output(env) {
        needs!(root);
        let Some(node) = Runtime::new(env, Language::Node) else { return };
        env.command("chmod 755 .").ok();
        needs!(env.as_nobody("node -v").run().status == Some(0), "a Node that any user may run");
        let truth = record(env, &format!("-o out --as nobody --runtime-setup -- {}", node.line("", "split"))).ok();
        assert_eq!(truth.stdout.lines().count(), truth.figures().count(), "{}", truth.stdout);
        node.assert_split(&env.profile("out"), &truth);
        assert_tidy(env, truth.figure("pid"));
    }
}

on_collectors! {
    ebpf;
    fn a_jvm_that_outlives_its_recording_has_names_and_leaves_no_files(env) {
        let Some(java) = Runtime::new(env, Language::Java) else { return };
        let mut recorder = record(env, &format!("-o out --runtime-setup -- {} wait", java.line("", "split"))).start();
        let pid = recorder.figure();
        let truth = work(&mut recorder, || drop(env.perftap("stop").ok()));
        let profile = env.profile("out");
        assert!(profile.under("Split.seventy") > truth.figure("seventy") / 2, "{profile}");
        assert_tidy(env, pid);
    }
}
