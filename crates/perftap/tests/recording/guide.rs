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

/// The page's times, and those that a test has.
const HURRIED: [(&str, &str); 4] =
    [("sleep 10s", "sleep 2s"), (" 10s", " 1s"), (" 10m", " 1s"), (" 2m", " 0.2s")];

fn page() -> String {
    fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guide.md")).unwrap()
}

/// Builds the server under the lab's name, and starts it with an ailment.
fn serve(lab: &Lab, ailment: &str) -> Running {
    lab.build(&format!("guide.c -g -o {}", lab.name));
    lab.start(&format!("./{} {ailment}", lab.name))
}

/// Runs each block of commands in a section, and looks in its output for the text block after it.
/// Returns all of the output.
fn follow(lab: &Lab, title: &str) -> String {
    assert!(SECTIONS.contains(&title));
    for link in ["VSPerfCmd", "VSPerfReport"] {
        std::os::unix::fs::symlink("perftap", lab.path(link)).unwrap();
    }
    let page = page().replace("myserver", &lab.name);
    let section = page.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let (mut outputs, mut answers) = (Vec::new(), 0);
    for block in section.split("```").skip(1).step_by(2) {
        let (language, text) = block.split_once('\n').unwrap();
        if language == "sh" {
            let text = HURRIED.iter().fold(text.to_owned(), |text, it| text.replace(it.0, it.1));
            let script = format!("exec 2>&1; PATH=$PWD:$PATH; sudo() {{ \"$@\"; }}\n{text}");
            let mut shell = lab.command("bash -ec");
            shell.arg(script).env("USER", "nobody").env("HOME", lab.path("")).env_remove("COLUMNS");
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

on_tiers! { ebpf;
    fn a_slow_service(lab) {
        let _server = serve(lab, "slow");
        let output = follow(lab, "A slow service");
        assert_split(&output);
        assert!(output.contains("void parse_json(void) { WORK(7 * MS); }"), "{output}");
    }
}

on_tiers! { ebpf;
    fn a_slow_start_up(lab) {
        lab.build(&format!("guide.c -g -o {}", lab.name));
        follow(lab, "A slow start-up");
    }
}

on_tiers! { ebpf;
    fn threads_that_do_not_scale(lab) {
        let _server = serve(lab, "locked");
        follow(lab, "Threads that do not scale");
    }
}

on_tiers! { ebpf;
    fn growing_memory(lab) {
        let _server = serve(lab, "leaking");
        follow(lab, "Growing memory");
    }
}

on_tiers! { ebpf;
    fn containers(lab) {
        needs!(tool "unshare");
        fs::create_dir(lab.path("image")).unwrap();
        lab.build(&format!("guide.c -static -o image/{}", lab.name));
        let _server = lab.start(&format!("unshare --mount --pid --net --kill-child --root=image /{} slow", lab.name));
        assert_split(&follow(lab, "Containers"));
    }
}

on_tiers! { ebpf;
    fn coming_from_visual_studio(lab) {
        let _server = serve(lab, "slow");
        follow(lab, "Coming from Visual Studio");
    }
}

on_tiers! { ebpf;
    fn coming_from_perf(lab) {
        needs!(tool "perf");
        needs!(tool "pgrep");
        let _server = serve(lab, "slow");
        follow(lab, "Coming from perf");
    }
}
