//! `--all`.

use std::fs;

use super::{costs_by, in_namespace};
use crate::support::{MS, Run};

on_collectors! { ebpf;
    fn processes_from_before_and_after_the_start_have_their_time_and_those_outside_have_none(env) {
        env.build("split.c -o later");
        env.build("split.c -o outside");
        env.build("requests.c -o earlier");
        let _outside = env.command("./outside 60000").start();
        let truth = in_namespace(env, r#"
            mkfifo in; earlier <in >earlier.out & exec 3>in
            within 'grep -q ready earlier.out'
            perftap start -a -o out
            echo 100 1 >&3; within 'grep -q done earlier.out'
            later 600
            perftap stop --terminate 2>stopped
            kill -0 $!
        "#);
        let profile = env.profile("out");
        profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
        profile.assert_time_near(env.profile("out -p earlier").under("main;sort"), 100 * MS, 25);
        assert_eq!(profile.weight(|frames| frames[0] == "outside"), 0, "{profile}");
        env.profile("out -p later,earlier").assert_complete_stacks();
        let stopped = fs::read_to_string(env.path("stopped")).unwrap();
        assert!(stopped.contains("Programs") && !stopped.contains("SIGTERM"), "{stopped}");
    }
}

on_collectors! { ebpf;
    fn processes_that_live_a_millisecond_have_their_share_and_the_command_ends_the_recording(env) {
        env.build("brief.c -o program");
        let truth = in_namespace(env, "perftap record -a -F 4999 -o out -- ./program children 1000 500");
        let profile = env.profile("out -p program");
        profile.assert_split(&truth, &["brief", "steady"]);
        profile.assert_complete_stacks();
    }
}

on_collectors! { ebpf;
    fn a_process_that_enters_the_namespace_is_recorded(env) {
        env.build("split.c -o split");
        let script = "./perftap start -a -o out; echo ready 0; read -r _ || true; ./perftap stop";
        let mut shell = env.command("unshare --pid --fork --kill-child --mount-proc bash -ec").arg(script).start().ready();
        let truth = env.command(&format!("nsenter --pid=/proc/{}/ns/pid_for_children ./split 500", shell.pid)).ok();
        shell.finish().succeeded();
        env.profile("out").assert_split(&truth, &["sixty", "thirty", "ten"]);
    }
}

on_collectors! { ebpf;
    fn scripts_have_their_frames_and_processes_their_labels(env) {
        needs!(tool "python3");
        env.build("split.c -o split");
        fs::write(env.path("work.py"), "import time\ndef work():\n    while time.process_time() < 0.6: sum(range(999))\nwork()\n").unwrap();
        let truth = in_namespace(env, "
            perftap start -a -o out --label version=1.4
            /usr/bin/python3 work.py
            setpriv --reuid 65534 --regid 65534 --clear-groups split 400
            perftap stop
        ");
        let python = env.profile("out --where runtime=Python");
        python.assert_time_near(python.under("<module>;work"), 550 * MS, 15);
        let (all, by_user) = (env.profile("out"), costs_by(env, "out", "user"));
        all.assert_time_near(by_user["nobody"], truth.figures().map(|it| it.1).sum(), 8);
        assert_eq!(env.profile("out --where user=nobody --where user=root").total(), all.total() - by_user.get("[none]").unwrap_or(&0));
        assert_eq!(Vec::from_iter(costs_by(env, "out", "version")), [("1.4".into(), all.total())]);
        let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
        assert_eq!(all.summary["hosts"], serde_json::json!([host]));
        env.perftap("report out --where user=absent").fails(&["`user=absent`", "--view labels"]);
    }
}

on_collectors! { ebpf;
    fn a_process_that_is_gone_before_it_is_looked_up_has_its_own_user_and_unit(env) {
        env.build("split.c -o split");
        in_namespace(env, r#"
            top=$(findmnt -n -t cgroup2 -o TARGET | head -1)/$PERFTAP_SESSION; mkdir -p $top/job.service
            trap 'rmdir $top/job.service $top' EXIT
            perftap start -a -o out
            for _ in $(seq 100); do (echo 0 >$top/job.service/cgroup.procs; exec setpriv --reuid 65534 ./split 2); done
            perftap stop
        "#);
        let total = env.profile("out -p split").total();
        assert!(total > 150 * MS);
        assert_eq!(env.profile("out -p split --where user=nobody --where unit=job.service").total(), total);
    }
}

on_collectors! { ebpf;
    fn arguments_are_recorded_only_on_request(env) {
        env.build("split.c -o split");
        in_namespace(env, "
            perftap record -a -o plain -- sh -c './split 100 1 77777'
            perftap record -a -o out --command-lines -- sh -c './split 300 1 7; for i in $(seq 50); do ./split 2 1 8; done'
        ");
        env.perftap("report plain --by command").fails(&["no process here has the label `command`"]);
        let (profile, costs) = (env.profile("out"), costs_by(env, "out", "command"));
        profile.assert_time_near(costs["./split 300 1 7"], 305 * MS, 12);
        assert!(costs["./split 2 1 8"] > 70 * MS, "{costs:?}");
        assert!(profile.summary["top_commands"].to_string().contains("\"./split 300 1 7\""));
    }
}

on_collectors! { ebpf;
    fn concurrency_mode_sees_every_process_wait(env) {
        in_namespace(env, "sleep 30 & perftap record -a --mode concurrency -o out -d 500ms");
        let profile = env.profile("out -p sleep --metric blocked");
        profile.assert_time_near(profile.total(), 500 * MS, 10);
    }
}

on_collectors! { ebpf;
    fn what_cannot_be_done_to_a_machine_is_refused(env) {
        let said = in_namespace(env, "
            fails perftap record -a --mode trace
            fails setpriv --reuid 65534 --regid 65534 --clear-groups env -u PERFTAP_COLLECTOR perftap record -a
            perftap start -a -o out; fails perftap detach; perftap stop
        ");
        said.assert_stderr(&["not done to a whole machine", "run perftap with sudo", "none can be detached"]);
    }
}

on_collectors! { ebpf;
    fn the_service_grants_it_only_with_a_reach_of_root(env) {
        env.build("split.c -o split");
        let truth = in_namespace(env, r#"
            mount -t tmpfs run /run; mkdir /run/upper /run/work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work etc /etc; rm -rf /etc/perftap
            user="setpriv --reuid 65534 --regid 65534 --clear-groups perftap"
            perftap service allow nobody full >&2
            perftap service run 2>log & within 'perftap service status >/dev/null 2>&1'
            fails $user record -a -d 1s
            perftap service allow nobody full --reach root >&2
            $user start -a -o out; split 500; $user stop
            $user record -a -o revoked 2>revoked.out & within '$user status >/dev/null 2>&1'
            perftap service deny nobody >&2; fails wait $!; cat revoked.out >&2
        "#);
        env.profile("out").assert_split(&truth, &["sixty", "thirty", "ten"]);
        truth.assert_stderr(&["--reach root", "denies profiling to nobody"]);
    }
}

on_collectors! { ebpf;
    fn top_without_a_target_shows_every_process(env) {
        needs!(tool "tmux");
        env.build("split.c -o split");
        in_namespace(env, "
            split 60000 &
            tmux -S socket new-session -d -x 120 -y 40 'perftap top'
            within 'tmux -S socket capture-pane -p | grep -qE \"split +(sixty|thirty)\"'
        ");
    }
}
