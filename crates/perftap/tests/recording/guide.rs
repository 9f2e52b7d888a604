//! Runs the commands of docs/guide.md, which must print what the page shows.

use std::fs;

use crate::support::*;

const SECTIONS: [&str; 7] = [
    "A slow service",
    "A slow start-up",
    "Threads that do not scale",
    "Growing memory",
    "Containers",
    "Coming from Visual Studio",
    "Coming from perf",
];

/// The guide's durations, and the shorter ones that the tests use.
const SHORTER_TIMES: [(&str, &str); 4] =
    [("sleep 10s", "sleep 2s"), (" 10s", " 1s"), (" 10m", " 1s"), (" 2m", " 0.2s")];

fn page() -> String {
    fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guide.md")).unwrap()
}

/// Builds the server under the test's unique name, and starts it with the given performance
/// problem.
fn serve(env: &TestEnv, problem: &str) -> Running {
    env.build(&format!("guide.c -g -o {}", env.name));
    env.start(&format!("./{} {problem}", env.name))
}

/// Runs each block of commands in a section, and looks in its output for the text block after it.
/// Returns all of the output.
fn follow(env: &TestEnv, title: &str) -> String {
    assert!(SECTIONS.contains(&title));
    for link in ["VSPerfCmd", "VSPerfReport"] {
        std::os::unix::fs::symlink("perftap", env.path(link)).unwrap();
    }
    let page = page().replace("myserver", &env.name);
    let section = page.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let (mut outputs, mut answers) = (Vec::new(), 0);
    for block in section.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language == "sh" {
            let text =
                SHORTER_TIMES.iter().fold(text.to_owned(), |text, it| text.replace(it.0, it.1));
            let script = format!("exec 2>&1; PATH=$PWD:$PATH; sudo() {{ \"$@\"; }}\n{text}");
            let mut shell = env.command("bash -ec");
            shell.arg(script).env("USER", "nobody").env("HOME", env.path("")).env_remove("COLUMNS");
            outputs.push(shell.ok().stdout);
        } else {
            assert_shows(outputs.last().unwrap(), text);
            answers += 1;
        }
    }
    assert!(answers > 0);
    outputs.concat()
}

/// Each line of the excerpt is in the output, in that order, but for its figures.
#[track_caller]
fn assert_shows(output: &str, excerpt: &str) {
    let mut lines: Vec<&str> = output.lines().collect();
    for shown in excerpt.lines() {
        let has_them = |line: &&str| {
            let mut printed = words(line);
            words(shown).all(|word| printed.any(|it| it == word))
        };
        let position = lines.iter().position(has_them);
        lines.drain(..position.unwrap_or_else(|| panic!("no `{shown}` in its place in\n{output}")));
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', ',']).filter(|word| {
        let is_unit = ["s", "ms", "µs", "KiB", "MiB"].contains(word);
        !is_unit && word.contains(char::is_alphabetic)
    })
}

/// The server gives `parse_json` 70% of its time.
#[track_caller]
fn assert_split(output: &str) {
    let row = output.lines().find(|line| line.ends_with("parse_json")).unwrap();
    let total = row.split(' ').filter_map(|word| word.strip_suffix('%')).next_back().unwrap();
    assert!((62.0..78.0).contains(&total.parse::<f64>().unwrap()), "{output}");
}

#[test]
fn every_section_has_a_test() {
    let page = page();
    assert_eq!(Vec::from_iter(page.lines().filter_map(|it| it.strip_prefix("## "))), SECTIONS);
}

on_collectors! { ebpf;
    fn a_slow_service(env) {
        let _server = serve(env, "slow");
        let output = follow(env, "A slow service");
        assert_split(&output);
        assert!(output.contains("void parse_json(void) { WORK(7 * MS); }"), "{output}");
    }
}

on_collectors! { ebpf;
    fn a_slow_start_up(env) {
        env.build(&format!("guide.c -g -o {}", env.name));
        follow(env, "A slow start-up");
    }
}

on_collectors! { ebpf;
    fn threads_that_do_not_scale(env) {
        let _server = serve(env, "locked");
        follow(env, "Threads that do not scale");
    }
}

on_collectors! { ebpf;
    fn growing_memory(env) {
        let _server = serve(env, "leaking");
        follow(env, "Growing memory");
    }
}

on_collectors! { ebpf;
    fn containers(env) {
        needs!(tool "unshare");
        fs::create_dir(env.path("image")).unwrap();
        env.build(&format!("guide.c -static -o image/{}", env.name));
        let _server = env.start(&format!(
            "unshare --mount --pid --net --kill-child --root=image /{} slow",
            env.name
        ));
        assert_split(&follow(env, "Containers"));
    }
}

on_collectors! { ebpf;
    fn coming_from_visual_studio(env) {
        let _server = serve(env, "slow");
        follow(env, "Coming from Visual Studio");
    }
}

on_collectors! { ebpf;
    fn coming_from_perf(env) {
        needs!(tool "perf");
        needs!(tool "pgrep");
        let _server = serve(env, "slow");
        follow(env, "Coming from perf");
    }
}
