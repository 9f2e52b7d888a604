//! The names, source files and line tables of Java methods.

use std::ops::Range;

use perftap_stacks::{CodeLine, RemoteMemory};

use super::compressed::CompressedStream;
use super::layout::Layout;
use super::names::{JAVA, java_method, source_path};
use crate::frames::{Cache, FunctionFrames, Table};

const HAS_LINE_TABLE: u16 = 1;
/// A method has at most 65,535 bytes of bytecode, and each entry stands for at least one.
const MAX_LINES: usize = 1 << 16;
/// An entry whose steps do not fit into one byte.
const LONG_ENTRY: u8 = 0xff;

pub(super) struct Method {
    pub frames: FunctionFrames,
    /// Where its bytecode is.
    pub bytecode: Range<u64>,
    /// The bytecode index at which each line begins, in ascending order.
    lines: Table<(u32, u32)>,
    /// Its `ConstMethod` and that one's constant pool. They change if its class is redefined, or is
    /// unloaded and the memory reused.
    identity: (u64, u64),
}

impl Method {
    /// The line at a bytecode index, or 0.
    pub(super) fn line(&self, index: u32) -> u32 {
        let count = self.lines.partition_point(|it| it.0 <= index);
        self.lines[..count].last().map_or(0, |it| it.1)
    }
}

/// By the address of their `Method`.
#[derive(Default)]
pub(super) struct Methods(Cache<u64, Method>);

impl Methods {
    /// `None` if there is no method at that address.
    pub(super) fn get(
        &mut self,
        memory: &RemoteMemory,
        layout: &Layout,
        address: u64,
    ) -> Option<&mut Method> {
        let fixed = memory.word(address, layout.method.const_method);
        let identity = fixed.and_then(|it| Some((it, memory.word(it, layout.method.constants)?)));
        // What was read before stays valid after the process has exited.
        if fixed.is_none() || self.0.get(address).is_some_and(|it| Some(it.identity) == identity) {
            return self.0.get(address);
        }
        Some(self.0.insert(address, read(memory, layout, identity?)?))
    }
}

fn read(
    memory: &RemoteMemory,
    layout: &Layout,
    identity @ (fixed, pool): (u64, u64),
) -> Option<Method> {
    let fields = &layout.method;
    let symbol = |symbol: u64| {
        let length = memory.u16(symbol, fields.symbol_length)?;
        let text = memory.bytes(symbol.wrapping_add(fields.symbol_body), length.into())?;
        // Modified UTF-8 differs from UTF-8 only for NUL and for characters outside the BMP.
        let text = String::from_utf8_lossy(&text).into_owned();
        Some(text).filter(|it| !it.is_empty() && !it.contains(char::is_control))
    };
    let constant = |index: u16| {
        symbol(memory.word(pool, fields.pool_size.wrapping_add(8 * u64::from(index)))?)
    };
    let holder = memory.word(pool, fields.pool_holder)?;
    let class = symbol(memory.word(holder, fields.class_name)?)?;
    let name = java_method(&class, &constant(memory.u16(fixed, fields.name_index)?)?);

    let start = fixed.checked_add(fields.const_method_size)?;
    let bytecode = start..start.checked_add(memory.u16(fixed, fields.code_size)?.into())?;
    let mut lines = match memory.u16(fixed, fields.flags)? & HAS_LINE_TABLE {
        0 => Vec::new(),
        _ => line_table(CompressedStream::new(memory, bytecode.end, layout.release)),
    };
    lines.sort_by_key(|it| it.0);

    let (field, is_in_class) = fields.source_file_index;
    let file = memory.u16(if is_in_class { holder } else { pool }, field).filter(|&it| it != 0);
    let source = file.and_then(constant).map(|file| CodeLine {
        file: source_path(&class, &file).into(),
        line: lines.iter().map(|it| it.1).min().unwrap_or(0),
    });
    let lines = lines.into();
    Some(Method { frames: FunctionFrames::new(name, JAVA, source), bytecode, lines, identity })
}

fn line_table(mut stream: CompressedStream) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0_u32, 0_u32);
    let entry = || {
        let steps = match stream.byte()? {
            0 => return None,
            LONG_ENTRY => (stream.signed()?, stream.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) = (index.wrapping_add_signed(steps.0), line.wrapping_add_signed(steps.1));
        Some((index, line))
    };
    std::iter::from_fn(entry).take(MAX_LINES).collect()
}
