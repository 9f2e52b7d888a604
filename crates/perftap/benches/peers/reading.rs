//! Reports of very large recordings.

use crate::bench::{Bench, Target, row};

const VIEWS: &[&str] = &[
    "summary",
    "functions",
    "calltree",
    "calltree --inverted",
    "lines",
    "ips",
    "modules",
    "processes",
    "threads",
    "marks",
    "functions --from 1s --focus 7 --just-my-code",
];

pub fn synthesize(bench: &Bench, arguments: &str) {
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
        bench.summary("large.perftap")["rows"][0]["function"].as_str().unwrap().to_owned();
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
}
