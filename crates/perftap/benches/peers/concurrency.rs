//! What concurrency mode costs the target.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use crate::bench::{Bench, Target, figure, interleaved_medians, number, row};

const OURS: &str = "./perftap record --mode concurrency -o waits.perftap";

pub fn semaphore(bench: &Bench) {
    const ROUNDS: u32 = 400_000;
    bench.build("handover");
    let switches = "-e sched:sched_switch -e sched:sched_waking";
    let variants = [
        String::new(),
        format!("unshare -m perf record -q {switches} --call-graph dwarf -o /dev/null"),
        format!("rm -f waits.perftap; {OURS} --"),
    ];
    let elapsed = |prefix: &String| {
        figure(&bench.run(&format!("{prefix} ./handover {ROUNDS} 1 1")), "elapsed")
    };
    let times = interleaved_medians(&variants, 5, elapsed);
    let what = "A semaphore passed on one CPU, run time over bare: perf with DWARF stacks";
    row(what, times[1] / times[0], "×", Target::None);
    row("The same: concurrency mode", times[2] / times[0], "×", Target::AtMost(1.35));
    let lost = number(&bench.summary("waits.perftap")["quality"]["lost"]);
    row("Time lost from the recording", lost, " ns", Target::AtMost(0.0));
    row(
        "Bytes a switch",
        bench.size("waits.perftap") / f64::from(2 * ROUNDS),
        "",
        Target::AtMost(16.0),
    );
}

pub fn postgres(bench: &Bench) {
    let as_nobody = |command: &str| {
        let tools = "PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH";
        format!("{tools} exec setpriv --reuid 65534 --regid 65534 --clear-groups {command}")
    };
    let folder = bench.path("postgres").display().to_string();
    bench.run("chmod 711 . && mkdir postgres && chown 65534 postgres");
    bench.run(&as_nobody("initdb --no-sync -D postgres/data -U bench"));
    let server = bench
        .spawn(&as_nobody(&format!("postgres -D postgres/data -k {folder} -c listen_addresses=")));
    let pgbench =
        |options: &str| as_nobody(&format!("pgbench -h {folder} -U bench {options} postgres"));
    bench.wait_for(&pgbench("-i -q -s 10"));
    for (load, options) in [("select-only", "-S --sampling-rate 0.05"), ("read-write", "")] {
        for (mode, most) in [("concurrency", 10.0), ("sample", 2.0)] {
            let log = format!("-l --log-prefix {folder}/transactions");
            let client = bench.spawn(&pgbench(&format!("-n -c 8 -j 2 {log} {options} -T 40")));
            bench.run(&format!("./perftap start --mode {mode} -o /dev/null -p {}", server.pid()));
            let periods = alternate(bench, 45);
            bench.run("./perftap stop");
            client.wait();
            let log = bench.run("cat postgres/transactions.* && rm postgres/transactions.*");
            let (mean, error) = lost_percent(&log, &periods);
            let what = format!("pgbench, {load}: throughput lost in {mode} mode, ± {error:.1}");
            row(&what, mean, "%", Target::AtMost(most));
        }
    }
    // Its workers have process groups of their own, so it must be asked to end them.
    bench.run(&as_nobody("pg_ctl -D postgres/data stop"));
}

/// Resumes and pauses the session in turn, which attaches and detaches all its hooks. Returns the Unix
/// times of each pair of periods. The machine's speed drifts too much for separate runs.
fn alternate(bench: &Bench, pairs: usize) -> Vec<[Range<f64>; 2]> {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let period = |(command, settling, length)| {
        bench.run(&format!("./perftap {command}"));
        sleep(Duration::from_millis(settling));
        let start = now();
        sleep(Duration::from_millis(length));
        start..now()
    };
    // For the first 150 ms after a resume, every read and write is recorded.
    (0..pairs).map(|_| [("resume", 200, 350), ("pause", 30, 200)].map(period)).collect()
}

/// The mean and its standard error, from pgbench's log of when transactions ended.
fn lost_percent(log: &str, periods: &[[Range<f64>; 2]]) -> (f64, f64) {
    let time = |line: &str| {
        let fields = Vec::from_iter(line.split(' ').map(|it| it.parse::<f64>().unwrap()));
        fields[4] + fields[5] / 1e6
    };
    let times = Vec::from_iter(log.lines().map(time));
    let rate = |period: &Range<f64>| {
        times.iter().filter(|it| period.contains(it)).count() as f64 / (period.end - period.start)
    };
    let rates = Vec::from_iter(periods.iter().map(|it| it.each_ref().map(rate)));
    let count = rates.len() as f64;
    let bare = rates.iter().map(|it| it[1]).sum::<f64>() / count;
    let losses = rates.iter().map(|it| 100.0 * (it[1] - it[0]) / bare);
    let mean = losses.clone().sum::<f64>() / count;
    (mean, losses.map(|it| (it - mean).powi(2)).sum::<f64>().sqrt() / count)
}
