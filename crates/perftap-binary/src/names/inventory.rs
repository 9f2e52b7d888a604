//! Lists an image's functions and their entry points: exports, GOT slots and landing pads.

use std::ops::Range;

use gimli::{CfaRule, Pointer, Reader, RegisterRule, UnwindContext, X86_64};
use object::elf;
use rustc_hash::FxHashMap;

use super::Names;
use super::demangle::{demangle, without_suffixes};
use super::plt::Plt;
use crate::Image;
use crate::bytes::{Bytes, number};
use crate::image::Relocation;

/// A function, or a part that the compiler split off from one.
pub struct Routine<'a> {
    /// Its addresses.
    pub extent: Range<u64>,
    /// Its symbol; empty in stripped code.
    pub symbol: &'a [u8],
}

impl Routine<'_> {
    /// The symbol without clone suffixes such as `.cold` or `.isra.0`.
    pub fn stem(&self) -> &str {
        without_suffixes(str::from_utf8(self.symbol).unwrap_or_default())
    }
}

/// What the dynamic loader writes into a GOT slot.
pub enum GotEntry {
    /// An address in this image.
    Own(u64),
    /// The address of this symbol in another image.
    Import(Box<[u8]>),
}

impl Names {
    /// Every function that has a sized symbol or an FDE, in address order. PLT stubs are left out.
    pub fn routines(&self) -> Vec<Routine<'_>> {
        let named = self.symbols.sized().map(|(extent, symbol)| Routine { extent, symbol });
        let mut routines: Vec<Routine> = named.collect();
        let is_named = |start: u64| {
            let before = &routines[..routines.partition_point(|it| it.extent.start <= start)];
            before.last().is_some_and(|it| it.extent.contains(&start))
        };
        let mut extents = self.image.cfi().extents(&self.image);
        extents.retain(|extent| !is_named(extent.start) && !self.plt.contains(extent.start));
        routines.extend(extents.into_iter().map(|extent| Routine { extent, symbol: b"" }));
        routines.sort_by_key(|routine| routine.extent.start);
        routines
    }

    /// The display name of a symbol's function.
    pub fn display_name(&self, symbol: &[u8]) -> String {
        self.symbols.display_name(symbol)
    }

    /// The names of a routine: several if functions share its code.
    pub fn names_of(&self, routine: &Routine) -> Vec<String> {
        let folded = self.symbols.folded_at(routine.extent.start);
        folded.unwrap_or_else(|| vec![self.display_name(routine.symbol)])
    }

    /// Every name by which a user may know a routine: its own, those folded into it, and its
    /// aliases.
    pub fn names_and_aliases_of(&self, routine: &Routine) -> Vec<String> {
        let shown = std::iter::once(self.display_name(routine.symbol));
        shown.chain(self.symbols.aliases_at(routine.extent.start)).collect()
    }

    /// The GOT slot that the PLT stub at an address jumps through, if there is a stub.
    pub fn got_slot_of_plt_stub(&self, address: u64) -> Option<u64> {
        self.plt
            .contains(address)
            .then(|| crate::arch::got_slot_of_plt_stub(&self.image, address))?
    }
}

/// How a 64-bit function's stack looks at an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameState {
    /// The return address is on top.
    Empty,
    /// It has put something on the stack, or has no caller.
    Other,
}

impl Image {
    /// The state of the stack at an address; `None` without an FDE.
    pub fn frame_state(&self, address: u64, context: &mut FrameContext) -> Option<FrameState> {
        let fde = self.cfi().find(self, address).ok()??;
        let row = fde.row(&mut context.0, address).ok()?;
        let is_empty = *row.cfa()
            == CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 }
            && row.register(X86_64::RA) == Some(RegisterRule::Offset(-8))
            && !fde.entry.is_signal_trampoline();
        Some(if is_empty { FrameState::Empty } else { FrameState::Other })
    }

    /// The exception landing pads of the function at an address; `None` if its LSDA cannot be read.
    pub fn landing_pads(&self, address: u64) -> Option<Vec<u64>> {
        let Ok(Some(fde)) = self.cfi().find(self, address) else {
            return Some(Vec::new());
        };
        match fde.entry.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => {
                landing_pads(self.bytes_from(table)?, fde.extent().start)
            }
            Some(Pointer::Indirect(_)) => None,
        }
    }

    /// The symbol and the address of each function that the image exports.
    pub fn exports(&self) -> Vec<(Box<[u8]>, u64)> {
        let Some(table) = self.dynamic_symbols() else { return Vec::new() };
        let exported = (1..).map_while(|index| table.get(index)).filter(|symbol| {
            matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
                && symbol.section != elf::SHN_UNDEF
        });
        exported.map(|symbol| (table.name(&symbol).into(), symbol.address)).collect()
    }

    /// Whether it imports a symbol with one of these names.
    pub fn imports_any(&self, names: &[&str]) -> bool {
        let Some(table) = self.dynamic_symbols() else { return false };
        let mut imports =
            (1..).map_while(|index| table.get(index)).filter(|it| it.section == elf::SHN_UNDEF);
        imports.any(|symbol| names.iter().any(|name| name.as_bytes() == table.name(&symbol)))
    }

    /// The GOT slots whose contents the relocations determine, by address.
    pub fn got_entries(&self) -> FxHashMap<u64, GotEntry> {
        let symbols = self.dynamic_symbols();
        let tables = [self.section(".got.plt"), self.section(".got")];
        let is_slot = |address: u64| {
            tables.iter().flatten().any(|table| address.wrapping_sub(table.address) < table.size)
        };
        let relocations = self.relocations().filter(|relocation| is_slot(relocation.address));
        let content = |relocation: &Relocation| match relocation.kind {
            elf::R_X86_64_RELATIVE => relocation.addend.map(GotEntry::Own),
            elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                let table = symbols.as_ref()?;
                let symbol =
                    table.get(relocation.symbol).filter(|it| it.section == elf::SHN_UNDEF)?;
                Some(GotEntry::Import(table.name(&symbol).into()))
            }
            _ => None,
        };
        relocations.filter_map(|it| Some((it.address, content(&it)?))).collect()
    }

    /// The addresses of the functions with these names, exported or not.
    pub fn functions_named(&self, names: &[&str]) -> Vec<(usize, u64)> {
        let mut found = FxHashMap::default();
        self.function_symbols(|symbol, address| {
            let index = names.iter().position(|it| it.as_bytes() == symbol);
            found.extend(index.map(|index| (index, address)));
        });
        found.into_iter().collect()
    }

    /// Calls `visit` with the symbol and the address of each function, exported or not.
    pub fn function_symbols(&self, mut visit: impl FnMut(&[u8], u64)) {
        for table in [self.all_symbols(), self.dynamic_symbols()].into_iter().flatten() {
            for symbol in (1..).map_while(|index| table.get(index)) {
                if symbol.kind == elf::STT_FUNC && symbol.section != elf::SHN_UNDEF {
                    visit(table.name(&symbol), symbol.address);
                }
            }
        }
    }

    /// The address range of the FDE that covers an address.
    pub fn function_extent(&self, address: u64) -> Option<Range<u64>> {
        Some(self.cfi().find(self, address).ok()??.extent())
    }

    /// The GOT slot that the PLT stub at an address jumps through, if there is a stub.
    pub fn plt_got_slot(&self, address: u64) -> Option<u64> {
        Plt::new(self)
            .contains(address)
            .then(|| crate::arch::got_slot_of_plt_stub(self, address))?
    }

    /// Calls `visit` with every aligned word of the image's data. That includes the relocation
    /// addends, so it covers every code address that a table may hold.
    pub fn data_words(&self, mut visit: impl FnMut(u64)) {
        let sections = self.loaded_sections(false);
        let whole_segments =
            self.segments().iter().map(|it| it.address..it.address.saturating_add(it.size));
        for range in sections.unwrap_or_else(|| whole_segments.collect()) {
            let start = range.start.next_multiple_of(8);
            let bytes = self.bytes_at(start, range.end.saturating_sub(start)).unwrap_or_default();
            bytes.as_chunks().0.iter().for_each(|word| visit(u64::from_le_bytes(*word)));
        }
    }

    /// Whether the loader writes into its code.
    pub fn has_text_relocations(&self) -> bool {
        let code = self.code_ranges();
        self.relocations().any(|it| code.iter().any(|range| range.contains(&it.address)))
    }

    /// The address range that it occupies when loaded.
    pub fn extent(&self) -> Range<u64> {
        let start = self.segments().iter().map(|it| it.address).min();
        let end = self.segments().iter().map(|it| it.address.saturating_add(it.memory_size)).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    /// Where its code lies, in order.
    pub fn code_ranges(&self) -> Vec<Range<u64>> {
        let segments = self.segments().iter().filter(|segment| segment.executable);
        let whole_segments =
            || segments.map(|it| it.address..it.address.saturating_add(it.size)).collect();
        let mut ranges = self.loaded_sections(true).unwrap_or_else(whole_segments);
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}

/// The display name of an imported function.
pub fn demangle_symbol(symbol: &[u8]) -> String {
    demangle(&String::from_utf8_lossy(symbol))
}

/// Working memory for [`Image::frame_state`].
#[derive(Default)]
pub struct FrameContext(UnwindContext<usize>);

/// Reads the call-site table of an Itanium C++ ABI LSDA, which Rust uses too.
fn landing_pads(mut table: Bytes, function: u64) -> Option<Vec<u64>> {
    const OMITTED: u8 = gimli::DW_EH_PE_omit.0;
    // With an explicit `LPStart`, the landing pads may be in any function.
    (table.read_u8().ok()? == OMITTED).then_some(())?;
    if table.read_u8().ok()? != OMITTED {
        table.read_uleb128().ok()?;
    }
    let encoding = gimli::DwEhPe(table.read_u8().ok()?);
    let length = table.read_uleb128().ok()?;
    let mut sites = table.split(length as usize).ok()?;
    let field = |sites: &mut Bytes| match encoding {
        gimli::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => number(&sites.split(4).ok()?, 0, 4),
        _ => None,
    };
    let mut pads = Vec::new();
    while !Reader::is_empty(&sites) {
        let (_start, _length, pad) = (field(&mut sites)?, field(&mut sites)?, field(&mut sites)?);
        sites.read_uleb128().ok()?;
        pads.extend((pad != 0).then(|| function.wrapping_add(pad)));
    }
    pads.sort_unstable();
    pads.dedup();
    Some(pads)
}
