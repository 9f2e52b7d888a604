//! The commands that manage the service and its policy.

use std::fs;

use super::{ALICE, Machine};
use crate::support::Run;

/// Ends a service that runs in the background, also if the test fails.
struct Started<'a>(&'a Machine);

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.0.service("stop").run();
    }
}

on_machine! {
    fn rules_replace_their_subjects_earlier_ones_and_keep_comments(machine) {
        machine.service("allow pt-alice").ok();
        let policy = machine.path("/etc/perftap/policy");
        fs::write(&policy, fs::read_to_string(&policy).unwrap() + "# on call\nallow gone full\n")
            .unwrap();
        machine.service("deny @pt-team").ok();
        machine
            .service("allow pt-alice FULL --reach pt-daemon,pt-bob")
            .ok()
            .assert_stderr(&["The deny on line 6 wins"]);
        machine.service("deny pt-alice --reach-only").ok();
        assert_eq!(
            machine.perftap(ALICE, "service list").ok().stdout,
            "allow gone full  # unknown: gone\ndeny @pt-team\nallow pt-alice full reach \
             pt-daemon,pt-bob\ndeny pt-alice reach\n"
        );
        assert!(fs::read_to_string(&policy).unwrap().contains("# on call\n"));
        machine.service("allow pt-alicia").fails(&["no user or group pt-alicia"]);
        for command in
            ["allow pt-alice full", "deny pt-bob", "run", "start", "stop", "install", "uninstall"]
        {
            machine.perftap(ALICE, &format!("service {command}")).fails(&["root", "sudo"]);
        }
    }
}

on_machine! {
    fn it_starts_and_stops_without_systemd(machine) {
        let _started = Started(machine);
        machine.service("allow pt-alice full --reach pt-daemon").ok();
        assert_eq!(machine.service("status").run().status, Some(3));
        machine.service("start").ok().assert_stderr(&["Started", "/var/log/perftap.log"]);
        machine.service("start").ok().assert_stderr(&["runs already"]);
        machine.service("run").fails(&["running already"]);
        let status = machine.perftap(ALICE, "service status").ok().stdout;
        assert!(
            status.contains("`full` for its own processes, `full` for those of pt-daemon"),
            "{status}"
        );
        machine.perftap(ALICE, "record --collector ebpf -o out -- /bin/true").ok();
        machine.service("stop").ok().assert_stderr(&["Stopped"]);
        assert_eq!(machine.service("status").run().status, Some(3));
        let log = fs::read_to_string(machine.path("/var/log/perftap.log")).unwrap();
        assert!(
            log.contains("pt-alice (uid 61001") && log.contains("granted: sampling on"),
            "{log}"
        );
    }
}

on_machine! {
    fn the_unit_runs_a_copy_that_only_root_can_change(machine) {
        needs!(tool "systemd-analyze");
        let is_enabled =
            || machine.command(0, "systemctl is-enabled perftap").run().stdout == "enabled\n";
        machine.service("install").ok();
        machine
            .command(0, "systemd-analyze verify --man=no /etc/systemd/system/perftap.service")
            .ok();
        let unit = fs::read_to_string(machine.path("/etc/systemd/system/perftap.service")).unwrap();
        let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        assert_eq!(command, "/usr/local/sbin/perftap-service service run");
        machine.command(ALICE, "test -w /usr/local/sbin/perftap-service").fails(&[]);
        machine.command(ALICE, "/usr/local/sbin/perftap-service service list").ok();
        assert!(is_enabled());
        machine.command(0, "./perftap vsperfcmd /admin:service,AutoStart,off").ok();
        assert!(!is_enabled());
        machine.command(0, "./perftap vsperfcmd /admin:driver,autostart,ON").ok();
        assert!(is_enabled());
        machine.command(0, "./perftap vsperfcmd /admin:service,uninstall").ok();
        let left = ["/etc/systemd/system/perftap.service", "/usr/local/sbin/perftap-service"];
        assert!(!is_enabled() && !left.iter().any(|path| machine.path(path).exists()));
    }
}

on_machine! {
    fn vsperfcmd_administers_the_same_policy_and_helper(machine) {
        let _started = Started(machine);
        let admin =
            |words: &str| machine.command(0, &format!("./perftap vsperfcmd /admin:{words}"));
        machine.service("allow pt-alice sample --reach pt-daemon").ok();
        admin("security,allow,FullAccess,pt-alice").ok();
        admin("Security ALLOW SampleProfiling,CrossSession pt-team")
            .ok()
            .assert_stderr(&["CrossSession", "--reach"]);
        admin("security,deny,SampleProfiling,pt-bob").ok();
        admin("security,deny,CrossSession,@pt-team").ok();
        admin("driver,start").ok();
        let listed = admin("security,list").ok().stdout;
        let rules = "allow pt-alice full reach pt-daemon\nallow @pt-team sample\ndeny pt-bob\ndeny \
            @pt-team reach\n";
        assert!(listed.contains("running, as pid") && listed.ends_with(rules), "{listed}");
        admin("service,stop").ok();
        assert!(admin("security,list").ok().stdout.contains("not running"));
        admin("security,allow,Everything,pt-bob").fails(&["FullAccess"]);
        admin("security,allow,pt-bob").fails(&["RIGHT"]);
    }
}
