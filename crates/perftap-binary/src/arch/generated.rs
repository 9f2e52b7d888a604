//! The frames of code that is generated at run time.

use super::Roles;
use crate::unwind::rule::{Origin, Recover, Row};

/// The rule at an offset in one of CPython's trampolines, whose size tells its instructions.
pub(crate) fn trampoline_rule(size: u64, offset: u64) -> Option<Row> {
    // Either `sub rsp, 8; call rcx; add rsp, 8; ret` or `push rbp; mov rbp, rsp; call rcx; pop rbp; ret`,
    // perhaps after an `endbr64`.
    let (start, pushes_fp) = match size {
        11 | 15 => (size - 11, false),
        8 | 12 => (size - 8, true),
        _ => return None,
    };
    let (roles, has_frame) = (Roles::of(true), offset > start && offset < size - 1);
    let fp = (has_frame && pushes_fp).then_some((roles.fp, Recover::AtCfa(-16)));
    Some(Row {
        cfa: Recover::Register(roles.sp, if has_frame { 16 } else { 8 }),
        saved: [(roles.pc, Recover::AtCfa(-8))].into_iter().chain(fp).collect(),
        origin: Origin::Table,
    })
}
