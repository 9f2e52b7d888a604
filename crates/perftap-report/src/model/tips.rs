//! Numbers the stacks that cost ends in.

use perftap_format::StackId;

/// The stacks that samples, waits, calls and allocations end in. Most stacks are only callers, so sums
/// that are indexed by these fit the processor's cache.
#[derive(Default)]
pub(crate) struct Tips {
    pub(super) stacks: Vec<StackId>,
    /// For each stack, its index among the tips plus one; 0 if it is none.
    numbers: Vec<u32>,
}

impl Tips {
    /// A stack's index among the tips, which it joins if it is new.
    #[inline]
    pub(crate) fn add(&mut self, stack: StackId) -> u32 {
        match self.numbers.get(stack.0 as usize) {
            Some(&number) if number > 0 => number - 1,
            _ => self.add_new(stack),
        }
    }

    #[cold]
    fn add_new(&mut self, stack: StackId) -> u32 {
        self.numbers.resize(self.numbers.len().max(stack.index() + 1), 0);
        self.stacks.push(stack);
        self.numbers[stack.index()] = self.stacks.len() as u32;
        self.of(stack)
    }

    /// The index of a stack that has been added.
    #[inline]
    pub(crate) fn of(&self, stack: StackId) -> u32 {
        self.numbers[stack.0 as usize] - 1
    }
}
