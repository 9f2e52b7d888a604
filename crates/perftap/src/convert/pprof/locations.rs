//! Turns a profile's mappings, functions and locations into modules, functions and frames.

use anyhow::{Context, Result, ensure};
use perftap_binary::names::demangle_symbol;
use perftap_format::{
    Call, Found, Frame, FrameId, FrameName, Function, FunctionId, GapCause, Module, ModuleId,
    ModuleKind, SegmentBuilder, SourceFile, SourceLine, StackId,
};
use perftap_report::model::PseudoFrame;
use perftap_report::proto::pprof::{self, EXPORTED_LIMIT, Location, Mapping, Profile};
use rustc_hash::{FxHashMap, FxHashSet};

use super::DAMAGED;
use super::strings::Strings;

/// The most calls that may be inlined at one location.
const MAX_INLINED: usize = 1024;

/// The pseudo-functions that represent unsampled cost, in perftap's export and in Go's profiles.
const GAPS: [(PseudoFrame, GapCause); 5] = [
    (PseudoFrame::Lost, GapCause::Lost),
    (PseudoFrame::Throttled, GapCause::Throttled),
    (PseudoFrame::KernelUnsampled, GapCause::Kernel),
    (PseudoFrame::Multiplexed, GapCause::Multiplexed),
    (PseudoFrame::Unsampled, GapCause::Unsampled),
];
const GO_LOST: &str = "runtime/pprof.lostProfileEvent";

/// What a sample's weight is attributed to.
#[derive(Clone, Copy)]
pub(super) enum Attribution {
    Stack(StackId),
    Gap(GapCause),
}

#[derive(Clone, Copy)]
enum Node {
    Frame(FrameId),
    /// A pseudo-function that replaces the whole stack so far.
    Root(Attribution),
}

pub(super) struct Locations(FxHashMap<u64, Node>);

impl Locations {
    pub(super) fn define(
        profile: &Profile,
        strings: &Strings,
        writer: &mut SegmentBuilder,
    ) -> Result<Self> {
        let with_addresses = profile.location.iter().filter(|it| it.address != 0);
        let mut builder = LocationBuilder {
            strings,
            writer,
            mappings: by_id(profile.mapping.iter().map(|it| (it.id, Ok(it))))?,
            functions: by_id(profile.function.iter().map(|it| (it.id, Ok(it))))?,
            with_addresses: with_addresses.map(|it| it.mapping_id).collect(),
            modules: FxHashMap::default(),
            defined: FxHashMap::default(),
        };
        by_id(profile.location.iter().map(|it| (it.id, builder.node(it)))).map(Self)
    }

    /// `ids` are a sample's, the innermost first.
    pub(super) fn resolve(&self, ids: &[u64], writer: &mut SegmentBuilder) -> Result<Attribution> {
        let mut stack = StackId::WHOLE;
        for id in ids.iter().rev() {
            stack = match *self.0.get(id).context("a location is missing").context(DAMAGED)? {
                Node::Frame(frame) => writer.stack(stack, frame),
                Node::Root(Attribution::Stack(root)) => root,
                Node::Root(gap) => return Ok(gap),
            };
        }
        Ok(Attribution::Stack(stack))
    }
}

fn by_id<T>(items: impl Iterator<Item = (u64, Result<T>)>) -> Result<FxHashMap<u64, T>> {
    let mut all = FxHashMap::default();
    for (id, item) in items {
        ensure!(
            id != 0 && all.insert(id, item?).is_none(),
            "{DAMAGED}: the id {id} is 0 or is there twice"
        );
    }
    Ok(all)
}

struct LocationBuilder<'a> {
    strings: &'a Strings<'a>,
    writer: &'a mut SegmentBuilder,
    mappings: FxHashMap<u64, &'a Mapping>,
    functions: FxHashMap<u64, &'a pprof::Function>,
    /// The mappings that have a location with an address.
    with_addresses: FxHashSet<u64>,
    modules: FxHashMap<u64, ModuleId>,
    /// Each function, with its first line, by its id and its module.
    defined: FxHashMap<(u64, ModuleId), (FunctionId, Option<SourceLine>)>,
}

impl LocationBuilder<'_> {
    fn node(&mut self, location: &Location) -> Result<Node> {
        ensure!(
            location.line.len() <= MAX_INLINED,
            "{DAMAGED}: a location has over {MAX_INLINED} inlined calls"
        );
        if let Some(root) = self.root(location) {
            return Ok(Node::Root(root));
        }
        // Like pprof, treat an unknown mapping id as no mapping.
        let mapping = self.mappings.get(&location.mapping_id).copied();
        let module = self.module(location.mapping_id, mapping)?;
        let offset = |it: &Mapping| {
            Some(location.address.checked_sub(it.memory_start)?.wrapping_add(it.file_offset))
        };
        let address = mapping.and_then(offset).unwrap_or(location.address);
        let frame = self.writer.distinct_frame(Frame { module, address, found: Found::ByTable });
        let call = |line: &pprof::Line| {
            let (function, source) = self.function(line.function_id, module)?;
            let at = source.map(|it| SourceLine { line: line.line.try_into().unwrap_or(0), ..it });
            Ok(Call { function, at: at.filter(|at| at.line > 0) })
        };
        let calls = location.line.iter().rev().map(call).collect::<Result<_>>()?;
        self.writer.name(FrameName { frame, calls });
        Ok(Node::Frame(frame))
    }

    fn root(&self, location: &Location) -> Option<Attribution> {
        let name = self
            .strings
            .bytes(self.functions.get(&location.line.first()?.function_id)?.name)
            .ok()?;
        let is = |frame: PseudoFrame| frame.name().as_bytes() == name;
        match GAPS.iter().find(|it| is(it.0)) {
            Some(&(_, cause)) => Some(Attribution::Gap(cause)),
            None if name == GO_LOST.as_bytes() => Some(Attribution::Gap(GapCause::Lost)),
            None => is(PseudoFrame::Truncated).then_some(Attribution::Stack(StackId::TRUNCATED)),
        }
    }

    fn module(&mut self, id: u64, mapping: Option<&Mapping>) -> Result<ModuleId> {
        if let Some(&module) = self.modules.get(&id) {
            return Ok(module);
        }
        let mapping = mapping.cloned().unwrap_or_default();
        let path = Some(self.strings.text(mapping.filename)?).filter(|path| !path.is_empty());
        let kind = match path.as_deref() {
            _ if !self.with_addresses.contains(&id) => ModuleKind::Labels,
            Some(path) if path.starts_with("[kernel") => ModuleKind::Kernel,
            Some(path) if path.starts_with('[') && path != "[vdso]" => ModuleKind::Anonymous,
            Some(_) if mapping.memory_limit == EXPORTED_LIMIT => ModuleKind::Elf,
            Some(_) => ModuleKind::Unreadable,
            None => ModuleKind::Anonymous,
        };
        let build_id = from_hex(&self.strings.text(mapping.build_id)?).unwrap_or_default();
        let path = path.unwrap_or("[unknown]".into());
        let module = self.writer.module(Module { path, build_id, kind, modified: 0 });
        self.modules.insert(id, module);
        Ok(module)
    }

    fn function(&mut self, id: u64, module: ModuleId) -> Result<(FunctionId, Option<SourceLine>)> {
        if let Some(&known) = self.defined.get(&(id, module)) {
            return Ok(known);
        }
        let function =
            *self.functions.get(&id).context("a function is missing").context(DAMAGED)?;
        let name = self.strings.text(if function.name == 0 {
            function.system_name
        } else {
            function.name
        })?;
        // Writers may leave the demangling to pprof.
        let name = if name.starts_with("_Z") || name.starts_with("_R") {
            demangle_symbol(name.as_bytes())
        } else {
            name
        };
        let path = Some(self.strings.text(function.filename)?).filter(|path| !path.is_empty());
        let source = path.map(|path| SourceLine {
            file: self.writer.file(SourceFile { path, md5: None }),
            line: function.start_line.try_into().unwrap_or(0),
        });
        let name = Some(name).filter(|name| !name.is_empty());
        let defined =
            (self.writer.function(Function { module, name, extent: None, source }), source);
        self.defined.insert((id, module), defined);
        Ok(defined)
    }
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok())
        .collect()
}
