//! Rebuilds a thread's calls from its probes' events.
//!
//! The agent keeps no shadow stack. Instead each event has the stack pointer, which shows the calls
//! that an exception, a `longjmp` or a jump into untraced code has ended.

use perftap_stacks::{CallEvent, CallEventKind};

use super::sites::{EXIT, FIRST_FUNCTION, RETURN_POINT, SiteInfo};
use crate::dotnet::MethodKind;
use crate::layout::{SITE_LOST, SITE_RESUMED, SITE_STALLED};
use crate::shared::RawEvent;

/// Frames that lie further apart than this, in words, are taken to be on different stacks.
const MAX_SAME_STACK_DISTANCE: u64 = (1 << 20) / 8;
/// Deeper calls are still counted, as if their parent had returned.
const MAX_DEPTH: usize = 1 << 20;
/// How many frames are searched for an event's frame after a stack switch.
const MAX_SEARCH_DEPTH: usize = 4096;

#[derive(Clone, Copy)]
struct Frame {
    /// Where its return address lies.
    stack: u64,
    site: u32,
    /// Whether it is hidden, or only continues its parent's call.
    is_silent: bool,
    /// Whether its parent is an async method that has ended for as long as this runs.
    has_suspended_parent: bool,
}

#[derive(Default)]
pub(crate) struct Replay {
    frames: Vec<Frame>,
    /// A signal handler's events can precede the one that it interrupts, but time must be
    /// monotonic.
    time: u64,
}

impl Replay {
    /// `site_info` has an entry for each site from [`FIRST_FUNCTION`] on.
    #[inline]
    pub fn apply(
        &mut self,
        event: RawEvent,
        time: u64,
        site_info: &[SiteInfo],
        steps: &mut Vec<CallEvent>,
    ) {
        self.time = self.time.max(time);
        let (before, stack) = (steps.len(), event.stack);
        match (event.site, self.frames.last()) {
            (FIRST_FUNCTION.., _) => self.enter(event, site_info, steps),
            // A fast path for the usual case, which the next arm would also handle.
            (EXIT, Some(top)) if top.stack == stack => {
                self.leave_while(steps, |it| it.stack == stack)
            }
            (EXIT, _) => self.unwind(stack + 1, steps),
            (RETURN_POINT, _) => self.unwind(stack, steps),
            (site, _) => return self.mark(site.into(), steps),
        }
        if steps.len() == before {
            steps.push(CallEvent::new(self.time, CallEventKind::Probe));
        }
    }

    fn mark(&mut self, site: u64, steps: &mut Vec<CallEvent>) {
        match site {
            SITE_STALLED => steps.push(CallEvent::new(self.time, CallEventKind::Stalled)),
            SITE_RESUMED => steps.push(CallEvent::new(self.time, CallEventKind::Resumed)),
            SITE_LOST => {
                self.frames.clear();
                steps.push(CallEvent::new(self.time, CallEventKind::Lost));
            }
            _ => {}
        }
    }

    #[inline]
    fn enter(
        &mut self,
        RawEvent { site, stack, .. }: RawEvent,
        site_info: &[SiteInfo],
        steps: &mut Vec<CallEvent>,
    ) {
        let info_of = |site: u32| site_info.get((site - FIRST_FUNCTION) as usize).copied();
        let Some(own) = info_of(site) else { return };
        if self.frames.last().is_some_and(|top| top.stack <= stack) {
            self.pop_non_callers(site, stack, own, &info_of, steps);
        }
        if own.kind != MethodKind::Plain && self.frames.len() < MAX_DEPTH {
            let parent = self.frames.last().and_then(|top| Some((*top, info_of(top.site)?)));
            return self.resume(site, stack, own, parent, steps);
        }
        let is_silent = own.is_hidden
            || self.frames.last().is_some_and(|top| {
                (own.is_split_part || top.stack == stack)
                    && info_of(top.site)
                        .is_some_and(|it| it.function_id == own.function_id && !it.is_split_part)
            });
        if self.frames.len() == MAX_DEPTH {
            self.leave(steps);
        }
        self.frames.push(Frame { stack, site, is_silent, has_suspended_parent: false });
        if !is_silent {
            steps.push(CallEvent::new(self.time, CallEventKind::Enter(site - FIRST_FUNCTION)));
        }
    }

    /// Enters a state machine, whose call was counted at its stub. An async method that completes runs
    /// the continuations of those that await it, and is not their caller.
    fn resume(
        &mut self,
        site: u32,
        stack: u64,
        own: SiteInfo,
        parent: Option<(Frame, SiteInfo)>,
        steps: &mut Vec<CallEvent>,
    ) {
        let is_silent = parent.is_some_and(|(_, it)| {
            it.function_id == own.function_id && it.kind != own.kind && it.kind != MethodKind::Async
        });
        let has_suspended_parent = own.kind == MethodKind::Async
            && parent.is_some_and(|(frame, it)| it.kind == own.kind && !frame.is_silent);
        self.frames.push(Frame { stack, site, is_silent, has_suspended_parent });
        if !is_silent {
            let probe =
                if has_suspended_parent { CallEventKind::Leave } else { CallEventKind::Probe };
            let kinds = [probe, CallEventKind::Rejoin(site - FIRST_FUNCTION)];
            steps.extend(kinds.map(|it| CallEvent::new(self.time, it)));
        }
    }

    /// Ends the calls that cannot be callers of the new one. A function that tail-called it counts
    /// as a caller, unless the tail calls form a cycle.
    fn pop_non_callers(
        &mut self,
        site: u32,
        stack: u64,
        own: SiteInfo,
        info_of: &impl Fn(u32) -> Option<SiteInfo>,
        steps: &mut Vec<CallEvent>,
    ) {
        self.leave_while(steps, |it| {
            it.stack < stack && stack - it.stack < MAX_SAME_STACK_DISTANCE
        });
        let has_jumped = self.frames.last().and_then(|top| info_of(top.site)).is_some_and(|top| {
            top.may_tail_call
                || top.is_import && !own.is_import && top.function_id == own.function_id
        });
        let mut chain = self.frames.iter().rev().take_while(|it| it.stack == stack);
        match chain.position(|it| it.site == site) {
            _ if !has_jumped => self.leave_while(steps, |it| it.stack == stack),
            Some(depth) => (0..=depth).for_each(|_| self.leave(steps)),
            None => {}
        }
    }

    /// Ends the calls made from the frame that contains `stack`, even those on other stacks.
    fn unwind(&mut self, stack: u64, steps: &mut Vec<CallEvent>) {
        let is_outer =
            |it: &Frame| it.stack + 1 >= stack && it.stack + 1 - stack < MAX_SAME_STACK_DISTANCE;
        if let Some(depth) = self.frames.iter().rev().take(MAX_SEARCH_DEPTH).position(is_outer) {
            (0..depth).for_each(|_| self.leave(steps));
        }
        self.leave_while(steps, |it| {
            it.stack < stack && stack - it.stack < MAX_SAME_STACK_DISTANCE
        });
    }

    #[inline]
    fn leave_while(&mut self, steps: &mut Vec<CallEvent>, has_ended: impl Fn(&Frame) -> bool) {
        while self.frames.last().is_some_and(&has_ended) {
            self.leave(steps);
        }
    }

    #[inline]
    fn leave(&mut self, steps: &mut Vec<CallEvent>) {
        let Some(frame) = self.frames.pop().filter(|it| !it.is_silent) else { return };
        steps.push(CallEvent::new(self.time, CallEventKind::Leave));
        if let Some(parent) = self.frames.last().filter(|_| frame.has_suspended_parent) {
            let kind = CallEventKind::Rejoin(parent.site - FIRST_FUNCTION);
            steps.push(CallEvent::new(self.time, kind));
        }
    }
}
