//! Events that are counted for each function.

use std::fs;

use super::{TRACE, run_isolated, statistics};
use crate::support::{Run, TestEnv};

/// A function's inclusive and exclusive count in the column with this number.
fn counts(env: &TestEnv, function: &str, number: u32) -> [u64; 2] {
    let row = &statistics(env, "")[function];
    ["", "_self"].map(|suffix| row[format!("count_{number}{suffix}")].as_u64().unwrap())
}

on_collectors! { perf, plain_user;
    fn page_faults_are_charged_to_their_functions(env) {
        env.build("trace/counted.c -o app");
        env.record(&format!("{TRACE} --count page-faults -- ./app"));
        let found = ["touch", "handle", "compute"].map(|it| counts(env, it, 1));
        assert_eq!(found, [[3000, 3000], [4000, 1000], [0, 0]]);
    }
}

on_collectors! { perf;
    fn vsperfcmd_takes_several_counters(env) {
        needs!(root);
        env.build("trace/counted.c -o app");
        let script = r#"
            ./VSPerfCmd /start:trace /output:out.vsp /counter:page-faults '/counter:syscalls,,System calls' /counter:major-faults
            ./VSPerfCmd /launch:app
            ./VSPerfCmd /shutdown
            ./perftap vsperfreport out.vsp /summary:Function; mv out.vsp out"#;
        run_isolated(env, script);
        assert_eq!([counts(env, "touch", 1), counts(env, "handle", 2)], [[3000, 3000], [700, 0]]);
        assert_eq!(counts(env, "ask", 2)[0], 700);
        assert_eq!(counts(env, "touch", 3), [0, 0]);
        let table = fs::read_to_string(env.path("out_FunctionSummary.csv")).unwrap();
        assert!(table.contains(",page-faults Inclusive,page-faults Exclusive,System calls Inclusive,"), "{table}");
        assert!(table.contains(",3000,3000,0,0,0,0,"), "{table}");
    }
}

on_collectors! { perf;
    fn what_cannot_be_counted_is_refused(env) {
        env.perftap("record --count page-faults -- true").fails(&["--mode trace", "--event"]);
        for (options, word) in [("timer", "CPU time"), ("no-such", "no-such"), ("page-faults --count page-faults", "same name")] {
            env.perftap(&format!("record {TRACE} --count {options} -- true")).fails(&[word]);
        }
    }
}
