//! Reports of very large recordings.

use std::collections::BTreeMap;

use crate::bench::{Bench, Target, number, row};

const VIEWS: &[&str] = &[
    "functions",
    "calltree",
    "inverted",
    "lines",
    "ips",
    "modules",
    "processes",
    "threads",
    "marks",
    "source",
    "calltree --format json",
    "functions --from 1s --just-my-code",
];

fn synthesize(bench: &Bench, arguments: &str) {
    // With the whole workspace's features, so that nothing is compiled a second time.
    let cargo = format!(
        r#"{} run -q --release --manifest-path "$PERFTAP_CRATE/../../Cargo.toml""#,
        env!("CARGO")
    );
    bench.run(&format!("{cargo} --example synthesize -- {arguments}"));
}

pub fn run(bench: &Bench) {
    synthesize(bench, "large.perftap 100000000 1000");
    synthesize(bench, "small.perftap 1000000 1000");
    let hottest =
        bench.summary("large.perftap --view functions --min-percent 0.001")["rows"][1]["function"]
            .as_str()
            .unwrap()
            .to_owned();
    let callers = format!("callers --function {}", shlex::try_quote(&hottest).unwrap());
    let report = |arguments: &str| bench.cost(&format!("./perftap report {arguments}"));
    let summary = |what: &str, arguments: &str| {
        let (time, memory) = report(arguments);
        row(what, time, " s", Target::AtMost(2.0));
        row("Its memory", memory, " MB", Target::AtMost(150.0));
    };
    summary("100 million samples on 1,000 threads: the summary", "large.perftap");
    summary("That of 1 million, on as many stacks", "small.perftap");
    let views = VIEWS.iter().copied().chain([callers.as_str()]);
    let costs = Vec::from_iter(views.map(|view| report(&format!("large.perftap --view {view}"))));
    let worst = costs.into_iter().fold((0.0, 0.0), |a, b| (b.0.max(a.0), b.1.max(a.1)));
    row("The slowest view of the 100 million", worst.0, " s", Target::AtMost(2.0));
    row("The most memory of any view", worst.1, " MB", Target::None);
    row("A filter that needs each sample", report("large.perftap --focus 7").0, " s", Target::None);
    let (time, _) = bench.cost("./perftap vsperfreport large.perftap /summary:Function");
    row("`vsperfreport /summary:Function`", time, " s", Target::AtMost(2.0));

    synthesize(bench, "--mode concurrency switches.perftap 100000000 1000");
    summary("100 million switches: the summary", "switches.perftap");
    let (time, memory) = report("switches.perftap --view wakers --from 20s --to 21s");
    row("A view that needs each switch of a second", time, " s", Target::None);
    row("Its memory", memory, " MB", Target::None);
}

/// A real trace of about 100 million calls.
pub fn calls(bench: &Bench) {
    let script = "for my $i (1..1200000) { $h{$i % 1000} = substr($h{$i % 1000} . chr(65 + $i % 26), -20); \
        sprintf(q(%d %s), $i, $h{1}) }";
    bench.run(&format!("./perftap record --mode trace -o calls.perftap -- perl -e '{script}'"));
    let summary = bench.summary("calls.perftap --metric calls");
    row("A trace of perl: calls", number(&summary["total"]) / 1e6, " million", Target::None);
    let (time, memory) = bench.cost("./perftap report calls.perftap");
    row("Its summary", time, " s", Target::AtMost(2.0));
    row("The memory for that", memory, " MB", Target::AtMost(150.0));
    let (time, _) = bench.cost("./perftap report calls.perftap --view statistics");
    row("A view that replays every call", time, " s", Target::None);
}

pub fn exports(bench: &Bench) {
    bench.build("handover");
    bench.run("./perftap record --mode concurrency --all-switches -o waits.perftap -- ./handover 1000000 1 1");
    synthesize(bench, "samples.perftap 10000000 1000");
    for (file, what) in [("waits", "2 million switches"), ("samples", "10 million samples")] {
        let formats =
            ["firefox", "perfetto", "speedscope", "pprof", "otlp", "folded", "svg", "html"];
        for format in formats {
            let (time, memory) = bench
                .cost_of_one_run(&format!("./perftap export {file}.perftap --format {format}"));
            row(
                &format!("{what} as {format}, in {time:.1} s"),
                memory,
                " MB",
                Target::AtMost(300.0),
            );
        }
    }
}

/// Needs Chromium, and the tools that `.ci/check-web` installs.
pub fn browser(bench: &Bench) {
    for (what, mode) in [("samples", ""), ("switches", "--mode concurrency")] {
        synthesize(bench, &format!("{mode} {what}.perftap 100000000 1000"));
        let output = bench.run(&format!(
            r#"node "$PERFTAP_CRATE/../perftap-view/tests/speed.js" ./perftap {what}.perftap"#
        ));
        let mut times: BTreeMap<String, f64> = serde_json::from_str(&output).unwrap();
        let first_paint = times.remove("first_paint").unwrap();
        row(
            &format!("The browser on 100 million {what}: first paint"),
            first_paint,
            " ms",
            Target::AtMost(1000.0),
        );
        for (action, prefix) in [("zoom", "zoom_"), ("selection, in the slowest view", "select_")] {
            let slowest = times
                .iter()
                .filter(|it| it.0.starts_with(prefix))
                .map(|it| *it.1)
                .fold(0.0, f64::max);
            row(&format!("A {action}"), slowest, " ms", Target::AtMost(100.0));
        }
    }
}
