//! `import` of the profiles that Go writes, compared with `go tool pprof`.

use std::collections::BTreeMap;

use crate::support::*;

/// The self and total cost of each function.
type Costs = BTreeMap<String, (u64, u64)>;

fn theirs(env: &TestEnv, file: &str, kind: &str, unit: &str) -> Costs {
    let unit_option = if unit.is_empty() { String::new() } else { format!("-unit {unit}") };
    let line = format!(
        "go tool pprof -top -symbolize none -nodefraction 0 -sample_index {kind} {unit_option} \
         {file}"
    );
    let top = env.command(&line).ok().stdout;
    let row = |line: &str| {
        let words: Vec<_> = line
            .trim_end_matches(" (inline)")
            .trim_end_matches(" (partial-inline)")
            .split_whitespace()
            .collect();
        let cost = |index: usize| words[index].trim_end_matches(unit).parse().unwrap();
        (words[5..].join(" "), (cost(0), cost(3)))
    };
    top.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(row).collect()
}

fn ours(env: &TestEnv, arguments: &str) -> Costs {
    env.perftap(&format!("import -o out {arguments}")).ok();
    let row = |row: serde_json::Value| {
        let cost = |key| row[key].as_u64().unwrap();
        (row["function"].as_str().unwrap().into(), (cost("self"), cost("total")))
    };
    env.rows("functions").into_iter().map(row).collect()
}

on_collectors! { perf;
    fn gos_profiles_read_as_pprof_reads_them(env) {
        needs!(tool "go");
        let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("go");
        env.command("go build -o profiled")
            .arg(TestEnv::workload("profiled.go"))
            .env("GOCACHE", cache)
            .ok();
        env.command("./profiled").ok();
        env.command("gunzip --keep cpu.pb.gz").ok();
        let cpu = theirs(env, "cpu.pb.gz", "cpu", "ns");
        assert_eq!(ours(env, "cpu.pb.gz --event samples"), theirs(env, "cpu.pb.gz", "samples", ""));
        assert_eq!(ours(env, "cpu.pb.gz"), cpu);
        assert_eq!(ours(env, "cpu.pb"), cpu);
        let profile = env.profile("out");
        assert_eq!(
            (&profile.summary["metric"], &profile.summary["programs"][0]),
            (&"cpu".into(), &"profiled".into())
        );
        assert_eq!(profile.summary["samples"], profile.total() / (10 * MS));
        assert_eq!(profile.under("main.work;main.inlined"), cpu["main.inlined"].1);
        assert_eq!(env.profile("out --no-inline").under("main.inlined"), 0);
        let line = &env.rows("lines")[0];
        assert!(
            line["file"].as_str().unwrap().ends_with("profiled.go")
                && (line["line"] == 17 || line["line"] == 18),
            "{line}"
        );
        let [first, second] =
            ["first", "7"].map(|it| env.profile(&format!("out --tid {it}")).under("main.work"));
        assert!(
            first > 0 && second > 0 && first + second == cpu["main.work"].1,
            "{first} {second} {cpu:?}"
        );

        for (kind, unit, truth) in [
            ("alloc_objects", "", 300),
            ("alloc_space", "B", 300 * 4096),
            ("inuse_objects", "", 100),
            ("inuse_space", "B", 100 * 4096),
        ] {
            let costs = ours(env, &format!("heap.pb.gz --event {kind}"));
            assert_eq!(costs["main.keep"].0, truth, "{kind}");
            assert_eq!(costs, theirs(env, "heap.pb.gz", kind, unit), "{kind}");
        }
        env.perftap("import heap.pb.gz -o out").ok().assert_stderr(&[
            "400 KiB",
            "of inuse_space",
            "alloc_space",
        ]);
        env.perftap("import heap.pb.gz -o never --event cpu")
            .fails(&["choose one of alloc_objects"]);

        // The remedies that the refusals name.
        env.perftap("import heap.txt -o never").fails(&["go tool pprof -proto"]);
        env.command("sh -c").arg("go tool pprof -proto profiled heap.txt > converted.pb.gz").ok();
        assert_eq!(ours(env, "converted.pb.gz")["main.keep"].1, 100 * 4096);
        env.command("sh -c")
            .arg("cat cpu.pb.gz cpu.pb.gz > joined; go tool pprof -proto cpu.pb cpu.pb > merged")
            .ok();
        env.perftap("import joined -o never").fails(&["several profiles"]);
        assert_eq!(ours(env, "merged")["main.work"].1, 2 * cpu["main.work"].1);
        env.command("sh -c").arg("go tool pprof -proto -diff_base merged cpu.pb > difference").ok();
        env.perftap("import difference -o never").fails(&["negative", "perftap diff"]);
    }
}
