//! The function table (`.gopclntab`) of Go 1.18 and later. The runtime needs it, so it survives
//! stripping.

mod locate;

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::bytes::{Bytes, c_string, number};

/// Field offsets in the runtime's `_func`.
const NAME: u64 = 4;
const PCSP: u64 = 16;
const PCFILE: u64 = 20;
const PCLN: u64 = 24;
const NPCDATA: u64 = 28;
const CU_OFFSET: u64 = 32;
const START_LINE: u64 = 36;

/// The indexes of the inlining information among a function's pcdata and funcdata.
const PCDATA_INL_TREE_INDEX: u64 = 2;
const FUNCDATA_INL_TREE: u64 = 3;
const MAX_INLINE_DEPTH: usize = 256;

pub(crate) struct Table {
    /// Go 1.20 added start lines to functions and to inlined calls.
    has_start_lines: bool,
    text: u64,
    instruction_size: u64,
    function_count: u64,
    names: Bytes,
    unit_files: Bytes,
    paths: Bytes,
    values: Bytes,
    functions: Bytes,
    /// The base of the funcdata offsets, which locate the inline trees.
    funcdata: Bytes,
}

pub(crate) struct Function<'a> {
    table: &'a Table,
    record: &'a [u8],
    pub extent: Range<u64>,
}

/// A function, real or inlined, and the line that it is running.
pub(crate) struct Frame<'a> {
    pub name: &'a [u8],
    pub start_line: Option<u32>,
    pub at: Option<(&'a [u8], u32)>,
}

struct InlinedCall {
    name: usize,
    call_offset: u64,
    start_line: Option<u32>,
}

/// How to find the caller of Go code.
#[derive(Clone, Copy)]
pub enum GoCaller {
    /// Its return address is this far above the stack pointer.
    At(u32),
    /// The code is a goroutine's outermost.
    None,
}

impl crate::Image {
    /// The code of the Go function with this name, if it is not always inlined.
    pub fn go_function(&self, name: &str) -> Option<Range<u64>> {
        let table = self.go()?;
        let mut functions = (0..table.function_count).map_while(|index| table.function(index));
        functions.find(|it| it.name() == name.as_bytes()).map(|it| it.extent)
    }

    /// The start of the Go function that holds an address.
    pub fn go_function_start(&self, address: u64) -> Option<u64> {
        Some(self.go()?.function_at(address)?.extent.start)
    }

    /// `None` if the address is not in Go code.
    pub fn go_caller(&self, address: u64) -> Option<GoCaller> {
        let function = self.go()?.function_at(address)?;
        match function.is_top_frame() {
            true => Some(GoCaller::None),
            false => function.stack_size(address).map(GoCaller::At),
        }
    }
}

impl Table {
    pub fn function_at(&self, address: u64) -> Option<Function<'_>> {
        self.function(self.index_at(address)?).filter(|function| function.extent.contains(&address))
    }

    /// The function that lexically encloses the closure at an address. The linker places it nearby.
    pub fn parent_of_closure(&self, address: u64) -> Option<Function<'_>> {
        let (index, name) = (self.index_at(address)?, self.function_at(address)?.name());
        let (parent, suffix) = name.split_at(name.iter().rposition(|byte| *byte == b'.')?);
        let nearby = (index.saturating_sub(16)..index + 16).filter_map(|at| self.function(at));
        nearby.filter(|_| suffix.starts_with(b".func")).find(|function| function.name() == parent)
    }

    fn index_at(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.text)?;
        let (mut low, mut high) = (0, self.function_count);
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            if number(&self.functions, 8 * middle, 4)? <= offset {
                low = middle;
            } else {
                high = middle;
            }
        }
        Some(low)
    }

    fn function(&self, index: u64) -> Option<Function<'_>> {
        let field = |at| number(&self.functions, 8 * index + at, 4);
        Some(Function {
            table: self,
            record: self.functions.get(field(4)? as usize..)?,
            extent: self.text.checked_add(field(0)?)?..self.text.checked_add(field(8)?)?,
        })
    }
}

impl<'a> Function<'a> {
    pub fn name(&self) -> &'a [u8] {
        self.field(NAME).map_or(&[], |name| c_string(&self.table.names, name as usize))
    }

    /// Whether the runtime's own tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.flags() & 1 != 0
    }

    /// Whether it sets the stack pointer in a way that `stack_size` does not describe.
    pub fn switches_stacks(&self) -> bool {
        self.flags() & 2 != 0
    }

    /// The bytes between the stack pointer and the return address; `None` for C code that Go
    /// linked.
    pub fn stack_size(&self, address: u64) -> Option<u32> {
        self.value(PCSP, address)
    }

    /// The `stack_size` after the prologue.
    pub fn frame_size(&self) -> Option<u32> {
        self.runs(PCSP).filter_map(|(_, size)| u32::try_from(size).ok()).max()
    }

    /// The function and those inlined into it at an address, outermost first.
    pub fn frames(&self, mut address: u64) -> Vec<Frame<'a>> {
        let mut frames = Vec::new();
        while let Some(call) = self.inlined_at(&self.table.funcdata, address)
            && frames.len() < MAX_INLINE_DEPTH
        {
            let name = c_string(&self.table.names, call.name);
            frames.push(Frame { name, start_line: call.start_line, at: self.line(address) });
            address = self.extent.start.wrapping_add(call.call_offset);
        }
        let start_line = if self.table.has_start_lines {
            self.field(START_LINE).map(|line| line as u32)
        } else {
            self.value(PCLN, self.extent.start)
        };
        frames.push(Frame { name: self.name(), start_line, at: self.line(address) });
        frames.reverse();
        frames
    }

    fn field(&self, offset: u64) -> Option<u64> {
        number(self.record, offset, 4)
    }

    /// The size of the fixed part of `_func`, which ends with the flags and `nfuncdata`.
    fn fixed_size(&self) -> u64 {
        if self.table.has_start_lines { 44 } else { 40 }
    }

    fn flags(&self) -> u64 {
        number(self.record, self.fixed_size() - 3, 1).unwrap_or(0)
    }

    fn line(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let file = self.field(CU_OFFSET)? + u64::from(self.value(PCFILE, address)?);
        let path =
            c_string(&self.table.paths, number(&self.table.unit_files, 4 * file, 4)? as usize);
        Some((path, self.value(PCLN, address)?)).filter(|_| !path.is_empty())
    }

    /// The offset in `_func` of the pcdata table that maps each address to its inline tree node.
    fn inline_indexes(&self) -> Option<u64> {
        (self.field(NPCDATA)? > PCDATA_INL_TREE_INDEX)
            .then(|| self.fixed_size() + 4 * PCDATA_INL_TREE_INDEX)
    }

    fn inlined_at(&self, funcdata: &[u8], address: u64) -> Option<InlinedCall> {
        let index = u64::from(self.value(self.inline_indexes()?, address)?);
        number(self.record, self.fixed_size() - 1, 1).filter(|count| *count > FUNCDATA_INL_TREE)?;
        let tree =
            self.field(self.fixed_size() + 4 * (self.field(NPCDATA)? + FUNCDATA_INL_TREE))?;
        let (size, name) = if self.table.has_start_lines { (16, 4) } else { (20, 12) };
        let field = |offset| number(funcdata, tree + index * size + offset, 4);
        Some(InlinedCall {
            name: field(name)? as usize,
            call_offset: field(name + 4)?,
            start_line: field(12).filter(|_| self.table.has_start_lines).map(|line| line as u32),
        })
    }

    fn value(&self, field: u64, address: u64) -> Option<u32> {
        let (_, value) = self.runs(field).find(|(end, _)| address < *end)?;
        u32::try_from(value).ok()
    }

    /// Decodes a pc-value table into runs of one value, each with its end address.
    fn runs(&self, field: u64) -> impl Iterator<Item = (u64, i32)> {
        let start = self.field(field).filter(|start| *start != 0);
        let bytes = start.and_then(|start| self.table.values.get(start as usize..));
        let mut reader = EndianSlice::new(bytes.unwrap_or_default(), LittleEndian);
        let (mut end, mut value) = (self.extent.start, -1i32);
        std::iter::from_fn(move || {
            let change = reader.read_uleb128_u32().ok()?;
            if change == 0 && end != self.extent.start {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = u64::from(reader.read_uleb128_u32().ok()?) * self.table.instruction_size;
            end = end.checked_add(length)?;
            Some((end, value))
        })
    }
}
