//! Memory mode: types, collections and generations.

use std::fs;

use serde_json::Value;

use super::{APP, start};
use crate::support::*;

/// The runtime samples one allocation in about this many bytes.
const SAMPLING_INTERVAL: u64 = 100 << 10;
/// About 2,400 samples of the rarer type, whose figure then has a standard error of 2%.
const ALLOCATE: &str = "allocate:600";
const ORDERS: &str = "Shop.Program.Allocate;Shop.Program.TakeOrder;new Shop.Order";
const INVOICES: &str = "Shop.Program.Allocate;Shop.Program.Bill;new Shop.Invoice";

#[track_caller]
fn figure(rows: &[Value], class: &str, column: &str) -> u64 {
    let row = rows.iter().find(|row| row["type"] == class);
    row.and_then(|row| row[column].as_u64()).unwrap_or_else(|| panic!("no {class} in {rows:?}"))
}

/// An estimate of allocated bytes is within four standard errors of the truth. From `n` samples,
/// the relative standard error is `1 / sqrt(n)`.
#[track_caller]
fn assert_estimate(seen: u64, truth: u64, profile: &Profile) {
    let tolerance = 4 * (truth * SAMPLING_INTERVAL).isqrt();
    assert!(tolerance * 10 <= truth, "{truth} bytes give too few samples to test");
    assert!(seen.abs_diff(truth) <= tolerance, "{seen}, not {truth} ± {tolerance}, in\n{profile}");
}

#[track_caller]
fn assert_types(env: &TestEnv, profile: &Profile, [orders, invoices]: [u64; 2]) {
    assert_estimate(profile.under(ORDERS), orders, profile);
    assert_estimate(profile.under(INVOICES), invoices, profile);
    let types = env.rows("types");
    assert_estimate(64 * figure(&types, "Shop.Order", "allocations"), orders, profile);
    assert_estimate(256 * figure(&types, "Shop.Invoice", "allocations"), invoices, profile);
    assert_eq!(profile.summary["types"][0]["type"], "Shop.Order");
    assert!(profile.notices().contains("the runtime only samples"), "{profile}");
}

on_collectors! { perf, plain_user;
    fn a_launched_program_has_its_two_types(env) {
        needs_dotnet!(env);
        let (profile, truth) = env.record(&format!("--mode memory -- {APP} {ALLOCATE}"));
        assert_types(env, &profile, ["orders", "invoices"].map(|it| truth.figure(it)));
        assert_eq!(profile.weight_matching("new "), profile.total(), "{profile}");
    }
}

on_collectors! { perf;
    fn a_scripts_child_has_managed_allocations_and_no_native_ones(env) {
        needs_dotnet!(env);
        let truth = env
            .perftap("record -o out --mode memory -- sh -c")
            .arg(format!("{APP} {ALLOCATE}; true"))
            .ok();
        let profile = env.profile("out");
        assert_types(env, &profile, ["orders", "invoices"].map(|it| truth.figure(it)));
        let is_native = |frames: &[String]| {
            frames[0] == "dotnet" && !frames[frames.len() - 1].starts_with("new ")
        };
        assert_eq!(profile.weight(is_native), 0, "{profile}");
    }
}

on_collectors! { perf, plain_user;
    fn an_attach_records_types_and_collections_except_while_paused(env) {
        needs_dotnet!(env);
        // A small generation 0 makes for many collections.
        let mut app = start(env, "DOTNET_GCgen0size=0x1000000");
        let _recorder = env.begin_recording(&format!("--mode memory --paused -p {}", app.pid));
        app.ask("allocate:200");
        app.figure();
        let counts = |app: &mut Running| {
            ["collections:0", "collections:1", "collections:2"].map(|it| app.ask(it))
        };
        let before = counts(&mut app);
        env.perftap("resume").ok();
        let truth = [app.ask(ALLOCATE), app.figure()];
        app.ask("age:1");
        let after = counts(&mut app);
        let profile = env.stop();
        assert_types(env, &profile, truth);

        let collections = env.rows("collections");
        assert!(collections.len() >= 10, "{collections:?}");
        for generation in 0..3 {
            let seen = collections
                .iter()
                .filter(|it| it["generation"].as_u64() >= Some(generation as u64));
            assert_eq!(
                seen.count() as u64,
                after[generation] - before[generation],
                "{collections:?}"
            );
        }
        let moments = env.rows("timeline");
        assert_eq!(
            moments.iter().filter(|it| it["kind"] == "collection").count(),
            collections.len()
        );
        env.perftap("export out --format perfetto -o trace").ok();
        assert!(
            fs::read(env.path("trace")).unwrap().windows(15).any(|it| it == b"GC pause, gen 2")
        );
    }
}

on_collectors! { perf;
    fn gc_pauses_agree_with_the_runtimes_own_figures(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        // With survivors to mark, a pause takes milliseconds.
        app.ask("age:20");
        let _recorder = env.begin_recording(&format!("--mode memory -p {}", app.pid));
        let truths = [(); 11].map(|()| (app.ask("collect"), app.figure()));
        env.stop();
        let rows = env.rows("collections");
        assert_eq!(rows.len(), truths.len(), "{rows:?}");
        let mut errors = Vec::new();
        for (row, (paused, elapsed)) in rows.iter().zip(truths) {
            let seen = row["pause_ns"].as_u64().unwrap();
            assert!(seen <= elapsed, "a pause of {seen} in a call of {elapsed}");
            errors.push(seen.abs_diff(paused) as f64 / paused as f64);
        }
        // The median, since the thread may be preempted between the runtime's reading of the clock
        // and its event.
        errors.sort_by(f64::total_cmp);
        assert!(errors[errors.len() / 2] <= 0.02, "{errors:?}");
    }
}

on_collectors! { perf;
    fn objects_are_counted_in_the_generation_that_collects_them(env) {
        needs_dotnet!(env);
        for (collector, command) in
            [("gcServer=0", "age"), ("gcServer=0", "age-in-background"), ("gcServer=1", "age")]
        {
            let (profile, truth) = env.record(&format!(
                "--mode memory -- env DOTNET_{collector} \
                DOTNET_GCgen0size=0x1000000 {APP} {command}:160"
            ));
            let rows = env.rows("generations");
            for (class, fate) in [
                ("Shop.Customer", "alive_bytes"),
                ("Shop.Basket", "gen2_bytes"),
                ("System.Byte[]", "large_bytes"),
            ] {
                let all = figure(&rows, class, "bytes");
                assert_estimate(all, truth.figure("each"), &profile);
                assert!(
                    figure(&rows, class, fate) * 100 >= all * 97,
                    "{collector} {command}: {rows:?}"
                );
            }
            let invoices = |column| figure(&rows, "Shop.Invoice", column);
            assert!(
                invoices("gen0_bytes") * 10 >= invoices("bytes") * 9,
                "{collector} {command}: {rows:?}"
            );
            let live = env.profile("out --metric live-bytes");
            assert_eq!(
                live.under("new Shop.Customer"),
                figure(&rows, "Shop.Customer", "alive_bytes")
            );
            let last = env.rows("collections").pop().unwrap();
            assert_eq!(last["kind"] == "background", command != "age", "{last}");
        }
    }
}

on_collectors! { perf;
    fn thread_ids_are_translated_from_a_pid_namespace(env) {
        needs!(root);
        needs_dotnet!(env);
        let script = format!("mount -t tmpfs none /var/tmp && TMPDIR=/var/tmp exec {APP}");
        let mut app = env
            .command("unshare --pid --fork --kill-child --mount-proc sh -c")
            .arg(script)
            .start()
            .ready();
        let pid = perftap_proc::children(app.pid)[0];
        let _recorder = env.begin_recording(&format!("--mode memory -p {pid}"));
        let (orders, _) = (app.ask(ALLOCATE), app.figure());
        env.stop();
        let profile = env.profile(&format!("out --tid {pid}"));
        assert_estimate(profile.under(ORDERS), orders, &profile);
    }
}

on_collectors! { perf;
    fn visual_studio_commands_prepare_record_and_summarize_it(env) {
        needs_dotnet!(env);
        let script = r#"export DOTNET_EnableDiagnostics=0
            before=$(env)
            eval "$(./perftap vsperfclrenv /samplegclife)"
            ./perftap vsperfcmd /start:sample /output:out.vsp
            ./perftap vsperfcmd /launch:./dotnet '/args:Managed.dll age:10' /targetclr:v4.0.30319
            ./perftap vsperfcmd /shutdown
            ./perftap vsperfreport out.vsp /summary:Type,Life
            eval "$(./perftap vsperfclrenv /off)"
            [ "$before" = "$(env)" ]"#;
        env.command("sh -e -c").arg(script).ok();
        let table =
            |name: &str| fs::read_to_string(env.path(&format!("out_{name}Summary.csv"))).unwrap();
        let types = table("Type");
        assert!(
            types.contains("0,\"Shop.Invoice\",") && types.contains(",\"Shop.Program.Bill\","),
            "{types}"
        );
        let lives = table("Lifetime");
        let cell = |class: &str, heading: &str| {
            let column =
                lives.lines().next().unwrap().split(',').position(|it| it == heading).unwrap();
            let row = lives.lines().find(|it| it.starts_with(&format!("\"{class}\""))).unwrap();
            row.split(',').nth(column).unwrap().parse::<u64>().unwrap()
        };
        assert_eq!(
            cell("Shop.Customer", "Instances Alive At End"),
            cell("Shop.Customer", "Instances")
        );
        assert_eq!(
            cell("Shop.Basket", "Gen 2 Bytes Collected"),
            cell("Shop.Basket", "Total Bytes Allocated")
        );
        assert!(
            (10..=11).contains(&cell("System.Byte[]", "Large Object Heap Instances Collected")),
            "{lives}"
        );
        let unit = env.perftap("vsperfclrenv /globalsamplegc").ok().stdout;
        assert!(
            unit.starts_with("[Service]\nEnvironment=") && unit.contains("=samplegc"),
            "{unit}"
        );
    }
}
