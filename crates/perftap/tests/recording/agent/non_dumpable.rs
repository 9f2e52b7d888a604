//! A target may take away a plain user's permission to debug it while it is patched.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use perftap_capture::denial::yama_scope;
use rustix::process::Signal;

use crate::support::*;

fn start_tracing(env: &TestEnv) -> (Running, Running) {
    env.build("agent/non_dumpable.c -o target");
    let target = env.start("./target");
    let recorder = env.begin_recording(&format!("--mode trace -p {}", target.pid));
    (target, recorder)
}

on_collectors! { plain_user, ptrace;
    fn probes_that_stay_in_a_non_dumpable_target_are_reported(env) {
        needs!(yama_scope() == 0, "a ptrace_scope of 0");
        let (mut target, mut recorder) = start_tracing(env);
        assert_eq!(target.ask("hide"), 55);
        recorder.signal(Signal::INT);
        let finished = recorder.finish().assert_stderr(&["keeps its probes", "PR_SET_DUMPABLE"]);
        assert_eq!(finished.status, Some(1));
        assert_eq!(target.ask(""), 55);
    }
}

on_collectors! { plain_user, ptrace;
    fn an_exec_that_makes_a_target_non_dumpable_leaves_no_probes(env) {
        needs!(yama_scope() == 0, "a ptrace_scope of 0");
        let (mut target, mut recorder) = start_tracing(env);
        env.command("cp target unreadable").ok();
        fs::set_permissions(env.path("unreadable"), Permissions::from_mode(0o111)).unwrap();
        assert_eq!(target.ask("exec"), 0, "the result of PR_GET_DUMPABLE");
        recorder.signal(Signal::INT);
        let stderr = recorder.finish().succeeded().stderr;
        assert!(!stderr.contains("keeps its probes"), "{stderr}");
    }
}
