//! Source lines from PDBs, and exceptions.

use std::fs;

use super::{APP, NEEDED, install_with, install_workload, start};
use crate::support::*;

on_collectors! { perf;
    fn lines_come_from_a_pdb_beside_the_assembly_or_in_it(env) {
        let source = fs::read_to_string(TestEnv::workload("Traced.cs")).unwrap();
        let line = source.lines().position(|it| it.contains("Thread.SpinWait")).unwrap() + 1;
        for debug in ["-debug:embedded", "-debug:portable"] {
            needs!(install_with(env, "Traced.cs", debug), NEEDED);
            assert_eq!(env.path("Managed.pdb").exists(), debug == "-debug:portable");
            let mut app = start(env, "");
            app.ask("checkout:1");
            let mut recorder = env.begin_recording(&format!("-p {}", app.pid));
            app.ask("checkout:200");
            let profile = env.stop();
            recorder.finish().succeeded();
            let rows = env.rows("source --function Depot.Program.Price");
            let in_loop = rows.iter().filter(|it| it["line"] == line);
            let total = in_loop.map(|it| it["total"].as_u64().unwrap_or_else(|| panic!("{it}"))).sum();
            assert_near(total, profile.under("Depot.Program.Price"), 3, &profile);
            let listing = env.perftap("report out --view source --function Depot.Program.Price").ok().stdout;
            assert!(listing.contains("Thread.SpinWait(100)"), "{listing}");
        }
        for format in ["speedscope", "firefox", "pprof"] {
            let script = format!("./perftap export --format {format} -o exported out; zcat -f exported | grep -c Traced.cs");
            env.command("sh -e -c").arg(script).ok();
        }
    }
}

on_collectors! { perf;
    fn throws_are_counted_by_type_and_stack(env) {
        needs!(install_workload(env, "Traced.cs"), NEEDED);
        env.record(&format!("-- {APP} throw:100"));
        let throws = env.profile("out --metric exceptions");
        assert_eq!(throws.under("throw System.FormatException"), 300, "{throws}");
        assert_eq!(throws.under("Depot.Program.Parse"), 300, "{throws}");
        // Its rethrow does not count.
        assert_eq!(throws.under("throw System.InvalidOperationException"), 100, "{throws}");
        assert_eq!(throws.under("Depot.Program.Guard;Depot.Program.Fail"), 100, "{throws}");
        let view = env.perftap("report out --view exceptions").ok().stdout;
        assert!(view.find("System.FormatException").unwrap() < view.find("System.InvalidOperationException").unwrap(), "{view}");
    }
}
