//! Decides which of a file's functions are traced, given the patterns and the CFI.

use perftap_binary::names::{FrameContext, FrameState, Routine};

use crate::patch::{CodeScan, SkipReason};
use crate::trace::Filter;

/// A function of up to this many bytes that neither calls nor loops takes less time than its
/// probes.
const MAX_TINY_SIZE: u64 = 96;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Untraced,
    Function,
    /// A cold part of a traced function, which that function jumps to.
    ColdPart,
}

/// Routines are referred to by their index in the `CodeScan`.
pub(super) struct Roles {
    pub roles: Vec<Role>,
    /// Whether a function may end without hitting an exit probe, so that its callers need a probe.
    pub may_miss_exit: Vec<bool>,
    /// The selected functions that cannot be traced.
    pub skip_reasons: Vec<(usize, SkipReason)>,
}

impl Roles {
    /// `demangled` has the names of each routine, and is empty if the file is not selected.
    pub fn assign(code_scan: &CodeScan, filter: &Filter, demangled: &[Vec<String>]) -> Self {
        let CodeScan { image, routines, summaries, .. } = code_scan;
        let mut context = FrameContext::default();
        let states: Vec<_> = routines[..demangled.len()]
            .iter()
            .map(|it| image.frame_state(it.extent.start, &mut context))
            .collect();
        let has_cfi = states.iter().flatten().count() * 2 > states.len();
        let is_cold_part = |index: usize| {
            states[index] == Some(FrameState::Other) || has_suffix(&routines[index], b".cold")
        };
        let mut roles = vec![Role::Untraced; routines.len()];
        let mut may_miss_exit = vec![false; routines.len()];
        let mut skip_reasons = Vec::new();
        for (index, name) in demangled.iter().enumerate() {
            let (routine, summary) = (&routines[index], &summaries[index]);
            let is_leaf =
                !summary.may_take_long && !summary.has_indirect_jump && summary.exits.is_empty();
            if !filter.selects(
                name,
                is_leaf && routine.extent.end - routine.extent.start <= MAX_TINY_SIZE,
            ) {
                continue;
            } else if is_cold_part(index) {
                let is_own_function =
                    !matches!(routine.symbol, b"" | b"_start") && !has_suffix(routine, b".cold");
                skip_reasons.extend(is_own_function.then_some((index, SkipReason::NotCalled)));
            } else if states[index].is_none() && has_cfi {
                skip_reasons.push((index, SkipReason::NoFde));
            } else if routine.stem().ends_with("able_asynccancel") {
                skip_reasons.push((index, SkipReason::Cancellation));
            } else {
                roles[index] = Role::Function;
                may_miss_exit[index] = summary.has_indirect_jump;
                for target in summary.exits.iter().map(|&exit| code_scan.routine_at(exit)) {
                    let cold_part = target.filter(|&it| is_cold_part(it));
                    cold_part.inspect(|&cold_part| roles[cold_part] = Role::ColdPart);
                    may_miss_exit[index] |=
                        cold_part.map(|it| &summaries[it]).is_none_or(|cold_part| {
                            let comes_back =
                                cold_part.exits.iter().all(|it| routine.extent.contains(it));
                            cold_part.returns || cold_part.has_indirect_jump || !comes_back
                        });
                }
            }
        }
        Self { roles, may_miss_exit, skip_reasons }
    }
}

pub(super) fn has_suffix(routine: &Routine, suffix: &[u8]) -> bool {
    routine.symbol[routine.stem().len()..].windows(suffix.len()).any(|it| it == suffix)
}
