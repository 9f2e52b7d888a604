//! The root helper and its policy, on a machine of the test's own.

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

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Lab, Run, Running, Tier, wait_until};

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

/// A mount namespace with three accounts, and an `/etc` and a `/run` of its own.
struct Machine {
    keeper: Running,
    lab: Lab,
}

impl Machine {
    fn new() -> Option<Self> {
        let lab = Lab::new(Tier::ebpf())?;
        lab.build("deny_events.c -o deny_events");
        lab.build("served.c -o served");
        let keeper = lab.command("unshare --mount sh -ec").arg(SET_UP).start().ready();
        Some(Self { keeper, lab })
    }

    fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.keeper.pid).into()
    }

    fn command(&self, uid: u32, line: &str) -> Command {
        let (keeper, folder) = (self.keeper.pid, self.lab.path(""));
        let mut command = self.lab.command(&format!(
            "nsenter --mount --target {keeper} env -C {} setpriv --reuid {uid} --regid {uid} --clear-groups {line}",
            folder.display()
        ));
        command.env_remove("PERFTAP_COLLECTOR");
        command
    }

    fn service(&self, arguments: &str) -> Command {
        self.command(0, &format!("./perftap service {arguments}"))
    }

    /// Run by an account that may call neither `perf_event_open` nor `bpf`.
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
        fs::read_to_string(self.lab.path("log")).unwrap()
    }

    /// Starts the workload from a folder that only its user can enter.
    fn start(&self, uid: u32) -> Running {
        let script =
            format!("mkdir -p -m 700 of-{uid}; cp -n served of-{uid}; exec of-{uid}/served");
        self.command(uid, "sh -c").arg(script).start().ready()
    }

    /// Starts `perftap record` as alice, and waits until it has attached.
    fn begin_recording(&self, arguments: &str) -> Running {
        fs::remove_file(self.lab.path("out")).ok();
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
