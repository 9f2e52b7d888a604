//! The function symbols of an image and of its debug files, sorted by address.

use std::cell::OnceCell;
use std::ops::Range;

use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::aliases::{self, Alias};
use super::demangle::{alias_rank, demangle, is_mangled, without_suffixes};
use crate::bytes::{Bytes, c_string};
use crate::{Image, arch};

/// How many preceding symbols are searched for one that encloses an address.
const MAX_NESTED: usize = 16;
const MAX_ALIAS_LEN: usize = 128;

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u32,
    name: u32,
    /// For a local symbol, the name of its source file; or 0.
    file: u32,
    table: u8,
    is_local: bool,
    is_weak: bool,
    is_function: bool,
}

#[derive(Default)]
pub(super) struct Symbols {
    strings: Vec<Bytes>,
    sized: Vec<Entry>,
    /// Symbols without a size, mostly from assembly.
    labels: Vec<Entry>,
    variables: Vec<Entry>,
    /// Maps internal aliases such as `__libc_malloc` to their public symbols.
    public: FxHashMap<Box<[u8]>, Entry>,
    /// All symbols of the functions that have several, the best first.
    aliases: FxHashMap<u64, Vec<Entry>>,
    exports_only_aliases: bool,
    /// The addresses of the static functions whose name another file uses too.
    ambiguous: OnceCell<FxHashSet<u64>>,
}

impl Symbols {
    pub fn new(images: &[&Image]) -> Symbols {
        let exports_only_aliases = aliases::exports_only_aliases(images);
        let mut symbols = Symbols { exports_only_aliases, ..Symbols::default() };
        let mut entries = Vec::new();
        for image in images {
            for table in [image.static_symbols(), image.dynamic_symbols()].into_iter().flatten() {
                let mut file = 0;
                for symbol in (1..).map_while(|index| table.get(index)) {
                    if symbol.kind == elf::STT_FILE {
                        file = symbol.name;
                    }
                    let is_function = matches!(symbol.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
                    let is_label =
                        symbol.kind == elf::STT_NOTYPE && image.is_code_section(symbol.section);
                    let is_named = table.strings.get(symbol.name as usize).is_some_and(|c| *c != 0);
                    let is_variable = symbol.kind == elf::STT_OBJECT && symbol.size > 0;
                    if (is_function || is_label || is_variable)
                        && is_named
                        && symbol.section != elf::SHN_UNDEF
                    {
                        if is_variable { &mut symbols.variables } else { &mut entries }.push(
                            Entry {
                                address: symbol.address,
                                size: symbol.size.try_into().unwrap_or(0),
                                name: symbol.name,
                                table: symbols.strings.len() as u8,
                                file: if symbol.is_local { file } else { 0 },
                                is_local: symbol.is_local,
                                is_weak: symbol.is_weak,
                                is_function,
                            },
                        );
                    }
                }
                symbols.strings.push(table.strings);
            }
        }
        symbols.variables.sort_unstable_by_key(|entry| entry.address);
        entries.sort_unstable_by_key(|entry| entry.address);
        for aliases in entries.chunk_by(|one, other| one.address == other.address) {
            symbols.add(aliases);
        }
        symbols
    }

    /// Keeps the best of the symbols at one address.
    fn add(&mut self, aliases: &[Entry]) {
        let best = match aliases {
            [only] => Some(only),
            _ => aliases.iter().min_by_key(|entry| {
                let is_obsolete = self.is_obsolete(entry, aliases);
                let alias_rank = alias_rank(self.symbol(entry), entry.is_local);
                (entry.size == 0, !entry.is_function, is_obsolete, alias_rank)
            }),
        };
        let Some(&best) = best else { return };
        for alias in aliases.iter().filter(|_| aliases.len() > 1) {
            // Other aliases may be unrelated functions that the linker folded.
            let symbol = self.symbol(alias);
            if symbol.starts_with(b"_") && !is_mangled(symbol) && symbol.len() <= MAX_ALIAS_LEN {
                self.public.insert(symbol.into(), best);
            }
        }
        let is_other = |it: &&Entry| {
            it.is_function && it.size == best.size && self.symbol(it) != self.symbol(&best)
        };
        if aliases.len() > 1 && aliases.iter().any(|it| is_other(&it)) {
            let all = [&best].into_iter().chain(aliases.iter().filter(is_other)).copied().collect();
            self.aliases.insert(best.address, all);
        }
        if best.size == 0 { &mut self.labels } else { &mut self.sized }.push(best);
    }

    /// `.dynsym` names have no version suffix, but `.symtab` may have the same name with one.
    fn is_obsolete(&self, entry: &Entry, aliases: &[Entry]) -> bool {
        let name = self.symbol(entry);
        let versions = aliases
            .iter()
            .take(32)
            .filter_map(|alias| self.symbol(alias).strip_prefix(name)?.strip_prefix(b"@"));
        versions.map(|version| !version.starts_with(b"@")).min().unwrap_or(false)
    }

    fn symbol(&self, entry: &Entry) -> &[u8] {
        c_string(&self.strings[usize::from(entry.table)], entry.name as usize)
    }

    fn stem(&self, entry: &Entry) -> &str {
        without_suffixes(str::from_utf8(self.symbol(entry)).unwrap_or_default())
    }

    /// The names of the functions that start at an address, if there are several.
    pub fn folded_at(&self, address: u64) -> Option<Vec<String>> {
        let all = self.aliases.get(&address)?.iter();
        let all: Vec<_> = all
            .map(|it| Alias { stem: self.stem(it), is_local: it.is_local, is_weak: it.is_weak })
            .collect();
        let stems = aliases::distinct(&all, self.exports_only_aliases);
        let mut names: Vec<_> = stems.iter().map(|it| demangle(it)).collect();
        names.sort_unstable();
        names.dedup();
        (names.len() > 1 && stems.contains(&all[0].stem)).then_some(names)
    }

    /// The other names of the function that starts at an address, without internal ones such as
    /// `__libc_malloc`.
    pub fn aliases_at(&self, address: u64) -> impl Iterator<Item = String> {
        let stems = self.aliases.get(&address).into_iter().flatten().map(|it| self.stem(it));
        stems.filter(|it| is_mangled(it.as_bytes()) || !it.starts_with('_')).map(demangle)
    }

    /// The source file of the static function at an address, if its name is ambiguous.
    pub fn file_of_static(&self, address: u64) -> Option<String> {
        let file = |it: &Entry| c_string(&self.strings[usize::from(it.table)], it.file as usize);
        let entry = &self.sized[self.sized.binary_search_by_key(&address, |it| it.address).ok()?];
        let ambiguous = || {
            let statics = || self.sized.iter().filter(|it| !file(it).is_empty());
            let mut sole_files = FxHashMap::default();
            for it in statics() {
                let sole = sole_files.entry(self.stem(it)).or_insert(Some(file(it)));
                *sole = sole.filter(|&sole| sole == file(it));
            }
            statics()
                .filter(|it| sole_files[self.stem(it)].is_none())
                .map(|it| it.address)
                .collect()
        };
        (entry.file != 0 && self.ambiguous.get_or_init(ambiguous).contains(&address))
            .then(|| String::from_utf8_lossy(file(entry)).into_owned())
    }

    /// The display name of a symbol's function, the same for all its clones and aliases.
    pub fn display_name(&self, symbol: &[u8]) -> String {
        let symbol = String::from_utf8_lossy(c_string(symbol, 0));
        let symbol = without_suffixes(&symbol);
        let public = self.public.get(symbol.as_bytes());
        let public = public.map(|entry| String::from_utf8_lossy(self.symbol(entry)));
        let symbol = public.as_deref().map_or(symbol, without_suffixes);
        demangle(symbol.strip_prefix("__GI_").unwrap_or(symbol))
    }

    pub fn variable_at(&self, address: u64) -> Option<String> {
        let mut nearest = split(&self.variables, address).0.iter().rev().take(MAX_NESTED);
        let entry = nearest.find(|entry| address - entry.address < entry.size.into())?;
        let name = self.display_name(self.symbol(entry));
        Some(match address - entry.address {
            0 => name,
            offset => format!("{name}+{offset:#x}"),
        })
    }

    /// The extents and symbols of the functions that have a size, in order.
    pub fn sized(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        let extent = |entry: &Entry| entry.address..entry.address.saturating_add(entry.size.into());
        let functions = self.sized.iter().filter(|entry| entry.is_function);
        functions.map(move |entry| (extent(entry), self.symbol(entry)))
    }

    /// The name of the function that starts at an address.
    pub fn starting_at(&self, address: u64) -> Option<String> {
        let index = self.sized.binary_search_by_key(&address, |entry| entry.address).ok()?;
        Some(self.display_name(self.symbol(&self.sized[index])))
    }

    /// The name and extent of the function around an address. Stripped code has only an extent.
    pub fn function_at(&self, image: &Image, address: u64) -> (Option<String>, Option<Range<u64>>) {
        let name = |entry: &Entry| {
            let folded = self.folded_at(entry.address).map(aliases::folded_name);
            Some(folded.unwrap_or_else(|| self.display_name(self.symbol(entry))))
        };
        let (before, after) = split(&self.sized, address);
        let mut nearest = before.iter().rev().take(MAX_NESTED);
        if let Some(entry) = nearest.find(|entry| address - entry.address < entry.size.into()) {
            return (
                name(entry),
                Some(entry.address..entry.address.saturating_add(entry.size.into())),
            );
        }
        let (labels_before, labels_after) = split(&self.labels, address);
        let label = labels_before.last();
        let label =
            label.filter(|label| before.last().is_none_or(|last| last.address < label.address));
        if let Ok(Some(fde)) = image.cfi().find(image, address) {
            let extent = fde.extent();
            // The FDE of a signal trampoline starts one byte early.
            let start = extent.start.wrapping_add(fde.entry.is_signal_trampoline().into());
            let label = label.filter(|label| label.is_function && label.address == start);
            return (label.and_then(name), Some(extent));
        }
        let Some(label) = label else { return (None, None) };
        let next = after.first().into_iter().chain(labels_after.first()).map(|next| next.address);
        let end = arch::end_of_code(image, label.address, next.min().unwrap_or(u64::MAX));
        if address < end { (name(label), Some(label.address..end)) } else { (None, None) }
    }
}

/// The entries up to an address, and those after it.
fn split(entries: &[Entry], address: u64) -> (&[Entry], &[Entry]) {
    entries.split_at(entries.partition_point(|entry| entry.address <= address))
}
