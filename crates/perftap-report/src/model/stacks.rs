//! The recording's stacks as one tree of sites, with inlined calls expanded.

use std::ops::Range;

use perftap_format::{GapCause, StackId, StackNode};

use super::PseudoFrame;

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
        links.extend(
            PseudoFrame::ALL.map(|pseudo_frame| Link { parent: ROOT, label: pseudo_frame.site() }),
        );
        let mut leaves = Vec::with_capacity(nodes.len() + 2);
        leaves.extend([ROOT, Self::node_of(PseudoFrame::Truncated)]);
        for node in nodes {
            let mut parent = leaves[node.parent.index()];
            for label in frame_sites[node.frame.index()].clone() {
                links.push(Link { parent, label });
                parent = links.len() as u32 - 1;
            }
            leaves.push(parent);
        }
        // All cost must appear in some row, so a sample without frames gets a pseudo-frame.
        leaves[StackId::WHOLE.index()] = Self::node_of(PseudoFrame::NoStack);
        let leaf_stacks = leaf_stacks.iter().map(|stack| leaves[stack.index()]);
        Self {
            links,
            leaf_stacks: leaf_stacks.chain(PseudoFrame::ALL.map(Self::node_of)).collect(),
        }
    }

    /// The leaf stack to which a gap's cost is attributed.
    pub(crate) fn leaf_stack_of_gap(&self, cause: GapCause) -> u32 {
        let pseudo_frame = match cause {
            GapCause::Lost => PseudoFrame::Lost,
            GapCause::Throttled => PseudoFrame::Throttled,
            GapCause::Kernel => PseudoFrame::KernelUnsampled,
            GapCause::Multiplexed => PseudoFrame::Multiplexed,
            GapCause::Unsampled => PseudoFrame::Unsampled,
        };
        (self.leaf_stacks.len() - PseudoFrame::ALL.len()) as u32 + pseudo_frame.site()
    }

    pub(crate) fn node_of(pseudo_frame: PseudoFrame) -> u32 {
        pseudo_frame.site() + 1
    }
}
