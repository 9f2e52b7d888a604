//! What concurrency mode costs the target.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use crate::bench::{Bench, Target, figure, interleaved_medians, number, row};

pub fn semaphore(bench: &Bench) {
    const ROUNDS: u32 = 2_000_000;
    bench.build("handover");
    let switches = "-e sched:sched_switch -e sched:sched_waking";
    let ours =
        |options| format!("rm -f waits.perftap; ./perftap record {options} -o waits.perftap --");
    // Only the default's cost depends on the length of the run.
    let variants = [
        (String::new(), ROUNDS),
        (
            format!("unshare -m perf record -q {switches} --call-graph dwarf -o /dev/null"),
            ROUNDS / 10,
        ),
        (ours("--mode sample"), ROUNDS / 4),
        (ours("--mode concurrency --all-switches"), ROUNDS / 4),
        (ours("--mode concurrency"), ROUNDS),
    ];
    let of_round = |(prefix, rounds): &(String, u32)| {
        figure(&bench.run(&format!("{prefix} ./handover {rounds} 1 1")), "elapsed")
            / f64::from(*rounds)
    };
    let times = interleaved_medians(&variants, 3, of_round);
    let what = "A semaphore passed on one CPU, run time over bare: perf with DWARF stacks";
    row(what, times[1] / times[0], "×", Target::None);
    row("The same: sample mode", times[2] / times[0], "×", Target::None);
    row("Concurrency mode with --all-switches", times[3] / times[0], "×", Target::None);
    row("Concurrency mode", times[4] / times[0], "×", Target::AtMost(1.35));
    let lost = number(&bench.summary("waits.perftap --metric wall")["quality"]["lost"]);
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
            // A session reports its first 200,000 switches, and each resume begins with a window.
            let (seconds, warm_up, pairs, lengths) = match mode {
                "concurrency" => (75, 14, 26, [1400, 500]),
                _ => (32, 0, 40, [350, 200]),
            };
            let log = format!("-l --log-prefix {folder}/transactions");
            let client =
                bench.spawn(&pgbench(&format!("-n -c 8 -j 2 {log} {options} -T {seconds}")));
            bench.run(&format!("./perftap start --mode {mode} -o /dev/null -p {}", server.pid()));
            sleep(Duration::from_secs(warm_up));
            let periods = alternate(bench, pairs, lengths);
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
fn alternate(bench: &Bench, pairs: usize, [on, off]: [u64; 2]) -> Vec<[Range<f64>; 2]> {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let period = |(command, settling, length)| {
        bench.run(&format!("./perftap {command}"));
        sleep(Duration::from_millis(settling));
        let start = now();
        sleep(Duration::from_millis(length));
        start..now()
    };
    // For the first 100 ms after a resume, the rate of switches is measured.
    (0..pairs).map(|_| [("resume", 100, on), ("pause", 60, off)].map(period)).collect()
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
