//! Programs that perftap does not launch are traced from their start too.

use std::fs;

use super::{TRACE, assert_calls, run_isolated};
use crate::support::{Run, TestEnv};

const CONSTRUCTED: [(&str, u64); 2] = [("app::Table::Table(int)", 3), ("main", 1)];

on_collectors! { perf;
    fn perftap_env_makes_programs_join_a_session(env) {
        needs!(root);
        env.build("trace/constructed.cpp -o app");
        let script = r#"
            eval "$(./VSPerfCLREnv /traceon)"; eval "$(./perftap env)"
            ./app
            ./VSPerfCmd /start:trace /output:out.vsp
            ./app
            eval "$(./VSPerfCLREnv /off)"
            ./app
            ./VSPerfCmd /shutdown
            echo "preloaded [$LD_PRELOAD]"; mv out.vsp out"#;
        let finished = run_isolated(env, script);
        assert!(finished.figure("ran") == 6 && finished.stdout.contains("preloaded []"));
        assert_calls(env, "", &CONSTRUCTED);
        assert_eq!(env.rows("processes").iter().filter(|row| row["name"] == "app").count(), 1);
        let unit = run_isolated(env, "./perftap env --systemd").stdout;
        let library = env.path("data/perftap/libperftap-join.so");
        let preload = format!("[Service]\nEnvironment=\"LD_PRELOAD={}\"\n", library.display());
        let profiler = env.path("data/perftap/libperftap-dotnet.so");
        let dotnet = [
            "ENABLE_PROFILING=1",
            "PROFILER={B1F0E7A3-6C52-4D1E-9A47-7E25C3D8F960}",
            &format!("PROFILER_PATH={}", profiler.display()),
        ];
        assert_eq!(unit, preload + &dotnet.map(|it| format!("Environment=\"CORECLR_{it}\"\n")).concat());
    }
}

on_collectors! { perf;
    fn an_instrumented_program_joins_by_itself_wherever_it_lies(env) {
        needs!(root);
        for flags in ["", "-static", "-no-pie"] {
            env.build(&format!("trace/constructed.cpp -o app {flags}"));
            let original = fs::read(env.path("app")).unwrap();
            let script = "
                ./VSInstr app /excludesmallfuncs; ./VSInstr app /include:app::* /include:main
                mkdir -p moved; mv app moved/renamed
                moved/renamed
                ./VSPerfCmd /start:trace /output:out.vsp; moved/renamed; ./app.orig; ./VSPerfCmd /shutdown
                mv out.vsp out";
            assert_eq!(run_isolated(env, script).figure("ran"), 6);
            assert_calls(env, "", &CONSTRUCTED);
            assert_calls(env, "", &[("app::small(int)", 1), ("_GLOBAL__sub_I__ZN3app5smallEi", 0)]);
            assert_eq!(fs::read(env.path("app.orig")).unwrap(), original);
        }
    }
}

on_collectors! { perf;
    fn vsinstr_lists_copies_and_refuses(env) {
        env.build("trace/constructed.cpp -o app");
        let original = fs::read(env.path("app")).unwrap();
        let listed =
            |options: &str| env.perftap(&format!("vsinstr app /dumpfuncs {options}")).ok().stdout;
        assert!(listed("").contains("app::small(int)\n"));
        assert!(
            !listed("/excludesmallfuncs").contains("app::small")
                && !listed("/exclude:app::*").contains("app::")
        );
        assert_eq!(listed("/include:main"), "main\n");
        env.perftap("vsinstr app /outputpath:copies").ok();
        assert_ne!(fs::read(env.path("copies/app")).unwrap(), original);
        env.perftap("vsinstr copies/app").fails(&["instrumented already"]);
        env.build("trace/library.c -o lib.so -shared -fPIC");
        env.perftap("vsinstr lib.so").fails(&["library"]);
        env.perftap("vsinstr").arg(TestEnv::workload("trace/library.c")).fails(&["ELF"]);
        env.perftap("vsinstr app /coverage").fails(&["gcov"]);
        assert!(fs::read(env.path("app")).unwrap() == original && !env.path("app.orig").exists());
    }
}

on_collectors! { perf;
    fn an_awaited_program_is_held_at_its_start(env) {
        needs!(root);
        fs::create_dir(env.path("bin")).unwrap();
        for program in [env.name.clone(), format!("bin/{}", env.name)] {
            env.build(&format!("trace/constructed.cpp -o {program}"));
            let mut recorder = env.begin_recording(&format!("{TRACE} --wait {program}"));
            assert_eq!(env.command(&format!("./{program}")).ok().figure("ran"), 2);
            recorder.finish().succeeded();
            assert_calls(env, "", &CONSTRUCTED);
        }
    }
}
