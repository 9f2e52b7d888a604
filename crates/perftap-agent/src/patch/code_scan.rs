//! Scans all code and data of a file for cross-references into its functions.

use std::ops::Range;

use perftap_binary::Image;
use perftap_binary::names::{GotEntry, Names, Routine};
use rustc_hash::FxHashMap;

use crate::arch::{Flow, Instruction, Reference, decode};

/// How a code address is referenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Xref {
    /// Another function jumps there, or any calls it.
    Branch,
    /// A jump table, a word of data or a constant has its value, perhaps by chance.
    Table,
    /// An instruction computes it.
    Computed,
    /// The preceding instruction computes it, as sanitizers do to get the pc for a report.
    ProgramCounter,
    /// An instruction reads or writes it.
    Data,
}

/// The target of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee<'a> {
    /// The start of the routine with this index.
    Routine(usize),
    /// A function of another file, through the slot at this address.
    Import(u64, &'a [u8]),
    Unknown,
}

/// A summary of a routine's control flow.
#[derive(Clone, Default)]
pub(crate) struct FunctionSummary {
    /// Whether it calls, loops, or enters the kernel.
    pub may_take_long: bool,
    pub returns: bool,
    pub has_indirect_jump: bool,
    /// Its jump targets outside itself.
    pub exits: Vec<u64>,
    /// The routines that it calls.
    pub callees: Vec<u32>,
}

pub(crate) struct CodeScan<'a> {
    pub image: &'a Image,
    pub routines: Vec<Routine<'a>>,
    pub summaries: Vec<FunctionSummary>,
    names: &'a Names,
    code: Vec<Range<u64>>,
    slots: &'a FxHashMap<u64, GotEntry>,
    /// In order.
    xrefs: Vec<(u64, Xref)>,
}

impl<'a> CodeScan<'a> {
    pub fn new(
        image: &'a Image,
        names: &'a Names,
        routines: Vec<Routine<'a>>,
        slots: &'a FxHashMap<u64, GotEntry>,
    ) -> Self {
        let code = image.code_ranges();
        let (summaries, xrefs) = Default::default();
        let mut code_scan = Self { image, routines, summaries, names, code, slots, xrefs };
        let mut tables = Vec::new();
        for index in 0..code_scan.routines.len() {
            let summary = code_scan.scan(code_scan.routines[index].extent.clone(), &mut tables);
            code_scan.summaries.push(summary);
        }
        for gap in code_scan.gaps() {
            code_scan.scan(gap, &mut tables);
        }
        code_scan.read_jump_tables(tables);
        image.data_words(|word| code_scan.add_xref(word, Xref::Table));
        code_scan.xrefs.sort_unstable();
        code_scan.xrefs.dedup();
        code_scan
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
            GotEntry::Own(address) => starting_at(*address),
            GotEntry::Import(name) => Some(Callee::Import(slot, name)),
        };
        let found = match flow {
            Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) => {
                starting_at(target).or_else(|| through(self.names.got_slot_of_plt_stub(target)?))
            }
            Flow::CallViaSlot(slot) | Flow::JumpViaSlot(slot) => through(slot),
            _ => None,
        };
        found.unwrap_or(Callee::Unknown)
    }

    pub(super) fn xrefs_in(&self, range: Range<u64>) -> &[(u64, Xref)] {
        let from = &self.xrefs[self.xrefs.partition_point(|it| it.0 < range.start)..];
        &from[..from.partition_point(|it| it.0 < range.end)]
    }

    /// The end of the code range that contains an address.
    pub(super) fn end_of_code(&self, address: u64) -> Option<u64> {
        self.code.iter().find(|range| range.contains(&address)).map(|range| range.end)
    }

    fn add_xref(&mut self, address: u64, xref: Xref) {
        if self.end_of_code(address).is_some() {
            self.xrefs.push((address, xref));
        }
    }

    fn scan(&mut self, extent: Range<u64>, tables: &mut Vec<u64>) -> FunctionSummary {
        let mut summary = FunctionSummary::default();
        let bytes = self.image.bytes_at(extent.start, extent.end - extent.start);
        let mut falls_out = false;
        for it in decode(bytes.unwrap_or_default(), extent.start) {
            self.note_flow(&it, &extent, &mut summary);
            match it.reference {
                Reference::None => {}
                Reference::Address(address) if self.end_of_code(address).is_none() => {
                    tables.push(address)
                }
                Reference::Address(address) if address == it.end() => {
                    self.add_xref(address, Xref::ProgramCounter)
                }
                Reference::Address(address) => self.add_xref(address, Xref::Computed),
                Reference::Access(address) => self.add_xref(address, Xref::Data),
                Reference::Constant(value) => self.add_xref(value, Xref::Table),
            }
            // A call at the very end is one that does not return.
            falls_out =
                if it.is_nop_or_int3 { falls_out } else { it.falls_through() && !it.is_call() };
        }
        summary.exits.extend(falls_out.then_some(extent.end));
        summary
    }

    fn note_flow(&mut self, it: &Instruction, extent: &Range<u64>, summary: &mut FunctionSummary) {
        match it.flow {
            Flow::Next => summary.may_take_long |= !it.is_relocatable && !it.is_nop_or_int3,
            Flow::Return => summary.returns = true,
            Flow::Jump(target) | Flow::Branch(target) if extent.contains(&target) => {
                summary.may_take_long |= target <= it.address;
            }
            Flow::Jump(target) | Flow::Branch(target) => {
                self.add_xref(target, Xref::Branch);
                summary.exits.push(target);
            }
            Flow::Call(target) => self.add_xref(target, Xref::Branch),
            Flow::JumpIndirect | Flow::JumpViaSlot(_) => summary.has_indirect_jump = true,
            Flow::CallViaSlot(_) | Flow::CallIndirect | Flow::Trap | Flow::Invalid => {}
        }
        if it.is_call() {
            summary.may_take_long = true;
            if let Callee::Routine(index) = self.callee(it.flow) {
                summary.callees.push(index as u32);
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

    /// Any data whose address is computed may be a jump table of 32-bit offsets from that address.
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
                self.xrefs.push((target, Xref::Table));
            }
        }
    }
}
