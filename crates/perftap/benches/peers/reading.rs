//! Reports of very large recordings.

use std::collections::BTreeMap;

use crate::bench::{Bench, Target, number, row};

const VIEWS: &[&str] = &[
    "summary",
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
    "functions --from 1s --focus 7 --just-my-code",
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
    synthesize(bench, "large.perftap 10000000 1000");
    synthesize(bench, "small.perftap 1000000 1000");
    let hottest =
        bench.summary("large.perftap --view functions --min-percent 0.001")["rows"][1]["function"]
            .as_str()
            .unwrap()
            .to_owned();
    let callers = format!("callers --function {}", shlex::try_quote(&hottest).unwrap());
    let views = VIEWS.iter().copied().chain([callers.as_str()]);
    let measure = |view| {
        let [large, small] = ["large", "small"]
            .map(|file| bench.cost(&format!("./perftap report {file}.perftap --view {view}")));
        [large.0, large.1, large.0 / small.0]
    };
    let costs: Vec<[f64; 3]> = views.map(measure).collect();
    let worst = |figure: usize| costs.iter().map(|cost| cost[figure]).fold(0.0, f64::max);
    row("10 million samples on 1,000 threads: the summary", costs[0][0], " s", Target::AtMost(2.0));
    row("The slowest view", worst(0), " s", Target::AtMost(2.0));
    row("The most memory of any view", worst(1), " MB", Target::AtMost(500.0));
    row(
        "The most that a view's time grows from 1 million samples",
        worst(2),
        "×",
        Target::AtMost(10.0),
    );
    let (time, _) = bench.cost("./perftap vsperfreport large.perftap /summary:Function");
    row("`vsperfreport /summary:Function`", time, " s", Target::AtMost(2.0));

    synthesize(bench, "--mode concurrency switches.perftap 10000000 1000");
    let (time, memory) = bench.cost("./perftap report switches.perftap");
    row("10 million switches: the summary", time, " s", Target::AtMost(2.0));
    row("Its memory", memory, " MB", Target::AtMost(500.0));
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
    bench.run("./perftap record --mode concurrency -o waits.perftap -- ./handover 1000000 1 1");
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
        synthesize(bench, &format!("{mode} {what}.perftap 10000000 1000"));
        let output = bench.run(&format!(
            r#"node "$PERFTAP_CRATE/../perftap-view/tests/speed.js" ./perftap {what}.perftap"#
        ));
        let mut times: BTreeMap<String, f64> = serde_json::from_str(&output).unwrap();
        let first_paint = times.remove("first_paint").unwrap();
        row(
            &format!("The browser on 10 million {what}: first paint"),
            first_paint,
            " ms",
            Target::AtMost(2000.0),
        );
        for (action, prefix) in [("zoom", "zoom_"), ("selection, in the slowest view", "select_")] {
            let slowest = times
                .iter()
                .filter(|it| it.0.starts_with(prefix))
                .map(|it| *it.1)
                .fold(0.0, f64::max);
            row(&format!("A {action}"), slowest, " ms", Target::AtMost(200.0));
        }
    }
}
