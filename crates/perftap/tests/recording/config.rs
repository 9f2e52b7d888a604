//! Saved settings.

use std::fs;

use crate::support::*;

on_collectors! { perf;
    fn saved_settings_record_the_same_again(env) {
        env.build("loops.c -o loops");
        let options = "--event page-faults --interval 100 --counter cpu -o out -- \
            ./loops faults 20000 2 20000";
        env.perftap(&format!("record --save-config saved.toml {options}")).ok();
        fs::remove_file(env.path("out")).unwrap();
        env.perftap("record --config saved.toml").ok();
        let profile = env.profile("out");
        assert_eq!(profile.summary["event"], "page-faults");
        assert_near(profile.under("loop"), 20_000, 2, &profile);

        env.perftap("start --config saved.toml --event timer -o other").ok();
        let status = env.json("status --json");
        assert_eq!(
            (&status["event"], &status["interval"]),
            (&"timer".into(), &(1_000_000_000 / 997).into())
        );
        assert!(status["output"].as_str().unwrap().ends_with("/other"));
    }
}

on_collectors! { perf;
    fn every_key_of_the_first_version_keeps_its_meaning(env) {
        let sample = include_str!("samples/settings-1.toml");
        let windows = format!(
            "\u{feff}{}",
            sample.replace('\n', "\r\n\r\n").replace("\"sample\"", "\"Sample\"")
        );
        for text in [sample, &windows] {
            fs::write(env.path("old.toml"), text).unwrap();
            env.perftap("record --config old.toml --save-config new.toml")
                .env_remove("PERFTAP_SESSION")
                .env_remove("PERFTAP_COLLECTOR")
                .fails(&["no-such-program"]);
            assert_eq!(fs::read_to_string(env.path("new.toml")).unwrap(), sample);
        }
    }
}

on_collectors! { perf;
    fn runtime_setup_is_off_unless_the_last_option_enables_it(env) {
        for (file, options, expected) in [
            ("", "", false),
            ("", "--no-runtime-setup --runtime-setup", true),
            ("", "--runtime-setup --no-runtime-setup", false),
            ("runtime-setup = true", "", true),
            ("runtime-setup = true", "--no-runtime-setup", false),
            ("no-runtime-setup = true", "", false),
            ("no-runtime-setup = true", "--runtime-setup", true),
        ] {
            fs::write(env.path("saved.toml"), file).unwrap();
            let environment = env
                .perftap(&format!("record --config saved.toml -o out {options} -- env"))
                .ok()
                .stdout;
            assert_eq!(environment.contains("PYTHONPERFSUPPORT=1"), expected, "{file} {options}");
        }
    }
}

on_collectors! { perf;
    fn a_mistake_is_named_with_its_line(env) {
        for (text, words) in [
            ("mode = \"sample\"\n\nevnet = \"cpu\"\n", ["line 3", "evnet"]),
            ("rate = 10\nduration = \"soon\"\n", ["line 2", "such as 10s"]),
            ("rate = \"fast\"\n", ["line 1", "fast"]),
            ("rate = 10\ninterval = 10\n", ["`rate`", "`interval`"]),
        ] {
            fs::write(env.path("bad.toml"), text).unwrap();
            env.perftap("record --config bad.toml -- true")
                .fails(&words)
                .assert_stderr(&["bad.toml"]);
        }
        // As PowerShell's `>` saves it, and as an old editor does.
        for bytes in [&b"\xff\xfer\0a\0t\0e\0"[..], b"output = \"caf\xe9\""] {
            fs::write(env.path("bad.toml"), bytes).unwrap();
            env.perftap("record --config bad.toml -- true").fails(&["save it as UTF-8"]);
        }
        env.record("-- true");
        let recording = fs::read(env.path("out")).unwrap();
        env.perftap("record --save-config out").fails(&["is a recording"]);
        assert_eq!(fs::read(env.path("out")).unwrap(), recording);
    }
}
