//! Rebuilds a thread's calls from its probes' events.
//!
//! The agent keeps no stack of its own. Each event has the stack pointer instead, which tells which
//! calls an exception, a `longjmp` or a jump into untraced code has ended.

use perftap_stacks::{Step, StepKind};

use super::sites::{BACK, EXIT, FIRST_FUNCTION, Traits};
use crate::layout::{SITE_LOST, SITE_RESUMED, SITE_STALLED};
use crate::shared::RawEvent;

/// Frames that lie further apart than this, in words, are taken to be on different stacks.
const SAME_STACK: u64 = (1 << 20) / 8;
/// Calls deeper than this are counted, as if their parent had returned.
const DEEPEST: usize = 1 << 20;
/// How many frames are searched for the one that an event belongs to, across a change of stacks.
const FARTHEST: usize = 4096;

#[derive(Clone, Copy)]
struct Frame {
    /// Where its return address lies.
    stack: u64,
    site: u32,
    /// Whether it is hidden, or only carries on the call beneath it.
    is_silent: bool,
}

#[derive(Default)]
pub(crate) struct Replay {
    frames: Vec<Frame>,
    /// A signal handler's events can overtake the one that it interrupts, but time must not run back.
    time: u64,
}

impl Replay {
    /// `traits` has an entry for each site from [`FIRST_FUNCTION`] on.
    #[inline]
    pub fn apply(&mut self, event: RawEvent, time: u64, traits: &[Traits], steps: &mut Vec<Step>) {
        self.time = self.time.max(time);
        let (before, stack) = (steps.len(), event.stack);
        match (event.site, self.frames.last()) {
            (FIRST_FUNCTION.., _) => self.enter(event, traits, steps),
            // The usual case, which the next would also get right.
            (EXIT, Some(top)) if top.stack == stack => {
                self.leave_while(steps, |it| it.stack == stack)
            }
            (EXIT, _) => self.unwind(stack + 1, steps),
            (BACK, _) => self.unwind(stack, steps),
            (site, _) => return self.mark(site.into(), steps),
        }
        if steps.len() == before {
            steps.push(Step::new(self.time, StepKind::Probe));
        }
    }

    fn mark(&mut self, site: u64, steps: &mut Vec<Step>) {
        match site {
            SITE_STALLED => steps.push(Step::new(self.time, StepKind::Stalled)),
            SITE_RESUMED => steps.push(Step::new(self.time, StepKind::Resumed)),
            SITE_LOST => {
                self.frames.clear();
                steps.push(Step::new(self.time, StepKind::Lost));
            }
            _ => {}
        }
    }

    #[inline]
    fn enter(
        &mut self,
        RawEvent { site, stack, .. }: RawEvent,
        traits: &[Traits],
        steps: &mut Vec<Step>,
    ) {
        let traits_of = |site: u32| traits.get((site - FIRST_FUNCTION) as usize).copied();
        let Some(own) = traits_of(site) else { return };
        if self.frames.last().is_some_and(|top| top.stack <= stack) {
            self.make_way(site, stack, own, &traits_of, steps);
        }
        let is_silent = own.is_hidden
            || self.frames.last().is_some_and(|top| {
                (own.is_rest || top.stack == stack)
                    && traits_of(top.site)
                        .is_some_and(|it| it.identity == own.identity && !it.is_rest)
            });
        if self.frames.len() == DEEPEST {
            self.leave(steps);
        }
        self.frames.push(Frame { stack, site, is_silent });
        if !is_silent {
            steps.push(Step::new(self.time, StepKind::Enter(site - FIRST_FUNCTION)));
        }
    }

    /// Ends the calls that cannot be the new one's callers. A function that has jumped to it is one,
    /// unless the jumps have come round in a circle.
    fn make_way(
        &mut self,
        site: u32,
        stack: u64,
        own: Traits,
        traits_of: &impl Fn(u32) -> Option<Traits>,
        steps: &mut Vec<Step>,
    ) {
        self.leave_while(steps, |it| it.stack < stack && stack - it.stack < SAME_STACK);
        let has_jumped =
            self.frames.last().and_then(|top| traits_of(top.site)).is_some_and(|top| {
                top.may_jump_on || top.is_import && !own.is_import && top.identity == own.identity
            });
        let mut chain = self.frames.iter().rev().take_while(|it| it.stack == stack);
        match chain.position(|it| it.site == site) {
            _ if !has_jumped => self.leave_while(steps, |it| it.stack == stack),
            Some(depth) => (0..=depth).for_each(|_| self.leave(steps)),
            None => {}
        }
    }

    /// Ends the calls that were made from the frame which `stack` lies in, on whatever stacks.
    fn unwind(&mut self, stack: u64, steps: &mut Vec<Step>) {
        let is_outer = |it: &Frame| it.stack + 1 >= stack && it.stack + 1 - stack < SAME_STACK;
        if let Some(depth) = self.frames.iter().rev().take(FARTHEST).position(is_outer) {
            (0..depth).for_each(|_| self.leave(steps));
        }
        self.leave_while(steps, |it| it.stack < stack && stack - it.stack < SAME_STACK);
    }

    #[inline]
    fn leave_while(&mut self, steps: &mut Vec<Step>, has_ended: impl Fn(&Frame) -> bool) {
        while self.frames.last().is_some_and(&has_ended) {
            self.leave(steps);
        }
    }

    #[inline]
    fn leave(&mut self, steps: &mut Vec<Step>) {
        if self.frames.pop().is_some_and(|frame| !frame.is_silent) {
            steps.push(Step::new(self.time, StepKind::Leave));
        }
    }
}
