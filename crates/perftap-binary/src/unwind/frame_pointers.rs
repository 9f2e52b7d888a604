//! The steps that lean on frame pointers, and the checks that keep them from skipping a caller.

use super::rule::{GoFrame, Rule};
use super::walk::{Step, Walk};
use super::{AddressSpace, Code, Ending, Found, Framing, Linkage, Reason};
use crate::arch::{self, Registers};

/// How many words of a frame without a table are searched for its return address.
const LARGEST_FRAME: u64 = 1024;

impl<A: AddressSpace> Walk<'_, A> {
    fn word(&self) -> u64 {
        self.registers.word_size()
    }

    fn read(&self, address: u64, words_above: u64) -> Result<u64, Reason> {
        self.stack.read(address.wrapping_add(words_above * self.word()), self.word())
    }

    /// Returns through the address stored at `slot`. Only the frame pointer stays known.
    fn return_through(&mut self, slot: u64, fp: Option<u64>, found: Found) -> Step {
        let (pc, sp) = (self.read(slot, 0)?, slot.wrapping_add(self.word()));
        self.registers = Registers::partial(self.registers.is_64_bit(), pc, sp, fp);
        self.found = found;
        Ok(())
    }

    fn follow_frame_pointer(&mut self, fp: u64) -> Step {
        let saved = self.read(fp, 0)?;
        self.return_through(fp.wrapping_add(self.word()), Some(saved), Found::ByFramePointer)
    }

    pub(super) fn leave_generated(&mut self, linkage: Linkage, offset: Option<u64>) -> Step {
        match (linkage, offset) {
            (Linkage::FramePointer, _) => {
                let framing = match self.found {
                    Found::Interrupted if self.registers.is_64_bit() => {
                        self.space.framing(self.latest[0])
                    }
                    Found::Interrupted => Framing::Unknown,
                    _ => Framing::Set,
                };
                match framing {
                    Framing::Set => self.leave_generated_code(false),
                    Framing::Unset(slot) => {
                        let slot = self.registers.sp().wrapping_add(slot.into());
                        if !self.is_return_address(self.read(slot, 0)?) {
                            return Err(Reason::NoTable.into());
                        }
                        self.return_through(slot, self.registers.fp(), Found::ByFramePointer)
                    }
                    Framing::Unknown => self.leave_generated_code(true),
                }
            }
            (Linkage::Interpreter, _) => {
                let slot =
                    self.registers.fp().map(|fp| fp.wrapping_add_signed(arch::INTERPRETED_METHOD));
                let method = slot
                    .filter(|&it| it >= self.registers.sp())
                    .and_then(|it| self.read(it, 0).ok());
                if let Some((frame, place)) =
                    self.frames.last_mut().zip(method.and_then(|it| self.space.method(it)))
                {
                    frame.0 = place;
                }
                // Between two interpreted methods the frame is that of the one which has just been named.
                let top = self.space.locate(self.read(self.registers.sp(), 0)?);
                let is_within =
                    matches!(top, Some((_, Code::Generated { linkage: Linkage::Interpreter, .. })));
                self.leave_generated_code(self.found == Found::Interrupted && !is_within)
            }
            (Linkage::Trampoline(size), Some(offset)) => {
                let row = arch::trampoline_rule(size, offset).ok_or(Reason::NoTable)?;
                self.registers = row.apply(&self.registers, &self.stack, false)?;
                self.found = Found::ByTable;
                Ok(())
            }
            _ => Err(Reason::NoTable.into()),
        }
    }

    /// Leaves code that by convention keeps frame pointers.
    pub(super) fn leave_generated_code(&mut self, may_lack_frame: bool) -> Step {
        let sp = self.registers.sp();
        let fp = self.registers.fp().filter(|fp| *fp >= sp && fp % self.word() == 0);
        let fp = fp.ok_or(Reason::NoTable)?;
        // With a return address on top, or just under the pushed frame pointer, the function may
        // have no frame of its own at this moment.
        if may_lack_frame && fp != sp {
            let top = self.read(sp, 0)?;
            let top = if top == fp { self.read(sp, 1)? } else { top };
            if self.is_return_address(top) {
                return Err(Reason::NoTable.into());
            }
        }
        if !self.is_return_address(self.read(fp, 1)?) {
            return Err(Reason::NoTable.into());
        }
        self.follow_frame_pointer(fp)
    }

    /// Leaves a function that has no table, and whose code shows no way to its caller.
    ///
    /// No caller can hide below the nearest return address on the stack. That may be a leftover,
    /// though, so it counts only if the frame pointer agrees or it is the thread's start.
    pub(super) fn leave_endless_code(&mut self) -> Step {
        let (sp, word) = (self.registers.sp(), self.word());
        for slot in (0..LARGEST_FRAME).map(|index| sp.wrapping_add(index * word)) {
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
        Err(Reason::NoTable.into())
    }

    pub(super) fn leave_go(&mut self, frame: GoFrame) -> Step {
        let fp = self.registers.fp().filter(|_| self.registers.is_64_bit());
        if frame.switched {
            let fp = fp.ok_or(Reason::OutsideCopy)?;
            let Ok(return_address) = self.read(fp, 1) else { return self.follow_chain(fp, frame) };
            self.record_skipped_caller(frame, return_address)?;
            return self.follow_frame_pointer(fp);
        }
        let slot = self.registers.sp().wrapping_add(frame.size.into());
        let own_fp = slot.wrapping_sub(self.word());
        let has_frame = frame.size > 0 && fp == Some(own_fp);
        if has_frame && self.read(slot, 0).is_err() {
            return self.follow_chain(own_fp, frame);
        }
        let has_saved = has_frame || frame.size > 0 && self.found != Found::Interrupted;
        let fp = if has_saved { self.read(own_fp, 0).ok() } else { fp };
        self.return_through(
            slot,
            fp,
            if frame.injected { Found::Interrupted } else { Found::ByTable },
        )
    }

    /// Ends the walk with what the kernel found from the frame pointer `fp` on.
    fn follow_chain(&mut self, fp: u64, mut callee: GoFrame) -> Step {
        let links =
            std::iter::successors(self.first_frame_pointer, |link| self.read(*link, 0).ok());
        let chain = self.stack.frame_pointer_chain;
        let depth =
            links.take(chain.len()).position(|link| link == fp).ok_or(Reason::OutsideCopy)?;
        for &return_address in &chain[depth + 1..] {
            self.record_skipped_caller(callee, return_address)?;
            let lookup_address = return_address.wrapping_sub((!callee.injected).into());
            self.record(lookup_address)?;
            callee = match self.rule_of_caller(lookup_address.wrapping_add(1)) {
                Some(Rule::Root) => return Err(Ending::Whole),
                // An interrupted function may not have set up its frame.
                Some(Rule::Go(frame)) if !callee.injected || frame.size > 0 => *frame,
                _ => break,
            };
        }
        Err(Reason::OutsideCopy.into())
    }

    /// Before Go 1.21, `systemstack` and `asmcgocall` have no frame, so the frame pointer leads to
    /// their caller's caller. The call instruction there tells which function lies between. Where
    /// there is none, as under the garbage collector's workers, the closure that is being run does.
    fn record_skipped_caller(&mut self, callee: GoFrame, return_address: u64) -> Step {
        if callee.size > 0 {
            return Ok(());
        }
        let distance = match self.space.locate(return_address.wrapping_sub(1)) {
            Some((_, Code::Module { tables, address })) => {
                arch::call_distance(tables.image(), address.wrapping_add(1))
            }
            _ => None,
        };
        let called = distance.map(|distance| return_address.wrapping_sub(distance));
        let skipped = called.or_else(|| self.parent_of_closure().filter(|_| callee.switched));
        self.record(skipped.ok_or(Reason::NoTable)?)
    }

    fn parent_of_closure(&mut self) -> Option<u64> {
        let closure = self.latest[1];
        let (_, Code::Module { tables, address }) = self.space.locate(closure)? else {
            return None;
        };
        let parent = tables.image().go()?.parent_of_closure(address)?;
        Some(closure.wrapping_sub(address).wrapping_add(parent.extent.start))
    }
}
