//! Functions that share a name.

use perftap_report::views::{self, Detail};
use perftap_report::{Filter, Profile, export};

use crate::recording::{MS, Recording};
use crate::{ALL, folded, load, rows, select, text, whole};

/// Four functions `helper`, two of them in files of one name and one in a library.
fn helpers() -> Profile {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..8, "main helper@/src/net/util.c:1");
    it.run(thread, 8..12, "main helper@/src/disk/util.c:1");
    it.run(thread, 12..14, "main parse helper@/src/parse.c:1");
    it.run(thread, 14..15, "main /lib/libz.so!helper@/z/zip.c:1");
    load(it.end(15))
}

#[test]
fn text_qualifies_names_and_json_adds_a_column() {
    let profile = helpers();
    let selection = whole(&profile);
    let reports =
        [views::summary, views::functions, views::calltree, crate::inverted, views::lines];
    let mut svg = Vec::new();
    export::svg(&selection, &mut svg).unwrap();
    let others = [String::from_utf8(svg).unwrap(), folded(&selection).join("\n")];
    for output in reports.map(|view| text(&view(&selection, ALL))).into_iter().chain(others) {
        for name in ["helper@net/util.c", "helper@disk/util.c", "helper@parse.c"] {
            assert!(output.contains(name), "no {name} in\n{output}");
        }
    }
    assert_eq!(
        rows(&views::functions(&selection, ALL), "function function_qualified self")[..4],
        [
            "helper helper@net/util.c 8",
            "helper helper@disk/util.c 4",
            "helper helper@parse.c 2",
            "helper - 1"
        ]
    );
    assert_eq!(views::summary(&selection, ALL).next[0], ["--function", "helper@net/util.c"]);
}

#[test]
fn callers_lists_each_apart_and_every_name_that_it_offers_selects_one() {
    let profile = helpers();
    let selection = whole(&profile);
    let all = views::find_functions(&selection, Some("helper")).unwrap();
    let report = views::callers(&selection, &all, Detail { brief: true, ..ALL });
    assert_eq!(report.tables.len(), 4);
    let offered: Vec<_> = report.advice[0].split('`').skip(1).step_by(2).collect();
    let cost = |name: &&str| {
        let found = views::find_functions(&selection, Some(name)).unwrap();
        let focused =
            select(&profile, &Filter { focus: vec![name.to_string()], ..Filter::default() });
        (found.len(), focused.total / MS)
    };
    assert_eq!(offered.iter().map(cost).collect::<Vec<_>>(), [(1, 8), (1, 4), (1, 2), (1, 1)]);
    assert_eq!(["helper@util.c", "helper@/src/parse.c"].each_ref().map(cost), [(2, 12), (1, 2)]);
}

#[test]
fn callers_says_when_it_cannot_tell_them_apart() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..2, "helper");
    it.run(thread, 2..3, "helper +inlined");
    let profile = load(it.end(3));
    let found = views::find_functions(&whole(&profile), Some("helper")).unwrap();
    let advice = views::callers(&whole(&profile), &found, ALL).advice;
    assert!(advice[0].starts_with("This sums 2 pieces of code"), "{advice:?}");
}
