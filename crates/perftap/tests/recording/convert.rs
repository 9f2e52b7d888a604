//! `import` and `symbolize`.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

thread_local! {
    /// That during this test's last `perf record`. An imported recording has no time of day.
    static STEAL_TIME: Cell<u64> = const { Cell::new(0) };
}

fn perf(env: &TestEnv, arguments: &str) -> Finished {
    let before = steal_time();
    let finished = env.command(&format!("perf {arguments}")).env("HOME", env.path("")).ok();
    if arguments.starts_with("record") {
        STEAL_TIME.set(steal_time() - before);
    }
    finished
}

fn import(env: &TestEnv, arguments: &str) -> Profile {
    env.perftap(&format!("import -o out {arguments}")).env("HOME", env.path("")).ok();
    let mut profile = env.profile("out");
    if profile.summary["unit"] == "nanoseconds" {
        profile.steal_time = STEAL_TIME.get();
    }
    profile
}

on_collectors! { perf;
    fn every_kind_of_perf_data_gives_the_known_split(env) {
        needs!(tool "perf");
        env.build("split.c -o split -fno-omit-frame-pointer");
        for (options, path) in [
            ("--call-graph dwarf", "split;_start"),
            ("--call-graph dwarf -z", "split;_start"),
            ("--call-graph fp --buildid-mmap", "main;pad;recurse;work"),
            ("", "split;[truncated]"),
        ] {
            let truth = perf(
                env,
                &format!("record -o perf.data -e cpu-clock -F 997 {options} ./split 600"),
            );
            let profile = import(env, "perf.data");
            profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
            assert_near(profile.under(path), profile.total(), 3, &profile);
            assert_eq!(
                profile.quality("by_frame_pointer") > profile.total() / 2,
                options.contains("fp"),
                "{profile}"
            );
        }
        let script = "perf record -e page-faults,cpu-clock -g -o - sh -c './split 300 >&2' | \
            ./perftap import - -o out -e cpu-clock";
        env.command("sh -c")
            .arg(script)
            .env("HOME", env.path(""))
            .ok()
            .assert_stderr(&["page-faults"]);
        env.profile("out").assert_time("work;sixty", 180 * MS);
        assert_eq!(env.profile("out").summary["quality"]["partial"], false);
        let script = "perf record -e cpu-clock -g -o - sh -c './split 300 >&2' | head -c -1000 | \
            ./perftap import - -o out";
        env.command("sh -c")
            .arg(script)
            .env("HOME", env.path(""))
            .ok()
            .assert_stderr(&["partial", "cut short"]);
        let report = env.perftap("report out --to 20ms").ok().stdout;
        assert!(report.contains("`perf record -F`"), "{report}");
    }
}

/// Each event's count, as `perf report` has it.
fn event_counts(env: &TestEnv) -> Vec<u64> {
    let report = perf(env, "report -i perf.data --stdio --no-group -g none -s comm").stdout;
    report
        .lines()
        .filter_map(|line| line.strip_prefix("# Event count (approx.): ")?.parse().ok())
        .collect()
}

on_collectors! { perf;
    fn each_event_has_its_own_count(env) {
        needs!(tool "perf");
        env.build("faults.c -o faults -fno-omit-frame-pointer");
        for (options, second) in [
            ("-e {cpu-clock,page-faults}:S -g", "page-faults"),
            ("-e {cpu-clock,page-faults}:S --call-graph dwarf --running-time", "page-faults"),
            ("-e cpu-clock:S,task-clock:S --running-time -g", "task-clock"),
            ("-e cpu-clock:u,cpu-clock:k -g", "cpu-clock:k"),
            ("-e cpu-clock/period=1000000/,cpu-clock/period=3000000/", "cpu-clock/period=3000000/"),
        ] {
            let truth = perf(env, &format!("record -o perf.data -F 997 {options} ./faults"));
            let profiles =
                [import(env, "perf.data"), import(env, &format!("perf.data -e {second}"))];
            assert_eq!(
                profiles.each_ref().map(|it| it.quality("sampled"))[..],
                event_counts(env),
                "{options}"
            );
            profiles[0].assert_time("compute", truth.figure("compute"));
            assert_eq!(env.json("diff out out --format json")["compare"], "absolute");
        }
        perf(env, "record -o threads --threads -e cpu-clock ./faults");
        env.command("./perftap import threads -o never").fails(&["perf inject"]);
        env.command("sh -c")
            .arg("perf inject -i threads -o - | ./perftap import - -o out")
            .ok()
            .assert_stderr(&["compute"]);
    }
}

on_collectors! { perf;
    fn sampled_and_lost_page_faults_add_up(env) {
        needs!(tool "perf");
        env.build("faults.c -o faults");
        // perf is stopped for the first run, so its buffer overflows. The second run waits until it
        // has drained that and sleeps again, or the run's own mappings could be lost too.
        let record = "record -o perf.data -m 8 -e page-faults/period=1/,cpu-clock sh -c";
        env.command(&format!("perf {record}"))
            .arg(
                "kill -STOP $PPID; ./faults; kill -CONT $PPID
                 until read -r _ _ state _ </proc/$PPID/stat && [ $state = S ]; do :; done
                 ./faults",
            )
            .env("HOME", env.path(""))
            .ok();
        let profile = import(env, "perf.data");
        assert!(profile.quality("lost") > 15_000, "{profile}");
        assert!(profile.under("touch") > 100, "{profile}");
        assert_near(profile.under("touch") + profile.under("[lost]"), 40_000, 2, &profile);
    }
}

on_collectors! { perf;
    /// redis exports its functions, so both tools name them from the same symbol table.
    fn own_cost_per_function_equals_perf_reports(env) {
        needs!(tool "perf");
        needs!(tool "redis-server");
        let script = "(until redis-cli -s redis.sock ping; do sleep 0.1; done
                       redis-benchmark -s redis.sock -q -P 32 -n 200000 -t set,lpush,zadd
                       redis-cli -s redis.sock shutdown nosave) > /dev/null 2>&1 &
                      perf record -o perf.data -e cpu-clock --call-graph dwarf,2048 redis-server --port 0 --unixsocket redis.sock";
        env.command("sh -c").arg(script).env("HOME", env.path("")).ok();
        let mut theirs = BTreeMap::<String, u64>::new();
        let report = perf(
            env,
            "report -i perf.data --stdio --no-children --no-inline -g none -F period,dso,sym -t | \
             -q",
        );
        for line in
            report.stdout.lines().filter(|line| line.contains("redis-") || line.contains("[k]"))
        {
            let [period, _, symbol] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            // perftap counts clones under their function's name, and perf does not group stripped
            // code. Where a kernel function has aliases, the two tools pick different ones.
            let name = symbol[4..].split('.').next().unwrap();
            if !name.starts_with("0x") && !name.contains('@') {
                *theirs.entry(name.into()).or_default() += period.parse::<u64>().unwrap();
            }
        }
        import(env, "perf.data");
        let rows = env.rows("functions");
        // Of several names for one kernel function, each tool prefers another.
        let kernel = fs::read_to_string("/proc/kallsyms").unwrap();
        let symbols = kernel.lines().filter(|line| line.starts_with('f'));
        let addresses: HashMap<&str, &str> =
            symbols.map(|line| (&line[19..], &line[..16])).collect();
        let is_same = |one: &str, other: &str| {
            one == other || addresses.get(one).is_some_and(|it| addresses.get(other) == Some(it))
        };
        let ours = |name: &str| -> u64 {
            let rows = rows.iter().filter(|row| {
                is_same(row["function"].as_str().unwrap(), name)
                    // The loader has a `strcmp` of its own, as the kernel does.
                    && !["lib", "ld-"].iter().any(|it| row["module"].as_str().unwrap().starts_with(it))
            });
            rows.map(|row| row["self"].as_u64().unwrap()).sum()
        };
        let all = theirs.len();
        let differing: Vec<_> = theirs.keys().filter(|name| ours(name) != theirs[*name]).collect();
        assert!(all > 50 && differing.is_empty(), "{differing:?} of {all}");
    }
}

on_collectors! { perf;
    fn a_program_rebuilt_since_perf_recorded_it_is_not_used_for_symbols(env) {
        needs!(tool "perf");
        env.build("split.c -o split");
        let truth = perf(
            env,
            "record -o perf.data -e cpu-clock --no-buildid-cache --call-graph dwarf ./split 300",
        );
        env.command("mkdir kept").ok();
        env.command("mv split kept").ok();
        env.build("split.c -o split -Dsixty=impostor");
        let profile = import(env, "perf.data");
        assert_eq!(profile.under("impostor") + profile.under("thirty"), 0);
        env.perftap("symbolize out --symbol-path kept").ok();
        env.profile("out").assert_time("sixty", truth.figure("sixty"));
        import(env, "perf.data --symbol-path kept")
            .assert_time("work;sixty", truth.figure("sixty"));

        let whole = fs::read(env.path("perf.data")).unwrap();
        for length in [8, 60, 200, whole.len() / 2, whole.len() - 1] {
            fs::write(env.path("cut.data"), &whole[..length]).unwrap();
            env.perftap("import cut.data -o never").fails(&["cut.data"]);
        }
        assert!(!env.path("never").exists());
    }
}

on_collectors! { perf;
    fn folded_stacks_come_out_as_they_went_in(env) {
        let clean = "main 1\nmain;operator new(unsigned long) 20\nmain;parse;main 300\n";
        let edited = "\u{feff}# a comment\r\nmain;parse;main 100\r\n\r\nmain;operator new(unsigned \
            long)\t20 \r\nmain 1.0\r\nmain;parse;main 200";
        for text in [clean, edited] {
            fs::write(env.path("stacks"), text).unwrap();
            env.perftap("import stacks -o out").ok();
            assert_eq!(env.perftap("export out --format folded").ok().stdout, clean);
            assert!(
                env.rows("functions")
                    .iter()
                    .any(|row| row["function"] == "main" && row["total"] == 321)
            );
        }
        for (text, words) in [
            ("main 1\nmain;work\n", "line 2"),
            ("main -3", "0 or more"),
            ("a 1\rb 2\r", "carriage return"),
            ("", "no stacks"),
            ("m\0a\0", "UTF-8"),
        ] {
            fs::write(env.path("stacks"), text).unwrap();
            env.perftap("import stacks -o never").fails(&[words]);
        }
        assert!(!env.path("never").exists());
    }
}

on_collectors! { perf;
    fn symbolize_adds_the_names_of_the_recorded_build_only(env) {
        env.command("mkdir right wrong").ok();
        env.build("split.c -o right/split -g");
        env.build("split.c -o wrong/split -g -Dsixty=impostor");
        env.command("strip -o split right/split").ok();
        let (stripped, truth) = env.record("-- ./split 400");
        let before = fs::read(env.path("out")).unwrap();
        env.perftap("symbolize out --symbol-path wrong")
            .ok()
            .assert_stderr(&["unchanged", "/split"]);
        assert_eq!(fs::read(env.path("out")).unwrap(), before);

        env.perftap("vsperfreport out /summary:function /symbolpath:wrong;right").ok();
        assert!(
            fs::read_to_string(env.path("out_FunctionSummary.csv")).unwrap().contains("\"sixty\"")
        );
        assert_eq!(fs::read(env.path("out")).unwrap(), before);

        env.perftap("symbolize out --symbol-path right").ok();
        let named = env.profile("out");
        named.assert_time("work;sixty;burn", truth.figure("sixty"));
        assert_eq!(
            (named.total(), named.is_partial(), stripped.under("sixty")),
            (stripped.total(), false, 0)
        );
        assert_eq!(fs::metadata(env.path("out")).unwrap().mode() & 0o777, 0o600);
        assert!(fs::read(env.path("out")).unwrap().starts_with(&before));

        env.perftap("start -o live").ok();
        env.perftap("symbolize live").fails(&["session is recording"]);
    }
}
