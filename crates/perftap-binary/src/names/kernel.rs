//! The kernel's function names, from `/proc/kallsyms`.

use std::ops::Range;

use perftap_sys::page_size;

use super::demangle::{alias_rank, without_suffixes};

/// A longer stretch without symbols is a gap, not a function.
const MAX_FUNCTION_SIZE: u64 = 128 << 10;

/// The functions of the kernel and its modules.
pub struct KernelNames {
    start: u64,
    functions: Vec<Function>,
    /// All names, one after the other.
    names: String,
}

struct Function {
    address: u64,
    size: u32,
    /// The end of its name in `names`. The name starts at the previous function's `name_end`.
    name_end: u32,
}

struct Symbol<'a> {
    address: u64,
    kind: u8,
    name: &'a str,
    /// Such as `[ext4]` or `[bpf]`; empty for the kernel itself.
    module: &'a str,
}

impl KernelNames {
    /// Reads the text of `/proc/kallsyms`. Gives `None` if its addresses are hidden.
    pub fn parse(kallsyms: &[u8]) -> Option<KernelNames> {
        let symbols = str::from_utf8(kallsyms).ok()?.lines().filter_map(Symbol::parse);
        let mut symbols: Vec<_> = symbols.filter(|symbol| symbol.address != 0).collect();
        symbols.sort_by_key(|symbol| symbol.address);
        let start =
            symbols.iter().find(|symbol| matches!(symbol.name, "_text" | "_stext"))?.address;
        let mut names = KernelNames { start, functions: Vec::new(), names: String::new() };
        let mut groups = symbols.chunk_by(|one, other| one.address == other.address).peekable();
        while let Some(aliases) = groups.next() {
            let functions = aliases.iter().filter(|symbol| symbol.is_function());

            // Unlike `min_by_key`, this computes no rank for a symbol without aliases.
            let best = functions.min_by(|one, other| one.alias_rank().cmp(&other.alias_rank()));
            let Some(symbol) = best else { continue };
            names.names.push_str(if symbol.name.contains('.') {
                without_suffixes(symbol.name)
            } else {
                symbol.name
            });
            names.functions.push(Function {
                address: symbol.address,
                size: symbol.size(groups.peek().map(|next| &next[0])) as u32,
                name_end: names.names.len().try_into().ok()?,
            });
        }
        Some(names)
    }

    /// The address of the kernel's first instruction, `_text`.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The extent and name of the function around an address.
    pub fn lookup(&self, address: u64) -> Option<(Range<u64>, &str)> {
        let after = self.functions.partition_point(|function| function.address <= address);
        let (function, before) = self.functions[..after].split_last()?;
        let extent = function.address..function.address.saturating_add(function.size.into());
        let name =
            before.last().map_or(0, |last| last.name_end) as usize..function.name_end as usize;
        extent.contains(&address).then(|| (extent, &self.names[name]))
    }
}

impl<'a> Symbol<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.split_once(' ')?;
        let (kind, rest) = (*rest.as_bytes().first()?, rest.get(2..)?);
        // Only a module's line ends in a bracket, so other lines need not be searched.
        let (name, module) =
            if rest.ends_with(']') { rest.rsplit_once(['\t', ' '])? } else { (rest, "") };
        Some(Symbol { address: u64::from_str_radix(address, 16).ok()?, kind, name, module })
    }

    fn alias_rank(&self) -> impl Ord + 'a {
        alias_rank(self.name.as_bytes(), self.kind.is_ascii_lowercase())
    }

    fn is_function(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
            && !matches!(self.name, "_etext" | "_einittext")
            && !self.name.starts_with("__pfx_")
    }

    /// kallsyms has no sizes. A function extends to the next symbol if they were laid out together;
    /// otherwise only its first page is certain not to belong to other code.
    fn size(&self, next: Option<&Symbol>) -> u64 {
        let distance = next.map_or(u64::MAX, |next| next.address - self.address);
        let is_together =
            self.module != "[bpf]" && next.is_some_and(|next| next.module == self.module);
        if is_together && distance <= MAX_FUNCTION_SIZE {
            distance
        } else {
            distance.min(page_size() - self.address % page_size())
        }
    }
}
