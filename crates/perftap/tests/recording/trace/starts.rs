//! Programs that perftap does not launch are traced from their start too.

use std::fs;

use super::{TRACE, assert_calls};
use crate::support::{Finished, Lab, Run};

const CONSTRUCTED: [(&str, u64); 2] = [("app::Table::Table(int)", 3), ("main", 1)];

/// Runs a script where it can find no session but its own.
fn run_apart(lab: &Lab, script: &str) -> Finished {
    for tool in ["VSPerfCmd", "VSPerfCLREnv", "VSInstr"] {
        std::os::unix::fs::symlink("perftap", lab.path(tool)).ok();
    }
    let script = format!("trap './perftap stop 2>/dev/null || true' EXIT\n{script}");
    lab.command("unshare --net sh -e -c").arg(script).env("XDG_DATA_HOME", lab.path("data")).ok()
}

on_tiers! { perf;
    fn the_environment_brings_programs_to_a_session(lab) {
        needs!(root);
        lab.build("trace/constructed.cpp -o app");
        let script = r#"
            eval "$(./VSPerfCLREnv /traceon)"; eval "$(./perftap env)"
            ./app
            ./VSPerfCmd /start:trace /output:out.vsp
            ./app
            eval "$(./VSPerfCLREnv /off)"
            ./app
            ./VSPerfCmd /shutdown
            echo "preloaded [$LD_PRELOAD]"; mv out.vsp out"#;
        let finished = run_apart(lab, script);
        assert!(finished.figure("ran") == 6 && finished.stdout.contains("preloaded []"));
        assert_calls(lab, "", &CONSTRUCTED);
        assert_eq!(lab.rows("processes").iter().filter(|row| row["name"] == "app").count(), 1);
        let unit = run_apart(lab, "./perftap env --systemd").stdout;
        let library = lab.path("data/perftap/libperftap-join.so");
        assert_eq!(unit, format!("[Service]\nEnvironment=\"LD_PRELOAD={}\"\n", library.display()));
    }
}

on_tiers! { perf;
    fn an_instrumented_program_joins_by_itself_wherever_it_lies(lab) {
        needs!(root);
        for flags in ["", "-static", "-no-pie"] {
            lab.build(&format!("trace/constructed.cpp -o app {flags}"));
            let original = fs::read(lab.path("app")).unwrap();
            let script = "
                ./VSInstr app /excludesmallfuncs; ./VSInstr app /include:app::* /include:main
                mkdir -p moved; mv app moved/renamed
                moved/renamed
                ./VSPerfCmd /start:trace /output:out.vsp; moved/renamed; ./app.orig; ./VSPerfCmd /shutdown
                mv out.vsp out";
            assert_eq!(run_apart(lab, script).figure("ran"), 6);
            assert_calls(lab, "", &CONSTRUCTED);
            assert_calls(lab, "", &[("app::small(int)", 1), ("_GLOBAL__sub_I__ZN3app5smallEi", 0)]);
            assert_eq!(fs::read(lab.path("app.orig")).unwrap(), original);
        }
    }
}

on_tiers! { perf;
    fn vsinstr_lists_copies_and_refuses(lab) {
        lab.build("trace/constructed.cpp -o app");
        let original = fs::read(lab.path("app")).unwrap();
        let listed = |options: &str| lab.perftap(&format!("vsinstr app /dumpfuncs {options}")).ok().stdout;
        assert!(listed("").contains("app::small(int)\n"));
        assert!(!listed("/excludesmallfuncs").contains("app::small") && !listed("/exclude:app::*").contains("app::"));
        assert_eq!(listed("/include:main"), "main\n");
        lab.perftap("vsinstr app /outputpath:copies").ok();
        assert_ne!(fs::read(lab.path("copies/app")).unwrap(), original);
        lab.perftap("vsinstr copies/app").fails(&["instrumented already"]);
        lab.build("trace/library.c -o lib.so -shared -fPIC");
        lab.perftap("vsinstr lib.so").fails(&["library"]);
        lab.perftap("vsinstr").arg(Lab::workload("trace/library.c")).fails(&["ELF"]);
        lab.perftap("vsinstr app /coverage").fails(&["gcov"]);
        assert!(fs::read(lab.path("app")).unwrap() == original && !lab.path("app.orig").exists());
    }
}

on_tiers! { perf;
    fn an_awaited_program_is_held_at_its_start(lab) {
        needs!(root);
        fs::create_dir(lab.path("bin")).unwrap();
        for program in [lab.name.clone(), format!("bin/{}", lab.name)] {
            lab.build(&format!("trace/constructed.cpp -o {program}"));
            let mut recorder = lab.begin_recording(&format!("{TRACE} --wait {program}"));
            assert_eq!(lab.command(&format!("./{program}")).ok().figure("ran"), 2);
            recorder.finish().succeeded();
            assert_calls(lab, "", &CONSTRUCTED);
        }
    }
}
