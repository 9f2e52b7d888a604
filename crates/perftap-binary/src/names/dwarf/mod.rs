//! Inlined calls, files and lines from DWARF.

mod die_index;
mod functions;
mod split;
mod units;

use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{Dwarf, SectionId};

use super::symbols::Symbols;
use super::{Call, Line, Location, Search};
use crate::Image;
use crate::bytes::Bytes;
use split::SplitFiles;
use units::Units;

pub(super) struct DebugInfo {
    context: Context<Bytes>,
    split: SplitFiles,
    units: Units,
    /// Linkers relocate the DIEs of discarded functions to address zero, so long ones overlap real
    /// code.
    has_code_at_zero: bool,
}

impl DebugInfo {
    /// Reads the DWARF of `image`, which is at `path` and describes the binary at `location`.
    pub fn new(image: &Image, path: &Path, location: &Location, search: &Search) -> Option<Self> {
        if !image.has_dwarf() {
            return None;
        }
        let mut dwarf = load(image, |id| Some(id.name()))?;
        let supplementary = search.supplementary_file(image, path, location);
        dwarf.sup = supplementary
            .and_then(|supplementary| load(&supplementary, |id| Some(id.name())))
            .map(Arc::new);
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let dwarf = Arc::new(dwarf);
        Some(DebugInfo {
            context: Context::from_arc_dwarf(dwarf.clone()).ok()?,
            split: SplitFiles::new(path, location, search),
            units: Units::new(dwarf),
            has_code_at_zero: image.has_code_at(0),
        })
    }

    /// The calls at an address, outermost first.
    pub fn calls(&mut self, address: u64, symbols: &Symbols) -> Vec<Call> {
        let found = finish(self.context.find_dwarf_and_unit(address), &mut self.split);
        let Some(unit) = found.and_then(|unit| self.units.get_or_parse(unit, &self.split)) else {
            return Vec::new();
        };
        let Ok(mut frames) = finish(self.context.find_frames(address), &mut self.split) else {
            return Vec::new();
        };
        let mut calls = Vec::new();
        let mut outermost = None;
        while let Ok(Some(frame)) = frames.next() {
            let at = frame.location.and_then(|location| {
                let path = location.file?;
                let line = location.line.filter(|line| *line != 0)?;
                Some(Line { path: path.to_owned(), md5: unit.checksum(path), line })
            });
            outermost = frame.dw_die_offset;
            let function = outermost.map(|offset| self.units.describe(&unit, offset, symbols));
            calls.push(Call { at, ..function.unwrap_or_default() });
        }
        calls.reverse();
        let extent =
            outermost.and_then(|offset| unit.ranges(offset).find(|part| part.contains(&address)));
        if extent.as_ref().is_some_and(|extent| extent.start == 0) && !self.has_code_at_zero {
            return Vec::new();
        }
        if let Some(call) = calls.first_mut() {
            call.extent = extent;
        }
        calls
    }
}

/// Runs a lookup to completion, loading the split units that it asks for.
fn finish<L: LookupContinuation<Buf = Bytes>>(
    mut lookup: LookupResult<L>,
    split: &mut SplitFiles,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.load(&load))
            }
        }
    }
}

/// A section's bytes, unless it only describes variables, macros or indexes.
fn section(image: &Image, id: SectionId, name: Option<&str>) -> gimli::Result<Bytes> {
    use SectionId::*;
    let unused = [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes];
    // A package's index is checked against all of its sections.
    let name = name.filter(|name| !unused.contains(&id) || name.ends_with(".dwo"));
    Ok(name.and_then(|name| image.section_bytes(name)).unwrap_or_default())
}

fn load(image: &Image, name: fn(SectionId) -> Option<&'static str>) -> Option<Dwarf<Bytes>> {
    Dwarf::load(|id| section(image, id, name(id))).ok()
}
