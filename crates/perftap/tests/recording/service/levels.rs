//! What each level allows, and what happens to a recording when the level is revoked.

use std::fs;

use super::{ALICE, BOB, DAEMON, Machine};
use crate::dotnet;
use crate::runtimes::programs::{Language, Runtime, work};
use crate::support::{Run, Running, wait_until};

/// The options, the level that they need, the workload's job, and the function and metric that show
/// it.
const MODES: [(&str, &str, &str, &str, &str); 5] = [
    ("--mode sample", "sample", "work", "main;work", "cpu"),
    ("--event syscalls --interval 1", "full", "ask", "main;ask", "events"),
    ("--mode concurrency", "full", "rest", "main;rest", "sleep"),
    ("--mode trace --include step", "full", "step", "step", "calls"),
    ("--mode memory --interval 1", "full", "grab", "main;grab", "bytes"),
];

/// Tries each mode on a process of each owner, with a policy that gives alice a level and one
/// reach.
fn try_each_mode_on_each_owner(machine: &Machine, level: &str) {
    let _service =
        machine.serve(&[&format!("allow pt-alice {level} --reach pt-daemon"), "allow pt-bob full"]);
    for owner in [ALICE, DAEMON, BOB, 0] {
        let mut target = machine.start(owner);
        for (options, needed, job, function, metric) in MODES {
            let arguments = format!("--collector ebpf {options} -p {}", target.pid);
            let (has_level, logged) = (level == "full" || level == needed, machine.log().len());
            if has_level && [ALICE, DAEMON].contains(&owner) {
                let recorder = machine.begin_recording(&arguments);
                let truth = target.ask(job);
                machine.stop(recorder);
                let profile = machine.env.profile(&format!("out --metric {metric}"));
                match metric {
                    "cpu" | "sleep" => profile.assert_time(function, truth),
                    _ => assert_eq!(profile.under(function), truth, "{arguments}\n{profile}"),
                }
                assert!(machine.log()[logged..].contains(&format!("granted: pid {} ", target.pid)));
            } else {
                fs::remove_file(machine.env.path("out")).ok();
                let remedy = format!(
                    "perftap service allow pt-alice {}",
                    if level == "none" { "" } else { needed }
                );
                let cause = if has_level {
                    "does not let pt-alice reach"
                } else {
                    "gives pt-alice the level"
                };
                machine
                    .perftap(ALICE, &format!("record -o out {arguments}"))
                    .fails(&[cause, &remedy]);
                assert!(!machine.env.path("out").exists());
                let has_refusal =
                    |log: &str| log.contains("refused") && !log.contains("granted: pid");
                wait_until("the refusal is logged", || has_refusal(&machine.log()[logged..]));
            }
        }
        target.finish().succeeded();
    }
}

on_machine! {
    fn none_gives_nothing(machine) {
        try_each_mode_on_each_owner(machine, "none");
    }
}

on_machine! {
    fn sample_gives_cpu_samples_of_own_and_reached_processes(machine) {
        try_each_mode_on_each_owner(machine, "sample");
    }
}

on_machine! {
    fn full_gives_every_mode_on_own_and_reached_processes(machine) {
        try_each_mode_on_each_owner(machine, "full");
    }
}

on_machine! {
    fn a_reach_to_root_gives_every_process_but_no_agent_as_root(machine) {
        let _service = machine.serve(&["allow @pt-team full --reach root"]);
        for owner in [0, BOB] {
            let mut target = machine.start(owner);
            target.ask("hide");
            let recorder = machine.begin_recording(&format!("-p {}", target.pid));
            let truth = target.ask("work");
            machine.stop(recorder);
            machine.env.profile("out").assert_time("main;work", truth);
        }
        let target = machine.start(0);
        machine
            .perftap(ALICE, &format!("record --mode trace -p {}", target.pid))
            .fails(&["no agent as root"]);
    }
}

on_machine! {
    fn commands_use_the_service_automatically_and_work_without_it(machine) {
        let launch = |uid, collector| {
            fs::remove_file(machine.env.path("out")).ok();
            let mut recorder = machine.perftap(uid, "record -o out -- ./served").start().ready();
            let truth = recorder.ask("work") + recorder.ask("work");
            recorder.finish().succeeded().assert_stderr(&[collector]);
            machine.env.profile("out").assert_time("main;work", truth);
        };
        let mut service = machine.serve(&["allow @pt-team full"]);
        launch(ALICE, "ebpf");
        launch(BOB, "ptrace");
        let events = |uid| {
            let listed = machine.perftap(uid, "events --json").ok().stdout;
            let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
            listed["events"]
                .as_array()
                .unwrap()
                .iter()
                .any(|event| event["name"] == "syscalls" && event["works"] == true)
        };
        assert_eq!((events(ALICE), events(BOB)), (true, false));
        machine.service("stop").ok();
        service.finish().succeeded();
        launch(ALICE, "ptrace");
    }
}

/// The recording ends by itself, and holds what came before and nothing of what came after.
fn assert_ended(
    machine: &Machine,
    mut recorder: Running,
    target: &mut Running,
    cause: &str,
    job: (&str, &str, u64),
) {
    let finished = recorder.finish().assert_stderr(&[cause]);
    assert_eq!(finished.status, Some(1));
    target.ask(job.0);
    let profile = machine.env.profile(&format!("out --metric {}", job.1));
    assert_eq!(profile.summary["quality"]["partial_reason"], "the right to record had ended");
    profile.assert_time_near(profile.under(job.0), job.2, 20);
}

on_machine! {
    fn a_revoked_right_ends_a_running_recording(machine) {
        let _service = machine.serve(&[]);
        let mut target = machine.start(DAEMON);
        let cases = [
            ("", "work", "cpu", "deny @pt-team", "denies profiling to pt-alice"),
            ("", "work", "cpu", "allow pt-alice full", "the right was revoked"),
            (
                "--mode trace --include step",
                "step",
                "calls",
                "allow pt-alice sample --reach pt-daemon",
                "the right was revoked",
            ),
            ("", "work", "cpu", "stop", "it has been stopped"),
        ];
        for (options, job, metric, change, cause) in cases {
            machine.service("allow @pt-team none").ok();
            machine.service("allow pt-alice full --reach pt-daemon").ok();
            let recorder = machine.begin_recording(&format!("{options} -p {}", target.pid));
            let truth = target.ask(job);
            machine.perftap(ALICE, "mark done").ok();
            let revocations = || machine.log().matches("ended: the right was revoked").count();
            let before = revocations();
            machine.service(change).ok();
            assert_ended(machine, recorder, &mut target, cause, (job, metric, truth));
            // A recorder reads a denial itself, and may leave before the service has.
            if change.starts_with("allow") {
                wait_until("the revocation is logged", || revocations() > before);
            }
        }
        target.finish().succeeded();
    }
}

on_machine! {
    fn an_explicit_deny_also_stops_the_collectors_that_need_no_service(machine) {
        let mut target = machine.start(ALICE);
        let recorder = machine.begin_recording(&format!("-p {}", target.pid));
        let truth = target.ask("work") + target.ask("work");
        machine.service("deny everybody").ok();
        assert_ended(
            machine,
            recorder,
            &mut target,
            "denies profiling to pt-alice",
            ("work", "cpu", truth),
        );
        for command in ["record", "record --collector perf", "record --mode trace", "start"] {
            let line = format!("./perftap {command} -- true");
            machine
                .command(ALICE, &line)
                .fails(&["line 4 of /etc/perftap/policy denies profiling to pt-alice"]);
        }
        machine.command(0, "./perftap record -o by-root -- true").ok();
        machine.service("allow everybody none").ok();
        machine.command(ALICE, "./perftap record -o by-alice -- true").ok();
    }
}

on_machine! {
    fn a_malformed_or_unsafe_policy_grants_nothing(machine) {
        let _service = machine.serve(&["allow pt-alice full"]);
        let (policy, record) =
            (machine.path("/etc/perftap/policy"), "record --collector ebpf -o out -- /bin/true");
        fs::write(&policy, "\u{feff}# ours\r\nALLOW pt-alice Full\r\n\r\n").unwrap();
        machine.perftap(ALICE, record).ok();

        fs::write(&policy, "allow pt-alice full\n\nallow pt-bob everything\n").unwrap();
        let fault = ["line 3 of /etc/perftap/policy", "no level \"everything\""];
        machine.perftap(ALICE, record).fails(&fault);
        machine.service("list").fails(&fault);
        machine.service("allow pt-bob full").fails(&fault);
        assert!(machine.log().contains(fault[0]));

        fs::write(&policy, "allow pt-alice full\n").unwrap();
        machine.command(0, "chmod o+w /etc/perftap/policy").ok();
        machine.perftap(ALICE, record).fails(&["others than root can change"]);
    }
}

on_machine! {
    fn another_users_jit_code_has_names(machine) {
        let _service = machine.serve(&["allow pt-alice sample --reach pt-daemon"]);
        machine.env.build("runtimes/toy.c -o toy");
        let script = "umask 077; exec ./toy map emit:made:0 wait run:made:0:200 wait";
        let mut toy = machine.command(DAEMON, "sh -c").arg(script).start().ready().ready();
        let recorder = machine.begin_recording(&format!("-p {}", toy.pid));
        let truth = toy.ask("");
        machine.stop(recorder);
        fs::remove_file(format!("/tmp/perf-{}.map", toy.pid)).unwrap();
        machine.env.profile("out").assert_time("main;run;made", truth);

        needs!(dotnet::install(&machine.env), "the .NET SDK, which .ci/install-runtimes installs");
        let line = format!("env TMPDIR={} {}", machine.env.path("").display(), dotnet::APP);
        let mut app = machine.command(DAEMON, &line).start().ready();
        let recorder = machine.begin_recording(&format!("-p {}", app.pid));
        let truth = app.ask("split:400");
        app.figure();
        machine.stop(recorder);
        let profile = machine.env.profile("out");
        profile.assert_time_near(profile.under("Shop.Program.Split;Shop.Program.Seventy"), truth, 15);
    }
}

on_machine! {
    fn another_users_scripts_have_frames(machine) {
        let _service = machine.serve(&["allow pt-alice sample --reach pt-daemon"]);
        for language in [Language::Python, Language::Java, Language::Ruby] {
            let Some(runtime) = Runtime::new(&machine.env, language) else { continue };
            let mut program = machine.command(DAEMON, &(runtime.line("", "split") + " wait")).start().ready();
            let recorder = machine.begin_recording(&format!("-p {}", program.pid));
            let truth = work(&mut program, || machine.stop(recorder));
            runtime.assert_split(&machine.env.profile("out"), &truth);
        }
    }
}

on_machine! {
    fn a_deny_for_a_group_holds_while_the_user_cannot_be_looked_up(machine) {
        let _service = machine.serve(&["allow everybody sample", "deny @pt-team"]);
        let record = "record --collector ebpf -o out -- /bin/true";
        machine.perftap(BOB, record).ok();
        machine.command(0, "sed -i /pt-alice/d /etc/passwd").ok();
        machine
            .perftap(ALICE, record)
            .fails(&["denies profiling to 61001, whose groups cannot be looked up"]);
        // A client that skips its own check gets no further.
        machine.env.build("pester.c -o pester");
        assert_eq!(machine.command(ALICE, "./pester 10").start().figure(), 0);
    }
}

on_machine! {
    fn summed_waits_are_exact_through_the_service(machine) {
        let (env, _service) = (&machine.env, machine.serve(&["allow pt-alice full"]));
        env.build("busy_pair.c -o busy");
        let _machine = env.take_machine();
        let truth = machine.perftap(ALICE, "record -o out --mode concurrency -- ./busy 400000").ok();
        let truth = truth.assert_stderr(&["were summed by stack"]);
        let blocked = env.json("report out --metric synchronization --focus often --format json");
        assert_eq!(blocked["samples"], truth.figure("often"));
    }
}
