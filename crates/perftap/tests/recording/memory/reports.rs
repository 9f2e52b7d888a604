//! The options of memory mode, and its recordings in the other readers.

use std::fs;

use super::{MEMORY, sum_of};
use crate::support::Run;

on_collectors! { perf;
    fn memory_mode_replaces_the_sampling_event(env) {
        env.perftap(&format!("record {MEMORY} --event page-faults -- true"))
            .fails(&["replaces", "--event"]);
        env.perftap(&format!("record {MEMORY} --rate 100 -- true")).fails(&["--interval"]);
        env.perftap(&format!("record {MEMORY} --interval 0 -- true")).fails(&["--interval"]);
        env.perftap("vsperfcmd /launch:true /gc /timer").fails(&["/gc", "/timer"]);
        env.record("-- true");
        env.perftap("report out --view growth").fails(&["--mode memory"]);
    }
}

on_collectors! { perf;
    fn comparisons_and_exports_take_its_metrics(env) {
        needs!(tool "go");
        env.build("memory/ledger.c -o app");
        env.perftap(&format!("record -o twice {MEMORY} -- sh -c")).arg("./app; ./app").ok();
        env.record(&format!("{MEMORY} -- ./app"));
        let changes = env.json("diff out twice --metric live-bytes --format json");
        let leaks = changes["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["function"] == "leaks")
            .unwrap();
        assert!(leaks["base"] == 77 * 303 && leaks["new"] == 2 * 77 * 303, "{leaks}");

        env.perftap("export out --format pprof -o heap.pb.gz").ok();
        for (kind, unit, value) in [
            ("alloc_objects", "", "10"),
            ("alloc_space", "-unit B", "55000B"),
            ("inuse_objects", "", "1"),
            ("inuse_space", "-unit B", "10000B"),
        ] {
            let top = env
                .command(&format!(
                    "go tool pprof -top -nodefraction 0 -sample_index {kind} {unit} heap.pb.gz"
                ))
                .ok()
                .stdout;
            let row = top.lines().find(|line| line.ends_with(" grows")).unwrap();
            assert_eq!(row.split_whitespace().next(), Some(value), "{top}");
        }
        for format in ["firefox", "speedscope", "perfetto", "svg"] {
            env.perftap(&format!("export out --metric peak-bytes --format {format} -o exported"))
                .ok();
        }
        assert_eq!(sum_of(&env.rows("functions --metric allocations"), "produces", "self"), 9000);
    }
}

on_collectors! { perf;
    fn visual_studio_commands_record_and_summarize_it(env) {
        env.build("memory/ledger.c -o app");
        let script = "./perftap vsperfcmd /start:sample /output:out.vsp
            ./perftap vsperfcmd /launch:./app /gc:lifetime
            ./perftap vsperfcmd /shutdown
            ./perftap vsperfreport out.vsp /summary:Type,Life,Function";
        env.command("sh -e -c").arg(script).ok();
        let table =
            |name: &str| fs::read_to_string(env.path(&format!("out_{name}Summary.csv"))).unwrap();
        assert!(table("Type").contains("\"leaks\",77,77,23331,23331"), "{}", table("Type"));
        let lives = table("Lifetime");
        let class = lives.lines().find(|it| it.contains("up to 128 MiB")).unwrap();
        assert!(
            class.contains(",90000000,") && lives.contains("Instances Alive At End"),
            "{lives}"
        );
        assert!(table("Function").contains("leaks"));
    }
}
