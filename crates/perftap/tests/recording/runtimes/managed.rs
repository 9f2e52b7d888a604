//! The JVM, Node and Python.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::{env, fs};

use super::Map;
use crate::support::{Finished, Profile, Run, Running, TestEnv, has, has_tool};

/// A program that splits its time between `seventy` and `thirty`, and then sleeps in `nap`.
struct Program {
    runtime: String,
    source: String,
    /// What the names of its functions begin with.
    prefix: &'static str,
}

fn java() -> Option<Program> {
    static COMPILED: Once = Once::new();
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java");
    has(has_tool("javac"), "a JDK; see .ci/install-runtimes").then(|| {
        COMPILED.call_once(|| {
            drop(
                Command::new("javac")
                    .arg("-d")
                    .arg(&classes)
                    .arg(TestEnv::workload("runtimes/Split.java"))
                    .ok(),
            )
        });
        Program {
            runtime: "java".into(),
            source: format!("-cp {} Split", classes.display()),
            prefix: "Split.",
        }
    })
}

fn node() -> Option<Program> {
    has(has_tool("node"), "Node").then(|| script("node".into(), "split.js"))
}

fn python() -> Option<Program> {
    let usual = || Some(env::home_dir()?.join(".cache/perftap-runtimes/conda/bin/python3"));
    let python =
        env::var_os("PERFTAP_TEST_PYTHON").map(PathBuf::from).or_else(usual).unwrap_or_default();
    has(python.exists(), "Python 3.12 or later; see .ci/install-runtimes")
        .then(|| script(python.display().to_string(), "split.py"))
}

fn script(runtime: String, name: &str) -> Program {
    Program {
        runtime,
        source: TestEnv::workload("runtimes").join(name).display().to_string(),
        prefix: "",
    }
}

impl Program {
    fn line(&self, options: &str) -> String {
        format!("{} {options} {}", self.runtime, self.source)
    }

    fn path(&self, functions: &[&str]) -> String {
        functions.iter().map(|it| format!("{}{it}", self.prefix)).collect::<Vec<_>>().join(";")
    }

    /// Both functions have their time and their share under their callers, in whole stacks.
    #[track_caller]
    fn assert_split(&self, env: &TestEnv, truth: &Finished) {
        let (all, mine) = (env.profile("out"), env.profile("out --just-my-code"));
        let [seventy, thirty] = ["seventy", "thirty"]
            .map(|it| (mine.under(&self.path(&["main", "caller", it])), truth.figure(it)));
        let (seen, measured) = (seventy.0 + thirty.0, seventy.1 + thirty.1);
        let share = |part, whole| 100.0 * part as f64 / whole as f64;
        assert!(
            seen.abs_diff(measured) <= measured / 10,
            "{seen}, not {measured}, in\n{mine}\n{all}"
        );
        assert!((share(seventy.0, seen) - share(seventy.1, measured)).abs() <= 5.0, "{mine}");
        let caller = self.path(&["caller"]);
        let cut = all.weight(|frames| frames[1] == "[truncated]" && frames.contains(&caller));
        assert!(cut <= seen / 50, "{all}");
    }

    /// Attaches to a program that stands by, and detaches once it has done its work.
    fn attach(&self, env: &TestEnv, program: &mut Running, options: &str) -> (Profile, Finished) {
        let mut recorder = env.begin_recording(&format!("{options} -p {}", program.pid));
        let truth = work(program, || {
            env.perftap("stop").ok();
            recorder.finish().succeeded();
        });
        (env.profile("out"), truth)
    }
}

/// Lets a program that stands by do its work, and lets it end after `meanwhile`.
fn work(program: &mut Running, meanwhile: impl FnOnce()) -> Finished {
    program.send_line("");
    let figures: Vec<u64> = (0..13).map(|_| program.figure()).collect();
    meanwhile();
    let mut truth = program.finish().succeeded();
    assert_eq!(truth.stdout, "", "it has been made to say something");
    truth.stdout = figures
        .chunks_exact(2)
        .map(|it| format!("seventy {}\nthirty {}\n", it[0], it[1]))
        .collect();
    truth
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

fn split_at_launch(env: &TestEnv, program: Option<Program>) {
    let Some(program) = program else { return };
    // The runtime is the child of a script, which perftap knows nothing about.
    let script = format!("{}; exit", program.line(""));
    let truth = env.perftap("record -o out --runtime-setup -- sh -c").arg(script).ok();
    program.assert_split(env, &truth);
    assert!(!env.profile("out").notices().contains("Start it with"), "{}", truth.stderr);
    assert_tidy(env, truth.figure("pid"));
}

fn wait_at_launch(env: &TestEnv, program: Option<Program>) {
    let Some(program) = program else { return };
    let (_, truth) =
        env.record(&format!("--mode concurrency --runtime-setup -- {}", program.line("")));
    env.profile("out --just-my-code")
        .assert_time(&program.path(&["main", "nap"]), truth.figure("nap"));
}

on_collectors! { fn java_has_its_split_by_name(env) { split_at_launch(env, java()) } }
on_collectors! { fn node_has_its_split_by_name(env) { split_at_launch(env, node()) } }
on_collectors! { fn python_has_its_split_by_name(env) { split_at_launch(env, python()) } }

on_collectors! { perf;
    fn memory_mode_says_which_heap_is_unseen(env) {
        for (program, heap) in
            [(java(), "Java heap"), (node(), "JavaScript heap"), (python(), "Python objects")]
        {
            let Some(program) = program else { continue };
            let mut waiting = env.start(&(program.line("") + " wait"));
            let notices = program.attach(env, &mut waiting, "--mode memory").0.notices();
            assert!(notices.contains(heap), "{notices}");
        }
    }
}

on_collectors! { ebpf; fn java_has_its_wait_by_name(env) { wait_at_launch(env, java()) } }
on_collectors! { ebpf; fn node_has_its_wait_by_name(env) { wait_at_launch(env, node()) } }
on_collectors! { ebpf; fn python_has_its_wait_by_name(env) { wait_at_launch(env, python()) } }

on_collectors! {
    perf;
    fn a_running_jvm_is_asked_for_names_only_with_consent(env) {
        let Some(java) = java() else { return };
        let mut plain = env.start(&(java.line("") + " wait"));
        let rows = env.json("ps --json");
        let row = rows.as_array().unwrap().iter().find(|row| row["pid"] == plain.pid).unwrap();
        assert_eq!(row["runtime"], "JVM");
        env.perftap(&format!("record --mode trace -p {}", plain.pid)).fails(&["managed code (JVM)"]);
        let (profile, truth) = java.attach(env, &mut plain, "");
        for flag in ["--runtime-attach", "-XX:+PreserveFramePointer"] {
            assert!(profile.notices().contains(flag), "{profile}");
        }
        assert!(profile.under("[truncated]") > truth.figure("seventy") / 2, "{profile}");
        assert_tidy(env, plain.pid.into());

        let mut prepared = env.start(&(java.line("-XX:+PreserveFramePointer") + " wait"));
        let (_, truth) = java.attach(env, &mut prepared, "--runtime-attach");
        java.assert_split(env, &truth);
        assert_tidy(env, prepared.pid.into());
    }
}

on_collectors! {
    perf;
    fn a_jvm_that_would_die_of_the_signal_or_print_its_threads_gets_none(env) {
        let Some(java) = java() else { return };
        fs::write(env.path("options"), "-XX:+DisableAttachMechanism").unwrap();
        for (options, reason) in [("@options", "DisableAttachMechanism"), ("-Xrs", "SIGQUIT")] {
            let mut jvm = env.start(&(java.line(options) + " wait"));
            // With -Xrs it listens from its start, until somebody tidies /tmp.
            fs::remove_file(format!("/tmp/.java_pid{}", jvm.pid)).ok();
            let (profile, _) = java.attach(env, &mut jvm, "--runtime-attach");
            assert!(profile.notices().contains(reason), "{profile}");
        }
    }
}

on_collectors! {
    perf;
    fn an_attach_uses_the_map_of_a_forked_python_worker_and_its_parent(env) {
        let Some(python) = python() else { return };
        let mut parent = env.as_user(&(python.line("-X perf") + " fork")).start();
        let maps = [parent.figure(), parent.pid.into()].map(Map::of);
        let (_, truth) = python.attach(env, &mut parent, "");
        python.assert_split(env, &truth);
        assert!(maps.iter().all(|map| map.0.exists()));
    }
}

on_collectors! {
    perf;
    fn without_names_the_summary_gives_the_flag(env) {
        for (program, flag) in [(node(), "--perf-basic-prof"), (python(), "-X perf")] {
            let Some(program) = program else { continue };
            let (profile, truth) = env.record(&format!("-- {}", program.line("")));
            assert_eq!(profile.under("seventy"), 0, "{profile}");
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
        let Some(node) = node() else { return };
        let node = Program { source: "split.js".into(), ..node };
        env.command("cp").arg(TestEnv::workload("runtimes/split.js")).arg(".").ok();
        env.command("chmod 755 .").ok();
        needs!(env.as_nobody("node -v").run().status == Some(0), "a Node that any user may run");
        let (_, truth) = env.record(&format!("--as nobody --runtime-setup -- {}", node.line("")));
        assert_eq!(truth.stdout.lines().count(), truth.figures().count(), "{}", truth.stdout);
        node.assert_split(env, &truth);
        assert_tidy(env, truth.figure("pid"));
    }
}

on_collectors! {
    ebpf;
    fn a_jvm_that_outlives_its_recording_has_names_and_leaves_no_files(env) {
        let Some(java) = java() else { return };
        let mut recorder = env.perftap(&format!("record -o out --runtime-setup -- {} wait", java.line(""))).start();
        let pid = recorder.figure();
        let truth = work(&mut recorder, || drop(env.perftap("stop").ok()));
        java.assert_split(env, &truth);
        assert_tidy(env, pid);
    }
}
