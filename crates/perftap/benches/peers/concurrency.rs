//! What concurrency mode costs the target.

use crate::bench::{Bench, Target, figure, interleaved_medians, number, row};

const OURS: &str = "./perftap record --mode concurrency -o waits.perftap";

pub fn semaphore(bench: &Bench) {
    const ROUNDS: u32 = 200_000;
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
    row("The same: concurrency mode", times[2] / times[0], "×", Target::AtMost(2.0));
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
    let throughput = |&is_recorded: &bool| {
        if is_recorded {
            bench.run(&format!(
                "./perftap start --mode concurrency -o /dev/null -p {}",
                server.pid()
            ));
        }
        let output = bench.run(&pgbench("-n -c 8 -T 3"));
        if is_recorded {
            bench.run("./perftap stop");
        }
        output.split("tps = ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    };
    let rates = interleaved_medians(&[false, true], 7, throughput);
    let what = "pgbench with 8 clients, throughput lost in concurrency mode";
    row(what, 100.0 * (1.0 - rates[1] / rates[0]), "%", Target::AtMost(5.0));
    // Its workers have process groups of their own, so it must be asked to end them.
    bench.run(&as_nobody("pg_ctl -D postgres/data stop"));
}
