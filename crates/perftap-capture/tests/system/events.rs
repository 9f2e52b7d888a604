use std::fs;
use std::hint::black_box;

use perftap_capture::events::{self, SamplingRate, Source, Trigger, logged, resolve};
use perftap_sys::perf::{Attr, Event};

use crate::support::{have_root, skip};

/// How often the event fires while this thread does the work.
fn count(name: &str, work: impl FnOnce()) -> u64 {
    let event = resolve(name, SamplingRate::Default).unwrap();
    let open = |source: &Source| {
        let mut attr = Attr { type_: source.kind, config: source.config[0], ..Attr::default() };
        attr.set_exclude_kernel((event.trigger != Trigger::Syscalls).into());
        Event::open(&attr, 0, -1).unwrap()
    };
    let counters: Vec<Event> = event.sources.iter().map(open).collect();
    work();
    counters.iter().map(|counter| counter.read().unwrap()[0]).sum()
}

#[test]
fn the_list_agrees_with_what_resolves() {
    let rows = events::list();
    assert!(rows.iter().any(|row| row.name == "page-faults" && row.works));
    for row in rows {
        match resolve(&row.name, SamplingRate::Default) {
            Ok(event) => assert_eq!((row.works, row.default_interval), (true, event.interval)),
            Err(error) => assert!(error.to_string().ends_with(&row.why_not.unwrap())),
        }
    }
}

#[test]
fn hardware_counts_a_known_number_of_branches() {
    if resolve("branches", SamplingRate::Default).is_err() {
        return skip("hardware counters");
    }
    let branches = count("BranchesRetired", || (0..10_000_000).for_each(|i| _ = black_box(i)));
    assert!((9_500_000..10_500_000).contains(&branches), "{branches}");
}

#[test]
fn system_calls_are_counted_and_no_mount_is_left() {
    if !have_root() {
        return;
    }
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count();
    let before = mounts();
    let calls = count("syscalls", || (0..1000).for_each(|_| _ = rustix::process::getppid()));
    assert!((1000..1010).contains(&calls), "{calls}");
    assert_eq!(
        resolve("SCHED:sched_switch", SamplingRate::Default).unwrap().name,
        "sched:sched_switch"
    );
    let error = resolve("sched:sched_swich", SamplingRate::Default).unwrap_err().to_string();
    assert!(error.contains("did you mean `sched:sched_switch`"), "{error}");
    assert_eq!(mounts(), before);
}

#[test]
fn groups_and_patterns_name_each_tracepoint_once() {
    if !have_root() {
        return;
    }
    let found = logged(&["Process, sched:sched_process_e?ec".into(), "task:*name".into()]).unwrap();
    let names: Vec<_> = found.iter().map(|found| &found.event_type.name).collect();
    let expected = ["fork", "exec", "exit"].map(|what| format!("sched:sched_process_{what}"));
    assert_eq!(names, [&expected[0], &expected[1], &expected[2], "task:task_rename"]);
    assert_eq!(found[1].event_type.fields, ["filename", "pid", "old_pid"]);
    for tracepoint in logged(&["thread,image,disk,file,pagefault,network".into()]).unwrap() {
        assert_eq!(tracepoint.decode(&[0xff; 64]).len(), tracepoint.event_type.fields.len());
    }
    let write = logged(&["sys_enter_write".into()]).unwrap();
    assert_eq!(write[0].event_type.fields, ["fd", "buf", "count"]);
    let error = |spec: &str| logged(&[spec.into()]).unwrap_err().to_string();
    assert!(error("netwrok").contains("did you mean `network`"));
    assert!(error("*:*").contains("at most 128"));
}
