//! `PERFTAP_LOG`.

use std::fs;

use crate::support::*;

on_collectors! { perf;
    fn the_log_is_filtered_and_escaped(env) {
        env.command("cp /bin/true a\x1b[2Jb").ok();
        let log = |value: &str| {
            let mut command = env.perftap("record -o out -- ./a\x1b[2Jb secret-argument");
            let stderr = command.env("PERFTAP_LOG", value).env("KEY", "secret-value").ok().stderr;
            assert!(!stderr.contains("\x1b[2J") && !stderr.contains("secret-"), "{stderr}");
            stderr
        };
        let all = log("trace");
        for words in ["chose a collector collector=\"perf", "a\\u{1b}[2Jb", ": detached pid="] {
            assert!(all.contains(words), "no {words:?} in:\n{all}");
        }
        assert!(log("perftap-session=info").contains(" INFO perftap_session::"));
        for quiet in ["", "error", "perftap_capture=trace"] {
            assert!(!log(quiet).contains("perftap_session"), "{quiet}");
        }
    }
}

on_collectors! { perf;
    fn a_bad_log_filter_is_an_error(env) {
        for value in ["verbose", "perftap_capture=loud"] {
            env.perftap("ps").env("PERFTAP_LOG", value).fails(&["PERFTAP_LOG", value, "debug"]);
        }
    }
}

on_collectors! { perf;
    fn a_background_session_logs_beside_its_recording(env) {
        let target = env.puppet();
        let mut start = env.perftap(&format!("start -o out -p {}", target.pid));
        // Another user may have put a link there.
        std::os::unix::fs::symlink("victim", env.path("out.log")).unwrap();
        start.env("PERFTAP_LOG", "info").ok().assert_stderr(&["out.1.log"]);
        env.stop();
        assert!(!env.path("victim").exists());
        let log = fs::read_to_string(env.path("out.1.log")).unwrap();
        assert!(log.contains(&format!("attached pid={}", target.pid)), "{log}");
    }
}
