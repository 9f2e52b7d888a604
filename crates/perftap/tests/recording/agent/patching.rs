//! A thread may resume at any instruction while patches are applied or removed.

use perftap_proc as proc;
use rustix::process::Signal;

use super::{MODES, count_under};
use crate::support::*;

on_collectors! { perf;
    fn preempted_fibers_survive_attaches_detaches_and_kills(env) {
        let mut random = fastrand::Rng::with_seed(16);
        for flags in ["-O1", "-O2 -fno-omit-frame-pointer", "-Os -no-pie", "-O2 -static-pie"] {
            env.build(&format!("agent/fibers.c -o fibers {flags}"));
            let mut target = env.start("./fibers");
            // Each choice has other trampolines for the same instructions.
            for functions in
                ["", "--include fibonacci", "--include *", "--include digits --include work", ""]
            {
                let mut recorder =
                    env.begin_recording(&format!("--mode trace {functions} -p {}", target.pid));
                assert_eq!(target.ask(""), 0);
                if random.u8(..4) == 0 {
                    recorder.signal(Signal::KILL);
                    recorder.finish();
                } else {
                    env.stop();
                    recorder.finish().succeeded();
                    assert!(is_unpatched(target.pid), "{flags} {functions}");
                    let traced = if functions.contains("digits") { "digits" } else { "fibonacci" };
                    // Without PIE, the heap's address decides which functions get room for a
                    // trampoline.
                    assert!(
                        flags.contains("no-pie") || count_under(env, "trace", traced) > 100,
                        "{flags} {functions}"
                    );
                }
                assert_eq!(target.ask(""), 0, "{flags} {functions}");
            }
            assert!(target.finish().succeeded().figure("rounds") > 1000);
        }
    }
}

on_collectors! { perf;
    fn fibers_preempted_inside_the_agent_survive_a_detach(env) {
        env.build("agent/fibers.c -o fibers -DMAPS");
        let mut target = env.start("./fibers");
        for interval in ["", "--interval 1"].repeat(4) {
            env.record(&format!("--mode memory {interval} -d 100ms -p {}", target.pid));
            assert_eq!(target.ask(""), 0);
        }
    }
}

on_collectors! { perf;
    fn a_program_with_its_own_brk_heap_keeps_the_room_for_it(env) {
        env.build("agent/own_brk.c -o own -Os -no-pie -fno-builtin");
        let mut target = env.start("./own");
        env.record(&format!(
            "--mode trace --include malloc --include main --include free -d 1ms -p {}",
            target.pid
        ));
        assert_eq!(target.ask(""), 1500);
    }
}

on_collectors! { perf;
    fn mappings_do_not_pile_up_over_sessions(env) {
        let target = env.start("sh -c echo${IFS}ready${IFS}1;read${IFS}line");
        let mut counts = Vec::new();
        for options in ["--mode trace --include *", "--mode memory"].repeat(4) {
            env.record(&format!("{options} -d 1ms -p {}", target.pid));
            counts.push(proc::maps(target.pid).unwrap().len());
        }
        assert!(counts[0] > 200 && counts[4..].iter().all(|&it| it == counts[3]), "{counts:?}");
    }
}

on_collectors! { perf;
    fn a_restartable_sequence_is_aborted_by_a_stop(env) {
        env.build("agent/rseq.c -o rseq");
        let mut target = env.command("./rseq").start();
        needs!(target.figure() > 0, "a C library that registers rseq");
        let cpu_time = || perftap_sys::clock::process_cpu_time(target.pid).unwrap();
        for _ in 0..5 {
            env.record(&format!("--mode trace --include is_forgotten -d 10ms -p {}", target.pid));
            let detached = cpu_time();
            wait_until("the sequence has resumed", || cpu_time() > detached + 10 * MS);
        }
        target.signal(Signal::TERM);
        assert_eq!(target.finish().succeeded().figure("forgotten"), 0);
    }
}

on_collectors! { perf;
    fn a_stack_that_is_unmapped_is_not_read(env) {
        env.build("agent/remapped_stack.c -o remapped");
        env.record("--mode memory -- ./remapped");
        assert_eq!(count_under(env, "memory", "allocates"), 40);
    }
}

on_collectors! { perf;
    fn killed_children_leave_no_slot_or_buffer_taken(env) {
        env.build("agent/killed_children.c -o killer");
        for (mode, expected) in MODES.into_iter().zip([300 * 301 / 2 + 1, 300]) {
            // The limit leaves the agent a few hundred slots.
            let functions = if mode.contains("trace") {
                "--include allocates --include survivor --exclude libc*"
            } else {
                ""
            };
            let mut target = env.start("prlimit --as=8000000 ./killer");
            let mut recorder =
                env.begin_recording(&format!("{mode} {functions} -p {}", target.pid));
            target.ask("");
            // A recorder that is behind may have released every child that it has seen so far. A
            // mark makes it read the remaining forks and exits.
            env.perftap("mark reaped").ok();
            let members = || env.json("status --json")["processes"].as_array().unwrap().len();
            wait_until("the children's slots are released", || members() == 1);
            target.finish().succeeded();
            recorder.finish().succeeded();
            assert_eq!(count_under(env, mode, "survivor"), expected, "{}", env.profile("out"));
        }
    }
}

on_collectors! { perf;
    /// The buffers of a fork group are in one mapping, which must fit under every member's limit.
    fn the_buffers_of_dead_children_do_not_outgrow_their_parents_limit(env) {
        env.build("agent/killed_children.c -o killer");
        let mut target = env.start("prlimit --as=8000000 ./killer");
        let options = "--mode trace --include allocates --include survivor --exclude libc*";
        let mut recorder = env.begin_recording(&format!("{options} -p {}", target.pid));
        target.send_line("");
        wait_until("it forks", || !proc::children(target.pid).is_empty());
        // The children of this second are dead by the time that the recorder sees them.
        recorder.signal(rustix::process::Signal::STOP);
        std::thread::sleep(std::time::Duration::from_secs(1));
        recorder.signal(rustix::process::Signal::CONT);
        target.figure();
        env.perftap("mark reaped").ok();
        target.finish().succeeded();
        recorder.finish().succeeded();
        assert_eq!(count_under(env, options, "survivor"), 300 * 301 / 2 + 1, "{}", env.profile("out"));
    }
}
