//! Writes the allocations and frees of sampled objects in managed heaps.

use perftap_format::{
    Block, Call, Found, Frame, FrameId, FrameName, Function, Generation, HeapChange, HeapChanges,
    Module, ModuleId, ModuleKind, Nanos, ObjectChanges, SegmentBuilder, TYPE_PREFIX, TYPES_MODULE,
};
use rustc_hash::FxHashMap;

use super::MAX_RECORD_SIZE;

/// The live objects of all processes. Each is known by its pid and a number.
#[derive(Default)]
pub struct ManagedObjectTable {
    processes: FxHashMap<u32, FxHashMap<u64, u32>>,
    slot_count: u32,
    free_slots: Vec<u32>,
    record: ObjectChanges,
    types_module: Option<ModuleId>,
    types: FxHashMap<String, FrameId>,
}

impl ManagedObjectTable {
    /// Adds an object. Its type, if that is known, becomes the innermost frame of its stack.
    pub fn allocate(
        &mut self,
        time: Nanos,
        (pid, number): (u32, u64),
        class: Option<String>,
        block: Block,
        out: &mut SegmentBuilder,
    ) {
        let frame = class.map(|it| self.type_frame(it, out));
        let block =
            Block { stack: frame.map_or(block.stack, |it| out.stack(block.stack, it)), ..block };
        let slot = self.free_slots.pop().unwrap_or(self.slot_count);
        self.slot_count = self.slot_count.max(slot + 1);
        self.processes.entry(pid).or_default().insert(number, slot);
        self.push(time, slot, HeapChange::Allocate(block), out);
    }

    /// Frees objects of one generation. Those that were never added change nothing.
    pub fn reclaim(
        &mut self,
        time: Nanos,
        (pid, numbers): (u32, &[u64]),
        generation: Option<Generation>,
        out: &mut SegmentBuilder,
    ) {
        if self.record.generation != generation {
            self.write(out);
            self.record.generation = generation;
        }
        for number in numbers {
            if let Some(slot) = self.processes.get_mut(&pid).and_then(|it| it.remove(number)) {
                self.push(time, slot, HeapChange::Free, out);
            }
        }
    }

    /// Ends the tracking of a process's objects.
    pub fn end_process(&mut self, pid: u32, time: Nanos, out: &mut SegmentBuilder) {
        let mut alive: Vec<_> =
            self.processes.remove(&pid).unwrap_or_default().into_values().collect();
        alive.sort_unstable();
        alive.into_iter().for_each(|slot| self.push(time, slot, HeapChange::Abandon, out));
        self.write(out);
    }

    /// Forgets the ids of a segment that has ended, after its records were written.
    pub fn forget_ids(&mut self) {
        (self.types_module, self.types) = Default::default();
    }

    /// Writes the buffered records.
    pub fn write(&mut self, out: &mut SegmentBuilder) {
        if self.record.changes.size() > 0 {
            let changes = std::mem::take(&mut self.record.changes);
            out.add(ObjectChanges { generation: self.record.generation, changes });
        }
    }

    fn push(&mut self, time: Nanos, slot: u32, change: HeapChange, out: &mut SegmentBuilder) {
        if time < self.record.changes.end() || self.record.changes.size() >= MAX_RECORD_SIZE {
            self.write(out);
        }
        if self.record.changes.size() == 0 {
            self.record.changes = HeapChanges::new(time);
        }
        self.record.changes.push(time, slot, change);
        self.free_slots.extend((!matches!(change, HeapChange::Allocate(_))).then_some(slot));
    }

    fn type_frame(&mut self, class: String, out: &mut SegmentBuilder) -> FrameId {
        let module = *self.types_module.get_or_insert_with(|| {
            let (path, kind) = (TYPES_MODULE.into(), ModuleKind::Labels);
            out.module(Module { path, build_id: Vec::new(), kind, modified: 0 })
        });
        let address = self.types.len() as u64;
        *self.types.entry(class).or_insert_with_key(|class| {
            let (frame, _) = out.frame(Frame { module, address, found: Found::ByTable });
            let name = Some(format!("{TYPE_PREFIX}{class}"));
            let function = out.function(Function { module, name, extent: None, source: None });
            out.name(FrameName { frame, calls: vec![Call { function, at: None }] });
            frame
        })
    }
}
