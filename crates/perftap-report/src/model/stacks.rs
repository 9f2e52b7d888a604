//! The recording's stacks as one tree of sites, with inlined calls expanded.

use std::ops::Range;

use perftap_format::{GapCause, StackId, StackNode};

use super::Entry;

/// The parent of every outermost frame. Its label is unused.
pub(crate) const ROOT: u32 = 0;

/// A node of a tree. Its parent comes before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub(crate) parent: u32,
    /// What the node stands for: a site, unless the tree says otherwise.
    pub(crate) label: u32,
}

pub(crate) struct Stacks {
    pub(crate) links: Vec<Link>,
    /// The node of each leaf stack, followed by the node of each pseudo-frame.
    pub(crate) leaf_stacks: Vec<u32>,
}

impl Stacks {
    /// `frame_sites` holds the sites of each frame, the outermost first.
    pub(crate) fn new(
        nodes: &[StackNode],
        frame_sites: &[Range<u32>],
        leaf_stacks: &[StackId],
    ) -> Self {
        let mut links = vec![Link::default()];
        links.extend(Entry::ALL.map(|entry| Link { parent: ROOT, label: entry.site() }));
        let mut leaves = Vec::with_capacity(nodes.len() + 2);
        leaves.extend([ROOT, Self::node_of(Entry::Truncated)]);
        for node in nodes {
            let mut parent = leaves[node.parent.index()];
            for label in frame_sites[node.frame.index()].clone() {
                links.push(Link { parent, label });
                parent = links.len() as u32 - 1;
            }
            leaves.push(parent);
        }
        // All cost must appear in some row, so a sample without frames gets a pseudo-frame.
        leaves[StackId::WHOLE.index()] = Self::node_of(Entry::NoStack);
        let leaf_stacks = leaf_stacks.iter().map(|stack| leaves[stack.index()]);
        Self { links, leaf_stacks: leaf_stacks.chain(Entry::ALL.map(Self::node_of)).collect() }
    }

    /// The leaf stack to which a gap's cost is attributed.
    pub(crate) fn leaf_stack_of_gap(&self, cause: GapCause) -> u32 {
        let entry = match cause {
            GapCause::Lost => Entry::Lost,
            GapCause::Throttled => Entry::Throttled,
            GapCause::Kernel => Entry::KernelUnsampled,
            GapCause::Multiplexed => Entry::Multiplexed,
            GapCause::Unsampled => Entry::Unsampled,
        };
        (self.leaf_stacks.len() - Entry::ALL.len()) as u32 + entry.site()
    }

    pub(crate) fn node_of(entry: Entry) -> u32 {
        entry.site() + 1
    }
}
