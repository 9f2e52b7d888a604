//! A recording is one self-contained file, which is readable at any moment.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

/// A sample is in the file, with its names, this long after it was taken.
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

on_collectors! {
    fn all_but_the_last_second_survives_kill_9(env) {
        let mut puppet = env.puppet();
        let mut recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let used = puppet.ask("alpha 500");
        std::thread::sleep(FLUSH_DEADLINE);
        assert!(env.profile("out").is_partial());
        recorder.signal(Signal::KILL);
        recorder.finish();
        drop(puppet);
        fs::remove_file(env.path("puppet")).unwrap();
        let profile = env.profile("out");
        profile.assert_time("main;serve;obey;alpha", used);
        assert!(profile.is_partial());
        assert!(env.perftap("report out").ok().stdout.to_lowercase().contains("partial"));
    }
}

on_collectors! { perf;
    fn names_do_not_wait_for_a_debuginfod_server_that_hangs(env) {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut puppet = env.puppet();
        let mut command = env.perftap(&format!("record -o out -p {}", puppet.pid));
        command.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap()));
        let recorder = env.attached(
            command.env("XDG_CACHE_HOME", env.path("cache")).env("NO_PROXY", "*").start(),
        );
        let used = puppet.ask("alpha 300");
        std::thread::sleep(FLUSH_DEADLINE);
        drop(recorder);
        env.profile("out").assert_time("main;serve;obey;alpha", used);
        server.set_nonblocking(true).unwrap();
        server.accept().expect("the server was asked");
    }
}

on_collectors! {
    fn a_killed_target_leaves_a_whole_file(env) {
        let mut puppet = env.puppet();
        let mut recorder = env.begin_recording(&format!("-p {}", puppet.pid));
        let used = puppet.ask("alpha 300");
        puppet.signal(Signal::KILL);
        recorder.finish().succeeded();
        let profile = env.profile("out");
        profile.assert_time("alpha", used);
        profile.assert_complete_stacks();
    }
}

on_collectors! { perf;
    fn a_file_truncated_anywhere_opens_as_partial(env) {
        env.build("split.c -o split");
        let (whole, _) = env.record("-- ./split 2000");
        let bytes = fs::read(env.path("out")).unwrap();
        let mut before = 0;
        for length in (12..bytes.len() * 3 / 4).step_by(bytes.len() / 20) {
            fs::write(env.path("cut"), &bytes[..length]).unwrap();
            let cut = env.profile("cut");
            assert!(
                cut.is_partial() && (before..=whole.total()).contains(&cut.total()),
                "at {length}: {cut}"
            );
            before = cut.total();
        }
        assert!(env.profile("cut").under("sixty") > whole.under("sixty") / 8);
    }
}

on_collectors! { perf;
    fn a_limit_on_file_size_ends_the_recording_and_spares_the_program(env) {
        env.build("puppet.c -o puppet");
        let mut puppet = env.start("./puppet");
        let line =
            format!("prlimit --fsize=12000 ./perftap record -o out --rate 2000 -p {}", puppet.pid);
        let mut recorder = env.attached(env.as_user(&line).start());
        wait_until("the limit is reached", || puppet.ask("alpha 100") > 0 && recorder.has_exited());
        assert_eq!(recorder.finish().assert_stderr(&["cannot write", "too large"]).status, Some(1));
        let profile = env.profile("out");
        assert!(profile.is_partial() && profile.under("alpha") > profile.total() / 2, "{profile}");
    }
}

on_collectors! { perf;
    fn a_full_disk_ends_the_recording_but_not_the_program(env) {
        needs!(root);
        env.build("split.c -o split");
        let script = "mkdir disk; mount -t tmpfs -o size=1m none disk; echo ready 1
            ./perftap record -o disk/out -- ./split 2500; status=$?; cp disk/out out; exit $status";
        let mut shell = env.command("unshare -m sh -c").arg(script).start().ready();
        let disk = format!("/proc/{}/cwd/disk", shell.pid);
        let export = format!("export {disk}/out --format folded");
        let has_samples = || env.perftap(&export).run().stdout.contains("sixty");
        wait_until("samples are on the disk", has_samples);
        env.command(&format!("cp /dev/zero {disk}/filler")).fails(&[]);
        let truth = shell.finish().assert_stderr(&["perftap: ", "room"]);
        assert_eq!(truth.status, Some(1));
        assert!(truth.figure("sixty") >= 1500 * MS);
        let profile = env.profile("out");
        assert!(
            profile.is_partial() && profile.under("work") > profile.total() * 9 / 10,
            "{profile}"
        );
    }
}

on_collectors! { perf;
    fn a_session_stops_before_its_size_limit(env) {
        let mut puppet = env.puppet();
        let mut recorder =
            env.begin_recording(&format!("--max-size 64KiB --rate 5000 -p {}", puppet.pid));
        wait_until("the limit is reached", || puppet.ask("alpha 100") > 0 && recorder.has_exited());
        recorder.finish().succeeded().assert_stderr(&["--max-size"]);
        assert!((8 << 10..=64 << 10).contains(&fs::metadata(env.path("out")).unwrap().len()));
        assert!(env.profile("out").is_partial());
    }
}

on_collectors! { perf;
    fn the_file_is_private_and_holds_no_secrets(env) {
        needs!(root);
        env.build("split.c -o split");
        let mut command = env.perftap("record -o out -- ./split 300 1 0 argument-secret");
        command
            .env("TOKEN", "environment-secret")
            .env("SUDO_UID", "65534")
            .env("SUDO_GID", "65533")
            .ok();
        let metadata = fs::metadata(env.path("out")).unwrap();
        assert_eq!(
            (metadata.mode() & 0o777, metadata.uid(), metadata.gid()),
            (0o600, 65534, 65533)
        );
        let records =
            perftap_format::Reader::new(fs::File::open(env.path("out")).unwrap()).unwrap();
        let everything: String = records.map(|record| format!("{:?}", record.unwrap())).collect();
        assert!(everything.contains("sixty") && !everything.contains("secret"));
    }
}

on_collectors! { perf;
    fn no_recording_is_ever_overwritten(env) {
        let read = |name: &str| fs::read(env.path(name)).unwrap();
        let names = || fs::read_dir(env.path("")).unwrap().count();
        env.perftap("record -o a.vsp -- true").ok();
        let first = read("a.vsp");

        let before = names();
        env.perftap("record -o a.vsp -p 99999999").fails(&[]);
        env.perftap("record -o a.vsp -- ./missing").fails(&[]);
        fs::write(env.path("script"), "#!/missing\n").unwrap();
        env.command("chmod +x script").ok();
        env.perftap("record -o a.vsp -- ./script").fails(&["interpreter"]);
        assert_eq!((read("a.vsp"), names()), (first.clone(), before + 1));

        env.perftap("record -o a.vsp -- true").ok().assert_stderr(&["a.1.vsp"]);
        let second = read("a.vsp");
        env.perftap("record -o a.vsp -- true").ok();
        assert_eq!((read("a.1.vsp"), read("a.2.vsp")), (first.clone(), second));

        symlink("a.1.vsp", env.path("link")).unwrap();
        env.perftap("record -o link -- true").fails(&["link"]);
        assert!(env.path("link").is_symlink() && read("a.1.vsp") == first);

        env.perftap("start -o live").ok();
        env.perftap("record -o live -- true")
            .env_remove("PERFTAP_SESSION")
            .fails(&["another session"]);
    }
}

on_collectors! { perf;
    fn a_pipe_takes_a_recording_and_stays_a_pipe(env) {
        env.build("split.c -o split");
        env.command("mkfifo -m 666 pipe").ok();
        let mut reader = env.as_user("sh -c").arg("cat pipe > out").start();
        let truth = env.perftap("record -o pipe -- ./split 300").ok();
        reader.finish().succeeded();
        env.profile("out").assert_time("sixty", truth.figure("sixty"));
        assert!(!env.path("pipe").is_file());
    }
}

on_collectors! { perf;
    fn without_a_name_each_recording_gets_a_new_one_and_readers_take_the_newest(env) {
        env.build("split.c -o split");
        for command in ["true", "true", "./split 100"] {
            env.perftap(&format!("record -- {command}")).ok();
        }
        let names = fs::read_dir(env.path(""))
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        assert_eq!(
            names.filter(|name| name.starts_with("true-") && name.ends_with(".perftap")).count(),
            2
        );
        assert!(env.perftap("report").ok().assert_stderr(&["split-"]).stdout.contains("sixty"));
    }
}

on_collectors! { perf;
    fn recordings_of_every_format_version_open_whole(env) {
        let samples = TestEnv::workload("../samples");
        for mode in ["sample", "concurrency", "trace", "memory"] {
            let sample = samples.join(format!("{mode}-1"));
            fs::copy(sample.with_extension("perftap"), env.path("old")).unwrap();
            let folded = env.perftap("export old --format folded").ok().stdout;
            assert_eq!(folded, fs::read_to_string(sample.with_extension("folded")).unwrap());
            assert!(!env.profile("old").is_partial());
        }
    }
}
