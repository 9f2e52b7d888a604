//! Workloads that per-thread perf events measure wrongly, and how the eBPF collector does on them.

use crate::bench::{Bench, Target, figure, number, row, seconds};

const OURS: &str = "./perftap record --collector ebpf -o shares.perftap";
const PERF: &str = "perf record -q -o perf.data --call-graph dwarf,65528";

pub fn run(bench: &Bench) {
    short_lived_tasks(bench);
    deep_stacks(bench);
    bursts(bench);
    many_threads(bench);
}

/// The weight of our stacks that hold a frame.
fn perftap_weight_under(bench: &Bench, frame: &str) -> f64 {
    let folded = bench.run("./perftap export shares.perftap --format folded");
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let holding = stacks.filter(|(frames, _)| frames.split(';').skip(1).any(|it| it == frame));
    holding.map(|(_, weight)| weight.parse::<f64>().unwrap()).sum()
}

/// The number of perf's stacks that hold a frame.
fn perf_samples_under(bench: &Bench, frame: &str) -> f64 {
    let script = bench.run("perf script -i perf.data --no-inline --max-stack 4096 -F ip,sym");
    script.split("\n\n").filter(|stack| stack.split_whitespace().any(|it| it == frame)).count()
        as f64
}

fn short_lived_tasks(bench: &Bench) {
    bench.build("brief");
    for (what, arguments) in
        [("0.3 ms threads", "threads 300 4000"), ("2 ms children", "children 2000 600")]
    {
        let share = |under: fn(&Bench, &str) -> f64| {
            let brief = under(bench, "brief");
            100.0 * brief / (brief + under(bench, "steady"))
        };
        bench.run(&format!("{PERF} -e cpu-clock -F 997 ./brief {arguments}"));
        row(
            &format!("Half of the work in {what}, their share: perf"),
            share(perf_samples_under),
            "%",
            Target::None,
        );
        bench.run(&format!("{OURS} -- ./brief {arguments}"));
        row(
            "The same: eBPF collector",
            share(perftap_weight_under),
            "%",
            Target::Around(50.0, 3.0),
        );
    }
}

fn deep_stacks(bench: &Bench) {
    bench.build("split");
    let whole = |under: fn(&Bench, &str) -> f64| 100.0 * under(bench, "main") / under(bench, "pad");
    bench.run(&format!("{PERF} -e cpu-clock -F 997 ./split 500 256"));
    row("256 KiB stacks that are whole: perf", whole(perf_samples_under), "%", Target::None);
    bench.run(&format!("{OURS} -- ./split 500 256"));
    row("The same: eBPF collector", whole(perftap_weight_under), "%", Target::AtLeast(99.0));
}

fn bursts(bench: &Bench) {
    bench.build("loops");
    for (kind, ours, theirs) in
        [("faults", "page-faults", "page-faults"), ("calls", "syscalls", "raw_syscalls:sys_enter")]
    {
        let workload = format!("./loops {kind} 50000 2 0");
        // perf mounts tracefs if it is not mounted; the mount namespace keeps that temporary.
        bench.run(&format!("unshare -m {PERF} -e {theirs} -c 11 --no-period {workload}"));
        row(
            &format!("50,000 {ours} in a tight loop, sampled: perf"),
            perf_samples_under(bench, "loop") * 11.0 / 500.0,
            "%",
            Target::None,
        );
        bench.run(&format!("{OURS} -e {ours} -- {workload}"));
        row(
            "The same: eBPF collector",
            perftap_weight_under(bench, "loop") / 500.0,
            "%",
            Target::Around(100.0, 2.0),
        );
        row(
            "Of those, lost",
            number(&bench.summary("shares.perftap")["quality"]["lost"]),
            "",
            Target::AtMost(0.0),
        );
    }
}

fn many_threads(bench: &Bench) {
    bench.build("crowd");
    let crowd = bench.spawn("exec ./crowd 5000 > crowd.out");
    bench.wait_for("grep ready crowd.out");
    assert_eq!(figure(&bench.run("cat crowd.out"), "ready"), f64::from(crowd.pid()));
    let start = seconds(|| {
        drop(bench.run("ulimit -n 1024; ./perftap start --collector ebpf -o /dev/null"))
    });
    let attach = seconds(|| drop(bench.run(&format!("./perftap attach {}", crowd.pid()))));
    bench.run("./perftap stop");
    row(
        "Attach to 5,000 threads with 1,024 descriptors: eBPF collector",
        attach * 1e3,
        " ms",
        Target::AtMost(200.0),
    );
    row("Starting its session", start * 1e3, " ms", Target::None);
    let theirs =
        bench.attempt(&format!("ulimit -n 1024; {PERF} -e cpu-clock -p {} true", crowd.pid()));
    println!("| The same attach: perf | {} | | |", if theirs.is_ok() { "works" } else { "fails" });
}
