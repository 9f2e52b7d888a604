//! The views of cost.

use perftap_report::views::{self, Detail};

use crate::recording::{Recording, shop};
use crate::{ALL, load, rows, whole};

#[test]
fn functions_count_recursion_once_and_merge_inlined_copies() {
    let profile = load(shop());
    assert_eq!(
        rows(&views::functions(&whole(&profile), ALL), "function self total"),
        [
            "scan 450 450",
            "sort 250 250",
            "parse 100 500",
            "[lost] 100 100",
            "copy 100 100",
            "start 0 850",
            "main 0 850",
            "write 0 100",
            "[truncated] 0 50",
        ]
    );
}

#[test]
fn the_call_tree_has_a_root_for_each_program() {
    let profile = load(shop());
    assert_eq!(
        rows(&views::calltree(&whole(&profile), ALL), "depth function self total"),
        [
            "0 server 0 900",
            "1 start 0 750",
            "2 main 0 750",
            "3 parse 100 500",
            "4 scan 400 400",
            "3 sort 0 200",
            "4 sort 0 200",
            "5 sort 200 200",
            "3 scan 50 50",
            "1 [lost] 100 100",
            "1 [truncated] 0 50",
            "2 sort 50 50",
            "0 backup 0 100",
            "1 start 0 100",
            "2 main 0 100",
            "3 write 0 100",
            "4 copy 100 100",
        ]
    );
}

#[test]
fn the_inverted_tree_splits_own_cost_by_caller() {
    let profile = load(shop());
    let report =
        views::inverted(&whole(&profile), Detail { min_percent: 15.0, brief: false }).unwrap();
    assert_eq!(
        rows(&report, "depth function self total"),
        [
            "0 scan 450 450",
            "1 parse 0 400",
            "2 main 0 400",
            "3 start 0 400",
            "1 [other] 0 50",
            "0 sort 250 250",
            "1 sort 0 200",
            "2 sort 0 200",
            "3 main 0 200",
            "4 start 0 200",
            "1 [other] 0 50",
            "0 [other] 300 300",
        ]
    );
}

#[test]
fn callers_and_callees_count_each_stack_once() {
    let profile = load(shop());
    let selection = whole(&profile);
    let of = |name| {
        let functions = views::find_functions(&selection, name).unwrap();
        rows(&views::callers(&selection, &functions, ALL), "relation function self total")
    };
    assert_eq!(
        of(Some("pars")),
        ["caller main 100 500", "function parse 100 500", "callee scan 400 400"]
    );
    assert_eq!(of(None), ["caller parse 400 400", "caller main 50 50", "function scan 450 450"]);
    assert_eq!(
        of(Some("sort")),
        [
            "caller sort 200 200",
            "caller main 0 200",
            "caller [truncated] 50 50",
            "function sort 250 250",
            "callee sort 200 200"
        ]
    );
}

#[test]
fn a_function_is_found_by_the_best_match_or_not_at_all() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..3, "a::run<int>(int) run_all helper@a.c:1");
    it.run(thread, 3..4, "run_some helper@b.c:1");
    let profile = load(it.end(4));
    let selection = whole(&profile);
    let find = |query| views::find_functions(&selection, Some(query));
    assert_eq!(profile.code.function(find("run").unwrap()[0]).name, "a::run<int>(int)");
    assert_eq!([find("helper").unwrap().len(), find("helper@b.c").unwrap().len()], [2, 1]);
    assert!(find("run_").unwrap_err().to_string().ends_with("run_all\n  run_some"));
    assert!(find("walk").unwrap_err().to_string().contains("no function `walk`"));
}

#[test]
fn lines_modules_processes_and_threads() {
    let profile = load(shop());
    let selection = whole(&profile);
    assert_eq!(
        rows(&views::lines(&selection, ALL), "function file line self"),
        [
            "scan parse.c 35 400",
            "sort sort.c 13 250",
            "[lost] - - 100",
            "parse parse.c 22 100",
            "copy - - 100",
            "scan parse.c 36 50"
        ]
    );
    assert_eq!(rows(&views::ips(&selection, ALL), "address function self")[0], "0x3004 scan 400");
    assert_eq!(
        rows(&views::modules(&selection, ALL), "module self total"),
        [
            "app 800 900",
            "[kernel] 100 100",
            "[lost] 100 100",
            "libc.so.6 0 850",
            "[truncated] 0 50"
        ]
    );
    assert_eq!(
        rows(&views::processes(&selection, ALL), "pid name threads self samples"),
        ["10 server 2 900 800", "20 backup 1 100 100"]
    );
    assert_eq!(
        rows(&views::threads(&selection, ALL), "pid tid name self"),
        ["10 10 server 550", "10 11 worker 250", "10 - [unknown thread] 100", "20 20 backup 100"]
    );
}
