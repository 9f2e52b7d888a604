//! Sessions that change their options, or combine collectors, through the service.

use super::{ALICE, DAEMON};
use crate::support::Run;

on_machine! {
    fn a_refused_attach_leaves_the_session_its_access(machine) {
        let _service = machine.serve(&["allow pt-alice sample --reach pt-daemon"]);
        let mut target = machine.start(DAEMON);
        machine.perftap(ALICE, "start -o out").ok();
        machine.perftap(ALICE, &format!("attach --event no-such-event {}", target.pid)).fails(&["no-such-event"]);
        machine.perftap(ALICE, &format!("attach {}", target.pid)).ok();
        let truth = target.ask("work");
        machine.perftap(ALICE, "stop").ok();
        machine.env.profile("out").assert_time("main;work", truth);
    }
}

on_machine! {
    fn the_sampler_and_the_agent_run_together(machine) {
        let _service = machine.serve(&["allow pt-alice full --reach pt-daemon"]);
        for (options, job, metric, function) in [
            ("--mode trace --include step", "step", "calls", "step"),
            ("--mode memory --interval 1", "grab", "bytes", "main;grab"),
        ] {
            let mut target = machine.start(DAEMON);
            let recorder = machine.begin_recording(&format!("--with-cpu {options} -p {}", target.pid));
            let (cpu_time, count) = (target.ask("work"), target.ask(job));
            machine.stop(recorder);
            machine.env.profile("out --metric cpu").assert_time("main;work", cpu_time);
            assert_eq!(machine.env.profile(&format!("out --metric {metric}")).under(function), count);
        }
    }
}
