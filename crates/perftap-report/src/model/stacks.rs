//! The recording's stacks as one tree of sites, with inlined calls spelled out.

use std::ops::Range;

use perftap_format::{GapCause, StackId, StackNode};

use super::Entry;

/// The node above every outermost frame. Its label means nothing.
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
    /// The nodes that cost can end at: those of the samples' tips, then that of each entry.
    pub(crate) tips: Vec<u32>,
}

impl Stacks {
    /// `frame_sites` holds the sites of each frame, the outermost first.
    pub(super) fn new(nodes: &[StackNode], frame_sites: &[Range<u32>], tips: &[StackId]) -> Self {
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
        // Cost needs a row to stand in, so a sample without a single frame gets one.
        leaves[StackId::WHOLE.index()] = Self::node_of(Entry::NoStack);
        let tips = tips.iter().map(|stack| leaves[stack.index()]);
        Self { links, tips: tips.chain(Entry::ALL.map(Self::node_of)).collect() }
    }

    /// The tip that stands for the cost of a gap.
    pub(crate) fn tip_of_gap(&self, cause: GapCause) -> u32 {
        let entry = match cause {
            GapCause::Lost => Entry::Lost,
            GapCause::Throttled => Entry::Throttled,
            GapCause::Kernel => Entry::KernelUnsampled,
            GapCause::Multiplexed => Entry::Multiplexed,
            GapCause::Unsampled => Entry::Unsampled,
        };
        (self.tips.len() - Entry::ALL.len()) as u32 + entry.site()
    }

    pub(crate) fn node_of(entry: Entry) -> u32 {
        entry.site() + 1
    }
}
