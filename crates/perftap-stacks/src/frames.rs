//! From a raw sample to a stack of the recording.

use std::io::Write;
use std::sync::Arc;

use perftap_binary::unwind::{self, AddressSpace, Code, Ending, Found, Framing, Linkage};
use perftap_format::{
    Call, Frame, FrameId, FrameName, Function, Module, ModuleId, ModuleKind, ResourceId, StackId,
    Writer,
};
use rustc_hash::FxHashMap;

use crate::generated::{Book, METHOD};
use crate::modules::Modules;
use crate::naming::{Naming, Subject};
use crate::space::Space;
use crate::tasks::Process;
use crate::{Callers, CodeFile, Kernel, RawSample, Sighting};

/// Where an address of a process lies.
#[derive(Clone, Copy)]
enum Place {
    File { key: u64, address: u64 },
    Generated(u64),
    Unmapped(u64),
}

struct Locator<'a> {
    space: &'a Space,
    generated: &'a mut Book,
    modules: &'a mut Modules,
    /// The code that has been looked up, if the collector wants to know.
    sighted: Option<Vec<(Arc<CodeFile>, u64)>>,
}

impl AddressSpace for Locator<'_> {
    type Place = Place;

    fn locate(&mut self, address: u64) -> Option<(Place, Code<'_>)> {
        let mapping = self.space.find(address)?;
        let is_elf = mapping.file.as_ref().is_some_and(|file| file.image.is_some());
        let named = if is_elf { None } else { self.generated.find(address) };
        let Some(file) = mapping.file.as_ref().filter(|_| named.is_none()) else {
            let (linkage, offset) = match named {
                Some(code) => (code.linkage, Some(address - code.range.start)),
                None => (Linkage::FramePointer, None),
            };
            let is_omitted =
                self.generated.omits_frame_pointers && linkage == Linkage::FramePointer;
            let linkage = if is_omitted { Linkage::Unknown } else { linkage };
            return Some((Place::Generated(address), Code::Generated { linkage, offset }));
        };
        let (key, offset) = (file.key(), mapping.offset.wrapping_add(address - mapping.start));
        if let Some(sighted) = &mut self.sighted {
            sighted.push((file.clone(), offset));
        }
        Some(match file.image.as_ref().zip(self.modules.tables(file)) {
            Some((image, tables)) => {
                let address = image.address_of_offset(offset)?;
                (Place::File { key, address }, Code::Module { tables, address })
            }
            None => (Place::File { key, address: offset }, Code::Unreadable),
        })
    }

    fn framing(&mut self, address: u64) -> Framing {
        self.generated.framing(address)
    }

    fn method(&mut self, method: u64) -> Option<Place> {
        Some(Place::Generated(method | METHOD))
    }
}

/// Unwinds samples, defines their frames and stacks, and asks for the names of new frames.
pub(crate) struct Frames {
    pub(crate) modules: Modules,
    pub(crate) naming: Naming,
    kernel: Option<Kernel>,
    kernel_id: Option<ModuleId>,
    labels: FxHashMap<String, FrameId>,
    places: Vec<(Place, Found)>,
}

impl Frames {
    pub(crate) fn new(naming: Naming, kernel: Option<Kernel>) -> Self {
        let (modules, labels, places) = Default::default();
        Self { modules, naming, kernel, kernel_id: None, labels, places }
    }

    /// The sample's stack, and whether it ran in memory that no mapping accounts for.
    pub(crate) fn stack(
        &mut self,
        sample: &RawSample,
        process: &mut Process,
        now: u64,
        writer: &mut Writer<impl Write>,
    ) -> (StackId, bool) {
        process.generated.advance(now, &mut self.modules, writer);
        let mut stack = self.unwind(sample, process);
        let unmapped = matches!(self.places.first(), Some((Place::Unmapped(_), _)));
        while let Some((place, found)) = self.places.pop() {
            let frame = match place {
                Place::Generated(address) => {
                    process.generated.frame((address, found), now, &mut self.modules, writer)
                }
                Place::File { key, address } => self.file_frame(key, address, found, writer),
                Place::Unmapped(address) => self.unknown_frame(address, found, writer),
            };
            stack = writer.stack(stack, frame);
        }
        stack = self.add_kernel_frames(stack, &sample.kernel, writer);
        if let Some(leaf) = sample.leaf {
            let frame = self.label(leaf, writer);
            stack = writer.stack(stack, frame);
        }
        (stack, unmapped)
    }

    pub(crate) fn name_variable(
        &mut self,
        space: &Space,
        address: u64,
        resource: ResourceId,
        writer: &mut Writer<impl Write>,
    ) -> Option<()> {
        let mapping = space.file_below(address)?;
        let file = mapping.file.as_ref()?;
        let start = self.modules.tables(file)?.image().address_of_offset(mapping.offset)?;
        let module = self.modules.id_of_file(file.key(), writer)?;
        self.naming.ask_variable(
            module,
            file,
            resource,
            start.checked_add(address - mapping.start)?,
        );
        Some(())
    }

    /// A frame that is only a name.
    pub(crate) fn label(&mut self, name: &str, writer: &mut Writer<impl Write>) -> FrameId {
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

    /// The frame of a function's entry.
    pub(crate) fn traced(
        &mut self,
        function: crate::TracedFunction,
        writer: &mut Writer<impl Write>,
    ) -> FrameId {
        let crate::TracedFunction { file, address, name } = function;
        self.modules.tables(&file);
        let Some((name, module)) = name.zip(self.modules.id_of_file(file.key(), writer)) else {
            return self.file_frame(file.key(), address, Found::Interrupted, writer);
        };
        // An import keeps the name that its callers know, which need not be the first of its aliases.
        let (frame, _) = writer.frame(Frame { module, address, found: Found::ByTable });
        let function =
            writer.function(Function { module, name: Some(name), extent: None, source: None });
        writer.name(FrameName { frame, calls: vec![Call { function, at: None }] });
        frame
    }

    /// Fills `places` with the user frames, innermost first, and returns the root.
    fn unwind(&mut self, sample: &RawSample, process: &mut Process) -> StackId {
        let Process { space, generated, .. } = process;
        let mut locator = Locator { space, generated, modules: &mut self.modules, sighted: None };
        for &(address, found) in &sample.user {
            let Some((place, _)) = locator.locate(address) else {
                // Only an interrupted address is a fact. A caller outside all code is a stray value.
                if self.places.is_empty() {
                    self.places.push((Place::Unmapped(address), found));
                }
                return StackId::TRUNCATED;
            };
            self.places.push((place, found));
        }
        let copy = match &sample.callers {
            Callers::None => return StackId::WHOLE,
            Callers::Unknown => return StackId::TRUNCATED,
            Callers::Copied(copy) => copy,
            Callers::Unfamiliar(copy, _) => {
                locator.sighted = Some(Vec::new());
                copy
            }
        };
        let stack = unwind::Stack {
            start: copy.start,
            bytes: &copy.bytes,
            frame_pointer_chain: &copy.frame_pointer_chain,
            go: copy.go.as_ref(),
        };
        let (registers, places) = (&copy.registers, &mut self.places);
        let ending = match sample.user.is_empty() {
            true => unwind::unwind(registers, &stack, &mut locator, places),
            false => unwind::resume(registers, copy.found, &stack, &mut locator, places),
        };
        if let (Callers::Unfamiliar(_, asker), Some(code)) = (&sample.callers, locator.sighted) {
            // The collector may have closed meanwhile.
            asker.send(Sighting { bytes: copy.bytes.len(), code }).ok();
        }
        if self.places.is_empty() {
            self.places.push((Place::Unmapped(copy.registers.pc()), copy.found));
        }
        if matches!(ending, Ending::Whole) { StackId::WHOLE } else { StackId::TRUNCATED }
    }

    fn file_frame(
        &mut self,
        key: u64,
        address: u64,
        found: Found,
        writer: &mut Writer<impl Write>,
    ) -> FrameId {
        let Some(module) = self.modules.id_of_file(key, writer) else {
            return self.unknown_frame(address, found, writer);
        };
        let (frame, new) = writer.frame(Frame { module, address, found });
        if let Some(file) = new.then(|| self.modules.file(key)).flatten() {
            self.naming.ask(module, || Subject::File(file), frame, address);
        }
        frame
    }

    fn unknown_frame(
        &mut self,
        address: u64,
        found: Found,
        writer: &mut Writer<impl Write>,
    ) -> FrameId {
        let module = self.region("[unknown]", ModuleKind::Anonymous, writer);
        writer.frame(Frame { module, address, found }).0
    }

    fn add_kernel_frames(
        &mut self,
        mut stack: StackId,
        chain: &[u64],
        writer: &mut Writer<impl Write>,
    ) -> StackId {
        if chain.is_empty() {
            return stack;
        }
        let Some(kernel) = &self.kernel else {
            // The kernel hides its addresses from this account, so the file must not give them away.
            let frame = self.label("[kernel]", writer);
            return writer.stack(stack, frame);
        };
        let module = *self.kernel_id.get_or_insert_with(|| {
            let (path, build_id) = ("[kernel]".to_owned(), kernel.build_id.clone());
            writer.module(Module { path, build_id, kind: ModuleKind::Kernel, modified: 0 })
        });
        for (depth, &address) in chain.iter().enumerate().rev() {
            let (address, found) = match depth {
                0 => (address, Found::Interrupted),
                _ => (address.wrapping_sub(1), Found::ByTable),
            };
            let address = address.wrapping_sub(kernel.start);
            let (frame, new) = writer.frame(Frame { module, address, found });
            if new && let Some(symbols) = &kernel.symbols {
                self.naming.ask(module, || Subject::Kernel(symbols.clone()), frame, address);
            }
            stack = writer.stack(stack, frame);
        }
        stack
    }

    fn region(
        &mut self,
        name: &str,
        kind: ModuleKind,
        writer: &mut Writer<impl Write>,
    ) -> ModuleId {
        let module = Module { path: name.to_owned(), build_id: Vec::new(), kind, modified: 0 };
        self.modules.id(module, writer)
    }
}
