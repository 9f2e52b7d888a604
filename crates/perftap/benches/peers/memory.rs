//! Memory mode beside heaptrack.

use crate::bench::{Bench, Target, figure, interleaved_medians, row};

const RECORD: &str = "./perftap record --mode memory -o heap.perftap";

pub fn run(bench: &Bench) {
    bench.build("allocate");
    let commands = [
        "./allocate 50000000".to_owned(),
        "heaptrack -o heaptrack ./allocate 3000000".to_owned(),
        format!("{RECORD} -- ./allocate 5000000"),
        format!("{RECORD} --interval 524288 -- ./allocate 50000000"),
    ];
    let each = |command: &String| {
        figure(&bench.run(&format!("rm -f heap*.*; {command}")), "thousand") / 1000.0
    };
    let times = interleaved_medians(&commands, 5, each);
    let [heaptrack, all, sampled] = [1, 2, 3].map(|index| times[index] - times[0]);
    row("`malloc` and `free`, 16 frames deep: bare", times[0], " ns", Target::None);
    row("Added by heaptrack", heaptrack, " ns", Target::None);
    row("Added by recording every allocation", all, " ns", Target::AtMost(80.0));
    row("That, over heaptrack's", all / heaptrack, "×", Target::AtMost(0.5));
    row("Added by a sample every 512 KiB", sampled, " ns", Target::AtMost(10.0));

    // Measured by the workload, so that the summary that follows the recording is not counted.
    let peak = |count: u32| {
        let script = format!("./allocate {count}; sleep 0.3; grep VmHWM /proc/$PPID/status");
        let output = bench.run(&format!("rm -f heap*.*; {RECORD} -- sh -c '{script}'"));
        figure(&output.replace("kB", ""), "VmHWM:") * 1024.0 / 1e6
    };
    let [few, many] = [2_000_000, 20_000_000].map(peak);
    let summary = bench.summary("heap.perftap");
    let seen = summary["samples"].as_f64().unwrap();
    row("Allocations recorded, of 20 million", seen / 2e5, "%", Target::AtLeast(100.0));
    row("Bytes in the file for each", bench.size("heap.perftap") / seen, "", Target::None);
    row("perftap's memory for 2 million allocations", few, " MB", Target::None);
    row("For 20 million, over that", many / few, "×", Target::AtMost(2.0));
}
