//! Trace mode.

use std::process::Command;

use rustix::process::Signal;

use super::{APP, NEEDED, install_workload, start};
use crate::support::*;
use crate::trace::{assert_calls, run_isolated, statistics};

/// What the command `round` calls.
const ROUND: [(&str, u64); 14] = [
    ("Depot.Setup.BeforeMain", 1),
    ("Depot.Program.Main", 1),
    ("Depot.Program.Forward", 2_000_000),
    ("Depot.Program.Blend", 2_000_000),
    ("Depot.Program.Tiny", 2_000_008),
    ("Depot.Program.Fibonacci", 21_891),
    ("Depot.Program.CountDown", 51),
    ("Depot.Program.Handle", 200),
    ("Depot.Program.Fail", 800),
    ("Depot.Program.CleanUp", 200),
    ("Depot.Program.Recover", 200),
    ("Depot.Program.Proceed", 207),
    ("Depot.Program.Numbers", 1),
    ("Depot.Shelf<T>.Put", 3),
];

fn trace(env: &TestEnv, options: &str, commands: &str) -> Command {
    let mut command =
        env.perftap(&format!("record --mode trace -o out {options} -- {APP} {commands}"));
    command.env("XDG_DATA_HOME", env.path("data")).env("TMPDIR", env.path(""));
    command
}

on_collectors! { perf, plain_user;
    fn counts_and_paths_are_exact(env) {
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        let traced = trace(env, "", "round checkout:50").ok();
        assert_eq!(traced.figure("sum"), env.command(&format!("{APP} round")).ok().figure("sum"));
        assert_calls(env, "", &ROUND);
        assert_calls(env, "", &[("Depot.Program.CheckoutAsync", 50), ("Depot.Program.FetchAsync", 100), ("Depot.Program.Price", 50)]);

        let calls = env.profile("out --metric calls");
        for (path, count) in [("Handle;Proceed", 200), ("Handle;Recover", 200), ("Guard;CleanUp", 200), ("Loop;Forward;Tiny", 2_000_000), ("CheckoutAsync;Price", 50)] {
            let path = Vec::from_iter(path.split(';').map(|it| format!("Depot.Program.{it}"))).join(";");
            assert_eq!(calls.under(&path), count, "{path} in\n{calls}");
        }
        assert_eq!(calls.weight_matching("System."), 0, "{calls}");
        let times = env.profile("out");
        let measured = traced.figure("done");
        times.assert_time_in(times.under("Depot.Program.Price"), measured..measured * 11 / 10 + 20 * MS);
        let nap = &statistics(env, "")["Depot.Program.Nap"];
        assert!(nap["elapsed_ns"].as_u64() >= Some(49 * MS), "{nap}");
        assert!(is_within(nap["application_ns"].as_u64().unwrap(), 10 * MS, times.steal_time), "{nap}");
    }
}

on_collectors! { perf;
    fn include_and_exclude_choose_methods_and_assemblies(env) {
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        trace(env, "--include Depot.Program.F* --exclude *.Forward", "round").ok();
        let expected = [("Depot.Program.Fibonacci", 21_891), ("Depot.Program.Fail", 800), ("Depot.Program.Forward", 0), ("Depot.Program.Main", 0)];
        assert_calls(env, "", &expected);
        trace(env, "--include *", "loop:10 loop:10").ok();
        assert_calls(env, "", &[("Depot.Program.Tiny", 21), ("System.Console.WriteLine", 2)]);
    }
}

on_collectors! { perf;
    fn the_recipe_of_vsperfclrenv_works(env) {
        needs!(root);
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        for switch in ["traceon", "tracegc", "tracegclife"] {
            let script = format!(r#"
                before=$(env)
                eval "$(./VSPerfCLREnv /{switch})"
                {APP} loop:5
                ./VSPerfCmd /start:trace /output:out.vsp
                {APP} round allocate:100000
                ./VSPerfCmd /shutdown; mv out.vsp out
                eval "$(./VSPerfCLREnv /off)"
                [ "$before" = "$(env)" ]"#);
            assert!(run_isolated(env, &script).stdout.starts_with("done 205\n"));
            assert_calls(env, "", &ROUND);
            if switch != "traceon" {
                let bytes = env.profile("out --metric bytes");
                assert_near(bytes.under("new System.Byte[]"), 102_400_000, 15, &bytes);
            }
        }
    }
}

on_collectors! { perf;
    fn a_killed_recorder_leaves_the_program_running(env) {
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        let mut recorder = trace(env, "", "").start().ready();
        let sum = recorder.ask("loop:3000000");
        recorder.signal(Signal::KILL);
        // The program has the recorder's streams. It makes more calls than its ring holds.
        for _ in 0..2 {
            assert_eq!(recorder.ask("loop:3000000"), sum);
        }
        assert_eq!(recorder.ask("throw:10"), 0);
    }
}

on_collectors! { perf;
    fn an_attach_is_refused_with_the_recipe(env) {
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        let mut app = start(env, "");
        env.perftap(&format!("record --mode trace -p {}", app.pid)).fails(&["--mode trace --", "--mode sample"]);
        assert_eq!(app.ask("loop:5"), 205);
    }
}
