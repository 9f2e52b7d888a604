//! One file, readable anywhere, at any moment.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

on_tiers! {
    fn all_but_the_last_second_survives_kill_9(lab) {
        let mut puppet = lab.puppet();
        let mut recorder = lab.begin_recording(&format!("-p {}", puppet.pid));
        let used = puppet.ask("alpha 500");
        std::thread::sleep(Duration::from_secs(1));
        assert!(lab.profile("out").is_partial());
        recorder.signal(Signal::KILL);
        recorder.finish();
        drop(puppet);
        fs::remove_file(lab.path("puppet")).unwrap();
        let profile = lab.profile("out");
        profile.assert_time("main;serve;obey;alpha", used);
        assert!(profile.is_partial());
        assert!(lab.perftap("report out").ok().stdout.to_lowercase().contains("partial"));
    }
}

on_tiers! { perf;
    fn names_do_not_wait_for_a_debuginfod_server_that_hangs(lab) {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut puppet = lab.puppet();
        let mut command = lab.perftap(&format!("record -o out -p {}", puppet.pid));
        command.env("DEBUGINFOD_URLS", format!("http://{}", server.local_addr().unwrap()));
        let recorder = lab.attached(command.env("XDG_CACHE_HOME", lab.path("cache")).env("NO_PROXY", "*").start());
        let used = puppet.ask("alpha 300");
        std::thread::sleep(Duration::from_secs(1));
        drop(recorder);
        lab.profile("out").assert_time("main;serve;obey;alpha", used);
        server.set_nonblocking(true).unwrap();
        server.accept().expect("the server was asked");
    }
}

on_tiers! {
    fn a_killed_target_leaves_a_whole_file(lab) {
        let mut puppet = lab.puppet();
        let mut recorder = lab.begin_recording(&format!("-p {}", puppet.pid));
        let used = puppet.ask("alpha 300");
        puppet.signal(Signal::KILL);
        recorder.finish().succeeded();
        let profile = lab.profile("out");
        profile.assert_time("alpha", used);
        profile.assert_whole();
    }
}

on_tiers! { perf;
    fn a_file_cut_anywhere_opens_as_partial(lab) {
        lab.build("split.c -o split");
        let (whole, _) = lab.record("-- ./split 2000");
        let bytes = fs::read(lab.path("out")).unwrap();
        let mut before = 0;
        for length in (12..bytes.len() * 3 / 4).step_by(bytes.len() / 20) {
            fs::write(lab.path("cut"), &bytes[..length]).unwrap();
            let cut = lab.profile("cut");
            assert!(cut.is_partial() && (before..=whole.total()).contains(&cut.total()), "at {length}: {cut}");
            before = cut.total();
        }
        assert!(lab.profile("cut").under("sixty") > whole.under("sixty") / 8);
    }
}

on_tiers! { perf;
    fn a_limit_on_file_size_ends_the_recording_and_spares_the_program(lab) {
        lab.build("puppet.c -o puppet");
        let mut puppet = lab.start("./puppet");
        let line = format!("prlimit --fsize=12000 ./perftap record -o out --rate 2000 -p {}", puppet.pid);
        let mut recorder = lab.attached(lab.as_user(&line).start());
        wait_until("the limit is reached", || puppet.ask("alpha 100") > 0 && recorder.has_exited());
        assert_eq!(recorder.finish().says(&["cannot write", "too large"]).status, Some(1));
        let profile = lab.profile("out");
        assert!(profile.is_partial() && profile.under("alpha") > profile.total() / 2, "{profile}");
    }
}

on_tiers! { perf;
    fn a_full_disk_ends_the_recording_and_spares_the_program(lab) {
        needs!(root);
        lab.build("split.c -o split");
        let script = "mkdir disk; mount -t tmpfs -o size=1m none disk; (sleep 1.5; cat /dev/zero > disk/filler) &
                      ./perftap record -o disk/out -- ./split 2500; status=$?; cp disk/out out; exit $status";
        let truth = lab.command("unshare -m sh -c").arg(script).fails(&["perftap: ", "room"]);
        assert!(truth.figure("sixty") >= 1500 * MS);
        let profile = lab.profile("out");
        assert!(profile.is_partial() && profile.under("work") > profile.total() * 9 / 10, "{profile}");
    }
}

on_tiers! { perf;
    fn a_session_stops_before_its_size_limit(lab) {
        let mut puppet = lab.puppet();
        let mut recorder = lab.begin_recording(&format!("--max-size 64KiB --rate 5000 -p {}", puppet.pid));
        wait_until("the limit is reached", || puppet.ask("alpha 100") > 0 && recorder.has_exited());
        recorder.finish().succeeded().says(&["--max-size"]);
        assert!((8 << 10..=64 << 10).contains(&fs::metadata(lab.path("out")).unwrap().len()));
        assert!(lab.profile("out").is_partial());
    }
}

on_tiers! { perf;
    fn the_file_is_private_and_holds_no_secret(lab) {
        needs!(root);
        lab.build("split.c -o split");
        let mut command = lab.perftap("record -o out -- ./split 300 1 0 argument-secret");
        command.env("TOKEN", "environment-secret").env("SUDO_UID", "65534").env("SUDO_GID", "65533").ok();
        let metadata = fs::metadata(lab.path("out")).unwrap();
        assert_eq!((metadata.mode() & 0o777, metadata.uid(), metadata.gid()), (0o600, 65534, 65533));
        let records = perftap_format::Reader::new(fs::File::open(lab.path("out")).unwrap()).unwrap();
        let everything: String = records.map(|record| format!("{:?}", record.unwrap())).collect();
        assert!(everything.contains("sixty") && !everything.contains("secret"));
    }
}

on_tiers! { perf;
    fn no_recording_is_ever_overwritten(lab) {
        let read = |name: &str| fs::read(lab.path(name)).unwrap();
        let names = || fs::read_dir(lab.path("")).unwrap().count();
        lab.perftap("record -o a.vsp -- true").ok();
        let first = read("a.vsp");

        let before = names();
        lab.perftap("record -o a.vsp -p 99999999").fails(&[]);
        lab.perftap("record -o a.vsp -- ./missing").fails(&[]);
        fs::write(lab.path("script"), "#!/missing\n").unwrap();
        lab.command("chmod +x script").ok();
        lab.perftap("record -o a.vsp -- ./script").fails(&["interpreter"]);
        assert_eq!((read("a.vsp"), names()), (first.clone(), before + 1));

        lab.perftap("record -o a.vsp -- true").ok().says(&["a.1.vsp"]);
        let second = read("a.vsp");
        lab.perftap("record -o a.vsp -- true").ok();
        assert_eq!((read("a.1.vsp"), read("a.2.vsp")), (first.clone(), second));

        symlink("a.1.vsp", lab.path("link")).unwrap();
        lab.perftap("record -o link -- true").fails(&["link"]);
        assert!(lab.path("link").is_symlink() && read("a.1.vsp") == first);

        lab.perftap("start -o live").ok();
        lab.perftap("record -o live -- true").env_remove("PERFTAP_SESSION").fails(&["another session"]);
    }
}

on_tiers! { perf;
    fn a_pipe_takes_a_recording_and_stays_a_pipe(lab) {
        lab.build("split.c -o split");
        lab.command("mkfifo -m 666 pipe").ok();
        let mut reader = lab.as_user("sh -c").arg("cat pipe > out").start();
        let truth = lab.perftap("record -o pipe -- ./split 300").ok();
        reader.finish().succeeded();
        lab.profile("out").assert_time("sixty", truth.figure("sixty"));
        assert!(!lab.path("pipe").is_file());
    }
}

on_tiers! { perf;
    fn without_a_name_each_recording_gets_a_new_one_and_readers_take_the_newest(lab) {
        lab.build("split.c -o split");
        for command in ["true", "true", "./split 100"] {
            lab.perftap(&format!("record -- {command}")).ok();
        }
        let names = fs::read_dir(lab.path("")).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        assert_eq!(names.filter(|name| name.starts_with("true-") && name.ends_with(".perftap")).count(), 2);
        assert!(lab.perftap("report").ok().says(&["split-"]).stdout.contains("sixty"));
    }
}

on_tiers! { perf;
    fn recordings_of_every_format_version_open_whole(lab) {
        let samples = Lab::workload("../samples");
        for mode in ["sample", "concurrency", "trace", "memory"] {
            let sample = samples.join(format!("{mode}-1"));
            fs::copy(sample.with_extension("perftap"), lab.path("old")).unwrap();
            let folded = lab.perftap("export old --format folded").ok().stdout;
            assert_eq!(folded, fs::read_to_string(sample.with_extension("folded")).unwrap());
            assert!(!lab.profile("old").is_partial());
        }
    }
}
