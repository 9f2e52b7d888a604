//! A traced call in .NET, and the heaps of Java and Go beside async-profiler and pprof.

use crate::bench::{Bench, Target, figure, interleaved_medians, row};
use crate::runtimes::weight_under;

const WORKLOADS: &str = r#""$PERFTAP_CRATE"/tests/recording/workloads"#;
const FUNCTIONS: [&str; 3] = ["small", "large", "keep"];
const EXPORT: &str = "./perftap export heap.perftap --format folded";

/// Each round of the loop makes three calls.
const ROUNDS: f64 = 3e6;

pub fn dotnet(bench: &Bench) {
    bench.run(&format!(
        r#"eval "$("$PERFTAP_CRATE"/../../.ci/install-runtimes)"
        root=${{PERFTAP_TEST_DOTNET%/*}}; ln -s "$root/dotnet" .
        export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
        ./dotnet "$root"/sdk/*/Roslyn/bincore/csc.dll -optimize -out:Traced.dll {WORKLOADS}/Traced.cs \
            $(printf -- '-r:%s ' "$root"/shared/Microsoft.NETCore.App/*/System.*.dll)
        echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "10.0.0"}},
            "configProperties": {{"System.Globalization.Invariant": true}}}}}}' > Traced.runtimeconfig.json"#
    ));
    let each = |prefix: &&str| {
        let line = format!("XDG_DATA_HOME=$PWD/data {prefix} ./dotnet Traced.dll time:{ROUNDS}");
        figure(&bench.run(&line), "done") / (3.0 * ROUNDS)
    };
    let times =
        interleaved_medians(&["", "./perftap record --mode trace -o calls.perftap --"], 3, each);
    row("Added to a traced call in .NET", times[1] - times[0], " ns", Target::AtMost(100.0));
}

pub fn heaps(bench: &Bench) {
    bench.run(&format!(
        r#"javac -d . {WORKLOADS}/runtimes/Allocations.java
        cp {WORKLOADS}/allocations.go "$PERFTAP_CRATE"/benches/peers/workloads/write_profile.go .
        go build -o plain allocations.go; go build -o with-pprof allocations.go write_profile.go"#
    ));
    // The pause lets the agent load before the round.
    let ours = |program| {
        format!(
            "(sleep 1; echo) | ./perftap record --mode memory --runtime-attach -o heap.perftap -- {program}"
        )
    };
    let mut profilers = vec![
        ("Java: perftap", ours("java Allocations"), EXPORT),
        ("Go: perftap", ours("./plain"), EXPORT),
        (
            "Go: pprof",
            "echo | ./with-pprof".into(),
            "go tool pprof -sample_index=alloc_space -unit=B -top -cum heap.pb.gz | awk '/main[.]/ { print $6, $4 + 0 }'",
        ),
    ];
    if let Ok(library) = std::env::var("ASYNC_PROFILER") {
        let options = "start,event=alloc,total,collapsed,file=stacks.txt";
        let launch = format!("echo | java -agentpath:{library}={options} Allocations");
        profilers.insert(0, ("Java: async-profiler", launch, "cat stacks.txt"));
    }
    let error = |(_, launch, folded): &(&str, String, &str)| {
        let truth = bench.run(launch);
        let folded = bench.run(folded);
        let shares = |bytes: [f64; 3]| bytes.map(|it| 100.0 * it / bytes.iter().sum::<f64>());
        let seen = shares(FUNCTIONS.map(|it| weight_under(&folded, &format!(".{it}"))));
        let truth = shares(FUNCTIONS.map(|it| figure(&truth, it)));
        seen.iter().zip(truth).map(|(seen, truth)| (seen - truth).abs()).fold(0.0, f64::max)
    };
    for ((name, ..), error) in profilers.iter().zip(interleaved_medians(&profilers, 5, error)) {
        let target = if name.ends_with("perftap") { Target::AtMost(5.0) } else { Target::None };
        row(
            &format!("Largest error of a share of the allocated bytes, {name}"),
            error,
            " points",
            target,
        );
    }
}
