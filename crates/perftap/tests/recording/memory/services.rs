//! A server that was running before, and runs on.

use perftap_collect::proc;
use rustix::process::Signal;

use super::{MEMORY, in_metric, sum_of};
use crate::support::{Lab, Run, Running, is_unpatched, wait_until};

fn server(lab: &Lab) -> Running {
    lab.build("memory/server.c -o server");
    let mut server = lab.start("./server");
    server.ask("100");
    server
}

on_tiers! { perf;
    fn a_planted_leak_tops_growth(lab) {
        let mut server = server(lab);
        for (options, requests) in [("--interval 1", 2000), ("", 200_000)] {
            let mut recorder = lab.begin_recording(&format!("{MEMORY} {options} -p {}", server.pid));
            assert!(!is_unpatched(server.pid));
            for mark in ["warm", "later", "end"] {
                server.ask(&requests.to_string());
                lab.perftap(&format!("mark {mark}")).ok();
            }
            lab.stop();
            recorder.finish().succeeded();
            let rows = lab.rows("growth --from warm --to later");
            assert_eq!(rows[0]["function"], "forgets", "{rows:?}");
            assert_eq!(sum_of(&rows, "scratch", "live_bytes"), 0);
            if !options.is_empty() {
                let live = ["forgets", "cached"].map(|it| sum_of(&rows, it, "live_bytes"));
                assert_eq!(live, [200_000, 64 * 500]);
                assert_eq!(in_metric(lab, "live-bytes --to later").under("forgets"), 400_000);
            }
            assert!(is_unpatched(server.pid));
        }
        assert_eq!(server.ask("100"), 0);
        server.finish().succeeded();
    }
}

on_tiers! { perf;
    fn frees_are_followed_during_a_pause(lab) {
        let mut server = server(lab);
        let _recorder = lab.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        server.ask("hold");
        lab.perftap("pause").ok();
        server.ask("release");
        server.ask("1000");
        lab.perftap("resume").ok();
        server.ask("10");
        let (bytes, live) = (lab.stop(), in_metric(lab, "live-bytes"));
        assert_eq!(["holds", "forgets"].map(|it| bytes.under(it)), [7777, 1000], "{bytes}");
        assert_eq!(["holds", "forgets", "cached"].map(|it| live.under(it)), [0, 1000, 5000], "{live}");
    }
}

on_tiers! { perf;
    /// The ring has no room for a stack with each request.
    fn sites_survive_a_recorder_that_stands_still(lab) {
        let mut server = server(lab);
        let recorder = lab.begin_recording(&format!("{MEMORY} --interval 2 -p {}", server.pid));
        recorder.signal(Signal::STOP);
        let is_stopped = |tid| proc::thread_stat(recorder.pid, tid).is_none_or(|it| it.state == b'T');
        wait_until("it stands still", || proc::tasks(recorder.pid).into_iter().all(is_stopped));
        assert_eq!(server.ask("150"), 0);
        recorder.signal(Signal::CONT);
        let profile = lab.stop();
        assert!(profile.under("forgets") == 15_000 && profile.under("[truncated];forgets") > 12_000, "{profile}");
    }
}

on_tiers! { perf;
    fn the_target_outlives_perftap_and_can_be_recorded_again(lab) {
        let mut server = server(lab);
        let mut recorder = lab.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        server.tell("100000");
        recorder.signal(Signal::KILL);
        recorder.finish();
        assert_eq!((server.figure(), server.ask("200000")), (0, 0));
        let _recorder = lab.begin_recording(&format!("{MEMORY} --interval 1 -p {}", server.pid));
        assert_eq!(server.ask("50"), 0);
        assert_eq!(lab.stop().under("forgets"), 5000);
        assert!(is_unpatched(server.pid));
        server.finish().succeeded();
    }
}
