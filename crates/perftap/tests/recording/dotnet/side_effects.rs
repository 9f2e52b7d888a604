//! The runtime is left as it was, and neither side can hold the other up.

use std::fs;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;

use super::{sessions, start};
use crate::support::*;

on_collectors! { perf;
    fn the_sessions_end_with_a_detach_and_with_a_killed_recorder(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        let files = || fs::read_dir(env.path("")).unwrap().count();
        env.perftap("start -o out").ok();
        let before = files();
        env.perftap(&format!("attach {}", app.pid)).ok();
        wait_until("a session runs", || sessions(app.pid) > 0);
        env.perftap("detach").ok();
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        assert_eq!(files(), before);
        env.stop();

        let mut recorder = env.begin_recording(&format!("-p {}", app.pid));
        app.ask("callback:200");
        // Main is from before the attach, and the framework's method was first used after it.
        wait_until("the growing file has the names", || {
            let profile = env.profile("out");
            ["Program.Main", "Regex.Replace", "Program.Thirty"]
                .iter()
                .all(|it| profile.weight_matching(it) > 100 * MS)
        });
        assert!(sessions(app.pid) > 0);
        recorder.signal(Signal::KILL);
        recorder.finish();
        // The runtime notices when it next writes an event.
        app.ask("doze:1");
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        app.finish().succeeded();
    }
}

on_collectors! { perf;
    fn a_stopped_recorder_does_not_keep_the_program_from_exiting(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        let mut recorder = env.begin_recording(&format!("--mode memory -p {}", app.pid));
        recorder.signal(Signal::STOP);
        // The survivors of this are many times what the socket holds.
        app.ask("age:20");
        app.finish().succeeded();
        recorder.signal(Signal::CONT);
        recorder.finish().succeeded();
    }
}

on_collectors! { perf;
    fn a_stopped_program_does_not_keep_the_recorder_from_ending(env) {
        needs_dotnet!(env);
        let mut app = start(env, "");
        let _recorder = env.begin_recording(&format!("--mode memory -p {}", app.pid));
        app.signal(Signal::STOP);
        let profile = env.stop();
        assert!(profile.notices().contains("did not answer"), "{profile}");
        app.signal(Signal::CONT);
        app.ask("doze:1");
        wait_until("the sessions are gone", || sessions(app.pid) == 0);
        app.finish().succeeded();
    }
}

on_collectors! { perf;
    fn nothing_is_sent_to_a_socket_that_is_not_the_runtimes(env) {
        needs_dotnet!(env);
        let app = start(env, "");
        assert!(perftap_runtimes::dotnet::send(app.pid, &[]).is_ok());
        let mut paths = fs::read_dir(env.path("")).unwrap().map(|it| it.unwrap().path());
        let path = paths.find(|it| it.to_string_lossy().ends_with("-socket")).unwrap();
        fs::remove_file(&path).unwrap();
        let _ours = UnixListener::bind(&path).unwrap();
        let error = perftap_runtimes::dotnet::send(app.pid, &[]).unwrap_err();
        assert!(error.to_string().contains("belongs to another process"), "{error}");
    }
}
