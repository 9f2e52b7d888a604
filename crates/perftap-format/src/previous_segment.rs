//! Copies the definitions that are still in use, such as the stack of a sleeping thread, from a
//! finished segment into the next.

use rustc_hash::FxHashMap;

use crate::builder::{Batch, SegmentBuilder};
use crate::ids::*;
use crate::record::*;

/// The definitions of a finished segment. Each method takes an id of that segment, and returns the
/// id of an equal definition in the `next` one.
pub struct PreviousSegment {
    modules: Table<Module>,
    frames: Table<Frame>,
    stacks: Table<StackNode>,
    files: Table<SourceFile>,
    functions: Table<Function>,
    resources: Table<Resource>,
    waits: Table<Wait>,
    names: FxHashMap<FrameId, Vec<Call>>,
    resource_names: FxHashMap<ResourceId, String>,
}

/// Definitions by id, and the new ids of those that have been copied.
struct Table<T> {
    rows: Vec<Option<T>>,
    copies: FxHashMap<u32, u32>,
}

impl<T: Clone> Table<T> {
    fn of(batch: Batch<T>) -> Self {
        let mut rows = vec![None; batch.ids.values().max().map_or(0, |&last| last as usize + 1)];
        batch.ids.into_iter().for_each(|(row, id)| rows[id as usize] = Some(row));
        Self { rows, copies: FxHashMap::default() }
    }

    fn row(&self, id: u32) -> T {
        self.rows[id as usize].clone().expect("the id is one that the segment has interned")
    }
}

impl SegmentBuilder {
    /// Begins the segment that follows this one at `start`. The caller has taken all chunks.
    ///
    /// `unnamed` are distinct frames that may still get their names. They become the first frames
    /// of the new segment, and a reader of both segments applies their names to both.
    pub fn begin_next(
        &mut self,
        origin: Origin,
        start: Nanos,
        unnamed: Vec<FrameId>,
    ) -> PreviousSegment {
        let old = std::mem::take(self);
        self.define(Record::Segment(Segment { start, unnamed_frames: unnamed.clone() }));
        self.define(Record::Origin(origin));
        let modules = old.modules.into_iter().map(Some).collect();
        let mut previous = PreviousSegment {
            modules: Table { rows: modules, copies: FxHashMap::default() },
            frames: Table::of(old.frames),
            stacks: Table::of(old.stacks),
            files: Table::of(old.files),
            functions: Table::of(old.functions),
            resources: Table::of(old.resources),
            waits: Table::of(old.waits),
            names: old.latest_names,
            resource_names: old.resource_names,
        };
        unnamed.into_iter().for_each(|frame| _ = previous.frame(frame, self));
        previous
    }
}

impl PreviousSegment {
    /// Copies a module.
    pub fn module(&mut self, id: ModuleId, next: &mut SegmentBuilder) -> ModuleId {
        if let Some(&copy) = self.modules.copies.get(&id.0) {
            return ModuleId(copy);
        }
        let copy = next.module(self.modules.row(id.0));
        self.modules.copies.insert(id.0, copy.0);
        copy
    }

    /// Copies a frame, with its name.
    pub fn frame(&mut self, id: FrameId, next: &mut SegmentBuilder) -> FrameId {
        let old = self.frames.row(id.0);
        let module = self.module(old.module, next);
        let (frame, _) = next.frame(Frame { module, ..old });
        // The name is taken out, so that it is written once.
        let calls = self.names.remove(&id).unwrap_or_default().into_iter().map(|call| Call {
            function: self.function(call.function, next),
            at: self.line(call.at, next),
        });
        let calls = calls.collect();
        next.name(FrameName { frame, calls });
        frame
    }

    /// Copies a stack, with its callers.
    pub fn stack(&mut self, id: StackId, next: &mut SegmentBuilder) -> StackId {
        let (mut missing, mut current) = (Vec::new(), id);
        let mut copy = loop {
            match self.stacks.copies.get(&current.0) {
                _ if current < StackId::FIRST => break current,
                Some(&copy) => break StackId(copy),
                None => {
                    let node = self.stacks.row(current.0);
                    missing.push((current, node.frame));
                    current = node.parent;
                }
            }
        };
        for (old, frame) in missing.into_iter().rev() {
            let frame = self.frame(frame, next);
            copy = next.stack(copy, frame);
            self.stacks.copies.insert(old.0, copy.0);
        }
        copy
    }

    /// Copies a wait of a thread whose process has the id `process` in the next segment.
    pub fn wait(&mut self, id: WaitId, process: ProcessId, next: &mut SegmentBuilder) -> WaitId {
        let old = self.waits.row(id.0);
        let stack = self.stack(old.stack, next);
        let resource = old.resource.map(|it| self.resource(it, process, next));
        next.wait(Wait { stack, resource, ..old })
    }

    /// Copies a resource. `owner` is the process of a private futex.
    pub fn resource(
        &mut self,
        id: ResourceId,
        owner: ProcessId,
        next: &mut SegmentBuilder,
    ) -> ResourceId {
        let mut row = self.resources.row(id.0);
        if let Resource::Futex { process: Some(process), .. } = &mut row {
            *process = owner;
        }
        let (resource, _) = next.resource(row);
        if let Some(name) = self.resource_names.remove(&id) {
            next.name_resource(ResourceName { resource, name });
        }
        resource
    }

    fn function(&mut self, id: FunctionId, next: &mut SegmentBuilder) -> FunctionId {
        let old = self.functions.row(id.0);
        let (module, source) = (self.module(old.module, next), self.line(old.source, next));
        next.function(Function { module, source, ..old })
    }

    fn line(&self, line: Option<SourceLine>, next: &mut SegmentBuilder) -> Option<SourceLine> {
        line.map(|it| SourceLine { file: next.file(self.files.row(it.file.0)), ..it })
    }
}
