//! Assigns dense indices to the stacks that have self cost.

use perftap_format::StackId;

/// The stacks that samples, waits, calls and allocations refer to. Most stacks occur only as
/// callers, so arrays indexed by leaf stack are small enough to fit in the CPU cache.
#[derive(Default)]
pub(crate) struct LeafStacks {
    pub(crate) stacks: Vec<StackId>,
    /// For each stack, its leaf stack index plus one; 0 if it is not a leaf stack.
    numbers: Vec<u32>,
}

impl LeafStacks {
    /// Returns a stack's index, adding it if it is new.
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
