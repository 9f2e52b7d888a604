//! `import` and `symbolize`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn perf(lab: &Lab, arguments: &str) -> Finished {
    lab.command(&format!("perf {arguments}")).env("HOME", lab.path("")).ok()
}

fn import(lab: &Lab, arguments: &str) -> Profile {
    lab.perftap(&format!("import -o out {arguments}")).env("HOME", lab.path("")).ok();
    lab.profile("out")
}

on_tiers! { perf;
    fn every_kind_of_perf_data_gives_the_known_split(lab) {
        needs!(tool "perf");
        lab.build("split.c -o split -fno-omit-frame-pointer");
        for (options, path) in [
            ("--call-graph dwarf", "split;_start"),
            ("--call-graph dwarf -z", "split;_start"),
            ("--call-graph fp --buildid-mmap", "main;pad;recurse;work"),
            ("", "split;[truncated]"),
        ] {
            let truth = perf(lab, &format!("record -o perf.data -e cpu-clock -F 997 {options} ./split 600"));
            let profile = import(lab, "perf.data");
            profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
            assert_near(profile.under(path), profile.total(), 3, &profile);
            assert_eq!(profile.quality("by_frame_pointer") > profile.total() / 2, options.contains("fp"), "{profile}");
        }
        let script = "perf record -e page-faults,cpu-clock -g -o - sh -c './split 300 >&2' | ./perftap import - -o out -e cpu-clock";
        lab.command("sh -c").arg(script).env("HOME", lab.path("")).ok().says(&["page-faults"]);
        lab.profile("out").assert_time("work;sixty", 180 * MS);
        assert_eq!(lab.profile("out").summary["quality"]["partial"], false);
        let script = "perf record -e cpu-clock -g -o - sh -c './split 300 >&2' | head -c -1000 | ./perftap import - -o out";
        lab.command("sh -c").arg(script).env("HOME", lab.path("")).ok().says(&["partial", "cut short"]);
        let report = lab.perftap("report out --to 20ms").ok().stdout;
        assert!(report.contains("`perf record -F`"), "{report}");
    }
}

/// Each event's count, as `perf report` has it.
fn event_counts(lab: &Lab) -> Vec<u64> {
    let report = perf(lab, "report -i perf.data --stdio --no-group -g none -s comm").stdout;
    report
        .lines()
        .filter_map(|line| line.strip_prefix("# Event count (approx.): ")?.parse().ok())
        .collect()
}

on_tiers! { perf;
    fn each_event_has_its_own_count(lab) {
        needs!(tool "perf");
        lab.build("faults.c -o faults -fno-omit-frame-pointer");
        for (options, second) in [
            ("-e {cpu-clock,page-faults}:S -g", "page-faults"),
            ("-e {cpu-clock,page-faults}:S --call-graph dwarf --running-time", "page-faults"),
            ("-e cpu-clock:S,task-clock:S --running-time -g", "task-clock"),
            ("-e cpu-clock:u,cpu-clock:k -g", "cpu-clock:k"),
            ("-e cpu-clock/period=1000000/,cpu-clock/period=3000000/", "cpu-clock/period=3000000/"),
        ] {
            let truth = perf(lab, &format!("record -o perf.data -F 997 {options} ./faults"));
            let profiles = [import(lab, "perf.data"), import(lab, &format!("perf.data -e {second}"))];
            assert_eq!(profiles.each_ref().map(|it| it.quality("sampled"))[..], event_counts(lab), "{options}");
            profiles[0].assert_time("compute", truth.figure("compute"));
            assert_eq!(lab.json("diff out out --format json")["compare"], "absolute");
        }
        perf(lab, "record -o threads --threads -e cpu-clock ./faults");
        lab.command("./perftap import threads -o never").fails(&["perf inject"]);
        lab.command("sh -c").arg("perf inject -i threads -o - | ./perftap import - -o out").ok().says(&["compute"]);
    }
}

on_tiers! { perf;
    fn sampled_and_lost_page_faults_add_up(lab) {
        needs!(tool "perf");
        lab.build("faults.c -o faults");
        // perf is stopped for the first run, so its buffer overflows.
        let record = "record -o perf.data -m 8 -e page-faults/period=1/,cpu-clock sh -c";
        lab.command(&format!("perf {record}")).arg("kill -STOP $PPID; ./faults; kill -CONT $PPID; ./faults").env("HOME", lab.path("")).ok();
        let profile = import(lab, "perf.data");
        assert!(profile.quality("lost") > 15_000, "{profile}");
        assert_near(profile.total(), 40_000, 2, &profile);
    }
}

on_tiers! { perf;
    /// redis exports its functions, so both tools name them from the same symbol table.
    fn own_cost_per_function_equals_perf_reports(lab) {
        needs!(tool "perf");
        needs!(tool "redis-server");
        let script = "(until redis-cli -s redis.sock ping; do sleep 0.1; done
                       redis-benchmark -s redis.sock -q -P 32 -n 200000 -t set,lpush,zadd
                       redis-cli -s redis.sock shutdown nosave) > /dev/null 2>&1 &
                      perf record -o perf.data -e cpu-clock --call-graph dwarf,2048 redis-server --port 0 --unixsocket redis.sock";
        lab.command("sh -c").arg(script).env("HOME", lab.path("")).ok();
        let mut theirs = BTreeMap::<String, u64>::new();
        let report = perf(lab, "report -i perf.data --stdio --no-children --no-inline -g none -F period,dso,sym -t | -q");
        for line in report.stdout.lines().filter(|line| line.contains("redis-") || line.contains("[k]")) {
            let [period, _, symbol] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else { panic!("{line}") };
            // Clones go under their function's name, and perf does not group stripped code.
            let name = symbol[4..].split('.').next().unwrap();
            if !name.starts_with("0x") && !name.contains('@') {
                *theirs.entry(name.into()).or_default() += period.parse::<u64>().unwrap();
            }
        }
        import(lab, "perf.data");
        let rows = lab.rows("functions");
        // Of several names for one kernel function, each tool prefers another.
        let kernel = fs::read_to_string("/proc/kallsyms").unwrap();
        let symbols = kernel.lines().filter(|line| line.starts_with('f'));
        let addresses: HashMap<&str, &str> = symbols.map(|line| (&line[19..], &line[..16])).collect();
        let is_same = |one: &str, other: &str| {
            one == other || addresses.get(one).is_some_and(|it| addresses.get(other) == Some(it))
        };
        let ours = |name: &str| -> u64 {
            let rows = rows.iter().filter(|row| is_same(row["function"].as_str().unwrap(), name) && !row["module"].as_str().unwrap().starts_with("lib"));
            rows.map(|row| row["self"].as_u64().unwrap()).sum()
        };
        let all = theirs.len();
        let differing: Vec<_> = theirs.keys().filter(|name| ours(name) != theirs[*name]).collect();
        assert!(all > 50 && differing.is_empty(), "{differing:?} of {all}");
    }
}

on_tiers! { perf;
    fn a_program_rebuilt_since_perf_recorded_it_lends_no_names(lab) {
        needs!(tool "perf");
        lab.build("split.c -o split");
        let truth = perf(lab, "record -o perf.data -e cpu-clock --no-buildid-cache --call-graph dwarf ./split 300");
        lab.command("mkdir kept").ok();
        lab.command("mv split kept").ok();
        lab.build("split.c -o split -Dsixty=impostor");
        let profile = import(lab, "perf.data");
        assert_eq!(profile.under("impostor") + profile.under("thirty"), 0);
        lab.perftap("symbolize out --symbol-path kept").ok();
        lab.profile("out").assert_time("sixty", truth.figure("sixty"));
        import(lab, "perf.data --symbol-path kept").assert_time("work;sixty", truth.figure("sixty"));

        let whole = fs::read(lab.path("perf.data")).unwrap();
        for length in [8, 60, 200, whole.len() / 2, whole.len() - 1] {
            fs::write(lab.path("cut.data"), &whole[..length]).unwrap();
            lab.perftap("import cut.data -o never").fails(&["cut.data"]);
        }
        assert!(!lab.path("never").exists());
    }
}

on_tiers! { perf;
    fn folded_stacks_come_out_as_they_went_in(lab) {
        let clean = "main 1\nmain;operator new(unsigned long) 20\nmain;parse;main 300\n";
        let edited = "\u{feff}# a comment\r\nmain;parse;main 100\r\n\r\nmain;operator new(unsigned long)\t20 \r\nmain 1.0\r\nmain;parse;main 200";
        for text in [clean, edited] {
            fs::write(lab.path("stacks"), text).unwrap();
            lab.perftap("import stacks -o out").ok();
            assert_eq!(lab.perftap("export out --format folded").ok().stdout, clean);
            assert!(lab.rows("functions").iter().any(|row| row["function"] == "main" && row["total"] == 321));
        }
        for (text, words) in [("main 1\nmain;work\n", "line 2"), ("main -3", "0 or more"), ("a 1\rb 2\r", "carriage return"), ("", "no stacks"), ("m\0a\0", "UTF-8")] {
            fs::write(lab.path("stacks"), text).unwrap();
            lab.perftap("import stacks -o never").fails(&[words]);
        }
        assert!(!lab.path("never").exists());
    }
}

on_tiers! { perf;
    fn symbolize_adds_the_names_of_the_recorded_build_only(lab) {
        lab.command("mkdir right wrong").ok();
        lab.build("split.c -o right/split -g");
        lab.build("split.c -o wrong/split -g -Dsixty=impostor");
        lab.command("strip -o split right/split").ok();
        let (stripped, truth) = lab.record("-- ./split 400");
        let before = fs::read(lab.path("out")).unwrap();
        lab.perftap("symbolize out --symbol-path wrong").ok().says(&["unchanged", "/split"]);
        assert_eq!(fs::read(lab.path("out")).unwrap(), before);

        lab.perftap("vsperfreport out /summary:function /symbolpath:wrong;right").ok();
        assert!(fs::read_to_string(lab.path("out_FunctionSummary.csv")).unwrap().contains("\"sixty\""));
        assert_eq!(fs::read(lab.path("out")).unwrap(), before);

        lab.perftap("symbolize out --symbol-path right").ok();
        let named = lab.profile("out");
        named.assert_time("work;sixty;burn", truth.figure("sixty"));
        assert_eq!((named.total(), named.is_partial(), stripped.under("sixty")), (stripped.total(), false, 0));
        assert_eq!(fs::metadata(lab.path("out")).unwrap().mode() & 0o777, 0o600);
        assert!(fs::read(lab.path("out")).unwrap().starts_with(&before));

        lab.perftap("start -o live").ok();
        lab.perftap("symbolize live").fails(&["session is recording"]);
    }
}
