//! Links one program from the object file that clang built.
//!
//! The kernel applies the CO-RE relocations itself, so a session starts without parsing the
//! kernel's BTF for them.

use std::os::fd::{AsFd, AsRawFd};

use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object as _, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex,
    SymbolKind,
};
use perftap_sys::bpf::{Code, Map};

use super::btf;

pub(super) static BYTES: &[u8] = include_bytes!("../programs/perftap.o");

const BPF_CALL: u8 = 0x85;
const BPF_LD_IMM64: u8 = 0x18;

/// Values of an instruction's `src_reg`, which say how to interpret its immediate.
const IMMEDIATE: u64 = 0;
const BPF_PSEUDO_MAP_FD: u64 = 1;
const BPF_PSEUDO_MAP_VALUE: u64 = 2;
const BPF_PSEUDO_CALL: u64 = 1;
const BPF_PSEUDO_FUNC: u64 = 4;

/// The value of a symbol that the programs leave undefined (`EXTERN` in C).
#[derive(Clone, Copy)]
pub(super) enum ExternValue {
    Number(u64),
    /// A map, by its descriptor.
    Map(i32),
    /// The address of a map's only value.
    ValueOf(i32),
}

impl ExternValue {
    pub(super) fn map(map: &Map) -> Self {
        Self::Map(map.as_fd().as_raw_fd())
    }

    pub(super) fn value_of(map: &Map) -> Self {
        Self::ValueOf(map.as_fd().as_raw_fd())
    }
}

/// A section, and an offset in it.
type SectionOffset = (SectionIndex, u64);

pub(super) struct Object(ElfFile64<'static, LittleEndian>);

impl Object {
    pub(super) fn parse() -> Option<Self> {
        ElfFile64::parse(BYTES).ok().map(Self)
    }

    pub(super) fn types(&self) -> Option<&'static [u8]> {
        self.0.section_by_name(".BTF")?.data().ok()
    }

    /// A program, followed by the functions that it uses.
    pub(super) fn link(
        &self,
        name: &str,
        resolve_extern: impl Fn(&str) -> Option<ExternValue>,
    ) -> Option<Code> {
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
                    (BPF_LD_IMM64, Some(symbol)) if symbol.is_undefined() => {
                        load(&mut code.instructions[at..], resolve_extern(symbol.name().ok()?)?);
                        continue;
                    }
                    (BPF_LD_IMM64, Some(it)) => ((it.section_index()?, it.address()), operand),
                    (BPF_CALL, Some(it)) => {
                        ((it.section_index()?, it.address()), 8 * (operand + 1))
                    }
                    (BPF_CALL, None) if instruction >> 12 & 15 == BPF_PSEUDO_CALL => {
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
            let source =
                if *instruction as u8 == BPF_CALL { BPF_PSEUDO_CALL } else { BPF_PSEUDO_FUNC };
            set_operand(instruction, source, starts[callee].wrapping_sub(at + 1) as u32);
        }
        Some(code)
    }

    /// Appends a function, with its `.BTF.ext` function info and CO-RE relocations.
    fn append(&self, code: &mut Code, (index, offset): SectionOffset) -> Option<()> {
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
        let functions = self.btf_ext_records(0, name)?.into_iter();
        code.functions.extend(functions.filter_map(|[at, id]| Some([moved(at)? / 8, id])));
        let relocations = self.btf_ext_records(2, name)?.into_iter();
        code.relocations.extend(
            relocations.filter_map(|[at, id, field, kind]| Some([moved(at)?, id, field, kind])),
        );
        let bytes = section.data_range(offset, function.size()).ok()??;
        code.instructions.extend(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        Some(())
    }

    /// The records that a part of `.BTF.ext` has for a section. Each begins with an offset.
    fn btf_ext_records<const WORDS: usize>(
        &self,
        part: usize,
        section: &str,
    ) -> Option<Vec<[u32; WORDS]>> {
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

/// Patches a 64-bit immediate load, which spans two instructions.
fn load(instructions: &mut [u64], resolve_extern: ExternValue) {
    let (source, value) = match resolve_extern {
        ExternValue::Number(number) => (IMMEDIATE, number),
        ExternValue::Map(descriptor) => (BPF_PSEUDO_MAP_FD, descriptor as u64),
        ExternValue::ValueOf(descriptor) => (BPF_PSEUDO_MAP_VALUE, descriptor as u64),
    };
    if let [low, high, ..] = instructions {
        set_operand(low, source, value as u32);
        set_operand(high, 0, (value >> 32) as u32);
    }
}

fn set_operand(instruction: &mut u64, source: u64, operand: u32) {
    *instruction = *instruction & 0xffff_0fff | source << 12 | u64::from(operand) << 32;
}
