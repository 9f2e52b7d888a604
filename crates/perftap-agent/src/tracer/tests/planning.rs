//! Where the jumps go in small functions, and which functions are skipped.

use std::sync::Arc;

use perftap_binary::Image;

use super::assembler::*;
use super::select;
use crate::arch::{LinkedRegion, PAGE, PatchRecord, StubSpace};
use crate::patch::SkipReason;
use crate::trace::Selection;
use crate::tracer::plan::{Plan, PlanInput};

const REGION: u64 = TEXT - (16 << 20);

#[derive(Clone, Copy, PartialEq)]
enum Process {
    Running,
    RunningWithoutRoomForStubs,
    AtExec,
}

fn plan(functions: &[Function], selection: &Selection, process: Process) -> Plan {
    let image = Arc::new(Image::from_bytes(link(functions)).unwrap());
    let is_at_exec = process == Process::AtExec;
    let input = PlanInput { is_at_exec, ..PlanInput::for_program(&image, selection, 0) };
    let space = StubSpace {
        free: [TEXT - (2 << 30)..REGION, TEXT + 4 * PAGE..TEXT + (2 << 30)].into_iter().collect(),
        max_pages: if process == Process::RunningWithoutRoomForStubs { 0 } else { 100 },
        ..StubSpace::default()
    };
    Plan::new(&input, |_| Ok(space)).unwrap()
}

fn linked(plan: &Plan) -> LinkedRegion<'_> {
    LinkedRegion { trampolines: &plan.trampolines, region: REGION, bias: 0 }
}

/// For each patch: its offset, the bytes that it replaces, and whether it jumps to a stub.
fn patches(plan: &Plan) -> Vec<(u64, Vec<u8>, bool)> {
    let describe = |it: PatchRecord| (it.address - TEXT, it.original().to_vec(), it.is_punned);
    linked(plan).records().map(describe).collect()
}

fn traced(plan: &Plan) -> Vec<u64> {
    plan.sites.iter().map(|it| it.address - TEXT).collect()
}

fn skipped(plan: &Plan) -> Vec<(&str, &str)> {
    plan.skipped.iter().map(|(name, reason)| (name.as_str(), *reason)).collect()
}

/// A function in which no instruction has room for a jump by itself, up to its `ret`.
fn short_instructions(name: &'static str, offset: u64) -> Function {
    function(name, offset).code(&[ADD_EAX_EDI, ADD_EAX_EDI, ADD_EAX_EDI, SYSCALL, RET])
}

const RET_AND_PADDING: [u8; 5] = [0xc3, INT3, INT3, INT3, INT3];

#[test]
fn a_long_instruction_and_a_return_before_padding_get_direct_jumps() {
    let functions = [function("f", 0).code(&[MOV_EAX_7, SYSCALL, RET])];
    let plan = plan(&functions, &select(&["f"]), Process::RunningWithoutRoomForStubs);
    assert_eq!(patches(&plan), [(0, MOV_EAX_7.into(), false), (7, RET_AND_PADDING.into(), false)]);
    assert_eq!((traced(&plan), skipped(&plan)), (vec![0], vec![]));
}

#[test]
fn a_jump_replaces_several_instructions_only_before_the_program_runs() {
    let plan_for = |process| plan(&[short_instructions("f", 0)], &select(&["f"]), process);
    let exit = (8, RET_AND_PADDING.to_vec(), false);
    let running = patches(&plan_for(Process::Running));
    assert_eq!(running, [(0, ADD_EAX_EDI.into(), true), exit.clone()]);
    let at_exec = patches(&plan_for(Process::AtExec));
    assert_eq!(at_exec, [(0, ADD_EAX_EDI.repeat(3)[..5].into(), false), exit]);
}

#[test]
fn a_function_without_room_for_a_jump_gets_no_patch_at_all() {
    let functions = [short_instructions("f", 0)];
    let plan = plan(&functions, &select(&["f"]), Process::RunningWithoutRoomForStubs);
    assert_eq!(skipped(&plan), [("f", SkipReason::NoRoom.message())]);
    assert_eq!((patches(&plan), traced(&plan)), (vec![], vec![]));
}

#[test]
fn a_jump_writes_nothing_past_the_end_of_its_page() {
    let mov_eax_large = [0xb8, 0xff, 0xff, 0xff, 0x80];
    let functions = [function("f", PAGE - 3).code(&[&mov_eax_large, SYSCALL, RET])];
    let plan = plan(&functions, &select(&["f"]), Process::Running);
    assert_eq!(patches(&plan)[0], (PAGE - 3, mov_eax_large[..3].into(), true));
}

#[test]
fn a_patch_is_recognized_despite_a_breakpoint_in_the_bytes_that_it_reuses() {
    let plan = plan(&[short_instructions("f", 0)], &select(&["f"]), Process::Running);
    let (linked, original) = (linked(&plan), [&ADD_EAX_EDI.repeat(3), SYSCALL].concat());
    let record = linked.records().next().unwrap();
    let (_, written) = linked.functions().flat_map(|it| it.1).next().unwrap();
    let mut code = [&written, &original[written.len()..]].concat();
    assert!(record.is_in(&code) && !record.is_in(&original));
    code[2] = INT3;
    assert!(record.is_in(&code));
    code[1] = !code[1];
    assert!(!record.is_in(&code));
}

#[test]
fn a_tiny_leaf_is_traced_only_on_request() {
    let functions = [
        function("leaf", 0).code(&[MOV_EAX_7, RET]),
        function("caller", 0x40).call(0).code(&[RET]),
    ];
    let traced_with = |selection| traced(&plan(&functions, &selection, Process::Running));
    assert_eq!(traced_with(Selection::default()), [0x40]);
    assert_eq!(traced_with(select(&["leaf"])), [0]);
    assert_eq!(traced_with(Selection { tiny: true, ..Selection::default() }), [0x40, 0]);
}

#[test]
fn a_function_that_cannot_be_patched_safely_is_skipped_with_the_reason() {
    const LOAD_EAX: &[u8] = &[0x8b, 0x05];
    const LEA_RAX: &[u8] = &[0x48, 0x8d, 0x05];
    const JMP_RAX: &[u8] = &[0xff, 0xe0];
    const INVALID: &[u8] = &[0x06];
    let f = || function("f", 0).code(&[MOV_EAX_7]);
    let other = || function("other", 0x40);
    for (reason, mut functions) in [
        (SkipReason::Undecodable, vec![f().code(&[INVALID, RET])]),
        (
            SkipReason::Overlap,
            vec![f().code(&[MOV_EAX_7, RET]), function("other", 10).code(&[RET])],
        ),
        (SkipReason::Data, vec![f().code(&[RET]), other().relative(LOAD_EAX, 1).code(&[RET])]),
        (SkipReason::IntoInstruction, vec![f().jump(1)]),
        (SkipReason::IntoInstruction, vec![f().code(&[RET]), other().jump(1)]),
        (SkipReason::CallsOwnBody, vec![f().call(10).code(&[POP_RBX, RET])]),
        (SkipReason::UnknownTargets, vec![f().code(&[JMP_RAX, MOV_EAX_7, RET])]),
        (SkipReason::UnknownTargets, vec![f().relative(LEA_RAX, 14).code(&[JMP_RAX, RET])]),
    ] {
        functions.push(function("sound", 0x80).code(&[MOV_EAX_7, RET]));
        let plan = plan(&functions, &select(&["f", "sound"]), Process::Running);
        assert_eq!((skipped(&plan), traced(&plan)), (vec![("f", reason.message())], vec![0x80]));
        assert!(patches(&plan).iter().all(|it| it.0 >= 0x80), "{reason:?}");
    }
}

#[test]
fn a_file_with_split_stacks_is_left_alone() {
    let functions = [short_instructions("f", 0), short_instructions("__morestack", 0x40)];
    let plan = plan(&functions, &select(&["f"]), Process::Running);
    assert_eq!(skipped(&plan), [("[every function]", "it has split stacks")]);
    assert_eq!(patches(&plan), []);
}
