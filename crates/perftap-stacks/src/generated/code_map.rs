//! One process's generated code, and the frames that have been seen in it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use perftap_binary::arch::{self, Arch};
use perftap_binary::names::{Call, Line};
use perftap_binary::unwind::FpState;
use perftap_format::{Found, Frame, FrameId, ModuleId, PreviousSegment, SegmentBuilder};

use super::{CodeChange, CodeEvent, CodeLine, GeneratedCode, JitSymbolStats, MemoryReader};
use crate::modules::{Modules, anonymous_module};
use crate::write_name;

/// .NET gives a frame only to a method with more calls than this, or with loops or handlers.
const MAX_FRAMELESS_CALLS: u32 = 2;

/// If listed code replaces code that ran this recently, some of its samples may have the old name.
const AMBIGUITY_WINDOW: u64 = 100_000_000;

#[derive(Clone)]
struct LoadedCode {
    code: Arc<GeneratedCode>,
    since: u64,
}

/// An address at which frames have been seen.
struct SampledAddress {
    /// Counts the functions that have occupied the address. Each has its own frames.
    generation: usize,
    /// `None` if there has been no frame since the last function was replaced or unloaded.
    current: Option<FrameSet>,
}

struct FrameSet {
    /// The module of its frames, if they were copied from an earlier segment.
    copied_module: Option<ModuleId>,
    frames: Vec<FrameId>,
    first_seen: u64,
    last_seen: u64,
    named: Option<LoadedCode>,
}

#[derive(Default)]
pub(crate) struct JitCodeMap {
    /// By start, without overlaps. A forked child shares its parent's until either changes.
    loaded: Arc<BTreeMap<u64, LoadedCode>>,
    /// Changes that are ahead of the samples, in time order.
    pending: VecDeque<CodeEvent>,
    sampled_addresses: BTreeMap<u64, SampledAddress>,
    /// A frame is identified by its module and address, so each generation has a module. Readers
    /// merge them.
    generation_modules: Vec<ModuleId>,
    pub(crate) memory: Option<MemoryReader>,
    /// The frame layout that decoding the code found at each interrupted address.
    fp_states: BTreeMap<u64, FpState>,
    /// Whether the code uses the frame pointer's register for other things.
    pub(crate) omits_frame_pointers: bool,
    /// Whether some frame stands for two functions.
    is_ambiguous: bool,
}

impl JitCodeMap {
    pub(crate) fn fork(&self) -> Self {
        let (loaded, omits_frame_pointers) = (self.loaded.clone(), self.omits_frame_pointers);
        Self { loaded, omits_frame_pointers, ..Self::default() }
    }

    pub(crate) fn find(&self, address: u64) -> Option<&GeneratedCode> {
        self.loaded_at(address).map(|loaded| &*loaded.code)
    }

    pub(crate) fn fp_state(&mut self, address: u64) -> FpState {
        let Some(read) = &self.memory else { return FpState::Unknown };
        *self
            .fp_states
            .entry(address)
            .or_insert_with(|| arch::fp_state(Arch::NATIVE, address, MAX_FRAMELESS_CALLS, read))
    }

    pub(crate) fn outcome(&self) -> JitSymbolStats {
        let frame_sets =
            self.sampled_addresses.values().filter_map(|sampled| sampled.current.as_ref());
        let unnamed = frame_sets.filter(|current| current.named.is_none()).count();
        JitSymbolStats {
            named: self.sampled_addresses.len() - unnamed,
            unnamed,
            is_ambiguous: self.is_ambiguous,
        }
    }

    pub(crate) fn add(&mut self, event: CodeEvent) {
        self.pending.insert(self.pending.partition_point(|it| it.time <= event.time), event);
    }

    /// Carries out the changes up to a time.
    pub(crate) fn advance(&mut self, now: u64, modules: &mut Modules, out: &mut SegmentBuilder) {
        while let Some(CodeEvent { time, change }) = self.pending.pop_front_if(|it| it.time <= now)
        {
            match change {
                CodeChange::Loaded(code) => self.insert(code, time, true, modules, out),
                CodeChange::Listed(code) => self.insert(code, time, false, modules, out),
                CodeChange::Moved { from, to } => {
                    let Some(old) = self.loaded.get(&from) else { continue };
                    let range = to..to.saturating_add(old.code.range.end - from);
                    let moved = GeneratedCode { range, ..GeneratedCode::clone(&old.code) };
                    self.clear(from..from + 1, time);
                    self.insert(moved, time, true, modules, out);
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
        out: &mut SegmentBuilder,
    ) -> FrameId {
        let known =
            self.sampled_addresses.get(&address).is_some_and(|sampled| sampled.current.is_some());
        let named = if known { None } else { self.loaded_at(address).cloned() };
        let sampled = self
            .sampled_addresses
            .entry(address)
            .or_insert(SampledAddress { generation: 0, current: None });
        let new = FrameSet {
            copied_module: None,
            frames: Vec::new(),
            first_seen: now,
            last_seen: now,
            named,
        };
        let current = sampled.current.get_or_insert(new);
        current.last_seen = now;
        while self.generation_modules.len() <= sampled.generation {
            self.generation_modules.push(out.module(anonymous_module("[anonymous]")));
        }
        let (frame, is_new) = out.frame(Frame {
            module: current.copied_module.unwrap_or(self.generation_modules[sampled.generation]),
            address,
            found,
        });
        if is_new {
            current.frames.push(frame);
            current.named.iter().for_each(|it| name(frame, address, &it.code, modules, out));
        }
        frame
    }

    /// The frames whose code has no name yet.
    pub(crate) fn unnamed_frames(&self) -> impl Iterator<Item = FrameId> {
        let sets = self.sampled_addresses.values().filter_map(|it| it.current.as_ref());
        sets.filter(|it| it.named.is_none()).flat_map(|it| it.frames.iter().copied())
    }

    /// Keeps the unnamed frames. The others are defined again when they are next seen.
    pub(crate) fn begin_segment(
        &mut self,
        previous: &mut PreviousSegment,
        out: &mut SegmentBuilder,
    ) {
        let old_modules = std::mem::take(&mut self.generation_modules);
        self.sampled_addresses.retain(|_, sampled| {
            let generation = std::mem::take(&mut sampled.generation);
            let Some(current) = &mut sampled.current else { return false };
            if current.named.is_some() {
                (current.copied_module, current.frames) = (None, Vec::new());
            } else {
                let module = current.copied_module.unwrap_or_else(|| old_modules[generation]);
                current.copied_module = Some(previous.module(module, out));
                current.frames.iter_mut().for_each(|it| *it = previous.frame(*it, out));
            }
            true
        });
    }

    fn loaded_at(&self, address: u64) -> Option<&LoadedCode> {
        let (_, loaded) = self.loaded.range(..=address).next_back()?;
        loaded.code.range.contains(&address).then_some(loaded)
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &LoadedCode> {
        let below_end = self.loaded.range(..range.end).rev().map(|(_, loaded)| loaded);
        below_end.take_while(|loaded| loaded.code.range.end > range.start)
    }

    fn insert(
        &mut self,
        code: GeneratedCode,
        since: u64,
        is_exact: bool,
        modules: &mut Modules,
        out: &mut SegmentBuilder,
    ) {
        let range = code.range.clone();
        let is_known = self.loaded.get(&range.start).is_some_and(|old| *old.code == code);
        if range.is_empty() || is_known {
            return;
        }
        self.fp_states.extract_if(range.clone(), |_, _| true).for_each(drop);
        let new = LoadedCode { code: Arc::new(code), since };
        for (&address, sampled) in self.sampled_addresses.range_mut(range.clone()) {
            let Some(current) = &mut sampled.current else { continue };
            let is_same_code = match &current.named {
                Some(old) if old.since > since => continue,
                Some(_) => current.first_seen >= since,
                None => !is_exact || current.last_seen >= since,
            };
            if is_same_code {
                current.frames.iter().for_each(|&it| name(it, address, &new.code, modules, out));
                current.named = Some(new.clone());
            } else {
                let margin = if is_exact { 0 } else { AMBIGUITY_WINDOW };
                self.is_ambiguous |= current.last_seen + margin >= since
                    && current.named.as_ref().is_some_and(|old| old.code.name != new.code.name);
                sampled.next_generation();
            }
        }
        self.clear(range.clone(), since);
        if self.overlapping(&range).next().is_none() {
            Arc::make_mut(&mut self.loaded).insert(range.start, new);
        }
    }

    /// Removes the code that overlapped a range at a time.
    fn clear(&mut self, range: Range<u64>, time: u64) {
        let gone: Vec<_> =
            self.overlapping(&range).filter(|it| it.since <= time).cloned().collect();
        for LoadedCode { code, .. } in gone {
            Arc::make_mut(&mut self.loaded).remove(&code.range.start);
            for (_, sampled) in self.sampled_addresses.range_mut(code.range.clone()) {
                // A frame that was first seen after that time is in other code, whose name may
                // still arrive.
                let is_gone = |current: &FrameSet| {
                    current.first_seen < time
                        && current.named.as_ref().is_some_and(|it| Arc::ptr_eq(&it.code, &code))
                };
                if sampled.current.as_ref().is_some_and(is_gone) {
                    sampled.next_generation();
                }
            }
        }
    }
}

impl SampledAddress {
    fn next_generation(&mut self) {
        (self.generation, self.current) = (self.generation + 1, None);
    }
}

fn name(
    frame: FrameId,
    address: u64,
    code: &GeneratedCode,
    modules: &mut Modules,
    out: &mut SegmentBuilder,
) {
    let line = |it: &CodeLine| Line { path: it.file.to_string(), md5: None, line: it.line };
    let call = Call {
        name: Some(code.name.clone()),
        extent: Some(code.range.clone()),
        defined: code.source.as_ref().map(line),
        at: code.line_at(address).map(line),
    };
    write_name(modules.id(anonymous_module(&code.module), out), frame, vec![call], out);
}
