//! Perf maps and jitdumps, from a toy JIT compiler.

use std::fs::{self, File};
use std::os::unix::fs::{chown, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Map;
use crate::support::{Finished, MS, Profile, Run, TestEnv};

/// The line for the toy's first slot, as an editor on Windows would save it.
const LINE: &str = "\u{feff}0x20000000 0xB planted\r\n";

fn launch(env: &TestEnv, steps: &str) -> (Profile, Finished, Map) {
    env.build("runtimes/toy.c -o toy");
    let (profile, truth) = env.record(&format!("-- ./toy {steps}"));
    let map = Map::of(truth.figure("pid"));
    (profile, truth, map)
}

/// Records a toy that writes no names, after `plant` has put something where its map would be.
fn with_planted_map(env: &TestEnv, plant: impl FnOnce(&Path)) -> Profile {
    let mut toy = env.start("./toy none hide:f:0 wait run:f:0:80");
    let map = Map::of(toy.pid.into());
    fs::remove_file(&map.0).ok();
    plant(&map.0);
    let mut recorder = env.begin_recording(&format!("-p {}", toy.pid));
    toy.finish();
    recorder.finish().succeeded();
    env.profile("out")
}

on_collectors! {
    all;
    fn a_perf_map_line_applies_early_or_late_but_only_when_complete(env) {
        let (profile, truth, map) = launch(
            env,
            "map interpret:script:4:100 emit:early:0 hide:late:1 hide:cut:2 bare:leaf:3 \
             run:early:0:150 run:late:1:150 run:leaf:3:150 name:late:1 half:cu:2 run:cut:2:100",
        );
        for function in ["early", "late", "leaf"] {
            profile.assert_time(&format!("main;run;{function}"), truth.figure(function));
        }
        profile.assert_time("main;script;evaluate", truth.figure("script"));
        assert_eq!(profile.under("cu"), 0, "{profile}");
        let unnamed = profile.weight_matching("[anonymous]+0x200002");
        profile.assert_time_near(unnamed, truth.figure("cut"), 15);
        assert!(!profile.notices().contains("overlap"), "{profile}");
        profile.assert_complete_stacks();
        assert!(map.0.exists(), "the program's own map is not perftap's to remove");
    }
}

on_collectors! {
    fn a_jitdump_tells_reused_and_moved_code_apart_by_any_clock(env) {
        for format in ["dump", "ticks", "liar"] {
            let steps = "emit:f:0 run:f:0:210 emit:g:0 run:g:0:45 move:g:0:1 emit:h:0 run:g:1:45 \
                run:h:0:100";
            let (profile, truth, _) = launch(env, &format!("{format} {steps}"));
            profile.assert_split(&truth, &["f", "g", "h"]);
            assert!(!profile.notices().contains("overlap"), "{profile}");
            let hottest = &env.rows("lines")[0];
            assert!(
                hottest.to_string().contains("toy.source") && hottest.to_string().contains("42"),
                "{hottest}"
            );
        }
    }
}

on_collectors! {
    perf;
    fn reuse_in_a_map_is_followed_and_warned_of(env) {
        let (profile, truth, _map) = launch(env, "map emit:f:0 run:f:0:400 emit:g:0 run:g:0:200");
        assert!(profile.under("f") > truth.figure("f") / 2, "{profile}");
        assert!(profile.under("g") > truth.figure("g") / 2, "{profile}");
        assert!(profile.notices().contains("overlaps"), "{profile}");
    }
}

on_collectors! {
    fn a_forked_child_has_its_parents_names(env) {
        let (profile, truth, _map) = launch(env, "map emit:f:0 fork run:f:0:150");
        profile.assert_time("main;run;f", truth.figure("f"));
    }
}

on_collectors! {
    perf;
    fn only_a_fresh_regular_map_owned_by_the_targets_user_is_trusted(env) {
        needs!(root);
        env.build("runtimes/toy.c -o toy");
        let write = |path: &Path| fs::write(path, LINE).map(|()| File::options().write(true).open(path).unwrap()).unwrap();
        let trusted = with_planted_map(env, |path| drop(write(path)));
        trusted.assert_time("run;planted", 80 * MS);

        let refused = |reason: &str, plant: &dyn Fn(&Path)| {
            let profile = with_planted_map(env, plant);
            assert_eq!(profile.under("planted"), 0, "{profile}");
            assert!(profile.notices().contains(reason), "no {reason:?} in {profile}");
        };
        let a_minute_ago = SystemTime::now() - Duration::from_secs(60);
        refused("older than the process", &|path| write(path).set_modified(a_minute_ago).unwrap());
        refused("belongs to uid 65534", &|path| {
            write(path);
            chown(path, Some(65534), None).unwrap();
        });
        refused("a link", &|path| {
            write(&env.path("elsewhere"));
            symlink(env.path("elsewhere"), path).unwrap();
        });
        refused("a pipe", &|path| drop(env.command("mkfifo").arg(path).ok()));
        refused("limit of 1 GiB", &|path| write(path).set_len(1 << 40).unwrap());
    }
}

on_collectors! {
    fn a_containers_map_is_found_by_its_inner_pid(env) {
        needs!(root);
        env.build("runtimes/toy.c -o toy");
        // The test's folder may be under the /tmp that is mounted over, where only the working
        // directory still reaches it.
        let script = "mount -t tmpfs none /tmp && exec ./toy map emit:inner:0 wait run:inner:0:150";
        let mut toy = env.command("unshare --kill-child --pid --mount sh -c").arg(script).start();
        assert_eq!([toy.figure(), toy.figure()], [1, 1]);
        let mut recorder = env.begin_recording(&format!("-p {}", toy.pid));
        let truth = toy.finish();
        recorder.finish().succeeded();
        env.profile("out").assert_time("main;run;inner", truth.figure("inner"));
    }
}

on_collectors! {
    fn code_that_only_mprotect_makes_executable_is_named(env) {
        env.build("plugin.c -o plugin.so -shared -fPIC -DNAME=unloaded");
        env.build("protected_code.c -o protected_code");
        let (profile, truth) = env.record("-- ./protected_code");
        let _map = Map::of(truth.figure("pid"));
        for function in ["splits_a_vma", "fills_a_vma", "replaces_a_library"] {
            profile.assert_time(&format!("main;{function};callee"), truth.figure(function));
        }
        profile.assert_complete_stacks();
    }
}
