//! One process's generated code, and the frames that have been seen in it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use perftap_binary::arch;
use perftap_binary::names::{Call, Line};
use perftap_binary::unwind::Framing;
use perftap_format::{Found, Frame, FrameId, Module, ModuleId, ModuleKind, Writer};

use super::{CodeChange, CodeEvent, CodeLine, CodeOutcome, GeneratedCode, MemoryReader};
use crate::modules::Modules;
use crate::write_name;

/// Listed code that replaces code which ran this shortly before may have taken some of its samples.
const RECENT: u64 = 100_000_000;

/// Marks the address of an interpreted method, which stands in for that of its code.
pub(crate) const METHOD: u64 = 1 << 63;

#[derive(Clone)]
struct Placed {
    code: Arc<GeneratedCode>,
    since: u64,
}

/// An address at which frames have been seen.
struct Spot {
    /// Counts the functions that have been there, each of which has frames of its own.
    layer: usize,
    /// `None` if there has been no frame since the last of them went.
    tenant: Option<Tenant>,
}

struct Tenant {
    frames: Vec<FrameId>,
    first_seen: u64,
    last_seen: u64,
    named: Option<Placed>,
}

#[derive(Default)]
pub(crate) struct Book {
    /// By start, without overlaps. A forked child shares its parent's until either changes.
    placed: Arc<BTreeMap<u64, Placed>>,
    /// Changes that are ahead of the samples, in order of time.
    ahead: VecDeque<CodeEvent>,
    spots: BTreeMap<u64, Spot>,
    /// A frame is known by its module and address, so each layer has a module. Readers merge them.
    layers: Vec<ModuleId>,
    pub(crate) memory: Option<MemoryReader>,
    /// What the code has shown at the addresses where it was interrupted.
    framings: BTreeMap<u64, Framing>,
    /// Interpreted methods whose names have yet to be asked for.
    pub(crate) new_methods: Vec<u64>,
    /// Whether the code uses the frame pointer's register for other things.
    pub(crate) omits_frame_pointers: bool,
    /// Whether some frame stands for two functions.
    is_contested: bool,
}

impl Book {
    pub(crate) fn fork(&self) -> Self {
        let (placed, omits_frame_pointers) = (self.placed.clone(), self.omits_frame_pointers);
        Self { placed, omits_frame_pointers, ..Self::default() }
    }

    pub(crate) fn find(&self, address: u64) -> Option<&GeneratedCode> {
        self.placed_at(address).map(|placed| &*placed.code)
    }

    pub(crate) fn framing(&mut self, address: u64) -> Framing {
        let Some(read) = &self.memory else { return Framing::Unknown };
        *self.framings.entry(address).or_insert_with(|| arch::framing(address, read))
    }

    pub(crate) fn outcome(&self) -> CodeOutcome {
        let tenants = self.spots.values().filter_map(|spot| spot.tenant.as_ref());
        let unnamed = tenants.filter(|tenant| tenant.named.is_none()).count();
        CodeOutcome { named: self.spots.len() - unnamed, unnamed, is_contested: self.is_contested }
    }

    pub(crate) fn add(&mut self, event: CodeEvent) {
        self.ahead.insert(self.ahead.partition_point(|it| it.time <= event.time), event);
    }

    /// Carries out the changes up to a time.
    pub(crate) fn advance(
        &mut self,
        now: u64,
        modules: &mut Modules,
        out: &mut Writer<impl Write>,
    ) {
        while let Some(CodeEvent { time, change }) = self.ahead.pop_front_if(|it| it.time <= now) {
            match change {
                CodeChange::Loaded(code) => self.place(code, time, true, modules, out),
                CodeChange::Listed(code) => self.place(code, time, false, modules, out),
                CodeChange::Moved { from, to } => {
                    let Some(old) = self.placed.get(&from) else { continue };
                    let range = to..to.saturating_add(old.code.range.end - from);
                    let moved = GeneratedCode { range, ..GeneratedCode::clone(&old.code) };
                    self.clear(from..from + 1, time);
                    self.place(moved, time, true, modules, out);
                }
                CodeChange::Unloaded(range) => self.clear(range, time),
            }
        }
    }

    /// The frame at an address, which is named now or when its name comes.
    pub(crate) fn frame(
        &mut self,
        (address, found): (u64, Found),
        now: u64,
        modules: &mut Modules,
        out: &mut Writer<impl Write>,
    ) -> FrameId {
        let known = self.spots.get(&address).is_some_and(|spot| spot.tenant.is_some());
        let named = if known { None } else { self.placed_at(address).cloned() };
        self.new_methods
            .extend((!known && named.is_none() && address >= METHOD).then_some(address));
        let spot = self.spots.entry(address).or_insert(Spot { layer: 0, tenant: None });
        let new = Tenant { frames: Vec::new(), first_seen: now, last_seen: now, named };
        let tenant = spot.tenant.get_or_insert(new);
        tenant.last_seen = now;
        while self.layers.len() <= spot.layer {
            self.layers.push(out.module(region("[anonymous]")));
        }
        let (frame, is_new) = out.frame(Frame { module: self.layers[spot.layer], address, found });
        if is_new {
            tenant.frames.push(frame);
            tenant.named.iter().for_each(|it| name(frame, address, &it.code, modules, out));
        }
        frame
    }

    fn placed_at(&self, address: u64) -> Option<&Placed> {
        let (_, placed) = self.placed.range(..=address).next_back()?;
        placed.code.range.contains(&address).then_some(placed)
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Placed> {
        let below_end = self.placed.range(..range.end).rev().map(|(_, placed)| placed);
        below_end.take_while(|placed| placed.code.range.end > range.start)
    }

    fn place(
        &mut self,
        code: GeneratedCode,
        since: u64,
        is_exact: bool,
        modules: &mut Modules,
        out: &mut Writer<impl Write>,
    ) {
        let range = code.range.clone();
        let is_known = self.placed.get(&range.start).is_some_and(|old| *old.code == code);
        if range.is_empty() || is_known {
            return;
        }
        self.framings.extract_if(range.clone(), |_, _| true).for_each(drop);
        let new = Placed { code: Arc::new(code), since };
        for (&address, spot) in self.spots.range_mut(range.clone()) {
            let Some(tenant) = &mut spot.tenant else { continue };
            let is_its = match &tenant.named {
                Some(old) if old.since > since => continue,
                Some(_) => tenant.first_seen >= since,
                None => !is_exact || tenant.last_seen >= since,
            };
            if is_its {
                tenant.frames.iter().for_each(|&it| name(it, address, &new.code, modules, out));
                tenant.named = Some(new.clone());
            } else {
                let margin = if is_exact { 0 } else { RECENT };
                self.is_contested |= tenant.last_seen + margin >= since
                    && tenant.named.as_ref().is_some_and(|old| old.code.name != new.code.name);
                spot.vacate();
            }
        }
        self.clear(range.clone(), since);
        if self.overlapping(&range).next().is_none() {
            Arc::make_mut(&mut self.placed).insert(range.start, new);
        }
    }

    /// Removes the code that overlapped a range at a time.
    fn clear(&mut self, range: Range<u64>, time: u64) {
        let gone: Vec<_> =
            self.overlapping(&range).filter(|it| it.since <= time).cloned().collect();
        for Placed { code, .. } in gone {
            Arc::make_mut(&mut self.placed).remove(&code.range.start);
            for (_, spot) in self.spots.range_mut(code.range.clone()) {
                // One that has run since then is other code, whose name may be on its way.
                let is_gone = |tenant: &Tenant| {
                    tenant.first_seen < time
                        && tenant.named.as_ref().is_some_and(|it| Arc::ptr_eq(&it.code, &code))
                };
                if spot.tenant.as_ref().is_some_and(is_gone) {
                    spot.vacate();
                }
            }
        }
    }
}

impl Spot {
    fn vacate(&mut self) {
        (self.layer, self.tenant) = (self.layer + 1, None);
    }
}

fn region(path: &str) -> Module {
    Module { path: path.to_owned(), build_id: Vec::new(), kind: ModuleKind::Anonymous, modified: 0 }
}

fn name(
    frame: FrameId,
    address: u64,
    code: &GeneratedCode,
    modules: &mut Modules,
    out: &mut Writer<impl Write>,
) {
    let line = |it: &CodeLine| Line { path: it.file.to_string(), md5: None, line: it.line };
    let call = Call {
        name: Some(code.name.clone()),
        extent: Some(code.range.clone()),
        defined: code.source.as_ref().map(line),
        at: code.line_at(address).map(line),
    };
    write_name(modules.id(region(&code.module), out), frame, vec![call], out);
}
