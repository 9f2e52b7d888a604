//! The first screen, and the commands that it suggests.

use crate::support::*;

/// Runs each report that a recording's last words suggest, and returns their options.
fn run_suggestions(lab: &Lab, said: &str) -> Vec<String> {
    let suggested = said.lines().filter_map(|line| line.strip_prefix("  perftap report out "));
    let run = |options: &str| {
        lab.command("sh -c").arg(format!("./perftap report out {options}")).ok();
        options.to_owned()
    };
    suggested.map(run).collect()
}

on_tiers! { perf;
    fn allocations_go_to_the_callers_of_a_wrapper(lab) {
        lab.build("wrapped.c -o wrapped");
        let (profile, finished) = lab.record("--mode memory -- ./wrapped");
        let rows = profile.summary["top_own"].as_array().unwrap().iter();
        let rows: Vec<_> = rows.map(|row| format!("{} {}", row["function"], row["total"])).collect();
        assert_eq!(rows, ["\"parse\" 3000000", "\"reply\" 1000000"]);
        assert_eq!(run_suggestions(lab, &finished.stderr), ["--function parse", "--view lifetime"]);
    }
}

on_tiers! { perf;
    fn a_trace_tells_waiting_from_work(lab) {
        lab.build("wrapped.c -o wrapped");
        let (profile, finished) = lab.record("--mode trace -- ./wrapped");
        let advice = profile.summary["advice"].to_string();
        assert!(advice.contains("is waiting, mostly in `poll`. --metric application"), "{advice}");
        assert_eq!(run_suggestions(lab, &finished.stderr)[1], "--view statistics");
    }
}

on_tiers! { perf;
    fn a_suggested_function_is_one_word_of_the_shell(lab) {
        let name = "it's hot $(x)";
        std::fs::write(lab.path("stacks"), format!("main;{name} 90\nmain;cold 10\nfree@plt 200\n")).unwrap();
        let suggested = run_suggestions(lab, &lab.perftap("import stacks -o out").ok().stderr);
        assert!(suggested[0].contains("$(x)"), "{suggested:?}");
    }
}
