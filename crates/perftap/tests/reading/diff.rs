//! Which comparison `diff` makes, and how each format says so.

use perftap_format::{Coverage, Exit, Process, Task};

use crate::recording::{MS, Recording};
use crate::{Folder, stderr};

/// Three functions, for `length` milliseconds each, between the marks `go` and `done`.
fn run(length: u64, parent_pid: u32, exit: u64, coverage: Option<bool>) -> Vec<u8> {
    let mut it = Recording::new();
    let process = it.writer.process(Process { pid: 10, parent_pid, name: "app".into(), start: 0 });
    let thread = it.thread(process, 10, "app");
    ["a", "b", "c"].iter().for_each(|name| it.run(thread, 1..length + 1, name));
    it.mark(1, None, "go");
    it.mark(length + 1, None, "done");
    it.writer.add(Exit { time: exit * MS, task: Task::Process(process) });
    coverage.into_iter().for_each(|is_whole_run| it.writer.add(Coverage { is_whole_run }));
    it.end(3000)
}

#[test]
fn only_whole_launched_runs_are_absolute_by_default() {
    let folder = Folder::with(run(1000, 0, 2500, Some(true)));
    folder.write("whole", run(2000, 0, 2500, Some(true)));
    folder.write("cut", run(2000, 0, 2500, Some(false)));
    folder.write("old-whole", run(2000, 0, 2500, None));
    folder.write("old-cut", run(2000, 0, 3000, None));
    folder.write("old-attach", run(2000, 5, 2500, None));
    for (arguments, compare) in [
        ("whole", "absolute"),
        ("old-whole", "absolute"),
        ("whole --from go --to done --focus a", "absolute"),
        ("cut --compare absolute", "absolute"),
        ("cut", "relative"),
        ("old-cut", "relative"),
        ("old-attach", "relative"),
        ("whole --from 1ms", "relative"),
        ("whole --compare relative", "relative"),
    ] {
        let command = format!("diff run.perftap {arguments}");
        let json = folder.json(&command);
        let (scale, status) = if compare == "absolute" { (1.0, 3) } else { (2.0, 0) };
        assert!(json["compare"] == compare && json["scale"] == scale, "{arguments}: {json}");
        for format in ["text", "csv", "xml", "svg"] {
            let output = folder
                .perftap(&format!("{command} --fail-above 5 --format {format}"))
                .output()
                .unwrap();
            let said = stderr(&output) + &String::from_utf8_lossy(&output.stdout);
            let words = [format!("Comparison: {compare}"), format!("<compare>{compare}<")];
            assert!(words.iter().any(|it| said.contains(it)), "{arguments} {format}: {said}");
            assert_eq!(output.status.code(), Some(status), "{arguments} {format}");
        }
    }
}

#[test]
fn the_released_versions_launches_are_whole_runs() {
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recording/samples");
    for mode in ["sample", "concurrency", "trace", "memory"] {
        let folder = Folder::with(std::fs::read(format!("{samples}/{mode}-1.perftap")).unwrap());
        assert_eq!(folder.json("diff run.perftap run.perftap")["compare"], "absolute", "{mode}");
    }
}

#[test]
fn folded_stacks_are_compared_whatever_their_decimals() {
    let folder = Folder::new();
    for (name, text) in
        [("base", "a 1000\nb 2000\nc 3000\n"), ("new", "a 2000.5\nb 4001\nc 9001.5\n")]
    {
        folder.write("stacks", text);
        folder.run(&format!("import stacks -o {name}"));
    }
    let json = folder.json("diff base new");
    assert!((json["scale"].as_f64().unwrap() - 2.0005).abs() < 1e-9, "{json}");
    let verdicts: Vec<_> = (0..3).map(|row| &json["rows"][row]["verdict"]).collect();
    assert_eq!(verdicts, ["more", "noise", "noise"]);
    assert_eq!(json["rows"][0]["change"], 1499);
    assert_eq!(folder.json("diff base new --compare absolute")["rows"][0]["change"], 6001);
}
