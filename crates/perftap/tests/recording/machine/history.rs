//! `--keep` and `snapshot`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use perftap_format::history;

use super::in_namespace;
use crate::support::{MS, Run, TestEnv, is_within, wait_until};

fn segment_numbers(env: &TestEnv) -> Vec<u64> {
    history::list(&env.path("history")).unwrap().iter().map(|it| it.number).collect()
}

fn total(env: &TestEnv, arguments: &str) -> u64 {
    env.json(&format!("report --format json {arguments}"))["total"].as_u64().unwrap()
}

on_collectors! { all;
    fn old_segments_are_deleted_and_other_files_are_not(env) {
        env.build("split.c -o split");
        let program = env.as_user("./split 60000").start();
        env.as_user("mkdir history").ok();
        let others = ["notes.txt", "000001-old.perftap", "trigger-mine.perftap", "000000-20200101T000000Z-600s.perftap.bak"];
        for name in others.into_iter().chain(["000007-20200101T000000Z-600s.perftap"]) {
            env.as_user(&format!("touch history/{name}")).ok();
        }
        env.perftap(&format!("start --keep 1s --segment-length 200ms -F 997 -o history -p {}", program.pid)).ok();
        env.perftap("start --keep 1h -o history --session other").fails(&["another session is recording to it"]);
        wait_until("old segments are deleted", || segment_numbers(env)[0] > 12);
        env.perftap("stop").ok().assert_stderr(&["The history is in", "--from -5m"]);
        assert!((3..=8).contains(&segment_numbers(env).len()), "{:?}", segment_numbers(env));
        assert!(others.iter().all(|it| env.path("history").join(it).exists()));
        let summary = env.json("report history --format json");
        assert!((900 * MS..2000 * MS).contains(&summary["duration_ns"].as_u64().unwrap()), "{summary}");
        assert_eq!(summary["quality"]["unnamed"], 0);
    }
}

on_collectors! { ebpf;
    fn it_survives_a_kill_and_goes_on_in_the_same_folder(env) {
        env.build("split.c -o split");
        let truth = in_namespace(env, r#"
            perftap record -a --keep 1h -F 997 -o history & within 'perftap status >/dev/null 2>&1'
            split 400; perftap status >/dev/null; kill -9 $!; wait $! || true
            perftap start -a --keep 1h -F 997 -o history
            split 400; perftap snapshot --last 1h -o out; perftap stop
        "#);
        assert_eq!(segment_numbers(env), [1, 2]);
        assert_eq!(fs::metadata(env.path("history")).unwrap().permissions().mode() & 0o777, 0o700);
        let profile = env.profile("out -p split");
        profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
        assert_eq!(total(env, "history -p split"), profile.total());
    }
}

on_collectors! { ebpf;
    fn the_default_rate_is_low_and_gives_the_kernels_totals(env) {
        env.build("split.c -o split");
        let truth = in_namespace(env, "perftap start -a --keep 24h -o history; split 3000; perftap snapshot -o out; perftap stop");
        let profile = env.profile("out -p split");
        assert!(profile.summary["event"] != "timer" || profile.summary["interval"] == 1_000_000_000 / 19);
        // On a busy machine, whose turn it is at each of so few samples is a matter of chance.
        profile.assert_time_near(profile.total(), truth.figures().map(|it| it.1).sum(), 40);
        assert!((30..90).contains(&profile.summary["samples"].as_u64().unwrap()), "{profile}");
    }
}

on_collectors! {
    fn a_snapshot_has_the_last_part_and_the_session_goes_on(env) {
        env.build("requests.c -o requests");
        let mut program = env.start("./requests");
        for (output, options) in [("history", "--keep 1h --segment-length 300ms"), ("file", "")] {
            env.perftap(&format!("start {options} -F 997 -o {output} -p {}", program.pid)).ok();
            program.ask("1 300");
            std::thread::sleep(std::time::Duration::from_millis(300));
            let start = std::time::Instant::now();
            program.ask("100 0");
            env.perftap(&format!("snapshot -o out --last {}ms", start.elapsed().as_millis() + 200)).ok();
            let profile = env.profile("out");
            assert_eq!((profile.under("sort"), profile.is_partial()), (0, false), "{profile}");
            profile.assert_time_near(profile.total(), 305 * MS, 15);
            env.perftap("stop").ok();
            let whole = total(env, output);
            assert!(is_within(whole.abs_diff(615 * MS), 615 * MS * 12 / 100, env.steal_time()), "{whole}");
        }
    }
}

on_collectors! { ebpf;
    fn it_stays_within_its_size(env) {
        env.build("brief.c -o brief");
        let said = in_namespace(env, r#"
            perftap start -a --keep-size 1MiB -F 9973 -o history
            (while true; do brief children 100 1000 >/dev/null; done) &
            # The newest comes first, since it may grow once an older one has been deleted.
            within 'size=$(cat $(ls -r history/*) 2>/dev/null | wc -c); [ $size -le 1048576 ] || { echo "$size bytes" >&2; exit 1; }
                ! ls history/00000[123]-* >/dev/null 2>&1'
            perftap stop; echo size $(cat history/* | wc -c)
        "#);
        assert!(said.stderr.contains("Next:\n  perftap report history --from -5m\n"), "{}", said.stderr);
        // Files are deleted whole. The first ones, which are gone, are the largest.
        assert!((1 << 19..=1 << 20).contains(&said.figure("size")), "{}", said.stdout);
    }
}

on_collectors! { ebpf;
    fn it_leaves_room_on_a_full_disk_and_resumes(env) {
        env.build("split.c -o split");
        let truth = in_namespace(env, r#"
            mkdir disk; mount -t tmpfs -o size=4m disk disk
            perftap start -a --keep 1h --segment-length 200ms -F 997 -o disk/history
            split 300 >/dev/null
            head -c $(($(stat -f -c '%a * %S' disk) - 100000)) /dev/zero >disk/filler; perftap status >/dev/null
            before=$(stat -f -c %a disk); split 600 >/dev/null; [ $(stat -f -c %a disk) -ge $before ]
            rm disk/filler; sleep 0.5; cp split resumed; resumed 500
            perftap snapshot -o out; perftap stop
        "#);
        let profile = env.profile("out -p resumed");
        profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
        assert!(profile.notices().contains("the disk was nearly full"), "{profile}");
    }
}

on_collectors! { perf;
    fn wrong_options_are_refused_and_right_ones_saved(env) {
        fs::write(env.path("file"), "").unwrap();
        for (options, remedy) in [
            ("--keep 1h", "name one with -o"),
            ("--keep 1h -o file", "it is a file"),
            ("--keep 1h -o history --max-size 1g", "--keep-size"),
            ("--keep-size 1k -o history", "at least 256KiB"),
            ("--trigger cpu>80% -o history", "add `--keep"),
            ("--keep 1h -o history --trigger cpu", "in quotes"),
            ("--label version", "KEY=VALUE"),
        ] {
            env.perftap(&format!("start {options}")).fails(&[remedy]);
        }
        assert!(!env.path("history").exists());
        let options = "--keep 7d --keep-size 2GiB --trigger cpu>80% --label a=b --command-lines -o history";
        env.perftap(&format!("record {options} --save-config first.toml")).ok();
        env.perftap("record --config first.toml --save-config second.toml").ok();
        let [first, second] = ["first.toml", "second.toml"].map(|it| fs::read_to_string(env.path(it)).unwrap());
        assert!(first == second && ["7d", "2GiB", "cpu>80%", "a=b", "command-lines"].iter().all(|it| first.contains(it)), "{second}");
    }
}
