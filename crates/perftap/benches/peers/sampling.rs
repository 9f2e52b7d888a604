//! What sampling costs: the target's time, the recorder's, and the file's size.

use std::time::Duration;

use perftap_proc as proc;
use perftap_sys::clock::process_cpu_time;

use crate::bench::{Bench, COLLECTORS, Target, figure, interleaved_medians, number, row};

const PERF: &str = "perf record -q -e cpu-clock";

pub fn overhead(bench: &Bench) {
    bench.build("busy");
    let ours = |collector| {
        format!("./perftap record --collector {collector} -e timer -F 10000 -o /dev/null --")
    };
    let mut variants = vec![
        ("bare", String::new()),
        ("perf, no stacks", format!("{PERF} -F 10007 -o /dev/null")),
        ("perf, 64 KiB of stack", format!("{PERF} -F 10007 --call-graph dwarf,65528 -o /dev/null")),
        ("perftap, perf collector", ours("perf")),
        ("perftap, eBPF collector", ours("ebpf")),
    ];
    let samply = "samply record --save-only -r 10007 -o samply.json.gz --";
    if bench.attempt(&format!("{samply} true")).is_ok() {
        variants.push(("samply", samply.into()));
    }
    let elapsed = |line: String| figure(&bench.run(&line), "elapsed");
    let times =
        interleaved_medians(&variants, 7, |(_, prefix)| elapsed(format!("{prefix} ./busy 700")));
    for ((name, _), time) in variants.iter().zip(&times).skip(1) {
        row(
            &format!("Busy loop at 10 kHz, run time over bare: {name}"),
            time / times[0],
            "×",
            Target::None,
        );
    }
    row(
        "perf collector over perf with 64 KiB of stack",
        times[3] / times[2],
        "×",
        Target::AtMost(1.0),
    );
    row("eBPF collector over perf with no stacks", times[4] / times[1], "×", Target::AtMost(1.02));

    let sleeper = bench.spawn("exec sleep 1000");
    let neighbours = interleaved_medians(&[0, 1000, 10_000], 7, |&rate| {
        let start = format!(
            "./perftap start --collector ebpf -e timer -F {rate} -o /dev/null -p {}",
            sleeper.pid()
        );
        elapsed(if rate == 0 {
            "./busy 700".into()
        } else {
            format!("{start} && ./busy 700 && ./perftap stop")
        })
    });
    row(
        "A neighbour of the eBPF collector at 1 kHz, run time over bare",
        neighbours[1] / neighbours[0],
        "×",
        Target::None,
    );
    row("The same at 10 kHz", neighbours[2] / neighbours[0], "×", Target::None);
}

/// As a plain user under a filter that denies perf events, with no option.
pub fn ptrace(bench: &Bench) {
    bench.build("busy");
    bench.build("deny_events");
    // Other users may be unable to reach the build's folder.
    bench.run("cp perftap reachable && chmod 755 .");
    let confined = "setpriv --reuid 65534 --regid 65534 --clear-groups ./deny_events";
    let recorded = "./reachable record -o /dev/null --";
    let cpu = proc::online_cpus()[0];
    for (place, pin) in [("", String::new()), (", on one CPU", format!("taskset -c {cpu}"))] {
        let elapsed = |prefix: &&str| {
            figure(&bench.run(&format!("{pin} {confined} {prefix} ./busy 700")), "elapsed")
        };
        let times = interleaved_medians(&["", recorded], 7, elapsed);
        row(
            &format!("Busy loop, ptrace collector at its default rate{place}, run time over bare"),
            times[1] / times[0],
            "×",
            if pin.is_empty() { Target::AtMost(1.05) } else { Target::None },
        );
    }
}

pub fn compiler(bench: &Bench) {
    let compile = r#"g++ -O2 -c "$PERFTAP_CRATE/benches/peers/workloads/big.cpp""#;
    bench.run(&format!("{PERF} -F 997 --call-graph dwarf -o perf.data {compile}"));
    let script = bench.run("perf script -i perf.data --no-inline --max-stack 4096 -F ip,sym");
    let stacks: Vec<&str> = script.split("\n\n").filter(|stack| !stack.trim().is_empty()).collect();
    // In some runs perf never gets from the C library to `_start`, which costs a reader nothing.
    let whole = stacks.iter().filter(|stack| stack.contains(" main\n")).count();
    row("g++, whole stacks: perf", 100.0 * whole as f64 / stacks.len() as f64, "%", Target::None);
    let their_size = bench.size("perf.data") / stacks.len() as f64;
    row("g++, bytes a sample: perf", their_size, "", Target::None);
    for collector in COLLECTORS {
        bench.run(&format!("./perftap record --collector {collector} -o g++.perftap -- {compile}"));
        let summary = bench.summary("g++.perftap");
        let truncated =
            number(&summary["quality"]["truncated"]) / number(&summary["quality"]["sampled"]);
        row(
            &format!("g++, whole stacks: {collector} collector"),
            100.0 * (1.0 - truncated),
            "%",
            Target::AtLeast(99.0),
        );
        let size = bench.size("g++.perftap") / number(&summary["samples"]);
        row(
            &format!("g++, bytes a sample, with names: {collector} collector"),
            size,
            "",
            Target::None,
        );
        row("perf's file over that", their_size / size, "×", Target::AtLeast(100.0));
    }
    let (theirs, _) = bench.cost("perf report -i perf.data --no-inline --stdio");
    let (ours, _) = bench.cost("./perftap report g++.perftap");
    row("g++, time to report: `perf report --no-inline`", theirs * 1e3, " ms", Target::None);
    row("That over `perftap report`", theirs / ours, "×", Target::AtLeast(10.0));
}

pub fn redis(bench: &Bench) {
    let server = bench.spawn("exec redis-server --port 0 --unixsocket redis.sock --save ''");
    bench.wait_for("redis-cli -s redis.sock ping");
    let _load = bench
        .spawn("exec redis-benchmark -s redis.sock -q -l -t set,get,incr,lpush,lpop,sadd,hset");
    for (collector, most) in COLLECTORS.into_iter().zip([3.0, 1.0]) {
        let at_start = process_cpu_time(server.pid()).unwrap() as f64;
        let recorder = bench.spawn(&format!(
            "exec ./perftap record --collector {collector} -d 60s -o redis.perftap -p {}",
            server.pid()
        ));
        let reading_after = |seconds| {
            std::thread::sleep(Duration::from_secs(seconds));
            let memory = proc::status_field(recorder.pid(), "RssAnon").unwrap();
            let memory = memory.trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6;
            (
                [recorder.pid(), server.pid()].map(|pid| process_cpu_time(pid).unwrap() as f64),
                memory,
            )
        };
        let (([ours, theirs], early), ([our_total, their_total], late)) =
            (reading_after(20), reading_after(39));
        recorder.wait();
        let size = bench.size("redis.perftap") / number(&bench.summary("redis.perftap")["samples"]);
        row(
            &format!("A minute of redis, bytes a sample: {collector} collector"),
            size,
            "",
            Target::AtMost(10.0),
        );
        let share = 100.0 * (our_total - ours) / (their_total - theirs);
        row(
            "The recorder's CPU time per CPU of redis, from 20 s on",
            share,
            "%",
            Target::AtMost(most),
        );
        row(
            "The same with its start and the loading of names",
            100.0 * our_total / (their_total - at_start),
            "%",
            Target::None,
        );
        row("Its heap at 59 s", late, " MB", Target::None);
        row("That over its heap at 20 s", late / early, "×", Target::AtMost(1.1));
    }
}
