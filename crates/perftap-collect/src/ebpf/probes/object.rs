//! Links a program out of the object that clang has built.
//!
//! The kernel itself fits the programs to its types, so a session starts without parsing those.

use std::os::fd::{AsFd, AsRawFd};

use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object as _, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex,
    SymbolKind,
};
use perftap_sys::bpf::{Code, Map};

use super::btf;

pub(super) static BYTES: &[u8] = include_bytes!("../programs/perftap.o");

const CALL: u8 = 0x85;
const LOAD_64: u8 = 0x18;

/// What an instruction's source register says of its operand.
const NUMBER: u64 = 0;
const MAP: u64 = 1;
const MAP_VALUE: u64 = 2;
const LOCAL_CALL: u64 = 1;
const FUNCTION: u64 = 4;

/// The meaning of a name that the programs leave undefined.
#[derive(Clone, Copy)]
pub(super) enum Supply {
    Number(u64),
    /// A map, by its descriptor.
    Map(i32),
    /// The address of a map's only value.
    ValueOf(i32),
}

impl Supply {
    pub(super) fn map(map: &Map) -> Self {
        Self::Map(map.as_fd().as_raw_fd())
    }

    pub(super) fn value_of(map: &Map) -> Self {
        Self::ValueOf(map.as_fd().as_raw_fd())
    }
}

/// A section, and an offset in it.
type Place = (SectionIndex, u64);

pub(super) struct Object(ElfFile64<'static, LittleEndian>);

impl Object {
    pub(super) fn parse() -> Option<Self> {
        ElfFile64::parse(BYTES).ok().map(Self)
    }

    pub(super) fn types(&self) -> Option<&'static [u8]> {
        self.0.section_by_name(".BTF")?.data().ok()
    }

    /// A program, followed by the functions that it uses.
    pub(super) fn link(&self, name: &str, supply: impl Fn(&str) -> Option<Supply>) -> Option<Code> {
        let entry = self.0.symbol_by_name(name)?;
        let mut functions = vec![(entry.section_index()?, entry.address())];
        let (mut code, mut starts, mut references) = (Code::default(), Vec::new(), Vec::new());
        while let Some(&(index, offset)) = functions.get(starts.len()) {
            let start = code.instructions.len();
            starts.push(start);
            self.append(&mut code, (index, offset))?;
            let relocations: Vec<_> = self.0.section_by_index(index).ok()?.relocations().collect();
            for at in start..code.instructions.len() {
                let (instruction, here) = (code.instructions[at], offset + 8 * (at - start) as u64);
                let symbol =
                    match relocations.iter().find(|it| it.0 == here).map(|it| it.1.target()) {
                        Some(RelocationTarget::Symbol(symbol)) => {
                            self.0.symbol_by_index(symbol).ok()
                        }
                        _ => None,
                    };
                let operand = instruction as i64 >> 32;
                let (base, distance) = match (instruction as u8, symbol) {
                    (LOAD_64, Some(symbol)) if symbol.is_undefined() => {
                        load(&mut code.instructions[at..], supply(symbol.name().ok()?)?);
                        continue;
                    }
                    (LOAD_64, Some(it)) => ((it.section_index()?, it.address()), operand),
                    (CALL, Some(it)) => ((it.section_index()?, it.address()), 8 * (operand + 1)),
                    (CALL, None) if instruction >> 12 & 15 == LOCAL_CALL => {
                        ((index, here), 8 * (operand + 1))
                    }
                    _ => continue,
                };
                let callee = (base.0, base.1.wrapping_add_signed(distance));
                if !functions.contains(&callee) {
                    functions.push(callee);
                }
                references.push((at, functions.iter().position(|it| *it == callee)?));
            }
        }
        for (at, callee) in references {
            let instruction = &mut code.instructions[at];
            let source = if *instruction as u8 == CALL { LOCAL_CALL } else { FUNCTION };
            set_operand(instruction, source, starts[callee].wrapping_sub(at + 1) as u32);
        }
        Some(code)
    }

    /// Appends a function, with what `.BTF.ext` says of it.
    fn append(&self, code: &mut Code, (index, offset): Place) -> Option<()> {
        let function = self.0.symbols().find(|it| {
            it.kind() == SymbolKind::Text
                && (it.section_index(), it.address()) == (Some(index), offset)
        })?;
        let section = self.0.section_by_index(index).ok()?;
        let (name, start) = (section.name().ok()?, 8 * code.instructions.len() as u32);
        let moved = |at: u32| {
            let within =
                at.checked_sub(offset as u32).filter(|&it| u64::from(it) < function.size());
            within.map(|within| start + within)
        };
        let functions = self.notes(0, name)?.into_iter();
        code.functions.extend(functions.filter_map(|[at, id]| Some([moved(at)? / 8, id])));
        let relocations = self.notes(2, name)?.into_iter();
        code.relocations.extend(
            relocations.filter_map(|[at, id, field, kind]| Some([moved(at)?, id, field, kind])),
        );
        let bytes = section.data_range(offset, function.size()).ok()??;
        code.instructions.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        Some(())
    }

    /// The records that a part of `.BTF.ext` has for a section. Each begins with an offset.
    fn notes<const WORDS: usize>(&self, part: usize, section: &str) -> Option<Vec<[u32; WORDS]>> {
        let strings = btf::part(self.types()?, 1)?;
        let mut rest =
            btf::part(self.0.section_by_name(".BTF.ext")?.data().ok()?, part)?.get(4..)?;
        while let Some((name, count)) = btf::word(rest, 0).zip(btf::word(rest, 1)) {
            let records;
            (records, rest) = rest[8..].split_at_checked(count as usize * 4 * WORDS)?;
            if btf::is_string(strings, name, section) {
                let words: Vec<u32> = (0..).map_while(|index| btf::word(records, index)).collect();
                return Some(words.as_chunks().0.to_vec());
            }
        }
        Some(Vec::new())
    }
}

/// Fills in a load of 64 bits, which takes two instructions.
fn load(instructions: &mut [u64], supply: Supply) {
    let (source, value) = match supply {
        Supply::Number(number) => (NUMBER, number),
        Supply::Map(descriptor) => (MAP, descriptor as u64),
        Supply::ValueOf(descriptor) => (MAP_VALUE, descriptor as u64),
    };
    if let [low, high, ..] = instructions {
        set_operand(low, source, value as u32);
        set_operand(high, 0, (value >> 32) as u32);
    }
}

fn set_operand(instruction: &mut u64, source: u64, operand: u32) {
    *instruction = *instruction & 0xffff_0fff | source << 12 | u64::from(operand) << 32;
}
