//! The root service and its policy, in a private mount namespace.

/// Defines a test that gets a [`Machine`].
macro_rules! on_machine {
    ($(#[$doc:meta])* fn $name:ident($machine:ident) $body:block) => {
        $(#[$doc])*
        #[test]
        fn $name() {
            let Some($machine) = &$crate::service::Machine::new() else { return };
            $body
        }
    };
}

mod administration;
mod isolation;
mod levels;
mod sessions;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Run, Running, TestConfig, TestEnv, wait_until};

const ALICE: u32 = 61_001;
const DAEMON: u32 = 61_002;
const BOB: u32 = 61_003;

const SET_UP: &str = "
    mount -t tmpfs -o mode=755 run /run
    mount -t tmpfs -o mode=755 log /var/log
    mount -t tmpfs -o mode=755 local /usr/local
    mkdir /run/upper /run/work /usr/local/sbin
    mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work etc /etc
    rm -rf /etc/perftap /etc/systemd/system/perftap.service
    mkdir -p /etc/systemd/system
    for account in pt-alice:61001 pt-daemon:61002 pt-bob:61003; do
        echo ${account%:*}:x:${account#*:}:${account#*:}::/:/bin/false >>/etc/passwd
    done
    echo pt-team:x:61010:pt-alice >>/etc/group
    echo ready 0
    exec cat";

/// A mount namespace with three users, and its own `/etc` and `/run`.
struct Machine {
    namespace_holder: Running,
    env: TestEnv,
}

impl Machine {
    fn new() -> Option<Self> {
        let env = TestEnv::new(TestConfig::ebpf())?;
        env.build("deny_events.c -o deny_events");
        env.build("served.c -o served");
        let namespace_holder = env.command("unshare --mount sh -ec").arg(SET_UP).start().ready();
        Some(Self { namespace_holder, env })
    }

    fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.namespace_holder.pid).into()
    }

    fn command(&self, uid: u32, line: &str) -> Command {
        let (namespace_holder, folder) = (self.namespace_holder.pid, self.env.path(""));
        let mut command = self.env.command(&format!(
            "nsenter --mount --target {namespace_holder} env -C {} setpriv --reuid {uid} --regid \
             {uid} --clear-groups {line}",
            folder.display()
        ));
        command.env_remove("PERFTAP_COLLECTOR");
        command
    }

    fn service(&self, arguments: &str) -> Command {
        self.command(0, &format!("./perftap service {arguments}"))
    }

    /// Runs perftap as a user who may call neither `perf_event_open` nor `bpf`.
    fn perftap(&self, uid: u32, arguments: &str) -> Command {
        self.command(uid, &format!("./deny_events ./perftap {arguments}"))
    }

    /// Starts the service under these commands' policy.
    fn serve(&self, commands: &[&str]) -> Running {
        commands.iter().for_each(|command| drop(self.service(command).ok()));
        let service = self.command(0, "sh -c").arg("exec ./perftap service run 2>log").start();
        wait_until("the service runs", || self.service("status").run().status == Some(0));
        service
    }

    fn log(&self) -> String {
        fs::read_to_string(self.env.path("log")).unwrap()
    }

    /// Starts the workload from a folder that only its user can enter.
    fn start(&self, uid: u32) -> Running {
        let script =
            format!("mkdir -p -m 700 of-{uid}; cp -n served of-{uid}; exec of-{uid}/served");
        self.command(uid, "sh -c").arg(script).start().ready()
    }

    /// Starts `perftap record` as alice, and waits until it has attached.
    fn begin_recording(&self, arguments: &str) -> Running {
        fs::remove_file(self.env.path("out")).ok();
        let mut recorder = self.perftap(ALICE, &format!("record -o out {arguments}")).start();
        wait_until("the recorder has attached", || {
            assert!(!recorder.has_exited(), "{arguments}: {}", recorder.finish().stderr);
            self.perftap(ALICE, "status").run().status == Some(0)
        });
        recorder
    }

    fn stop(&self, mut recorder: Running) {
        self.perftap(ALICE, "stop").ok();
        recorder.finish().succeeded();
    }
}
