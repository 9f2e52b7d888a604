//! What holds for every version of every runtime, with no option. `.ci/all-runtimes` runs these on each.

use std::fs;

use super::programs::{Language, Runtime, attach_to_split};
use crate::support::{Profile, Run, TestConfig, TestEnv};

fn attach(env: &TestEnv, language: Language) {
    let Some(runtime) = Runtime::new(env, language) else { return };
    // Left to choose, perftap stops only what perf events cannot read.
    let is_default = env.config == TestConfig::plain_user();
    let is_interpreter = ![Language::Java, Language::Node].contains(&language);
    // With ptrace it samples at a quarter of the rate, so as many samples take four times as long.
    let uses_ptrace = is_default && is_interpreter || env.config == TestConfig::ptrace();
    let argument = if uses_ptrace { " long" } else { " wait" };
    let mut program = env.start(&(runtime.line("", "split") + argument));
    let mut record = env.perftap("record");
    if is_default {
        record.env_remove("PERFTAP_COLLECTOR");
    }
    let (profile, truth) = attach_to_split(env, &mut program, record);
    runtime.assert_split(&profile, &truth);
    assert_hot_line(env, &runtime, &profile);
    assert_eq!(
        profile.notices().contains("Interpreters were sampled"),
        is_default && is_interpreter
    );
    assert!(!profile.notices().contains("no frames"), "{profile}");
}

#[track_caller]
fn assert_hot_line(env: &TestEnv, runtime: &Runtime, profile: &Profile) {
    let source = runtime.source("split");
    let text = fs::read_to_string(TestEnv::workload("runtimes").join(&source)).unwrap();
    let line = text.lines().position(|it| it.ends_with("hot line of seventy")).unwrap() + 1;
    let rows = env.rows("lines");
    let hottest = rows.iter().find(|it| it["function"] == runtime.path(&["seventy"])).unwrap();
    assert!(hottest["file"].as_str().unwrap().ends_with(&source), "{hottest}");
    assert_eq!(hottest["line"], line, "{rows:?}\n{profile}");
}

/// The thread sleeps in `main` when perftap attaches, and later in `nap`.
fn waits(env: &TestEnv, language: Language) {
    let Some(runtime) = Runtime::new(env, language) else { return };
    let mut program = env.start(&(runtime.line("", "split") + " wait"));
    let (profile, truth) =
        attach_to_split(env, &mut program, env.perftap("record --mode concurrency"));
    profile.assert_time(&runtime.path(&["main", "nap"]), truth.figure("nap"));
    let main = runtime.path(&["main"]);
    let reads = |is_named| {
        profile.weight(|it| it.last().unwrap() == "[read]" && it.contains(&main) == is_named)
    };
    assert!(reads(true) > 0 && reads(false) == 0, "{profile}");
}

fn launch(env: &TestEnv, language: Language) {
    let Some(runtime) = Runtime::new(env, language) else { return };
    // The runtime is the child of a script, which perftap knows nothing about.
    let truth =
        env.perftap("record -o out -- sh -c").arg(runtime.line("", "split") + "; exit").ok();
    runtime.assert_split(&env.profile("out"), &truth);
}

macro_rules! for_languages {
    ($($name:ident: $language:ident),*) => {$(
        mod $name {
            use super::Language::$language;

            on_collectors! { ebpf, plain_user, ptrace; fn attach(env) { super::attach(env, $language) } }
            on_collectors! { ebpf; fn waits(env) { super::waits(env, $language) } }
            on_collectors! { ebpf; fn launch(env) { super::launch(env, $language) } }
        }
    )*};
}

for_languages!(python: Python, java: Java, node: Node, ruby: Ruby, php: Php);
