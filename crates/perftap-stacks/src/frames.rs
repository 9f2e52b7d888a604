//! Turns a raw sample into a stack of the recording.

use std::sync::Arc;

use perftap_binary::names;
use perftap_binary::unwind::{self, AddressSpace, Ending, Found, Linkage};
use perftap_format::{
    Call, Frame, FrameId, FrameName, Function, Module, ModuleId, ModuleKind, ResourceId,
    SegmentBuilder, StackId,
};
use rustc_hash::FxHashMap;

use crate::locator::{AGENT, Locator, TypedFrame};
use crate::managed::{self, ManagedFrames};
use crate::modules::{Modules, anonymous_module};
use crate::space::CodeMappings;
use crate::symbolizer::{SymbolSource, Symbolizer, write_name};
use crate::tasks::Process;
use crate::{
    Callers, InterpreterStack, Kernel, ManagedFrame, NativeRole, Place, RawSample, VisitedCode,
};

const KERNEL: &str = "[kernel]";

/// Unwinds samples, defines their frames and stacks, and asks for the names of new frames.
pub(crate) struct Frames {
    pub(crate) modules: Modules,
    pub(crate) symbolizer: Symbolizer,
    kernel: Option<Kernel>,
    kernel_id: Option<ModuleId>,
    labels: FxHashMap<String, FrameId>,
    /// The user frames of the current sample, innermost first.
    user: Vec<(TypedFrame, Found)>,
    /// What its managed frames refer to.
    managed: Vec<Arc<ManagedFrame>>,
    managed_ids: ManagedFrames,
}

impl Frames {
    pub(crate) fn new(symbolizer: Symbolizer, kernel: Option<Kernel>) -> Self {
        let (modules, labels, user, managed, managed_ids) = Default::default();
        Self { modules, symbolizer, kernel, kernel_id: None, labels, user, managed, managed_ids }
    }

    /// Forgets the ids of a segment that has ended.
    pub(crate) fn forget_ids(&mut self) {
        (self.kernel_id, self.labels, self.managed_ids) = Default::default();
        self.modules.forget_ids();
    }

    /// The sample's stack, and whether it ran in memory that no mapping accounts for.
    pub(crate) fn stack(
        &mut self,
        sample: &RawSample,
        process: &mut Process,
        (tid, now): (u32, u64),
        writer: &mut SegmentBuilder,
    ) -> (StackId, bool) {
        process.generated.advance(now, &mut self.modules, writer);
        for unwinder in &mut process.unwinders {
            unwinder.begin(tid, now);
            sample.interpreted.iter().for_each(|it| unwinder.preview(it));
        }
        self.managed.clear();
        let mut stack = self.unwind(sample, process);
        let unmapped = matches!(self.user.first(), Some((TypedFrame::Unmapped(_), _)));
        if let Some(interpreted) = &sample.interpreted {
            stack = self.add_interpreted(interpreted, stack, process).unwrap_or(stack);
        }
        let mut user = std::mem::take(&mut self.user);
        let kernel = kernel_frames(&sample.kernel, self.kernel.is_some());
        let leaf = sample.leaf.map(|name| (TypedFrame::Label(name), Found::ByTable));
        for (frame, found) in user.drain(..).rev().chain(kernel).chain(leaf) {
            let frame = match frame {
                TypedFrame::Native { key, address } => self.file_frame(key, address, found, writer),
                TypedFrame::Kernel(address) => self.kernel_frame(address, found, writer),
                TypedFrame::Compiled(address) => {
                    process.generated.frame((address, found), now, &mut self.modules, writer)
                }
                TypedFrame::Managed(index) => {
                    let (frame, checksums) = (&self.managed[index], &mut process.source_checksums);
                    self.managed_ids.id(frame, checksums, &mut self.modules, writer)
                }
                TypedFrame::Unmapped(address) => self.unknown_frame(address, found, writer),
                TypedFrame::Label(name) => self.label(name, writer),
            };
            stack = writer.stack(stack, frame);
        }
        self.user = user;
        (stack, unmapped)
    }

    pub(crate) fn name_variable(
        &mut self,
        space: &CodeMappings,
        address: u64,
        resource: ResourceId,
        writer: &mut SegmentBuilder,
    ) -> Option<()> {
        let mapping = space.file_below(address)?;
        let file = mapping.file.as_ref()?;
        let start = self.modules.tables(file)?.image().address_of_offset(mapping.offset)?;
        let module = self.modules.id_of_file(file.key(), writer)?;
        self.symbolizer.request_variable(
            module,
            file,
            resource,
            start.checked_add(address - mapping.start)?,
        );
        Some(())
    }

    /// A frame that is only a name.
    pub(crate) fn label(&mut self, name: &str, writer: &mut SegmentBuilder) -> FrameId {
        if let Some(&frame) = self.labels.get(name) {
            return frame;
        }
        let module = self.region("[labels]", ModuleKind::Labels, writer);
        let address = self.labels.len() as u64;
        let (frame, _) = writer.frame(Frame { module, address, found: Found::ByTable });
        let function = Function { module, name: Some(name.to_owned()), extent: None, source: None };
        let calls = vec![Call { function: writer.function(function), at: None }];
        writer.name(FrameName { frame, calls });
        self.labels.insert(name.to_owned(), frame);
        frame
    }

    pub(crate) fn managed_frame(
        &mut self,
        frame: &ManagedFrame,
        writer: &mut SegmentBuilder,
    ) -> FrameId {
        self.managed_ids.id(frame, &mut None, &mut self.modules, writer)
    }

    /// The frame of a function's entry.
    pub(crate) fn traced(
        &mut self,
        function: crate::TracedFunction,
        writer: &mut SegmentBuilder,
    ) -> FrameId {
        let crate::TracedFunction { file, address, name } = function;
        self.modules.tables(&file);
        let Some((name, module)) = name.zip(self.modules.id_of_file(file.key(), writer)) else {
            return self.file_frame(file.key(), address, Found::Interrupted, writer);
        };
        // An import keeps the name that its callers know, which need not be the first of its
        // aliases.
        let (frame, _) = writer.frame(Frame { module, address, found: Found::ByTable });
        let function =
            writer.function(Function { module, name: Some(name), extent: None, source: None });
        writer.name(FrameName { frame, calls: vec![Call { function, at: None }] });
        frame
    }

    /// The frame of a method's entry. Its number stands in for an address.
    pub(crate) fn traced_method(
        &mut self,
        number: u32,
        crate::TracedMethod { name, module, source }: crate::TracedMethod,
        writer: &mut SegmentBuilder,
    ) -> FrameId {
        let module = self.modules.id(anonymous_module(&module), writer);
        let address = Frame::NO_ADDRESS | u64::from(number);
        let (frame, _) = writer.frame(Frame { module, address, found: Found::ByTable });
        let line = || {
            source.as_ref().map(|it| names::Line {
                path: it.file.to_string(),
                md5: None,
                line: it.line,
            })
        };
        let call = names::Call { name: Some(name), extent: None, defined: line(), at: line() };
        write_name(module, frame, vec![call], writer);
        frame
    }

    /// Fills `user`, and returns the root.
    fn unwind(&mut self, sample: &RawSample, process: &mut Process) -> StackId {
        let Process { space, generated, unwinders, .. } = process;
        let (modules, managed) = (&mut self.modules, &mut self.managed);
        let mut locator = Locator { space, generated, modules, unwinders, managed, visited: None };
        for &(address, found) in &sample.user {
            // In the agent, the frame pointer is that of some outer function.
            if found == Found::ByFramePointer
                && matches!(self.user.last(), Some((TypedFrame::Label(AGENT), _)))
            {
                return StackId::TRUNCATED;
            }
            let Some((location, _)) = locator.locate(address) else {
                // Only the interrupted address is certain. A return address outside all code is
                // garbage.
                if self.user.is_empty() {
                    self.user.push((TypedFrame::Unmapped(address), found));
                }
                return StackId::TRUNCATED;
            };
            self.user.push((location, found));
        }
        let copy = match &sample.callers {
            Callers::None => return StackId::WHOLE,
            Callers::Unknown => return StackId::TRUNCATED,
            Callers::Copied(copy) => copy,
            Callers::MissingTables(copy, _) => {
                locator.visited = Some(Vec::new());
                copy
            }
        };
        let stack = unwind::Stack {
            start: copy.start,
            bytes: &copy.bytes,
            frame_pointer_chain: &copy.frame_pointer_chain,
            go: copy.go.as_ref(),
        };
        let (registers, user) = (&copy.registers, &mut self.user);
        let ending = match sample.user.is_empty() {
            true => unwind::unwind(registers, &stack, &mut locator, user),
            false => unwind::resume(registers, copy.found, &stack, &mut locator, user),
        };
        if let (Callers::MissingTables(_, sender), Some(code)) = (&sample.callers, locator.visited)
        {
            // The collector may have closed meanwhile.
            sender.send(VisitedCode { bytes: copy.bytes.len(), code }).ok();
        }
        if self.user.is_empty() {
            self.user.push((TypedFrame::Unmapped(copy.registers.pc()), copy.found));
        }
        if matches!(ending, Ending::Whole) { StackId::WHOLE } else { StackId::TRUNCATED }
    }

    /// Merges an interpreter's frames into `user`, and returns the new root.
    fn add_interpreted(
        &mut self,
        captured: &InterpreterStack,
        root: StackId,
        process: &mut Process,
    ) -> Option<StackId> {
        let Process { generated, unwinders, .. } = process;
        let is_in_generated_code = matches!(self.user.first(), Some((TypedFrame::Compiled(_), _)));
        let (frames, unwinder) = unwinders.iter_mut().find_map(|unwinder| {
            Some(unwinder.interpreted(captured, is_in_generated_code))
                .filter(|it| !it.is_empty())
                .zip(Some(unwinder))
        })?;
        let with_role = |&(frame, found): &(TypedFrame, Found)| {
            let role = match frame {
                TypedFrame::Native { key, address } => {
                    self.modules.file(key).map(|it| unwinder.role(Place::File(&it, address)))
                }
                // A perf trampoline would name its function a second time.
                TypedFrame::Compiled(address) => match generated.find(address) {
                    Some(code) if matches!(code.linkage, Linkage::Trampoline(_)) => return None,
                    _ => Some(unwinder.role(Place::Generated)),
                },
                _ => None,
            };
            Some(((frame, found), role.unwrap_or(NativeRole::Other)))
        };
        let native: Vec<_> = self.user.iter().filter_map(with_role).collect();
        let mut add = |frame| {
            self.managed.push(frame);
            (TypedFrame::Managed(self.managed.len() - 1), Found::ByTable)
        };
        let interpreted: Vec<_> =
            frames.into_iter().map(|it| (it.frame.map(&mut add), it.is_entry)).collect();
        let is_whole;
        (self.user, is_whole) =
            managed::merge((&native, root == StackId::WHOLE), (&interpreted, captured.is_whole));
        // Compiled code that stands in for the loop has no name but that of the function it runs.
        if unwinder.role(Place::Generated) == NativeRole::Loop {
            self.user.retain(|it| !matches!(it.0, TypedFrame::Compiled(_)));
        }
        Some(if is_whole { StackId::WHOLE } else { StackId::TRUNCATED })
    }

    fn file_frame(
        &mut self,
        key: u64,
        address: u64,
        found: Found,
        writer: &mut SegmentBuilder,
    ) -> FrameId {
        let Some(module) = self.modules.id_of_file(key, writer) else {
            return self.unknown_frame(address, found, writer);
        };
        let (frame, new) = writer.frame(Frame { module, address, found });
        if let Some(file) = new.then(|| self.modules.file(key)).flatten() {
            self.symbolizer.request(module, || SymbolSource::File(file), frame, address);
        }
        frame
    }

    fn unknown_frame(
        &mut self,
        address: u64,
        found: Found,
        writer: &mut SegmentBuilder,
    ) -> FrameId {
        let module = self.region("[unknown]", ModuleKind::Anonymous, writer);
        writer.frame(Frame { module, address, found }).0
    }

    fn kernel_frame(&mut self, address: u64, found: Found, writer: &mut SegmentBuilder) -> FrameId {
        let Some(kernel) = &self.kernel else { return self.label(KERNEL, writer) };
        let module = *self.kernel_id.get_or_insert_with(|| {
            let (path, build_id) = (KERNEL.to_owned(), kernel.build_id.clone());
            writer.module(Module { path, build_id, kind: ModuleKind::Kernel, modified: 0 })
        });
        let address = address.wrapping_sub(kernel.start);
        let (frame, new) = writer.frame(Frame { module, address, found });
        if new && let Some(symbols) = &kernel.symbols {
            let source = || SymbolSource::Kernel(symbols.clone());
            self.symbolizer.request(module, source, frame, address);
        }
        frame
    }

    fn region(&mut self, name: &str, kind: ModuleKind, writer: &mut SegmentBuilder) -> ModuleId {
        let module = Module { path: name.to_owned(), build_id: Vec::new(), kind, modified: 0 };
        self.modules.id(module, writer)
    }
}

/// The frames of a kernel call chain, outermost first. If the kernel hides its addresses from this
/// user, the file must not give them away, and one frame stands for all.
fn kernel_frames(chain: &[u64], is_visible: bool) -> impl Iterator<Item = (TypedFrame, Found)> {
    let shown = chain.iter().take(if is_visible { chain.len() } else { 1 });
    shown.enumerate().rev().map(|(depth, &address)| match depth {
        0 => (TypedFrame::Kernel(address), Found::Interrupted),
        _ => (TypedFrame::Kernel(address.wrapping_sub(1)), Found::ByTable),
    })
}
