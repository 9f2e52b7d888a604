//! Decodes one function, and checks that all jumps into it are known.

use super::CodeScan;
use super::code_scan::Xref;
use crate::arch::{Body, Flow, decode};

/// The maximum padding after a function that patches may use.
const MAX_PADDING: u64 = 32;

/// Why a function is not patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SkipReason {
    Overlap,
    Undecodable,
    Data,
    IntoInstruction,
    CallsOwnBody,
    UnknownTargets,
    NoFde,
    NotCalled,
    NoRoom,
    NoRoomAtCall,
    Cancellation,
    Altered,
    Shared,
}

impl SkipReason {
    pub fn message(self) -> &'static str {
        match self {
            Self::Overlap => "it overlaps another function",
            Self::Undecodable => "its code cannot be decoded",
            Self::Data => "its code may hold data",
            Self::IntoInstruction => "a jump leads into the middle of an instruction",
            Self::CallsOwnBody => "it calls an address inside its own body",
            Self::UnknownTargets => "not all targets of its jumps are known",
            Self::NoFde => "it has no unwind entry, so it may be generated code or data",
            Self::NotCalled => "it is not entered by a call",
            Self::NoRoom => "there is no room for a jump at its entry or at a return",
            Self::NoRoomAtCall => "one of its calls into a library has no room for a jump",
            Self::Cancellation => "a thread can be cancelled at any of its instructions",
            Self::Altered => "its code in memory is not the file's",
            Self::Shared => "its code is in a shared mapping, where other processes may run it",
        }
    }
}

impl<'a> CodeScan<'a> {
    /// A routine's body, and the indices of its landing pads.
    pub fn body(&self, index: usize) -> Result<(Body<'a>, Vec<usize>), SkipReason> {
        let extent = self.routines[index].extent.clone();
        let next = self.routines.get(index + 1).map_or(u64::MAX, |it| it.extent.start);
        let mut before = self.routines[..index].iter().rev().take(16);
        if next < extent.end || before.any(|it| it.extent.end > extent.start) {
            return Err(SkipReason::Overlap);
        }
        let limit = self.end_of_code(extent.start).filter(|&end| end >= extent.end);
        let mut limit =
            limit.ok_or(SkipReason::Undecodable)?.min(next).min(extent.end + MAX_PADDING);
        limit = self.xrefs_in(extent.end..limit).first().map_or(limit, |it| it.0);
        let bytes = self
            .image
            .bytes_at(extent.start, limit - extent.start)
            .ok_or(SkipReason::Undecodable)?;

        let (own, after) = bytes.split_at((extent.end - extent.start) as usize);
        let mut instructions: Vec<_> = decode(own, extent.start).collect();
        if instructions.is_empty() || instructions.iter().any(|it| it.flow == Flow::Invalid) {
            return Err(SkipReason::Undecodable);
        }
        if instructions.last().is_some_and(|it| !it.falls_through()) {
            instructions.extend(decode(after, extent.end).take_while(|it| it.is_nop_or_int3));
        }
        let end = instructions.last().map_or(extent.end, |it| it.end());
        let index_of =
            |address: u64| instructions.binary_search_by_key(&address, |it| it.address).ok();

        let mut has_unknown_predecessors = vec![false; instructions.len()];
        has_unknown_predecessors[0] = true;
        let has_indirect_jump = instructions.iter().any(|it| it.flow == Flow::JumpIndirect);
        let (mut is_computed, mut is_in_table) = (false, false);
        for &(address, xref) in self.xrefs_in(extent.clone()) {
            match (xref, index_of(address)) {
                (Xref::Data, _) | (Xref::Computed, None) => return Err(SkipReason::Data),
                (Xref::Branch, None) => return Err(SkipReason::IntoInstruction),
                (Xref::Table | Xref::ProgramCounter, None) | (_, Some(0)) => {}
                (_, Some(index)) => {
                    has_unknown_predecessors[index] = true;
                    is_computed |=
                        xref == Xref::Computed || xref == Xref::ProgramCounter && has_indirect_jump;
                    is_in_table |= xref == Xref::Table;
                }
            }
        }
        let pads = self.image.landing_pads(extent.start);
        let pads: Option<Vec<usize>> =
            pads.and_then(|pads| pads.into_iter().map(index_of).collect());
        let pads = pads.ok_or(SkipReason::UnknownTargets)?;
        pads.iter().for_each(|&pad| has_unknown_predecessors[pad] = true);

        let mut branches = Vec::new();
        for (from, it) in instructions.iter().enumerate() {
            if matches!(it.flow, Flow::Call(to) if (extent.start + 1..extent.end).contains(&to)) {
                return Err(SkipReason::CallsOwnBody);
            }
            if let Some(target) = it.destination().filter(|target| extent.contains(target)) {
                branches.push((from, index_of(target).ok_or(SkipReason::IntoInstruction)?));
            }
        }

        let may_have_rseq = is_in_table && !has_indirect_jump;
        let bytes = &bytes[..(end - extent.start) as usize];
        let mut body = Body {
            instructions,
            bytes,
            has_unknown_predecessors,
            is_reachable: Vec::new(),
            branches,
            may_have_rseq,
        };
        body.is_reachable = reachable(&body);
        let is_unexplained = |(it, &reached): (&crate::arch::Instruction, &bool)| {
            !reached && !it.is_nop_or_int3 && it.flow != Flow::Trap
        };
        match (has_indirect_jump, is_computed) {
            (false, true) => Err(SkipReason::Data),
            // It computes a jump from a label's address, or uses an unknown kind of jump table.
            (true, true) if !is_in_table => Err(SkipReason::UnknownTargets),
            (true, _) if body.instructions.iter().zip(&body.is_reachable).any(is_unexplained) => {
                Err(SkipReason::UnknownTargets)
            }
            _ => Ok((body, pads)),
        }
    }
}

fn reachable(body: &Body) -> Vec<bool> {
    let mut is_reached = vec![false; body.instructions.len()];
    let mut starts: Vec<usize> =
        (0..is_reached.len()).filter(|&it| body.has_unknown_predecessors[it]).collect();
    while let Some(mut index) = starts.pop() {
        while is_reached.get(index) == Some(&false) {
            is_reached[index] = true;
            let it = &body.instructions[index];
            if it.destination().is_some() {
                let branch = body.branches.binary_search_by_key(&index, |branch| branch.0);
                starts.extend(branch.map(|found| body.branches[found].1));
            }
            index += usize::from(it.falls_through());
        }
    }
    is_reached
}
