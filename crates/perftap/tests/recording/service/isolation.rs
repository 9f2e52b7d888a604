//! What a client must not get, and cannot do to the service.

use std::fs;

use perftap_capture::Hooks;
use perftap_capture::ebpf::{ProbeConfig, Probes};
use perftap_proc as proc;

use super::{ALICE, BOB, DAEMON};
use crate::support::{MS, Run, wait_until};

on_machine! {
    fn a_target_that_gains_privileges_at_exec_is_no_longer_recorded(machine) {
        let _service = machine.serve(&["allow pt-alice sample"]);
        machine.env.build("served.c -o secret -DWORK=secret_work");
        for mode in ["4755", "2755", "711"] {
            machine.command(0, &format!("install -m {mode} secret /usr/local/secret")).ok();
            let (mut target, other) = (machine.start(ALICE), machine.start(ALICE));
            let recorder = machine.begin_recording(&format!("-p {} {}", target.pid, other.pid));
            let truth = target.ask("work");
            target.ask("exec /usr/local/secret");
            for _ in 0..3 {
                target.ask("work");
            }
            let refusal = format!("refused: pid {} ", target.pid);
            wait_until("the refusal is logged", || machine.log().contains(&refusal));
            machine.stop(recorder);
            let profile = machine.env.profile("out");
            profile.assert_time("main;work", truth);
            profile.assert_time_in(profile.quality("sampled"), 0..truth * 5 / 4 + 10 * MS);
            assert_eq!(profile.weight_matching("secret_work"), 0, "{profile}");
            assert!(profile.notices().contains("is recorded no further"), "{profile}");
        }
    }
}

on_machine! {
    fn a_target_that_changes_its_user_is_authorized_again(machine) {
        let _service = machine.serve(&["allow pt-alice sample --reach root"]);
        let mut target = machine.start(0);
        let recorder = machine.begin_recording(&format!("-p {}", target.pid));
        target.ask(&format!("become {BOB}"));
        let grant = format!("granted: pid {} (\"served\" of pt-bob)", target.pid);
        wait_until("it is admitted again", || {
            target.ask("work") > 0 && machine.log().contains(&grant)
        });
        machine.perftap(ALICE, "mark admitted").ok();
        let truth = target.ask("work");
        machine.stop(recorder);
        machine.env.profile("out --from admitted").assert_time("main;work", truth);
    }
}

on_machine! {
    fn a_process_that_its_own_user_may_not_inspect_is_refused(machine) {
        let _service = machine.serve(&["allow pt-alice full --reach pt-daemon"]);
        for owner in [ALICE, DAEMON] {
            let mut target = machine.start(owner);
            target.ask("hide");
            machine
                .perftap(ALICE, &format!("record -p {}", target.pid))
                .fails(&["counts as root's"]);
        }
    }
}

on_machine! {
    fn only_full_shows_the_kernels_frames(machine) {
        let _service = machine.serve(&[]);
        let mut target = machine.start(ALICE);
        for level in ["sample", "full"] {
            machine.service(&format!("allow pt-alice {level}")).ok();
            let recorder = machine.begin_recording(&format!("-p {}", target.pid));
            target.ask("copy");
            machine.stop(recorder);
            let profile = machine.env.profile("out");
            let (named, withheld) = (profile.under("vfs_read"), profile.under("[kernel]"));
            let (shown, absent) =
                if level == "full" { (named, withheld) } else { (withheld, named) };
            assert!(shown * 10 > profile.under("copy") * 8 && absent == 0, "{level}: {profile}");
        }
    }
}

on_machine! {
    fn a_waker_outside_the_session_has_no_name(machine) {
        let _service = machine.serve(&["allow pt-alice full"]);
        let mut target = machine.start(ALICE);
        let recorder = machine.begin_recording(&format!("--mode concurrency -p {}", target.pid));
        for _ in 0..5 {
            wait_until("it waits for us", || proc::stat(target.pid).unwrap().state == b'S');
            target.ask("step");
        }
        machine.stop(recorder);
        let rows = machine.env.rows("wakers");
        let outside: Vec<_> =
            rows.iter().filter(|row| row.to_string().contains("outside")).collect();
        assert_eq!(outside.len(), 1, "{rows:?}");
        assert!(outside[0].to_string().contains("another process"), "{rows:?}");
    }
}

on_machine! {
    fn the_client_holds_no_map_and_the_agent_runs_as_the_targets_user(machine) {
        let service = machine.serve(&["allow pt-alice full --reach pt-daemon"]);
        let target = machine.start(DAEMON);
        let recorder = machine.begin_recording(&format!("--mode trace -p {}", target.pid));
        for entry in fs::read_dir(format!("/proc/{}/fd", recorder.pid)).unwrap().flatten() {
            let file = fs::read_link(entry.path()).unwrap_or_default().display().to_string();
            assert!(
                !["bpf", "perf_event", "perftap-agent", "/mem "].iter().any(|it| file.contains(it)),
                "{file}"
            );
        }
        // A process that has the target's executable mapped is one that has parsed it.
        let has_read_it = |&pid: &u32| proc::maps(pid).unwrap().iter().any(|it| it.path.ends_with("served"));
        let readers: Vec<u32> =
            proc::children(service.pid).into_iter().filter(has_read_it).collect();
        let expected = proc::Credentials { uids: [DAEMON; 3], gids: [DAEMON; 3], capabilities: 0 };
        assert_eq!(readers.into_iter().flat_map(proc::credentials).collect::<Vec<_>>(), [expected]);
        machine.stop(recorder);
    }
}

on_machine! {
    fn only_events_about_the_target_are_logged(machine) {
        let _service =
            machine.serve(&["allow pt-alice full --reach pt-daemon", "allow pt-bob sample"]);
        let mut target = machine.start(DAEMON);
        let attach = |events| format!("--log-events {events} -p {}", target.pid);
        machine
            .perftap(ALICE, &format!("record {}", attach("sched:sched_switch")))
            .fails(&["other processes"]);
        machine
            .perftap(BOB, "record --log-events process -- /bin/true")
            .fails(&["the level `sample`"]);
        let recorder = machine.begin_recording(&attach("syscalls:sys_enter_getppid"));
        let truth = target.ask("ask");
        machine.stop(recorder);
        assert_eq!(machine.env.rows("events").len() as u64, truth);
    }
}

on_machine! {
    fn one_client_cannot_exhaust_the_service(machine) {
        machine.env.build("pester.c -o pester");
        let service = machine.serve(&["allow pt-alice sample", "allow pt-bob sample"]);
        let mut pests = [(DAEMON, 10), (BOB, 10)]
            .map(|(uid, length)| machine.command(uid, &format!("./pester {length}")).start());
        let [stranger, greedy] = pests.each_mut().map(|it| it.figure());
        // A connection that is silent for 5 s makes room for another.
        assert!(stranger == 0 && (8..100).contains(&greedy), "{stranger}, {greedy}");
        assert!(proc::children(service.pid).len() <= 8);
        machine.perftap(ALICE, "record --collector ebpf -o out -- /bin/true").ok();
        wait_until("the silent connections are closed", || proc::children(service.pid).is_empty());
        assert!(machine.log().contains("refused more connections"), "{}", machine.log());
        assert!(machine.log().lines().count() < 300, "{}", machine.log());

        machine.command(BOB, "./pester 4000000000").run();
        wait_until("the huge request is refused", || machine.log().contains("is too long"));
        machine
            .perftap(ALICE, "record --collector ebpf --rate 50000 -- /bin/true")
            .fails(&["10 kHz"]);
    }
}

on_machine! {
    fn ring_buffers_stay_within_a_sixteenth_of_the_memory(machine) {
        let event = perftap_capture::events::resolve("cpu", Default::default()).ok();
        let session = Probes::pinned_memory(&ProbeConfig { event, hooks: Hooks::None, scope: Default::default() });
        // The budget is then two and a half sessions.
        std::fs::write(
            machine.env.path("meminfo"),
            format!("MemTotal: {} kB\n", 40 * session / 1024),
        )
        .unwrap();
        machine.command(0, "mount --bind meminfo /proc/meminfo").ok();
        let _service = machine.serve(&["allow everybody sample"]);
        let start = |uid, name: &str| {
            machine.perftap(
                uid,
                &format!(
                    "start --collector ebpf --session {0} -o {0}",
                    format_args!("{}{name}", machine.env.name)
                ),
            )
        };
        let stop = |uid, name: &str| {
            machine.perftap(uid, &format!("stop --session {}{name}", machine.env.name)).ok()
        };
        start(ALICE, "a").ok();
        start(ALICE, "b").fails(&["this user's sessions have used their share"]);
        start(BOB, "c").ok();
        start(DAEMON, "d").fails(&["MiB for buffers are in use"]);
        stop(ALICE, "a");
        wait_until("the share is free", || start(DAEMON, "d").run().status == Some(0));
        stop(BOB, "c");
        stop(DAEMON, "d");
    }
}
