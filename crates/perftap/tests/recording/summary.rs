//! The first screen, and the commands that it suggests.

use crate::support::*;

/// Runs each report that `record` suggests at its end, and returns their options.
fn run_suggestions(env: &TestEnv, said: &str) -> Vec<String> {
    let suggested = said.lines().filter_map(|line| line.strip_prefix("  perftap report out "));
    let run = |options: &str| {
        env.command("sh -c").arg(format!("./perftap report out {options}")).ok();
        options.to_owned()
    };
    suggested.map(run).collect()
}

on_collectors! { perf;
    fn allocations_go_to_the_callers_of_a_wrapper(env) {
        env.build("wrapped.c -o wrapped");
        let (profile, finished) = env.record("--mode memory -- ./wrapped");
        let rows = profile.summary["top_own"].as_array().unwrap().iter();
        let rows: Vec<_> =
            rows.map(|row| format!("{} {}", row["function"], row["total"])).collect();
        assert_eq!(rows, ["\"parse\" 3000000", "\"reply\" 1000000"]);
        assert_eq!(run_suggestions(env, &finished.stderr), ["--function parse", "--view lifetime"]);
    }
}

on_collectors! { perf;
    fn a_trace_tells_waiting_from_work(env) {
        env.build("wrapped.c -o wrapped");
        let (profile, finished) = env.record("--mode trace -- ./wrapped");
        let advice = profile.summary["advice"].to_string();
        assert!(advice.contains("is waiting, mostly in `poll`. --metric application"), "{advice}");
        assert_eq!(run_suggestions(env, &finished.stderr)[1], "--view statistics");
    }
}

on_collectors! { perf;
    fn a_suggested_function_is_one_word_of_the_shell(env) {
        let name = "it's hot $(x)";
        std::fs::write(env.path("stacks"), format!("main;{name} 90\nmain;cold 10\nfree@plt 200\n"))
            .unwrap();
        let suggested = run_suggestions(env, &env.perftap("import stacks -o out").ok().stderr);
        assert!(suggested[0].contains("$(x)"), "{suggested:?}");
    }
}
