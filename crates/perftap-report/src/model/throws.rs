//! The exceptions that were thrown.

use perftap_format::{Nanos, StackId, ThreadId, Throws};

use super::LeafStacks;

/// Each throw's time, thread and leaf stack.
#[derive(Default)]
pub(crate) struct Exceptions {
    pub(crate) throws: Vec<(Nanos, ThreadId, u32)>,
    leaf_stacks: LeafStacks,
}

impl Exceptions {
    pub(crate) fn add(&mut self, record: Throws, all_leaf_stacks: &mut Vec<StackId>) {
        for it in record.0 {
            self.throws.push((it.time, it.thread, self.leaf_stacks.add(it.stack, all_leaf_stacks)));
        }
    }
}
