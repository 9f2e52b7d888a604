//! Finds Go's `pclntab`, and the runtime's `moduledata`, which holds the base addresses for its
//! offsets.

use rustc_hash::FxHashMap;

use super::Table;
use crate::Image;
use crate::bytes::{Bytes, number};

const GO_1_18: u64 = 0xffff_fff0;
const GO_1_20: u64 = 0xffff_fff1;

/// The word index of `moduledata.text`.
const TEXT: u64 = 22;
/// The word index of the funcdata base differs between Go releases, so each candidate is tried.
const FUNCDATA_WORDS: [u64; 6] = [40, 38, 43, 41, 42, 44];

impl Table {
    pub fn find(image: &Image) -> Option<Table> {
        if let Some(section) = image.section(".gopclntab") {
            return Self::at(image, section.address);
        }
        // An external linker merges the table into another section.
        let mut segments: Vec<_> = image.segments().iter().collect();
        segments.sort_by_key(|segment| (segment.executable, !segment.writable));
        let headers = segments.into_iter().flat_map(|segment| {
            let bytes = image.bytes_from(segment.address).unwrap_or_default();
            let offsets = (0..bytes.len()).step_by(4);
            let offsets = offsets.filter(move |at| is_header(&bytes[*at..], image.word_size()));
            offsets.map(|offset| segment.address.wrapping_add(offset as u64))
        });
        headers.take(8).find_map(|address| Self::at(image, address))
    }

    fn at(image: &Image, address: u64) -> Option<Table> {
        let word = image.word_size();
        let header = image.bytes_from(address).filter(|header| is_header(header, word))?;
        let field = |index: u64| number(&header, 8 + index * word, word);
        let part = |index| header.after(field(index)?);
        let memory = Memory::new(image);
        let module = memory.find_pair(address, address.checked_add(field(3)?)?);
        let module_word = |index: u64| memory.word(module?.checked_add(index * word)?);
        let mut table = Table {
            has_start_lines: number(&header, 0, 4)? == GO_1_20,
            text: module_word(TEXT).or(field(2)).filter(|text| *text != 0)?,
            instruction_size: number(&header, 6, 1)?,
            function_count: u64::from(u32::try_from(field(0)?).ok()?),
            names: part(3)?,
            unit_files: part(4)?,
            paths: part(5)?,
            values: part(6)?,
            functions: part(7)?,
            funcdata: Bytes::default(),
        };
        let mut data = FUNCDATA_WORDS.iter().filter_map(|at| image.bytes_from(module_word(*at)?));
        table.funcdata = data.find(|data| table.holds_inlining_trees(data)).unwrap_or_default();
        Some(table)
    }

    /// Whether, with `data` as the funcdata base, the first inlined calls have names and lie within
    /// their callers.
    fn holds_inlining_trees(&self, data: &[u8]) -> bool {
        let functions = (0..self.function_count.min(500)).map_while(|index| self.function(index));
        let mut checks = functions.filter_map(|function| {
            let (end, _) = function.runs(function.inline_indexes()?).find(|run| run.1 >= 0)?;
            Some(function.inlined_at(data, end.wrapping_sub(1)).is_some_and(|call| {
                self.names.get(call.name.wrapping_sub(1)).is_none_or(|before| *before == 0)
                    && (1..self.names.len()).contains(&call.name)
                    && call.call_offset < function.extent.end.wrapping_sub(function.extent.start)
            }))
        });
        let (good, bad) = checks.by_ref().take(32).fold((0, 0), |(good, bad), is_good| {
            if is_good { (good + 1, bad) } else { (good, bad + 1) }
        });
        // The first name is at offset zero, which a wrong base also tends to give.
        good > 8 * bad
    }
}

fn is_header(bytes: &[u8], word: u64) -> bool {
    matches!(number(bytes, 0, 4), Some(GO_1_18 | GO_1_20))
        && matches!(bytes.get(4..8), Some([0, 0, 1 | 2 | 4, size]) if u64::from(*size) == word)
}

/// The image's data as it would be if loaded at its own addresses.
struct Memory<'a> {
    image: &'a Image,
    relocated: FxHashMap<u64, u64>,
}

impl<'a> Memory<'a> {
    fn new(image: &'a Image) -> Self {
        let relative = image.relocations().filter(|relocation| relocation.symbol == 0);
        let relocated = relative.filter_map(|entry| Some((entry.address, entry.addend?))).collect();
        Memory { image, relocated }
    }

    fn word(&self, address: u64) -> Option<u64> {
        let size = self.image.word_size();
        let relocated = self.relocated.get(&address).copied();
        relocated.or_else(|| number(self.image.bytes_at(address, size)?, 0, size))
    }

    /// The writable address that holds these two words.
    fn find_pair(&self, first: u64, second: u64) -> Option<u64> {
        let size = self.image.word_size();
        let relocated =
            self.relocated.iter().filter(|entry| *entry.1 == first).map(|entry| *entry.0);
        let writable = self.image.segments().iter().filter(|segment| segment.writable);
        let stored = writable.flat_map(|segment| {
            let bytes = self.image.bytes_from(segment.address).unwrap_or_default();
            let offsets = (0..bytes.len() as u64).step_by(size as usize);
            let offsets = offsets.filter(move |at| number(&bytes, *at, size) == Some(first));
            offsets.map(|offset| segment.address.wrapping_add(offset))
        });
        relocated.chain(stored).find(|at| self.word(at.wrapping_add(size)) == Some(second))
    }
}
