//! Exceptions, cancellation and backtraces pass through the agent's code.

use std::path::Path;

use super::{MODES, count_under};
use crate::support::*;

const LIBUNWIND: &str = "/usr/lib/x86_64-linux-gnu/libunwind.so.8";
const LLVM_LIBUNWIND: &str = "/usr/lib/llvm-14/lib/libunwind.so.1";

fn attach_and_run(lab: &Lab, mode: &str, command: &mut std::process::Command) -> Finished {
    let mut target = command.start().ready();
    let mut recorder = lab.begin_recording(&format!("{mode} -p {}", target.pid));
    let truth = target.finish().succeeded();
    recorder.finish().succeeded();
    assert_eq!(
        (truth.figure("truncated"), truth.figure("new_objects")),
        (0, 0),
        "{mode} {command:?}"
    );
    assert!(truth.figure("in_agent") > 200, "{}", truth.stdout);
    truth
}

on_tiers! { perf;
    fn signal_handlers_unwind_through_probes_and_trampolines(lab) {
        for flags in ["", "-static-pie"] {
            lab.build(&format!("agent/unwinding.cpp -o unwinding -fnon-call-exceptions {flags}"));
            let truth = attach_and_run(lab, "--mode trace --include leaf --include calls", &mut lab.command("./unwinding"));
            assert_eq!((truth.figure("caught"), truth.figure("destructed")), (100, 200), "{flags}");
            attach_and_run(lab, MODES[1], &mut lab.command("./unwinding backtraces"));
        }
    }
}

on_tiers! { perf;
    /// It looks for unwind tables with `dl_iterate_phdr`.
    fn libunwind_passes_too(lab) {
        needs!(Path::new(LIBUNWIND).exists(), LIBUNWIND);
        lab.build("agent/unwinding.cpp -o unwinding -fnon-call-exceptions");
        for mode in MODES {
            attach_and_run(lab, mode, lab.command("./unwinding backtraces").env("LD_PRELOAD", LIBUNWIND));
        }
    }
}

on_tiers! { perf;
    fn a_wait_that_was_stopped_can_be_cancelled_afterwards(lab) {
        lab.build("agent/cancelled.cpp -o cancelled");
        let mut target = lab.start("./cancelled");
        for mode in MODES {
            lab.record(&format!("{mode} -d 10ms -p {}", target.pid));
        }
        assert_eq!(target.ask(""), 3);
    }
}

on_tiers! { perf;
    fn an_exception_leaves_a_detoured_new_also_after_the_detach(lab) {
        needs!(Path::new("/usr/lib/x86_64-linux-gnu/libjemalloc.so").exists(), "libjemalloc-dev");
        needs!(Path::new(LLVM_LIBUNWIND).exists(), LLVM_LIBUNWIND);
        lab.build("agent/new_handler.cpp -o throws -ljemalloc");
        for unwinder in ["", LLVM_LIBUNWIND] {
            let mut target = lab.command("./throws").env("LD_PRELOAD", unwinder).start().ready();
            let mut recorder = lab.begin_recording(&format!("{} -p {}", MODES[1], target.pid));
            target.ask("");
            let profile = lab.stop();
            recorder.finish().succeeded();
            assert!(profile.notices().contains("operator new"), "{profile}");
            assert_eq!(count_under(lab, "memory", "later"), 1, "{profile}");
            let truth = target.finish().succeeded();
            assert_eq!((truth.figure("caught"), truth.figure("handled")), (2, 2), "{unwinder}");
        }
    }
}
