//! Python, Java, Node, Ruby and PHP, beside py-spy and async-profiler.

use crate::bench::{Bench, Target, figure, interleaved_medians, row};

const PYTHON: &str = "/usr/bin/python3";
const OURS: &str = "./perftap record -o stacks.perftap --";
const EXPORT: &str = "./perftap export stacks.perftap --format folded";
const SHARE_ROUNDS: usize = 15;

/// A profiler at 997 Hz, with a runtime to run.
struct Profiler {
    name: &'static str,
    /// The command, up to the runtime's arguments.
    launch: String,
    /// Prints the folded stacks afterwards.
    folded: &'static str,
}

pub fn run(bench: &Bench) {
    bench.run(
        r#"cp "$PERFTAP_CRATE"/benches/peers/workloads/[Bb]usy.* "$PERFTAP_CRATE"/tests/recording/workloads/runtimes/[Ss]plit.* .
        javac Busy.java Split.java"#,
    );
    for (runtime, busy, split, peers) in [
        (PYTHON, "busy.py", "split.py", py_spy(bench)),
        ("java", "Busy", "Split", async_profiler()),
        ("node", "busy.js", "split.js", Vec::new()),
        ("ruby", "busy.rb", "split.rb", Vec::new()),
        ("php", "busy.php", "split.php", Vec::new()),
    ] {
        let ours =
            Profiler { name: "perftap", launch: format!("{OURS} {runtime}"), folded: EXPORT };
        let profilers: Vec<_> = peers.into_iter().chain([ours]).collect();
        slowdown(bench, runtime, busy, &profilers);
        shares(bench, split, &profilers);
    }
}

fn py_spy(bench: &Bench) -> Vec<Profiler> {
    // It may fail to reap a child that has exited, after it has written its file.
    let with = |name, option| Profiler {
        name,
        launch: format!(
            r#"sh -c 'py-spy record -r 997 -f raw -o stacks.txt {option} -- {PYTHON} "$0"; test -s stacks.txt'"#
        ),
        folded: "cat stacks.txt",
    };
    let both = [with("py-spy", ""), with("py-spy --nonblocking", "--nonblocking")];
    both.into_iter().filter(|_| bench.attempt("py-spy --version").is_ok()).collect()
}

fn async_profiler() -> Vec<Profiler> {
    let options = "start,event=cpu,interval=1003009,collapsed,file=stacks.txt";
    let library = std::env::var("ASYNC_PROFILER").ok();
    Vec::from_iter(library.map(|library| Profiler {
        name: "async-profiler",
        launch: format!("java -agentpath:{library}={options}"),
        folded: "cat stacks.txt",
    }))
}

/// The last profiler is ours.
fn slowdown(bench: &Bench, runtime: &str, busy: &str, profilers: &[Profiler]) {
    let launches: Vec<_> = profilers.iter().map(|it| &*it.launch).chain([runtime]).collect();
    let elapsed = |launch: &&str| figure(&bench.run(&format!("{launch} {busy}")), "elapsed");
    let times = interleaved_medians(&launches, 9, elapsed);
    for (index, profiler) in profilers.iter().enumerate() {
        let is_ours = index + 1 == profilers.len();
        row(
            &format!("{busy} at 997 Hz, run time over bare: {}", profiler.name),
            times[index] / times[profilers.len()],
            "×",
            if is_ours { Target::AtMost(1.03) } else { Target::None },
        );
    }
}

fn shares(bench: &Bench, split: &str, profilers: &[Profiler]) {
    let error = |profiler: &Profiler| {
        let truth = bench.run(&format!("{} {split}", profiler.launch));
        let folded = bench.run(profiler.folded);
        let share = |time: &dyn Fn(&str) -> f64| {
            100.0 * time("seventy") / (time("seventy") + time("thirty"))
        };
        (share(&|it| weight_under(&folded, it)) - share(&|it| figure(&truth, it))).abs()
    };
    let errors = interleaved_medians(profilers, SHARE_ROUNDS, error);
    let best_peer = errors[..errors.len() - 1].iter().copied().reduce(f64::min);
    for (index, profiler) in profilers.iter().enumerate() {
        let most = best_peer.filter(|_| index + 1 == profilers.len());
        row(
            &format!("{split}, error of the 70% share: {}", profiler.name),
            errors[index],
            " points",
            most.map_or(Target::None, |it| Target::AtMost((it * 1e3).round() / 1e3)),
        );
    }
}

/// The weight of the stacks with a frame of a function. Each tool adds its own class, file or line.
pub fn weight_under(folded: &str, function: &str) -> f64 {
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let holding = stacks.filter(|(frames, _)| frames.contains(function));
    holding.map(|(_, weight)| weight.parse::<f64>().unwrap()).sum()
}
