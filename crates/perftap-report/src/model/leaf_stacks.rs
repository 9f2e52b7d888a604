//! Assigns dense indices to the stacks that have self cost.

use perftap_format::StackId;

/// The stacks that one kind of record refers to: samples, waits, calls or allocations. Most stacks
/// occur only as callers, so arrays indexed by leaf stack are small enough to fit in the CPU cache.
///
/// All kinds take their indices from one list, but a stack has a separate index for each kind that
/// uses it. What loading does to the stacks of one kind then leaves the others as they are.
#[derive(Default)]
pub(crate) struct LeafStacks {
    /// For each stack, its leaf stack index plus one; 0 if it is not a leaf stack.
    numbers: Vec<u32>,
}

impl LeafStacks {
    /// Returns a stack's index in `all`, appending it if it is new.
    #[inline]
    pub(crate) fn add(&mut self, stack: StackId, all: &mut Vec<StackId>) -> u32 {
        self.get(stack).unwrap_or_else(|| self.add_new(stack, all))
    }

    #[inline]
    pub(crate) fn get(&self, stack: StackId) -> Option<u32> {
        self.numbers.get(stack.0 as usize)?.checked_sub(1)
    }

    #[cold]
    fn add_new(&mut self, stack: StackId, all: &mut Vec<StackId>) -> u32 {
        self.numbers.resize(self.numbers.len().max(stack.index() + 1), 0);
        all.push(stack);
        self.numbers[stack.index()] = all.len() as u32;
        self.of(stack)
    }

    /// The index of a stack that has been added.
    #[inline]
    pub(crate) fn of(&self, stack: StackId) -> u32 {
        self.numbers[stack.0 as usize] - 1
    }

    /// The indices of the stacks that have been added.
    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        self.numbers.iter().filter_map(|&number| (number as usize).checked_sub(1))
    }
}
