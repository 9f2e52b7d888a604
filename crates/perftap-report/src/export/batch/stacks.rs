//! Copies the stacks that have cost, with their locations, functions and mappings.

use perftap_format::Found;
use rustc_hash::FxHashMap;

use super::interner::Interner;
use super::model::{self, Function, Location, Mapping};
use crate::Selection;
use crate::display::units::hex;
use crate::export::StringTable;
use crate::model::{Code, FrameKind, PseudoFrame};

/// A deeper stack loses its outer frames. Only a traced recursion has one.
const MAX_DEPTH: usize = 4096;

pub(super) struct StackBuilder<'p> {
    code: &'p Code,
    strings: StringTable,
    mappings: Interner<Mapping>,
    functions: Interner<Function>,
    locations: Interner<Location>,
    /// By the innermost site and the number of sites.
    known_locations: FxHashMap<(u32, usize), u32>,
    stacks: Interner<Vec<u32>>,
}

#[derive(Clone, Copy)]
pub(super) struct StackInfo {
    pub(super) stack: u32,
    /// Its innermost site.
    pub(super) leaf: u32,
    pub(super) is_truncated: bool,
    pub(super) is_unnamed: bool,
    pub(super) by_frame_pointer: bool,
}

impl<'p> StackBuilder<'p> {
    pub(super) fn new(code: &'p Code) -> Self {
        let (mappings, functions, locations, known_locations, stacks) = Default::default();
        Self {
            code,
            strings: StringTable::new(),
            mappings,
            functions,
            locations,
            known_locations,
            stacks,
        }
    }

    pub(super) fn string(&mut self, text: &str) -> u32 {
        self.strings.index(text) as u32
    }

    pub(super) fn strings(&self) -> &[String] {
        &self.strings.all
    }

    pub(super) fn add(&mut self, selection: &Selection, node: u32) -> StackInfo {
        let (code, truncated) = (self.code, PseudoFrame::Truncated.site());
        let mut sites: Vec<_> = selection.stacks.path(node).take(MAX_DEPTH + 1).collect();
        sites.iter_mut().skip(MAX_DEPTH).for_each(|it| *it = truncated);
        let locations = code.physical_frames(&sites).map(|frame| self.location(frame)).collect();
        let leaf = sites.first().copied().unwrap_or(PseudoFrame::NoStack.site());
        StackInfo {
            stack: self.stacks.add(locations),
            leaf,
            is_truncated: sites.last() == Some(&truncated) || leaf == PseudoFrame::NoStack.site(),
            is_unnamed: !code.function(code.site(leaf).function).named,
            by_frame_pointer: sites.iter().any(|&it| code.site(it).found == Found::ByFramePointer),
        }
    }

    fn location(&mut self, sites: &[u32]) -> u32 {
        if let Some(&known) = self.known_locations.get(&(sites[0], sites.len())) {
            return known;
        }
        let site = self.code.site(sites[0]);
        let module =
            self.code.module_of(site.function).filter(|it| !matches!(it.kind, FrameKind::Label(_)));
        let mapping = module.map(|it| Mapping {
            path: self.string(&it.file.path),
            build_id: self.string(&hex(&it.file.build_id)),
        });
        let location = Location {
            mapping: mapping.map(|it| self.mappings.add(it)),
            // The address of generated code differs in each process, and only takes room in a store.
            address: site
                .address
                .filter(|_| module.is_some_and(|it| it.kind != FrameKind::Compiled))
                .unwrap_or(0),
            frame_type: module.map(|it| match it.runtime {
                Some(runtime) => runtime.frame_type,
                None if it.kind == FrameKind::Kernel => "kernel",
                None => "native",
            }),
            lines: sites.iter().map(|&it| self.line(it)).collect(),
        };
        *self.known_locations.entry((sites[0], sites.len())).or_insert(self.locations.add(location))
    }

    fn line(&mut self, site: u32) -> (u32, u32) {
        let (code, site) = (self.code, self.code.site(site));
        let source = code.function(site.function).source;
        let function = Function {
            name: self.string(code.export_name(site.function)),
            file: site.at.or(source).map_or(0, |it| self.string(code.path(it))),
            start_line: source.map_or(0, |it| it.line),
        };
        (self.functions.add(function), site.at.map_or(0, |it| it.line))
    }

    pub(super) fn finish(self) -> model::Code {
        model::Code {
            strings: self.strings.all,
            mappings: self.mappings.into_items(),
            functions: self.functions.into_items(),
            locations: self.locations.into_items(),
            stacks: self.stacks.into_items(),
        }
    }
}
