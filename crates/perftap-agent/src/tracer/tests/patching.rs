//! Applying patches to a child process, and removing them.

use perftap_stacks::CallEventKind;
use perftap_sys::threads::lock;

use super::assembler::{INT3, TEXT};
use super::child::{Child, INNER, OUTER, TestPatcher, no_debug_files};
use super::select;
use crate::Tracer;
use crate::patch::SkipReason;

/// The offset of the 7 that `inner` adds.
const ADDEND: u64 = INNER + 3;

#[test]
fn only_selected_functions_change_and_are_restored_byte_for_byte() {
    for (patterns, changed) in [
        (&["outer"][..], &[OUTER][..]),
        (&["inner"], &[INNER]),
        (&["outer", "inner"], &[OUTER, INNER]),
    ] {
        let (mut child, mut patcher) = (Child::start(), TestPatcher::new());
        let original = child.code();
        patcher.install(&child, patterns).unwrap();
        assert_eq!(child.changed_functions(&original), changed);
        assert_eq!(child.outer(10), 41);
        patcher.restore(&child, true);
        assert_eq!(child.changed_functions(&original), [0; 0]);
        assert_eq!(child.outer(20), 61);
    }
}

#[test]
fn a_restored_page_is_shared_again_if_system_calls_can_be_made() {
    for may_run_syscalls in [true, false] {
        let (child, mut patcher) = (Child::start(), TestPatcher::new());
        let original = child.code();
        patcher.install(&child, &["outer", "inner"]).unwrap();
        assert!(child.has_private_code());
        patcher.restore(&child, may_run_syscalls);
        assert_eq!(child.changed_functions(&original), [0; 0]);
        assert_eq!(child.has_private_code(), !may_run_syscalls);
    }
}

#[test]
fn the_probes_report_each_entry_and_return() {
    let mut child = Child::start();
    let tracer = Tracer::new(select(&["outer", "inner"]), no_debug_files(), Default::default());
    let tracer = tracer.unwrap();
    tracer.attach(child.pid, None).unwrap();
    // This starts the recording, and gives the first thread a ring.
    tracer.take();
    assert_eq!([1, 2, 3].map(|it| child.outer(it)), [23, 25, 27]);
    let events = tracer.take().steps.into_iter().flat_map(|it| it.steps);
    let calls = events.filter_map(|it| match it.kind {
        CallEventKind::Enter(number) => match tracer.function(number) {
            Some(perftap_stacks::TracedCode::Function(it)) => Some(Some(it.address - TEXT)),
            _ => panic!("{number} is no native function"),
        },
        CallEventKind::Leave => Some(None),
        _ => None,
    });
    let one_call = [Some(OUTER), Some(INNER), None, Some(INNER), None, None];
    assert_eq!(calls.collect::<Vec<_>>(), one_call.repeat(3));
}

#[test]
fn a_function_that_was_altered_in_memory_is_skipped_and_stays_altered() {
    let (mut child, mut patcher) = (Child::start(), TestPatcher::new());
    child.memory.write(TEXT + ADDEND, &[8]).unwrap();
    let altered = child.code();
    patcher.install(&child, &["outer", "inner"]).unwrap();
    assert_eq!(child.changed_functions(&altered), [OUTER]);
    let skipped = std::mem::take(&mut lock(&patcher.site_table).skipped);
    let skipped: Vec<_> = skipped.iter().map(|it| (&*it.function, &*it.reason)).collect();
    assert_eq!(skipped, [("inner", SkipReason::Altered.message())]);
    patcher.restore(&child, true);
    assert_eq!(child.changed_functions(&altered), [0; 0]);
    assert_eq!(child.outer(0), 24);
}

#[test]
fn a_breakpoint_that_was_set_after_the_patches_survives_their_removal() {
    let (child, mut patcher) = (Child::start(), TestPatcher::new());
    let mut expected = child.code();
    patcher.install(&child, &["outer"]).unwrap();
    child.memory.write(TEXT + INNER, &[INT3]).unwrap();
    expected[INNER as usize] = INT3;
    patcher.restore(&child, true);
    assert_eq!(child.changed_functions(&expected), [0; 0]);
}

#[test]
fn patches_that_were_left_behind_do_no_harm_and_the_next_patcher_removes_them() {
    let mut child = Child::start();
    let original = child.code();
    TestPatcher::new().install(&child, &["inner"]).unwrap();
    assert_eq!((child.changed_functions(&original), child.outer(1)), (vec![INNER], 23));

    let mut patcher = TestPatcher::new();
    patcher.install(&child, &["outer"]).unwrap();
    assert_eq!((child.changed_functions(&original), child.outer(2)), (vec![OUTER], 25));
    patcher.restore(&child, true);
    assert_eq!((child.changed_functions(&original), child.outer(3)), (vec![], 27));
}
