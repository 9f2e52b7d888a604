//! A server that runs before, during and after the recording.

use perftap_proc as proc;
use rustix::process::Signal;

use super::{MEMORY, in_metric, sum_of};
use crate::support::{Run, Running, TestEnv, is_unpatched, wait_until};

fn server(env: &TestEnv) -> Running {
    env.build("memory/server.c -o server");
    let mut server = env.start("./server");
    server.ask("100");
    server
}

on_collectors! { perf;
    fn a_planted_leak_tops_growth(env) {
        let mut server = server(env);
        for (options, requests) in [("--interval 1", 2000), ("", 200_000)] {
            let mut recorder =
                env.begin_recording(&format!("{MEMORY} {options} -p {}", server.pid));
            assert!(!is_unpatched(server.pid));
            for mark in ["warm", "later", "end"] {
                server.ask(&requests.to_string());
                env.perftap(&format!("mark {mark}")).ok();
            }
            env.stop();
            recorder.finish().succeeded();
            let rows = env.rows("growth --from warm --to later");
            assert_eq!(rows[0]["function"], "forgets", "{rows:?}");
            assert_eq!(sum_of(&rows, "scratch", "live_bytes"), 0);
            if !options.is_empty() {
                let live = ["forgets", "cached"].map(|it| sum_of(&rows, it, "live_bytes"));
                assert_eq!(live, [200_000, 64 * 500]);
                assert_eq!(in_metric(env, "live-bytes --to later").under("forgets"), 400_000);
            }
            assert!(is_unpatched(server.pid));
        }
        assert_eq!(server.ask("100"), 0);
        server.finish().succeeded();
    }
}

on_collectors! { perf;
    fn frees_are_followed_during_a_pause(env) {
        let mut server = server(env);
        let _recorder = env.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        server.ask("hold");
        env.perftap("pause").ok();
        server.ask("release");
        server.ask("1000");
        env.perftap("resume").ok();
        server.ask("10");
        let (bytes, live) = (env.stop(), in_metric(env, "live-bytes"));
        assert_eq!(["holds", "forgets"].map(|it| bytes.under(it)), [7777, 1000], "{bytes}");
        assert_eq!(
            ["holds", "forgets", "cached"].map(|it| live.under(it)),
            [0, 1000, 5000],
            "{live}"
        );
    }
}

on_collectors! { perf;
    /// The ring has no room for a stack with each request.
    fn allocation_sites_survive_a_stalled_recorder(env) {
        let mut server = server(env);
        let recorder = env.begin_recording(&format!("{MEMORY} --interval 2 -p {}", server.pid));
        recorder.signal(Signal::STOP);
        let is_stopped =
            |tid| proc::thread_stat(recorder.pid, tid).is_none_or(|it| it.state == b'T');
        wait_until("it stands still", || proc::tasks(recorder.pid).into_iter().all(is_stopped));
        assert_eq!(server.ask("150"), 0);
        recorder.signal(Signal::CONT);
        let profile = env.stop();
        assert!(
            profile.under("forgets") == 15_000 && profile.under("[truncated];forgets") > 12_000,
            "{profile}"
        );
    }
}

on_collectors! { perf;
    fn the_target_outlives_perftap_and_can_be_recorded_again(env) {
        let mut server = server(env);
        let mut recorder = env.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        server.send_line("100000");
        recorder.signal(Signal::KILL);
        recorder.finish();
        assert_eq!((server.figure(), server.ask("200000")), (0, 0));
        let _recorder = env.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        assert_eq!(server.ask("50"), 0);
        assert_eq!(env.stop().under("forgets"), 5000);
        assert!(is_unpatched(server.pid));
        server.finish().succeeded();
    }
}
