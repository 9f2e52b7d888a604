//! One pass over all the code and data of a file, for whatever leads into its functions.

use std::ops::Range;

use perftap_binary::Image;
use perftap_binary::names::{Names, Routine, Slot};
use rustc_hash::FxHashMap;

use crate::arch::{Flow, Instruction, Reference, decode};

/// How an address in code is known to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mention {
    /// Another function jumps there, or any calls it.
    Branch,
    /// A jump table, a word of data or a constant has its value, perhaps by chance.
    Table,
    /// An instruction computes it.
    Computed,
    /// The instruction before it computes it, as sanitizers do to name themselves in a report.
    ProgramCounter,
    /// An instruction reads or writes it.
    Data,
}

/// What a call or a jump leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee<'a> {
    /// The start of the routine with this index.
    Routine(usize),
    /// A function of another file, through the slot at this address.
    Import(u64, &'a [u8]),
    Unknown,
}

/// What a routine does, in brief.
#[derive(Clone, Default)]
pub(crate) struct Outline {
    /// Whether it calls, loops, or enters the kernel.
    pub may_take_long: bool,
    pub returns: bool,
    pub has_indirect_jump: bool,
    /// Where it jumps to outside itself.
    pub exits: Vec<u64>,
    /// The routines that it calls.
    pub callees: Vec<u32>,
}

pub(crate) struct Survey<'a> {
    pub image: &'a Image,
    pub routines: Vec<Routine<'a>>,
    pub outlines: Vec<Outline>,
    names: &'a Names,
    code: Vec<Range<u64>>,
    slots: &'a FxHashMap<u64, Slot>,
    /// In order.
    mentions: Vec<(u64, Mention)>,
}

impl<'a> Survey<'a> {
    pub fn new(
        image: &'a Image,
        names: &'a Names,
        routines: Vec<Routine<'a>>,
        slots: &'a FxHashMap<u64, Slot>,
    ) -> Self {
        let code = image.code_ranges();
        let (outlines, mentions) = Default::default();
        let mut survey = Self { image, routines, outlines, names, code, slots, mentions };
        let mut tables = Vec::new();
        for index in 0..survey.routines.len() {
            let outline = survey.scan(survey.routines[index].extent.clone(), &mut tables);
            survey.outlines.push(outline);
        }
        for gap in survey.gaps() {
            survey.scan(gap, &mut tables);
        }
        survey.read_jump_tables(tables);
        image.data_words(|word| survey.mention(word, Mention::Table));
        survey.mentions.sort_unstable();
        survey.mentions.dedup();
        survey
    }

    /// The routine that an address lies in.
    pub fn routine_at(&self, address: u64) -> Option<usize> {
        let index =
            self.routines.partition_point(|it| it.extent.start <= address).checked_sub(1)?;
        self.routines[index].extent.contains(&address).then_some(index)
    }

    pub fn callee(&self, flow: Flow) -> Callee<'a> {
        let starting_at = |address: u64| {
            let found = self.routines.binary_search_by_key(&address, |it| it.extent.start);
            found.ok().map(Callee::Routine)
        };
        let through = |slot: u64| match self.slots.get(&slot)? {
            Slot::Own(address) => starting_at(*address),
            Slot::Import(name) => Some(Callee::Import(slot, name)),
        };
        let found = match flow {
            Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) => {
                starting_at(target).or_else(|| through(self.names.slot_of_stub(target)?))
            }
            Flow::CallThrough(slot) | Flow::JumpThrough(slot) => through(slot),
            _ => None,
        };
        found.unwrap_or(Callee::Unknown)
    }

    pub(super) fn mentions_in(&self, range: Range<u64>) -> &[(u64, Mention)] {
        let from = &self.mentions[self.mentions.partition_point(|it| it.0 < range.start)..];
        &from[..from.partition_point(|it| it.0 < range.end)]
    }

    /// Where the stretch of code ends that an address lies in.
    pub(super) fn end_of_code(&self, address: u64) -> Option<u64> {
        self.code.iter().find(|range| range.contains(&address)).map(|range| range.end)
    }

    fn mention(&mut self, address: u64, mention: Mention) {
        if self.end_of_code(address).is_some() {
            self.mentions.push((address, mention));
        }
    }

    fn scan(&mut self, extent: Range<u64>, tables: &mut Vec<u64>) -> Outline {
        let mut outline = Outline::default();
        let bytes = self.image.bytes_at(extent.start, extent.end - extent.start);
        let mut falls_out = false;
        for it in decode(bytes.unwrap_or_default(), extent.start) {
            self.note_flow(&it, &extent, &mut outline);
            match it.reference {
                Reference::None => {}
                Reference::Address(address) if self.end_of_code(address).is_none() => {
                    tables.push(address)
                }
                Reference::Address(address) if address == it.end() => {
                    self.mention(address, Mention::ProgramCounter)
                }
                Reference::Address(address) => self.mention(address, Mention::Computed),
                Reference::Access(address) => self.mention(address, Mention::Data),
                Reference::Constant(value) => self.mention(value, Mention::Table),
            }
            // A call at the very end is one that does not return.
            falls_out = if it.is_filler { falls_out } else { it.falls_through() && !it.is_call() };
        }
        outline.exits.extend(falls_out.then_some(extent.end));
        outline
    }

    fn note_flow(&mut self, it: &Instruction, extent: &Range<u64>, outline: &mut Outline) {
        match it.flow {
            Flow::Next => outline.may_take_long |= !it.is_movable && !it.is_filler,
            Flow::Return => outline.returns = true,
            Flow::Jump(target) | Flow::Branch(target) if extent.contains(&target) => {
                outline.may_take_long |= target <= it.address;
            }
            Flow::Jump(target) | Flow::Branch(target) => {
                self.mention(target, Mention::Branch);
                outline.exits.push(target);
            }
            Flow::Call(target) => self.mention(target, Mention::Branch),
            Flow::JumpIndirect | Flow::JumpThrough(_) => outline.has_indirect_jump = true,
            Flow::CallThrough(_) | Flow::CallIndirect | Flow::Trap | Flow::Invalid => {}
        }
        if it.is_call() {
            outline.may_take_long = true;
            if let Callee::Routine(index) = self.callee(it.flow) {
                outline.callees.push(index as u32);
            }
        }
    }

    /// The code that belongs to no routine.
    fn gaps(&self) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        for code in &self.code {
            let mut start = code.start;
            for routine in self.routines.iter().filter(|it| code.contains(&it.extent.start)) {
                gaps.push(start..routine.extent.start);
                start = start.max(routine.extent.end);
            }
            gaps.push(start..code.end);
        }
        let is_code = |gap: &Range<u64>| {
            let bytes = self.image.bytes_at(gap.start, gap.end.saturating_sub(gap.start));
            bytes.is_some_and(|bytes| !crate::arch::is_padding(bytes))
        };
        gaps.retain(is_code);
        gaps
    }

    /// Any data whose address is computed may be a table of distances from there to code.
    fn read_jump_tables(&mut self, mut tables: Vec<u64>) {
        tables.sort_unstable();
        tables.dedup();
        for (index, &table) in tables.iter().enumerate() {
            for entry in (table..tables.get(index + 1).copied().unwrap_or(u64::MAX)).step_by(4) {
                let distance = self.image.bytes_at(entry, 4).and_then(|bytes| bytes.first_chunk());
                let target =
                    distance.map(|it| table.wrapping_add_signed(i32::from_le_bytes(*it).into()));
                let Some(target) = target.filter(|&it| self.end_of_code(it).is_some()) else {
                    break;
                };
                self.mentions.push((target, Mention::Table));
            }
        }
    }
}
