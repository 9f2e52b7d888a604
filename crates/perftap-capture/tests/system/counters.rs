use std::process::Command;
use std::time::Instant;

use perftap_capture::counters::{self, Counters};
use perftap_sys::clock::process_cpu_time;
use tempfile::TempDir;

use crate::support::{Workload, compile, have};

fn workload() -> (TempDir, Workload) {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("consumer");
    compile("gcc consumer.c", &path);
    let workload = Workload::start(Command::new(path).current_dir(&folder));
    (folder, workload)
}

fn open(name: &str) -> anyhow::Result<Counters> {
    Counters::new(&[name.into()])
}

fn level(name: &str, workload: &Workload) -> f64 {
    let values = open(name).unwrap().read(&[workload.pid()]);
    assert_eq!((values.len(), &*values[0].0.name), (1, name));
    values[0].1
}

/// The lower and upper bound of a rate's total while the workload runs a command.
fn amount(name: &str, workload: &mut Workload, command: &str) -> (f64, f64) {
    let (mut counters, pids) = (open(name).unwrap(), [workload.pid()]);
    let outer = Instant::now();
    counters.read(&pids);
    let inner = Instant::now();
    assert_eq!(workload.ask(command), "0");
    let inner = inner.elapsed().as_secs_f64();
    let rate = counters.read(&pids)[0].1;
    (rate * inner, rate * outer.elapsed().as_secs_f64())
}

#[track_caller]
fn assert_about((least, most): (f64, f64), truth: f64) {
    assert!(least <= truth * 1.03 && truth * 0.97 <= most, "{truth} is not in {least}..{most}");
}

#[test]
fn levels_follow_what_a_process_holds() {
    let (_folder, mut workload) = workload();
    let by_pid = format!(r"\Process({})\Working Set", workload.pid());
    for (name, command, growth, slack) in [
        (&*by_pid, "touch 8192", 8192.0 * 4096.0, 1e6),
        (r"\PROCESS(*)\private bytes", "touch 8192", 8192.0 * 4096.0, 1e6),
        (r"\Process(_Total)\Thread Count", "threads 5", 5.0, 0.0),
        ("process-descriptors", "open 7", 7.0, 0.0),
    ] {
        let before = level(name, &workload);
        workload.ask(command);
        let grown = level(name, &workload) - before;
        assert!((grown - growth).abs() <= slack, "{name} grew by {grown}");
    }
}

#[test]
fn rates_add_up_to_what_a_process_did() {
    let (_folder, mut workload) = workload();
    let before = process_cpu_time(workload.pid()).unwrap();
    let percent_seconds = amount("process-cpu", &mut workload, "spin 200");
    assert_about(
        percent_seconds,
        (process_cpu_time(workload.pid()).unwrap() - before) as f64 / 1e7,
    );
    assert_about(amount("process-page-faults", &mut workload, "touch 5000"), 5000.0);
    assert_about(amount("process-write", &mut workload, "write 1000"), 1_024_000.0);
    let (least, most) = amount("process-context-switches", &mut workload, "sleep 100");
    assert!(most >= 90.0 && least <= 200.0, "{least}..{most}");
}

#[test]
fn the_systems_rates_include_what_a_process_did() {
    let (folder, mut workload) = workload();
    let cpus = perftap_proc::online_cpus().len() as f64;
    let mut cases = vec![
        (r"\Processor(_Total)\% Processor Time", "spin 300", 25.0 / cpus),
        (r"\System\Context Switches/sec", "sleep 100", 100.0),
        ("page-faults", "touch 5000", 5000.0),
        ("network-received:lo", "send 1000", 1_024_000.0),
    ];
    let device = rustix::fs::major(rustix::fs::stat(folder.path()).unwrap().st_dev);
    if device != 0 && have("a disk", open("disk-write").is_ok()) {
        cases.push((r"\PhysicalDisk(_Total)\Disk Write Bytes/sec", "write 2000", 2_048_000.0));
    }
    for (name, command, at_least) in cases {
        let (_, most) = amount(name, &mut workload, command);
        assert!(most >= at_least, "{name}: {most}");
    }
}

#[test]
fn every_counter_reads_under_both_names_and_typos_get_a_hint() {
    let (_folder, mut workload) = workload();
    let rows = counters::list();
    let names =
        rows.iter().flat_map(|row| [row.name.into(), row.windows_path.replace('*', "_total")]);
    let names: Vec<String> = names.collect();
    let mut all = Counters::new(&names).unwrap();
    all.read(&[workload.pid()]);
    workload.ask("spin 50");
    let read: Vec<_> = all.read(&[workload.pid()]).into_iter().map(|(c, _)| c.name).collect();
    assert_eq!(read, names);

    let mut each = open("cpu:*").unwrap();
    workload.ask("spin 100");
    assert_eq!(each.read(&[])[0].0.name, "cpu:0");
    let error = |name| format!("{:#}", open(name).err().unwrap());
    assert!(error("proces-cpu").contains("did you mean `process-cpu`"));
    assert!(error(r"\Memory\Page/sec").contains(r"did you mean `\Memory\Pages/sec`"));
    assert!(error("network-sent:nowhere").contains("lo"));
    assert!(error("paging:0").contains("no instance"));
    assert!(error(r"\\other\Memory\Pages/sec").contains("this machine"));
}
