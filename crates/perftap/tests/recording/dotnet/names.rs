//! Methods by name, in one stack with native and kernel frames.

use super::{APP, start};
use crate::support::*;

const SPLIT: &str = "Shop.Program.Main;Shop.Program.Obey;Shop.Program.Split";

#[track_caller]
fn assert_seventy_thirty(profile: &Profile, [seventy, thirty]: [u64; 2]) {
    let seen = ["Seventy", "Thirty"].map(|it| profile.under(&format!("{SPLIT};Shop.Program.{it}")));
    assert_share((seen[0], seen[0] + seen[1]), (seventy, seventy + thirty), profile);
    profile.assert_time_near(seen[0] + seen[1], seventy + thirty, 10);
    // On-stack replacement (OSR) swaps both methods inside their loops, and leaves the old frame in
    // place.
    assert!(
        profile.under("Shop.Program.Seventy;Shop.Program.Seventy") * 100 <= seventy,
        "{profile}"
    );
    let is_rooted = |frames: &[String]| {
        frames[1] != "[truncated]"
            && frames.iter().any(|it| it == "coreclr_execute_assembly")
            && frames.iter().any(|it| it == "Shop.Program.Split")
    };
    assert!(profile.weight(is_rooted) * 100 >= (seen[0] + seen[1]) * 97, "{profile}");
}

/// The time in the workload's callback beneath a method that only the precompiled framework has.
fn called_back(profile: &Profile) -> u64 {
    profile.weight(|frames| {
        let place = |part: &str| frames.iter().position(|it| it.starts_with(part));
        let path = [
            "Shop.Program.CallBack",
            "System.Text.RegularExpressions.Regex.Replace",
            "Shop.Program.Thirty",
        ]
        .map(place);
        path[0].is_some() && path.is_sorted()
    })
}

on_collectors! { all;
    fn a_launched_program_has_its_split_by_name(env) {
        needs_dotnet!(env);
        let (profile, truth) = env.record(&format!("-- {APP} split:700 callback:200"));
        assert_seventy_thirty(&profile, ["seventy", "thirty"].map(|it| truth.figure(it)));
        profile.assert_time_near(called_back(&profile), truth.figure("used"), 15);
    }
}

on_collectors! { all;
    fn a_process_that_was_not_prepared_has_its_split_by_name(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        env.perftap("start -o out").ok();
        env.perftap(&format!("attach {}", app.pid)).ok();
        let truth = [app.ask("split:700"), app.figure()];
        let used = app.ask("callback:200");
        let profile = env.stop();
        assert_seventy_thirty(&profile, truth);
        profile.assert_time_near(called_back(&profile), used, 15);

        let rows = env.rows("functions");
        let modules = |name: &str| -> Vec<_> {
            rows.iter().filter(|it| it["function"] == name).map(|it| it["module"].clone()).collect()
        };
        assert_eq!(modules("Shop.Program.Seventy"), ["Managed.dll"]);
        assert_eq!(
            modules("System.Text.RegularExpressions.Regex.Replace"),
            ["System.Text.RegularExpressions.dll"]
        );
        let mine = env.profile("out --just-my-code");
        assert_eq!(
            mine.weight_matching("RunAllMatchesWithCallback")
                + mine.weight_matching("coreclr_execute"),
            0,
            "{mine}"
        );
        assert_eq!(mine.under("Shop.Program.Seventy"), profile.under("Shop.Program.Seventy"));
    }
}

on_collectors! { perf;
    fn a_short_program_beneath_a_script_has_names(env) {
        needs_dotnet!(env);
        env.perftap("record -o out --rate 5000 -- sh -c")
            .arg(format!("{APP} callback:20; true"))
            .ok();
        let profile = env.profile("out");
        assert!(called_back(&profile) >= 14 * MS, "{profile}");
    }
}

on_collectors! { ebpf;
    fn a_wait_has_its_method_and_the_kernel_in_one_stack(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        let _recorder = env.begin_recording(&format!("--mode concurrency -p {}", app.pid));
        let slept = app.ask("doze:400");
        let profile = env.stop();
        let is_doze = |frames: &[String]| {
            frames.windows(2).any(|it| it == ["Shop.Program.Obey", "Shop.Program.Doze"])
                && frames.iter().any(|it| it.starts_with("System.Threading.Thread."))
                && frames.iter().any(|it| it.contains("futex") || it.contains("nanosleep"))
        };
        profile.assert_time_near(profile.weight(is_doze), slept, 10);
    }
}

on_collectors! { perf;
    fn concurrency_mode_names_methods_with_the_perf_collector_too(env) {
        needs_dotnet!(env);
        let (_, truth) = env.record(&format!("--mode concurrency -- {APP} split:1500"));
        let profile = env.profile("out --metric cpu");
        assert_seventy_thirty(&profile, ["seventy", "thirty"].map(|it| truth.figure(it)));
    }
}

on_collectors! { perf;
    fn a_process_without_a_diagnostics_socket_gives_a_notice(env) {
        needs_dotnet!(env);
        let app = start(env, "DOTNET_EnableDiagnostics=0");
        let (profile, _) = env.record(&format!("-d 0.2s -p {}", app.pid));
        assert!(profile.notices().contains("without DOTNET_EnableDiagnostics=0"), "{profile}");
        env.perftap(&format!("record --mode memory -p {}", app.pid))
            .fails(&["without DOTNET_EnableDiagnostics=0"]);
    }
}
