//! Unwinds V8's generated code and builtins on x86-64. All of it keeps frame pointers.

use std::ops::Range;
use std::sync::Arc;

use perftap_binary::arch::{self, FpState, FrameSlots, Registers};
use perftap_binary::unwind::UnwindError;
use perftap_stacks::{
    FrameChain, InterpreterStack, ManagedFrame, NativeFrame, Place, RemoteMemory, RuntimeUnwinder,
    Step,
};
use perftap_sys::clock;

use super::bytecode::{Bytecode, BytecodeSizes, Bytecodes};
use super::closures::{self, Closures, FunctionId};
use super::code::{CodeSpace, LazySizes, Tier};
use super::functions::Functions;
use super::heap::{Heap, smi};
use super::layout::Layout;
use super::names::JAVASCRIPT;
use crate::frames::{Cache, LoadedImage, RuntimeBinary, UNKNOWN_FUNCTION};
use crate::runtime::Version;

/// The DWARF numbers of the interpreter's registers. It stores its offset only before calls.
const BYTECODE_OFFSET_REGISTER: u16 = 9;
const BYTECODE_ARRAY_REGISTER: u16 = 12;
/// That of the register in which a function gets its closure. It stays there until the frame is built.
const CLOSURE_REGISTER: u16 = 5;

/// Those of Node 23 and 24, which turn Maglev on but leave its table of positions empty.
const MAGLEV_WITHOUT_POSITIONS: Range<Version> = Version(12, 9)..Version(14, 0);

pub(super) struct V8Binary {
    loaded: LoadedImage,
    layout: Layout,
    has_builtin_names: bool,
    sizes: Arc<LazySizes>,
}

impl V8Binary {
    pub(super) fn new(loaded: LoadedImage, layout: Layout) -> Self {
        let image = loaded.image.clone();
        let has_builtin_names = image.named_v8_builtins().is_some();
        let sizes = Arc::new(LazySizes::new(Box::new(move || BytecodeSizes::find(&image))));
        Self { loaded, layout, has_builtin_names, sizes }
    }
}

impl RuntimeBinary for V8Binary {
    fn has_frame_chain(&self) -> bool {
        true
    }

    fn frame_chain(&self, _: &RemoteMemory, _: &dyn Fn() -> bool) -> Option<FrameChain> {
        closures::chain(&self.layout)
    }

    fn limitation(&self, name: &str) -> Option<String> {
        MAGLEV_WITHOUT_POSITIONS.contains(&self.layout.version).then(|| {
            format!(
                "In {name}, code from V8's middle tier (Maglev) has no lines, and a function that is \
                 inlined there counts as its caller. Node 25 and later record both."
            )
        })
    }

    fn unwinder(&self, memory: RemoteMemory) -> Option<Result<Box<dyn RuntimeUnwinder>, String>> {
        let (functions, bytecodes, code, interpreter_pcs, fp_states, running) = Default::default();
        Some(Ok(Box::new(V8Unwinder {
            heap: Heap { memory, layout: self.layout.clone(), tid: 0 },
            has_builtin_names: self.has_builtin_names,
            sizes: self.sizes.clone(),
            loaded: self.loaded.clone(),
            unknown: ManagedFrame::label(UNKNOWN_FUNCTION, JAVASCRIPT),
            closures: Closures::default(),
            time: 0,
            functions,
            bytecodes,
            code,
            interpreter_pcs,
            fp_states,
            running,
        })))
    }
}

struct V8Unwinder {
    heap: Heap,
    loaded: LoadedImage,
    has_builtin_names: bool,
    sizes: Arc<LazySizes>,
    closures: Closures,
    /// That of the current sample.
    time: u64,
    functions: Functions,
    bytecodes: Bytecodes,
    code: CodeSpace,
    /// The addresses that have been seen with an interpreted frame. Another builtin's frame may hold
    /// stale words that look like one.
    interpreter_pcs: Cache<u64, ()>,
    /// Of builtins, which do not change.
    fp_states: Cache<u64, FpState>,
    /// The interpreter's registers, while the frames so far may be those of a bytecode handler.
    running: Option<(u64, u64)>,
    unknown: Arc<ManagedFrame>,
}

impl RuntimeUnwinder for V8Unwinder {
    fn begin(&mut self, tid: u32, time: u64) {
        (self.heap.tid, self.time) = (tid, time);
        self.heap.memory.refresh(time, clock::now);
        self.running = None;
        self.closures.clear();
    }

    fn preview(&mut self, captured: &InterpreterStack) {
        self.closures.set(self.heap.tid, captured);
    }

    fn step(&mut self, frame: &NativeFrame, out: &mut Vec<Arc<ManagedFrame>>) -> Option<Step> {
        let is_builtin = match frame.place {
            Place::File(file, at)
                if file.key() == self.loaded.file.key() && self.loaded.image.is_v8_builtin(at) =>
            {
                true
            }
            Place::Generated if (frame.is_code)(frame.registers.pc()) => false,
            _ => return None,
        };
        let register =
            |number| frame.registers.get(number).filter(|_| frame.is_interrupted && is_builtin);
        let running = register(BYTECODE_ARRAY_REGISTER).zip(register(BYTECODE_OFFSET_REGISTER));
        let frameless =
            frame.is_interrupted.then(|| self.frameless_caller(frame, is_builtin)).flatten();
        self.running = running.or(self.running);
        let managed = self.managed_frame(frame, is_builtin, frameless.is_none());
        if frameless.is_none() {
            self.running = None;
        }
        let is_native = if is_builtin { self.has_builtin_names } else { managed.is_none() };
        out.extend(managed);
        let caller = frameless.or_else(|| frame.caller_by_frame_pointer());
        Some(Step { is_native, caller: caller.ok_or(UnwindError::NoCfi) })
    }
}

impl V8Unwinder {
    /// The caller of interrupted code that has no frame of its own at this moment.
    fn frameless_caller(&mut self, frame: &NativeFrame, is_builtin: bool) -> Option<Registers> {
        let (pc, memory) = (frame.registers.pc(), &self.heap.memory);
        let decode =
            || arch::fp_state(frame.registers.arch(), pc, 0, |at, bytes| memory.read(at, bytes));
        let state = match is_builtin {
            true => *self.fp_states.get_or_read(pc, || Some(decode()))?,
            false => decode(),
        };
        let slot = match state {
            FpState::Set => return None,
            FpState::Unset(slot) => slot.into(),
            FpState::BeforeJump(popped) => popped.try_into().unwrap_or(0),
            FpState::Unknown => 0,
        };
        let caller = frame.caller_at(FrameSlots { return_address: slot, saved_fp: None })?;
        (frame.is_code)(caller.pc()).then_some(caller)
    }

    fn managed_frame(
        &mut self,
        frame: &NativeFrame,
        is_builtin: bool,
        has_frame: bool,
    ) -> Option<Arc<ManagedFrame>> {
        let Self { heap, functions, bytecodes, .. } = self;
        let (pc, layout) = (frame.registers.pc(), &heap.layout);
        // The slots below the stack pointer are not written yet.
        let slot = |offset| {
            let address = frame.registers.fp()?.checked_add_signed(offset)?;
            frame.stack.word(address).filter(|_| has_frame && address >= frame.registers.sp())
        };
        // Other frames have their type where that of a function has its context.
        if !frame.is_interrupted && slot(layout.frame_marker).is_some_and(|it| it & 1 == 0) {
            return None;
        }
        let address = pc.wrapping_sub(u64::from(!frame.is_interrupted));
        let mut code =
            (!is_builtin).then(|| self.code.find(heap, functions, &self.sizes, address)).flatten();
        let closure = slot(layout.frame_function);
        let captured = closure.and(frame.registers.fp()).and_then(|it| self.closures.at(it));
        let array = slot(layout.frame_bytecode);
        if let Some(closure) = captured.filter(|_| !is_builtin)
            && !code.as_mut().is_some_and(|it| it.is_run_by(heap, closure.id, array))
            && let Some(function) = functions.of_closure(heap, closure)
        {
            return Some(function.without_line.clone());
        }
        let read_shared = |closure| heap.field(heap.forwarded(closure), layout.function_shared);
        let compiled = code.as_mut().filter(|it| !matches!(it.tier, Tier::Other));
        let is_compiled = compiled.is_some();
        if let Some(code) = compiled.filter(|it| it.certain_from > self.time) {
            let argument = frame.registers.get(CLOSURE_REGISTER).filter(|_| frame.is_interrupted);
            let read_id = || FunctionId::read(heap, read_shared(closure.or(argument)?)?);
            if captured.is_none() && !read_id().is_some_and(|id| code.is_run_by(heap, id, array)) {
                return Some(self.unknown.clone());
            }
            code.certain_from = self.time;
        }
        let (array, offset, is_certain) = match code
            .map(|it| (address - it.instructions.start, &mut it.tier))
        {
            Some((offset, Tier::Optimized(code))) => return Some(code.frame(offset)),
            Some((offset, Tier::Baseline { bytecode, offsets, .. })) => (
                array.unwrap_or(*bytecode),
                offsets.get(offsets.partition_point(|it| it.0 <= offset)).map(|it| it.1),
                true,
            ),
            Some((_, Tier::Other)) | None => {
                let array = array?;
                let saved = slot(layout.frame_bytecode_offset).and_then(smi).map(i64::from);
                let running = self.running.filter(|it| it.0 == array && saved.is_some());
                // Both count from the tagged pointer. The register may hold something else.
                let from_data = |offset: i64| offset.wrapping_sub(layout.bytecode_data as i64 - 1);
                let length = heap.field(array, 8).and_then(smi).unwrap_or(0).into();
                let running =
                    running.map(|it| from_data(it.1 as i64)).filter(|it| (0..length).contains(it));
                let is_call = captured.is_some() && saved.is_some() && !frame.is_interrupted;
                let is_certain = is_call || self.interpreter_pcs.get(pc).is_some();
                (array, running.or(saved.map(from_data)), is_certain)
            }
        };
        let shared = captured.map(|it| it.shared).or_else(|| read_shared(closure?));
        // Another function and its bytecode may have been moved to both addresses since the sample.
        let is_captured = |it: &&mut Bytecode| captured.is_none_or(|own| it.id() == Some(own.id));
        if let Some(bytecode) = shared
            .and_then(|it| bytecodes.of_shared(heap, functions, array, it))
            .filter(is_captured)
        {
            // A builtin that is interrupted may be running on its caller's frame.
            if !is_compiled && !frame.is_interrupted {
                self.interpreter_pcs.insert(pc, ());
            }
            return Some(bytecode.frame(offset));
        }
        let known = is_certain.then(|| match captured {
            Some(closure) => bytecodes.of_id(closure.id),
            None => bytecodes.of_array(heap, functions, array),
        })?;
        let by_closure = || Some(functions.of_closure(heap, captured?)?.without_line.clone());
        known.map(|it| it.frame(offset)).or_else(by_closure).or_else(|| Some(self.unknown.clone()))
    }
}
