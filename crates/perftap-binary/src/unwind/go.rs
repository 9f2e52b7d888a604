//! Unwinds Go frames, including switches between a goroutine's stack and the system stack.

use super::rule::{GoFrame, Rule};
use super::walk::{Step, Walk};
use super::{AddressSpace, Code, Ending, Found, UnwindError};
use crate::arch::{self, ReturnAddress};

/// What `runtime.newproc1` leaves unused at the end of a goroutine's stack.
const STACK_END_PADDING: u64 = 32;

impl<'a, A: AddressSpace> Walk<'a, A> {
    pub(super) fn step_go(&mut self, frame: GoFrame) -> Step {
        let fp = self.go_frame_pointer();
        if frame.switched {
            let fp = fp.ok_or(UnwindError::OutsideStackCopy)?;
            let Ok(return_address) = self.read(fp, 1) else { return self.follow_chain(fp, frame) };
            self.record_skipped_caller(frame, return_address)?;
            return self.follow_frame_pointer(fp);
        }
        let ReturnAddress::OnStack = self.registers.arch().return_address();
        let slot = self.registers.sp().wrapping_add(frame.size.into());
        let own_fp = slot.wrapping_sub(self.word());
        let has_frame = frame.size > 0 && fp == Some(own_fp);
        if has_frame && self.read(slot, 0).is_err() {
            return self.follow_chain(own_fp, frame);
        }
        // `crosscall2` points the frame pointer lower in its frame than the saved one.
        let is_own = fp.is_some_and(|fp| (self.registers.sp()..=own_fp).contains(&fp));
        let has_saved = frame.size > 0 && (is_own || self.found != Found::Interrupted);
        let fp = if has_saved { self.read(own_fp, 0).ok() } else { fp };
        self.return_through(
            slot,
            fp,
            if frame.injected { Found::Interrupted } else { Found::ByTable },
        )
    }

    /// Unwinds from C code to the Go code that called it.
    pub(super) fn step_cgo_call(&mut self, frame: GoFrame, offset: u32) -> Step {
        let words = self.registers.sp().wrapping_add(offset.into());
        let (saved, g) = (self.read(words, 0)?, self.read(words, 1)?);
        let sp = match self.stack.go {
            _ if g == 0 => saved,
            Some(go) if go.g == g => go.stack_hi.wrapping_sub(saved),
            _ => return self.follow_chain_of_depth(frame, saved),
        };
        let slot = sp.wrapping_add(frame.size.into());
        let fp = self.read(slot.wrapping_sub(self.word()), 0).ok().filter(|_| frame.size > 0);
        self.return_through(slot, fp, Found::ByTable)
    }

    /// Unwinds from Go code to the C code that called it. The frame pointer still points into the
    /// system stack.
    pub(super) fn step_cgo_callback(&mut self, frame: GoFrame) -> Step {
        // The kernel's callchain cannot replace the stack copy here: it would skip C functions.
        let fp = self.go_frame_pointer().filter(|_| frame.size > 0);
        self.follow_frame_pointer(fp.ok_or(UnwindError::OutsideStackCopy)?)
    }

    fn go_frame_pointer(&self) -> Option<u64> {
        self.registers.fp().filter(|_| arch::go_has_frame_pointers(self.registers.arch()))
    }

    /// Finishes the walk with the kernel's callchain, starting at a cgo call, if the frame sizes
    /// add up to exactly the `depth` that the goroutine's stack had. A callback may have moved that
    /// stack since, and then the frame pointer that the C code saved points into freed memory.
    fn follow_chain_of_depth(&mut self, frame: GoFrame, depth: u64) -> Step {
        let fp = self.registers.fp().ok_or(UnwindError::OutsideStackCopy)?;
        let known = self.frames.len();
        let mut filled = STACK_END_PADDING + u64::from(frame.size) + self.word();
        let chain = self.chain_from(fp)?;
        // See `record_skipped_caller`.
        if frame.size == 0 {
            let skipped = chain.first().and_then(|&it| self.size_of_called_frame(it));
            filled += u64::from(skipped.ok_or(UnwindError::NoCfi)?) + self.word();
        }
        for &return_address in chain {
            let Some(&Rule::Go(caller)) = self.rule_of_caller(return_address) else { break };
            filled += u64::from(caller.size) + self.word();
        }
        let ending = self.follow_chain(fp, frame);
        if ending != Err(Ending::Whole) || filled != depth {
            self.frames.truncate(known);
            return Err(UnwindError::OutsideStackCopy.into());
        }
        ending
    }

    /// Finishes the walk with the kernel's callchain, starting at frame pointer `fp`.
    fn follow_chain(&mut self, fp: u64, mut callee: GoFrame) -> Step {
        for &return_address in self.chain_from(fp)? {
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
        Err(UnwindError::OutsideStackCopy.into())
    }

    /// The return addresses in the kernel's callchain, starting at frame pointer `fp`.
    fn chain_from(&self, fp: u64) -> Result<&'a [u64], UnwindError> {
        let links =
            std::iter::successors(self.first_frame_pointer, |link| self.read(*link, 0).ok());
        let chain = self.stack.frame_pointer_chain;
        let depth = links.take(chain.len()).position(|link| link == fp);
        Ok(&chain[depth.ok_or(UnwindError::OutsideStackCopy)? + 1..])
    }

    /// Before Go 1.21, `systemstack` and `asmcgocall` have no frame, so the frame pointer leads to
    /// their caller's caller. The target of the call instruction there is the skipped function. If
    /// there is no direct call, as under the garbage collector's workers, it is the parent of the
    /// running closure.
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
        self.record(skipped.ok_or(UnwindError::NoCfi)?)
    }

    fn size_of_called_frame(&mut self, return_address: u64) -> Option<u32> {
        let (_, Code::Module { tables, address }) =
            self.space.locate(return_address.wrapping_sub(1))?
        else {
            return None;
        };
        let (image, address) = (tables.image(), address.wrapping_add(1));
        let called = address.wrapping_sub(arch::call_distance(image, address)?);
        image.go()?.function_at(called)?.frame_size()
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
