//! Reads a running HotSpot's memory through the VMStructs tables that it exports for debuggers.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use perftap_binary::ElfClass;
use perftap_stacks::Mapping;
use rustc_hash::FxHashMap;

use super::names::java_method;

/// A table or a flag list that seems longer than this is corrupt.
const MAX_ROWS: u64 = 8192;

const TYPES: [&str; 9] = [
    "AbstractInterpreter",
    "StubQueue",
    "Method",
    "ConstMethod",
    "ConstantPool",
    "Klass",
    "Symbol",
    "JVMFlag",
    "Flag",
];

pub(super) struct VmStructs {
    memory: Arc<File>,
    /// For `Type::field` its offset, or its address if it is static; for `Type` its size.
    layout: FxHashMap<String, u64>,
}

impl VmStructs {
    /// `library` is the code of `libjvm.so`, which must have started.
    pub(super) fn read(memory: Arc<File>, library: &Mapping) -> Option<Self> {
        // Pointers are read as 8 bytes.
        let image =
            library.file.as_ref()?.image.as_ref().filter(|it| it.class() == ElfClass::Elf64)?;
        let bias = library.start.wrapping_sub(image.address_of_offset(library.offset)?);
        let this = Self { memory, layout: FxHashMap::default() };
        let global =
            |name: &str| this.word(bias.wrapping_add(image.export(&format!("gHotSpotVM{name}"))?));
        let mut layout = FxHashMap::default();

        let column = |name| global(&format!("StructEntry{name}Offset"));
        let [field, is_static, offset, address] =
            ["FieldName", "IsStatic", "Offset", "Address"].map(column);
        for (name, row) in
            this.rows(global("Structs")?, global("StructEntryArrayStride")?, column("TypeName")?)
        {
            let value = if this.bytes::<4>(row.wrapping_add(is_static?))? == [0; 4] {
                offset?
            } else {
                address?
            };
            let field = this.text(row.wrapping_add(field?))?;
            layout.insert(format!("{name}::{field}"), this.word(row.wrapping_add(value))?);
        }
        let size = global("TypeEntrySizeOffset")?;
        for (name, row) in this.rows(
            global("Types")?,
            global("TypeEntryArrayStride")?,
            global("TypeEntryTypeNameOffset")?,
        ) {
            layout.insert(name, this.word(row.wrapping_add(size))?);
        }
        Some(Self { layout, ..this })
    }

    /// The addresses of the interpreter's code.
    pub(super) fn interpreter(&self) -> Option<Range<u64>> {
        let queue = self.word(self.field(0, "AbstractInterpreter::_code")?)?;
        let start = self.word(self.field(queue, "StubQueue::_stub_buffer")?)?;
        let size = u32::from_ne_bytes(self.bytes(self.field(queue, "StubQueue::_buffer_limit")?)?);
        Some(start..start.checked_add(size.into())?)
    }

    /// The name of a `Method`; `None` if there is none at that address.
    pub(super) fn method(&self, method: u64) -> Option<String> {
        let fixed = self.word(self.field(method, "Method::_constMethod")?)?;
        let pool = self.word(self.field(fixed, "ConstMethod::_constants")?)?;
        let index = u16::from_ne_bytes(self.bytes(self.field(fixed, "ConstMethod::_name_index")?)?);
        let entry = self.field(pool, "ConstantPool")?.wrapping_add(8 * u64::from(index));
        let class = self.word(self.field(pool, "ConstantPool::_pool_holder")?)?;
        Some(java_method(&self.symbol(self.field(class, "Klass::_name")?)?, &self.symbol(entry)?))
    }

    /// The value of a boolean option, however it was given.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        let kind = ["JVMFlag", "Flag"].into_iter().find(|it| self.layout.contains_key(*it))?;
        let field = |base, name| self.field(base, &format!("{kind}::{name}"));
        let (first, count) = (self.word(field(0, "flags")?)?, self.word(field(0, "numFlags")?)?);
        let mut flags = (0..count.min(MAX_ROWS))
            .map(|it| first.wrapping_add(it.wrapping_mul(self.layout[kind])));
        let flag = flags.find(|&it| {
            field(it, "_name").and_then(|it| self.text(it)).is_some_and(|it| it == name)
        })?;
        Some(self.bytes(self.word(field(flag, "_addr")?)?)? != [0])
    }

    /// The rows of a table that are about the types we need.
    fn rows(&self, first: u64, stride: u64, name: u64) -> impl Iterator<Item = (String, u64)> {
        let rows = (0..MAX_ROWS).map(move |index| first.wrapping_add(index.wrapping_mul(stride)));
        let named = rows.map_while(move |row| Some((self.text(row.wrapping_add(name))?, row)));
        named.filter(|(name, _)| TYPES.contains(&name.as_str()))
    }

    fn field(&self, base: u64, name: &str) -> Option<u64> {
        Some(base.wrapping_add(*self.layout.get(name)?))
    }

    /// The text of the `Symbol` whose address is stored at `slot`.
    fn symbol(&self, slot: u64) -> Option<String> {
        let symbol = self.word(slot)?;
        let length = u16::from_ne_bytes(self.bytes(self.field(symbol, "Symbol::_length")?)?);
        let mut text = vec![0; length.into()];
        self.memory.read_exact_at(&mut text, self.field(symbol, "Symbol::_body")?).ok()?;
        String::from_utf8(text).ok().filter(|it| !it.is_empty() && !it.contains(char::is_control))
    }

    /// The start of the C string whose address is stored at `slot`.
    fn text(&self, slot: u64) -> Option<String> {
        let bytes = self.bytes::<64>(self.word(slot)?)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }

    fn bytes<const SIZE: usize>(&self, address: u64) -> Option<[u8; SIZE]> {
        let mut bytes = [0; SIZE];
        self.memory.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }
}
