//! Frame-pointer unwinding, and the checks that keep it from skipping a caller.

use super::rule::Rule;
use super::walk::{Step, Walk};
use super::{AddressSpace, Found, FpState, Linkage, UnwindError};
use crate::arch::{self, Arch, Registers, ReturnAddress};

/// How many words of a frame without CFI are scanned for its return address.
const MAX_SCAN_WORDS: u64 = 1024;
/// How many words a stub may have pushed over its return address. .NET's resolve stubs push two.
const MAX_STUB_PUSHES: u64 = 2;

impl<A: AddressSpace> Walk<'_, A> {
    pub(super) fn word(&self) -> u64 {
        self.registers.word_size()
    }

    pub(super) fn read(&self, address: u64, words_above: u64) -> Result<u64, UnwindError> {
        self.stack.read(address.wrapping_add(words_above * self.word()), self.word())
    }

    /// Unwinds to the return address stored at `slot`. Of the other registers, only the frame
    /// pointer stays known.
    pub(super) fn return_through(&mut self, slot: u64, fp: Option<u64>, found: Found) -> Step {
        let ReturnAddress::OnStack = self.registers.arch().return_address();
        let (pc, sp) = (self.read(slot, 0)?, slot.wrapping_add(self.word()));
        self.registers = Registers::partial(self.registers.arch(), pc, sp, fp);
        self.found = found;
        Ok(())
    }

    pub(super) fn follow_frame_pointer(&mut self, fp: u64) -> Step {
        let saved = self.read(fp, 0)?;
        self.return_through(fp.wrapping_add(self.word()), Some(saved), Found::ByFramePointer)
    }

    pub(super) fn step_jit(&mut self, linkage: Linkage, offset: Option<u64>) -> Step {
        match (linkage, offset) {
            (Linkage::FramePointer, _) => {
                let fp_state = match self.found {
                    Found::Interrupted if self.registers.arch() == Arch::NATIVE => {
                        self.space.fp_state(self.latest[0])
                    }
                    Found::Interrupted => FpState::Unknown,
                    _ => self.fp_state_of_caller(),
                };
                match fp_state {
                    FpState::Set => self.step_by_frame_pointer(false),
                    FpState::Unset(slot) => {
                        let slot = self.registers.sp().wrapping_add(slot.into());
                        if !self.is_return_address(self.read(slot, 0)?) {
                            return Err(UnwindError::NoCfi.into());
                        }
                        self.return_through(slot, self.registers.fp(), Found::ByFramePointer)
                    }
                    FpState::BeforeJump(popped)
                        if let Some(slot) = self.slot_of_tail_call(popped) =>
                    {
                        self.return_through(slot, self.registers.fp(), Found::ByFramePointer)
                    }
                    FpState::BeforeJump(_) | FpState::Unknown if self.may_be_in_stub() => {
                        Err(UnwindError::NoCfi.into())
                    }
                    FpState::BeforeJump(_) | FpState::Unknown => self.step_by_frame_pointer(true),
                }
            }
            (Linkage::Trampoline(size), Some(offset)) => {
                let row = arch::trampoline_rule(self.registers.arch(), size, offset)
                    .ok_or(UnwindError::NoCfi)?;
                self.registers = row.apply(&self.registers, &self.stack, false)?;
                self.found = Found::ByTable;
                Ok(())
            }
            _ => Err(UnwindError::NoCfi.into()),
        }
    }

    /// A caller has a frame, unless its code and the stack agree that it has none.
    fn fp_state_of_caller(&mut self) -> FpState {
        let is_native = self.registers.arch() == Arch::NATIVE;
        let popped = match is_native.then(|| self.space.fp_state(self.registers.pc())) {
            Some(FpState::Unset(slot)) => slot as i32,
            Some(FpState::BeforeJump(popped)) => popped,
            _ => return FpState::Set,
        };
        let is_under_frame = |slot: &u64| self.registers.fp().is_none_or(|fp| *slot < fp);
        let is_frameless =
            popped > 0 && is_under_frame(&self.registers.sp().wrapping_add(popped as u64));
        match is_frameless && self.slot_of_tail_call(popped).is_some() {
            true => FpState::Unset(popped as u32),
            false => FpState::Set,
        }
    }

    /// The location of the return address, if the indirect jump looks like a tail call: the stack
    /// will then be as at function entry.
    fn slot_of_tail_call(&mut self, popped: i32) -> Option<u64> {
        let slot = self.registers.sp().wrapping_add(u64::try_from(popped).ok()?);
        let is_aligned = slot.wrapping_add(self.word()) % arch::CALL_ALIGNMENT == 0;
        (is_aligned && self.is_return_address(self.read(slot, 0).ok()?)).then_some(slot)
    }

    /// Whether a return address lies under a few pushed words, where the frame pointer would skip
    /// it.
    fn may_be_in_stub(&mut self) -> bool {
        let (sp, fp, word) = (self.registers.sp(), self.registers.fp().unwrap_or(0), self.word());
        let slots = (1..=MAX_STUB_PUSHES).map(|pushed| sp.wrapping_add(pushed * word));
        slots
            .filter(|&slot| slot < fp && slot.wrapping_add(word) % arch::CALL_ALIGNMENT == 0)
            .any(|slot| self.read(slot, 0).is_ok_and(|it| self.is_return_address(it)))
    }

    /// Unwinds a frame of code that keeps frame pointers by convention.
    pub(super) fn step_by_frame_pointer(&mut self, may_lack_frame: bool) -> Step {
        let sp = self.registers.sp();
        let fp = self.registers.fp().filter(|fp| *fp >= sp && fp % self.word() == 0);
        let fp = fp.ok_or(UnwindError::NoCfi)?;
        // With a return address on top, or just under the pushed frame pointer, the function may
        // have no frame of its own at this moment.
        if may_lack_frame && fp != sp {
            let top = self.read(sp, 0)?;
            let top = if top == fp { self.read(sp, 1)? } else { top };
            if self.is_return_address(top) {
                return Err(UnwindError::NoCfi.into());
            }
        }
        if !self.is_return_address(self.read(fp, 1)?) {
            return Err(UnwindError::NoCfi.into());
        }
        self.follow_frame_pointer(fp)
    }

    /// Unwinds a function that has no CFI, and in whose code no path to a return was found.
    ///
    /// Taking the nearest return address on the stack cannot skip a caller. It may be stale,
    /// though, so it is accepted only if the frame pointer agrees or it belongs to the thread's
    /// root frame.
    pub(super) fn step_by_stack_scan(&mut self) -> Step {
        let ReturnAddress::OnStack = self.registers.arch().return_address();
        let (sp, word) = (self.registers.sp(), self.word());
        for slot in (0..MAX_SCAN_WORDS).map(|index| sp.wrapping_add(index * word)) {
            let Ok(candidate) = self.read(slot, 0) else { break };
            if !self.is_return_address(candidate) {
                continue;
            }
            let fp = slot.wrapping_sub(word);
            if slot > sp && self.registers.fp() == Some(fp) {
                return self.follow_frame_pointer(fp);
            }
            if let Some(Rule::Root) = self.rule_of_caller(candidate) {
                return self.return_through(slot, None, Found::ByFramePointer);
            }
            break;
        }
        Err(UnwindError::NoCfi.into())
    }
}
