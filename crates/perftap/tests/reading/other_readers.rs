//! Each export, read by a program or a schema of the project that defines the format.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::recording::shop;
use crate::simulation::{MACHINE, Machine, convoy};
use crate::{Folder, stdout, tool};

const PYTHON: &str = "python/bin/python";

fn exported(format: &str) -> Folder {
    let folder = Folder::with(shop());
    folder.run(&format!("export --format {format} -o exported"));
    folder
}

/// Own and inclusive milliseconds of some functions of the recording.
fn assert_costs(found: &BTreeMap<String, (f64, f64)>) {
    for (name, own, total) in [
        ("scan", 450, 450),
        ("parse", 100, 500),
        ("sort", 250, 250),
        ("main", 0, 850),
        ("[lost]", 100, 100),
    ] {
        assert_eq!(found.get(name), Some(&(own.into(), total.into())), "{name} in {found:?}");
    }
    assert_eq!(found.values().map(|cost| cost.0).sum::<f64>(), 1000.0);
}

/// The costs in a list of `[names from the root, nanoseconds]`.
fn costs_of(stacks: &Value) -> BTreeMap<String, (f64, f64)> {
    let mut costs = BTreeMap::<_, (f64, f64)>::new();
    for (mut names, weight) in
        serde_json::from_value::<Vec<(Vec<String>, f64)>>(stacks.clone()).unwrap()
    {
        costs.entry(names.last().unwrap().clone()).or_default().0 += weight / 1e6;
        names.sort();
        names.dedup();
        names.into_iter().for_each(|name| costs.entry(name).or_default().1 += weight / 1e6);
    }
    costs
}

#[test]
fn go_reads_pprof() {
    let Some(go) = tool("go") else { return };
    let folder = exported("pprof");
    let pprof = |options: &str| {
        stdout(&mut folder.command(&go, &format!("tool pprof -unit=ms {options} exported")))
    };
    let top = pprof("-top");
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let cost = |index: usize| words[index].trim_end_matches("ms").parse().unwrap();
        (words[5].to_owned(), (cost(0), cost(3)))
    };
    assert_costs(
        &top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(row).collect(),
    );
    assert!(pprof("-top -lines").contains("scan parse.c:35 (inline)"));
    assert!(pprof("-top -tagfocus=thread=worker").contains("accounting for 250ms"));
    assert!(pprof("-comments").contains("Mark at 0.400 s: warm"));
}

#[test]
fn speedscopes_schema_accepts_its_export() {
    let schema = "node_modules/speedscope/dist/release/file-format-schema.json";
    let (Some(python), Some(schema)) = (tool(PYTHON), tool(schema)) else { return };
    let folder = exported("speedscope");
    folder.write("read.py", include_str!("read_speedscope.py"));
    let stacks = stdout(folder.command(python, "read.py exported").arg(schema));
    assert_costs(&costs_of(&serde_json::from_str(&stacks).unwrap()));
}

#[test]
fn perfettos_schema_reads_its_export() {
    let Some(python) = tool(PYTHON) else { return };
    let folder = exported("perfetto");
    folder.write("read.py", include_str!("read_perfetto.py"));
    let trace: Value =
        serde_json::from_str(&stdout(&mut folder.command(python, "read.py exported"))).unwrap();
    assert_costs(&costs_of(&trace["stacks"]));
    for event in [
        json!([400, "Marks", "TYPE_INSTANT", "warm"]),
        json!([500, "server/worker/Marks", "TYPE_SLICE_BEGIN", "request"]),
        json!([600, "server/worker/Marks", "TYPE_SLICE_END", ""]),
        json!([750, "server/memory", "TYPE_COUNTER", 8192.0]),
        json!([850, "backup/backup/Events", "TYPE_INSTANT", "fs:open"]),
    ] {
        assert!(
            trace["events"].as_array().unwrap().contains(&event),
            "{event} is not in {}",
            trace["events"]
        );
    }
}

/// A session of the Firefox Profiler's command line, which a daemon serves.
struct Firefox<'a> {
    folder: &'a Folder,
    program: std::path::PathBuf,
    daemon: Option<std::process::Child>,
}

impl<'a> Firefox<'a> {
    /// Its own `load` gives the daemon half a second to start, which a busy machine does not meet.
    fn load(folder: &'a Folder, program: std::path::PathBuf, file: &str) -> Self {
        let mut firefox = Self { folder, program, daemon: None };
        let mut daemon = firefox.command(&format!("--daemon {}", folder.path(file).display()));
        firefox.daemon = Some(daemon.spawn().unwrap());
        let start = std::time::Instant::now();
        // A command that finds the session half set up takes it for a dead one, and removes it.
        let is_up =
            || ["session/test.sock", "session/test.json"].map(|it| folder.path(it).exists());
        while is_up() != [true; 2]
            || !firefox.command("profile info").output().unwrap().status.success()
        {
            std::thread::sleep(std::time::Duration::from_millis(20));
            assert!(start.elapsed().as_secs() < 30, "the Firefox Profiler did not load {file}");
        }
        firefox
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command =
            self.folder.command(&self.program, &format!("{arguments} --session test"));
        command
            .env("PROFILER_CLI_SESSION_DIR", self.folder.path("session"))
            .env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        command
    }
}

impl Drop for Firefox<'_> {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            daemon.kill().and_then(|()| daemon.wait()).unwrap();
        }
    }
}

#[test]
fn the_firefox_profiler_reads_its_export() {
    let Some(program) = tool("node_modules/.bin/profiler-cli") else { return };
    let folder = exported("firefox");
    let firefox = Firefox::load(&folder, program, "exported");
    let mut costs = BTreeMap::<_, (f64, f64)>::new();
    for thread in 0..4 {
        let report =
            stdout(&mut firefox.command(&format!("thread functions --thread t-{thread} --json")));
        for row in serde_json::from_str::<Value>(&report).unwrap()["functions"].as_array().unwrap()
        {
            let cost = costs.entry(row["name"].as_str().unwrap().to_owned()).or_default();
            cost.0 += row["selfSamples"].as_f64().unwrap();
            cost.1 += row["totalSamples"].as_f64().unwrap();
        }
    }
    assert_costs(&costs);
    let threads = "--thread t-0,t-1,t-2,t-3";
    let markers = stdout(&mut firefox.command(&format!("thread markers {threads} --list")));
    assert!(
        ["warm", "request", "pause", "fs:open"].iter().all(|name| markers.contains(name)),
        "{markers}"
    );
}

#[test]
fn timelines_show_states_and_wake_ups() {
    let (Some(python), Some(program)) = (tool(PYTHON), tool("node_modules/.bin/profiler-cli"))
    else {
        return;
    };
    let folder = Folder::with(convoy(Machine { length: 30, ..MACHINE }));
    folder.run("export --format perfetto -o trace");
    folder.write("read.py", include_str!("read_perfetto.py"));
    let trace: Value =
        serde_json::from_str(&stdout(&mut folder.command(python, "read.py trace"))).unwrap();
    assert_eq!(
        trace["flows"],
        json!([
            [20, "app/right/Wake-ups", "app/left/State"],
            [10, "app/left/Wake-ups", "app/right/State"]
        ])
    );
    let state = json!([10, "app/left/State", "TYPE_SLICE_BEGIN", "synchronization"]);
    assert!(trace["events"].as_array().unwrap().contains(&state));

    folder.run("export --format firefox -o profile");
    let firefox = Firefox::load(&folder, program, "profile");
    let markers = stdout(&mut firefox.command("thread markers --thread t-0 --list"));
    assert!(
        ["running", "futex on cache_lock", "wakes right (11)"]
            .iter()
            .all(|it| markers.contains(it)),
        "{markers}"
    );
}

#[test]
fn inferno_draws_the_folded_stacks() {
    let Some(inferno) = tool("bin/inferno-flamegraph") else { return };
    let svg = stdout(&mut exported("folded").command(inferno, "exported"));
    assert!(
        svg.contains("all (1,000,000,000 samples, 100%)")
            && svg.contains("parse (500,000,000 samples, 50.00%)")
    );
}

/// inferno insists on the header of an instrumented call tree, then reads the first three columns
/// by position. They mean the same in a sampled one. It takes the process's row for a stack.
#[test]
fn inferno_collapses_the_rows_of_the_visual_studio_call_tree() {
    let Some(inferno) = tool("bin/inferno-collapse-vsprof") else { return };
    let folder = Folder::with(shop());
    folder.run("vsperfreport /summary:calltree /thread:11");
    let header = "Level,Function Name,Number of Calls,Elapsed Inclusive Time %,Elapsed Exclusive \
        Time %,Avg Elapsed Inclusive Time,Avg Elapsed Exclusive Time,Module Name,";
    let csv = folder.read("run_CallTreeSummary.csv");
    folder.write("tree.csv", format!("{header}\n{}", csv.split_once('\n').unwrap().1));
    assert_eq!(
        stdout(&mut folder.command(inferno, "tree.csv")),
        "[truncated];sort 50\nserver 250\nstart;main;sort;sort;sort 200\n"
    );
}
