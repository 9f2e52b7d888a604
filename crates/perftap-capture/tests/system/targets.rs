use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use perftap_proc as proc;
use perftap_proc::targets::{Group, find, matching};
use tempfile::TempDir;

use crate::support::{Workload, compile, have, have_root, wait_until};

/// The workload under a name that is unique within its first 15 bytes, and longer than that.
fn program() -> (TempDir, PathBuf, String) {
    let folder = TempDir::new().unwrap();
    let name =
        format!("t{}-long-service-a", &folder.path().file_name().unwrap().to_str().unwrap()[4..]);
    let path = folder.path().join(&name);
    compile("gcc consumer.c", &path);
    (folder, path, name)
}

fn error(target: &str) -> String {
    find(target).unwrap_err().to_string()
}

#[test]
fn a_name_finds_the_top_of_one_family_and_lists_several() {
    let (_folder, path, name) = program();
    let alias = format!("alias-{name}");
    let mut parent = Workload::start(Command::new(&path).arg0(format!("/bin/{alias}")));
    let child: u32 = parent.ask("fork 0").parse().unwrap();
    for spelling in [&name, &name[..15], &alias, path.to_str().unwrap()] {
        assert_eq!(find(spelling).unwrap(), [parent.pid()], "{spelling}");
    }
    assert_eq!(matching(&name).len(), 2);
    assert!(error(&name.replace("service-a", "service-b")).contains("no process called"));

    let stranger = Workload::start(&mut Command::new(&path));
    fs::remove_file(&path).unwrap();
    let message = error(&name);
    let listed = |pid: u32| message.contains(&format!(" {pid}  "));
    assert_eq!([parent.pid(), stranger.pid(), child].map(listed), [true, true, false], "{message}");
}

#[test]
fn ids_of_threads_zombies_and_perftap_are_understood() {
    let (_folder, path, name) = program();
    let mut workload = Workload::start(&mut Command::new(&path));
    let pid = workload.pid();
    workload.ask("threads 1");
    let thread = proc::tasks(pid).into_iter().find(|&tid| tid != pid).unwrap();
    assert_eq!(find(&thread.to_string()).unwrap(), [pid]);

    workload.child.kill().unwrap();
    wait_until("it has exited", || proc::stat(pid).unwrap().has_exited());
    assert!(error(&pid.to_string()).contains("zombie"));
    assert!(error(&name[..15]).contains("zombie"));
    for absent in ["0", "4194305", "99999999999999999999"] {
        assert!(error(absent).contains("there is no process"));
    }
    assert!(error(&std::process::id().to_string()).contains("perftap itself"));
    let caller = proc::stat(std::process::id()).unwrap().parent;
    let callers_name = String::from_utf8(proc::stat(caller).unwrap().name).unwrap();
    assert!(!matching(&callers_name).contains(&caller));
}

#[test]
fn a_real_cgroup_is_followed_across_a_restart() {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup", "/sys/fs/cgroup/systemd"];
    let mount = mounts.map(Path::new).into_iter().find(|path| path.join("cgroup.procs").exists());
    if !have_root() || !have("a cgroup file system", mount.is_some()) {
        return;
    }
    let (_folder, path, name) = program();
    let folder = mount.unwrap().join(format!("{name}.service"));
    let groups = [
        Group::Unit(name.clone()),
        Group::Cgroup(folder.clone()),
        Group::Cgroup(format!("/{name}.service").into()),
    ];
    for _ in 0..2 {
        assert!(groups.iter().all(|group| group.check().is_err() && group.pids().is_empty()));
        let workload = Workload::start(&mut Command::new(&path));
        let pid = workload.pid();
        fs::create_dir_all(folder.join("inner")).unwrap();
        fs::write(folder.join("inner/cgroup.procs"), pid.to_string()).unwrap();
        let found = groups.each_ref().map(|group| (group.check().is_ok(), group.pids()));
        drop(workload);
        wait_until("the cgroup is empty", || fs::remove_dir(folder.join("inner")).is_ok());
        fs::remove_dir(&folder).unwrap();
        assert_eq!(found.to_vec(), vec![(true, vec![pid]); 3]);
    }
}
