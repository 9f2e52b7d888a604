//! One function's instructions, and proof that we know every way into them.

use super::Survey;
use super::survey::Mention;
use crate::arch::{Body, Flow, decode};

/// The most padding after a function that is put to use.
const MOST_PADDING: u64 = 32;

/// Why a function is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Overlap,
    Undecodable,
    Data,
    IntoInstruction,
    CallsItsInside,
    UnknownTargets,
    NoUnwindEntry,
    NotCalled,
    NoRoom,
    NoRoomAtCall,
    Cancellation,
    Altered,
    Shared,
}

impl Obstacle {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Overlap => "it overlaps another function",
            Self::Undecodable => "its code cannot be decoded",
            Self::Data => "its code may hold data",
            Self::IntoInstruction => "a jump leads into the middle of an instruction",
            Self::CallsItsInside => "it calls its own inside",
            Self::UnknownTargets => "not all targets of its jumps are known",
            Self::NoUnwindEntry => "it has no unwind entry, so it may be generated code or data",
            Self::NotCalled => "it is not entered by a call",
            Self::NoRoom => "there is no room for a jump at its entry or at a return",
            Self::NoRoomAtCall => "one of its calls into a library has no room for a jump",
            Self::Cancellation => "a thread can be cancelled at any of its instructions",
            Self::Altered => "its code in memory is not the file's",
            Self::Shared => "its code is in a shared mapping, where other processes may run it",
        }
    }
}

impl<'a> Survey<'a> {
    /// A routine's body, and the indices of its landing pads.
    pub fn body(&self, index: usize) -> Result<(Body<'a>, Vec<usize>), Obstacle> {
        let extent = self.routines[index].extent.clone();
        let next = self.routines.get(index + 1).map_or(u64::MAX, |it| it.extent.start);
        let mut before = self.routines[..index].iter().rev().take(16);
        if next < extent.end || before.any(|it| it.extent.end > extent.start) {
            return Err(Obstacle::Overlap);
        }
        let limit = self.end_of_code(extent.start).filter(|&end| end >= extent.end);
        let mut limit =
            limit.ok_or(Obstacle::Undecodable)?.min(next).min(extent.end + MOST_PADDING);
        limit = self.mentions_in(extent.end..limit).first().map_or(limit, |it| it.0);
        let bytes =
            self.image.bytes_at(extent.start, limit - extent.start).ok_or(Obstacle::Undecodable)?;

        let (own, after) = bytes.split_at((extent.end - extent.start) as usize);
        let mut instructions: Vec<_> = decode(own, extent.start).collect();
        if instructions.is_empty() || instructions.iter().any(|it| it.flow == Flow::Invalid) {
            return Err(Obstacle::Undecodable);
        }
        if instructions.last().is_some_and(|it| !it.falls_through()) {
            instructions.extend(decode(after, extent.end).take_while(|it| it.is_filler));
        }
        let end = instructions.last().map_or(extent.end, |it| it.end());
        let index_of =
            |address: u64| instructions.binary_search_by_key(&address, |it| it.address).ok();

        let mut has_unknown_predecessors = vec![false; instructions.len()];
        has_unknown_predecessors[0] = true;
        let has_indirect_jump = instructions.iter().any(|it| it.flow == Flow::JumpIndirect);
        let (mut is_computed, mut is_tabled) = (false, false);
        for &(address, mention) in self.mentions_in(extent.clone()) {
            match (mention, index_of(address)) {
                (Mention::Data, _) | (Mention::Computed, None) => return Err(Obstacle::Data),
                (Mention::Branch, None) => return Err(Obstacle::IntoInstruction),
                (Mention::Table | Mention::ProgramCounter, None) | (_, Some(0)) => {}
                (_, Some(index)) => {
                    has_unknown_predecessors[index] = true;
                    is_computed |= mention == Mention::Computed
                        || mention == Mention::ProgramCounter && has_indirect_jump;
                    is_tabled |= mention == Mention::Table;
                }
            }
        }
        let pads = self.image.landing_pads(extent.start);
        let pads: Option<Vec<usize>> =
            pads.and_then(|pads| pads.into_iter().map(index_of).collect());
        let pads = pads.ok_or(Obstacle::UnknownTargets)?;
        pads.iter().for_each(|&pad| has_unknown_predecessors[pad] = true);

        let mut branches = Vec::new();
        for (from, it) in instructions.iter().enumerate() {
            if matches!(it.flow, Flow::Call(target) if (extent.start + 1..extent.end).contains(&target))
            {
                return Err(Obstacle::CallsItsInside);
            }
            if let Some(target) = it.destination().filter(|target| extent.contains(target)) {
                branches.push((from, index_of(target).ok_or(Obstacle::IntoInstruction)?));
            }
        }

        let may_have_rseq = is_tabled && !has_indirect_jump;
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
            !reached && !it.is_filler && it.flow != Flow::Trap
        };
        match (has_indirect_jump, is_computed) {
            (false, true) => Err(Obstacle::Data),
            // It adds something to the address of a label, or uses a table of a kind unknown to us.
            (true, true) if !is_tabled => Err(Obstacle::UnknownTargets),
            (true, _) if body.instructions.iter().zip(&body.is_reachable).any(is_unexplained) => {
                Err(Obstacle::UnknownTargets)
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
