//! The header, the summary and its advice.

use perftap_format::{GapCause, Weight};
use perftap_report::{Header, Profile, Report, views};

use crate::recording::{MS, Recording, shop};
use crate::{ALL, load, table, whole};

#[test]
fn the_head_says_what_was_measured_and_how_well() {
    let head = Header::of(&whole(&load(shop())));
    assert_eq!(head.title(), "server, backup: 1.00 s of CPU time in 1.00 s");
    assert_eq!(head.method(), "900 samples; event: timer, at 1000 Hz; collector: perf");
    assert_eq!(
        head.warnings(),
        [
            "Samples account for 900 ms (90.0%) of the 1.00 s of CPU time that the kernel counted.",
            "Without samples: 10.0% lost.",
            "Stacks: 5.0% truncated.",
        ]
    );
}

#[test]
fn another_event_is_counted_under_its_name() {
    let mut it = Recording::of("page-faults", Weight::Events, 0);
    let thread = it.app();
    it.run(thread, 0..2, "main");
    let head = Header::of(&whole(&load(it.end(2))));
    assert_eq!(head.title(), "app: 2,000,000 page-faults in 2.00 ms");
    assert!(head.warnings().is_empty());
}

#[test]
fn the_hot_path_ends_where_the_work_is_done() {
    let profile = load(shop());
    let report = views::summary(&whole(&profile), ALL);
    assert_eq!(
        table(&report, "hot_path", "function total"),
        ["server 900", "start 750", "main 750", "parse 500", "scan 400"]
    );
    assert_eq!(table(&report, "top_self", "function")[..2], ["scan", "sort"]);
    assert_eq!(table(&report, "top_total", "function")[..3], ["start", "main", "parse"]);
}

#[test]
fn advice_comes_only_with_its_evidence() {
    let advice = |busy: u64, stack: &str, kernel_gap: u64| {
        let mut it = Recording::new();
        let thread = it.app();
        it.run(thread, 0..busy, stack);
        it.gap(thread, 0..2000, GapCause::Kernel, kernel_gap * MS);
        views::summary(&whole(&load(it.end(2000))), ALL).advice.join("\n")
    };
    assert_eq!(advice(1000, "main", 0), "");
    assert!(advice(0, "main", 0).starts_with("No samples were taken"));
    assert!(advice(100, "main", 0).contains("off by 10 points"));
    assert!(advice(1, "main", 0).contains("the shares mean little"));
    assert!(
        advice(450, "main", 0)
            .starts_with("The targets mostly waited: they ran for 450 ms of 2.00 s.")
    );
    assert!(advice(1000, "main [kernel]!read", 0).contains("in the kernel. --just-my-code"));
    assert!(
        advice(500, "main", 1500)
            .starts_with("75.0% of the CPU time is spent in the kernel. Record as root")
    );
    assert!(
        advice(1000, "main /lib/libz.so.1!?", 0).starts_with("100.0% is in functions of libz.so.1")
    );
}

#[test]
fn brief_output_omits_start_up_frames_and_repetition() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..600, "_start main hot");
    it.run(thread, 600..900, "_start main side wrapper leaf");
    let profile = load(it.end(900));
    let report = views::summary(&whole(&profile), views::Detail { brief: true, ..ALL });
    assert_eq!(table(&report, "hot_path", "skipped function"), ["- app", "… main", "- hot"]);
    assert_eq!(table(&report, "top_total", "function"), ["side"]);
}

/// One thread that spends the given number of milliseconds on each stack.
fn spending(stacks: &[(u64, &str)]) -> Profile {
    let mut it = Recording::new();
    let (thread, mut time) = (it.app(), 0);
    for &(length, stack) in stacks {
        it.run(thread, time..time + length, stack);
        time += length;
    }
    load(it.end(time))
}

fn brief(profile: &Profile) -> Report<'_> {
    views::summary(&whole(profile), views::Detail { brief: true, ..ALL })
}

#[test]
fn kernel_time_is_attributed_to_the_programs_functions() {
    let call = "[kernel]!entry_SYSCALL_64 [kernel]!do_syscall_64";
    let send = format!(
        "_start main reply ? /lib/libc.so.6!write {call} [kernel]!ksys_write [kernel]!tcp_sendmsg \
         [kernel]!xmit"
    );
    let receive = format!("_start main ? receive /lib/libc.so.6!read {call} [kernel]!ksys_read");
    let profile = spending(&[(600, &send), (300, &receive), (100, "_start main parse")]);
    let report = brief(&profile);
    let path = table(&report, "hot_path", "function");
    assert_eq!(path[..3], ["app", "main", "reply"]);
    assert_eq!(path[4..], ["write", "ksys_write", "xmit"]);
    assert_eq!(
        table(&report, "top_own", "function total mostly_in"),
        ["reply 600 [kernel]", "receive 300 [kernel]", "parse 100 -"]
    );
    assert_eq!(table(&report, "top_total", "function"), ["receive"]);
    assert_eq!(report.next, [["--function", "reply"], ["--view", "calltree"]]);
    let hottest = views::find_functions(&whole(&profile), None).unwrap();
    assert_eq!(profile.code.function(hottest[0]).name, "parse");
}

#[test]
fn a_program_that_does_its_work_itself_gets_no_second_list() {
    let profile = spending(&[(900, "main hot"), (100, "main /lib/libc.so.6!memcpy")]);
    let report = brief(&profile);
    assert!(table(&report, "top_own", "function").is_empty());
    assert!(table(&report, "top_programs", "name").is_empty());
    assert_eq!(report.next[0], ["--function", "hot"]);
}

#[test]
fn the_hot_path_begins_after_the_start_up_of_any_language() {
    for start_up in [
        "_start __libc_start_main main std::rt::lang_start \
         std::sys::backtrace::__rust_begin_short_backtrace",
        "runtime.goexit runtime.main",
        "/lib/libc.so.6!clone3 /lib/libc.so.6!start_thread \
         /lib/libstdc++.so.6!execute_native_thread_routine",
    ] {
        let profile = spending(&[(100, &format!("{start_up} clone_tree work"))]);
        assert_eq!(table(&brief(&profile), "hot_path", "function"), ["app", "clone_tree", "work"]);
    }
}

#[test]
fn the_hot_path_passes_over_time_without_stacks() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..250, "_start main serve");
    it.gap(thread, 0..1000, GapCause::Kernel, 750 * MS);
    let profile = load(it.end(1000));
    assert_eq!(table(&brief(&profile), "hot_path", "function"), ["app", "main", "serve"]);
}

#[test]
fn several_programs_are_listed_by_name() {
    let mut it = Recording::new();
    for (pid, name, time) in [(1, "cc", 0..300), (2, "ld", 300..700), (3, "cc", 700..1000)] {
        let process = it.process(pid, name);
        let thread = it.thread(process, pid, name);
        it.run(thread, time, "main");
    }
    let profile = load(it.end(1000));
    assert_eq!(table(&brief(&profile), "top_programs", "name self"), ["cc 600", "ld 400"]);
}
