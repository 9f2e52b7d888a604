//! The runtime is left as it was, and neither side can hold the other up.

use std::fs;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;

use super::{sessions, start};
use crate::support::*;

on_tiers! { perf;
    fn the_sessions_end_with_a_detach_and_with_a_killed_recorder(lab) {
        needs_dotnet!(lab);
        let mut app = start(lab, "");
        let files = || fs::read_dir(lab.path("")).unwrap().count();
        lab.perftap("start -o out").ok();
        let before = files();
        lab.perftap(&format!("attach {}", app.pid)).ok();
        wait_until("a session runs", || sessions(app.pid) > 0);
        lab.perftap("detach").ok();
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        assert_eq!(files(), before);
        lab.stop();

        let mut recorder = lab.begin_recording(&format!("-p {}", app.pid));
        app.ask("callback:200");
        // Main is from before the attach, and the framework's method was first used after it.
        wait_until("the growing file has the names", || {
            let profile = lab.profile("out");
            ["Program.Main", "Regex.Replace", "Program.Thirty"].iter().all(|it| profile.mentioning(it) > 100 * MS)
        });
        assert!(sessions(app.pid) > 0);
        recorder.signal(Signal::KILL);
        recorder.finish();
        // The runtime finds out when it next has something to tell.
        app.ask("doze:1");
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        app.finish().succeeded();
    }
}

on_tiers! { perf;
    fn a_stopped_recorder_does_not_keep_the_program_from_exiting(lab) {
        needs_dotnet!(lab);
        let mut app = start(lab, "");
        let mut recorder = lab.begin_recording(&format!("--mode memory -p {}", app.pid));
        recorder.signal(Signal::STOP);
        // The survivors of this are many times what the socket holds.
        app.ask("age:20");
        app.finish().succeeded();
        recorder.signal(Signal::CONT);
        recorder.finish().succeeded();
    }
}

on_tiers! { perf;
    fn a_stopped_program_does_not_keep_the_recorder_from_ending(lab) {
        needs_dotnet!(lab);
        let mut app = start(lab, "");
        let _recorder = lab.begin_recording(&format!("--mode memory -p {}", app.pid));
        app.signal(Signal::STOP);
        let profile = lab.stop();
        assert!(profile.notices().contains("did not answer"), "{profile}");
        app.signal(Signal::CONT);
        app.ask("doze:1");
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        app.finish().succeeded();
    }
}

on_tiers! { perf;
    fn a_socket_that_is_not_the_runtimes_is_told_nothing(lab) {
        needs_dotnet!(lab);
        let app = start(lab, "");
        assert!(perftap_dotnet::send(app.pid, &[]).is_ok());
        let mut paths = fs::read_dir(lab.path("")).unwrap().map(|it| it.unwrap().path());
        let path = paths.find(|it| it.to_string_lossy().ends_with("-socket")).unwrap();
        fs::remove_file(&path).unwrap();
        let _ours = UnixListener::bind(&path).unwrap();
        let error = perftap_dotnet::send(app.pid, &[]).unwrap_err();
        assert!(error.to_string().contains("belongs to another process"), "{error}");
    }
}
