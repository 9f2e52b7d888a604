//! Limits on how large a recording may become when its shared stacks and names are expanded.

use std::io;
use std::ops::Range;

use perftap_format::StackNode;

use super::Code;

/// Limits that grow with the file's size, far above what real programs need.
#[derive(Clone, Copy, Default)]
pub(crate) struct SizeLimits {
    pub(crate) file_size: u64,
}

impl SizeLimits {
    /// The maximum number of nodes in a call tree.
    pub(crate) fn nodes(self) -> u64 {
        ((1 << 20) + 64 * self.file_size).min(u32::MAX.into())
    }

    /// Checks the tree that these stacks make, before it is built.
    pub(crate) fn check(
        self,
        stacks: &[StackNode],
        frame_sites: &[Range<u32>],
        code: &Code,
    ) -> io::Result<()> {
        let name_length =
            |site| code.function(code.site(site).function).display_name().len() as u64;
        let text_of: Vec<u64> =
            frame_sites.iter().map(|sites| sites.clone().map(name_length).sum()).collect();
        let (mut nodes, mut text) = (0, 0u64);
        for frame in stacks.iter().map(|stack| stack.frame.index()) {
            nodes += frame_sites[frame].len() as u64;
            text = text.saturating_add(text_of[frame]);
        }
        let is_within = nodes <= self.nodes() && text <= (128 << 20) + 8192 * self.file_size;
        is_within.then_some(()).ok_or_else(Self::exceeded)
    }

    pub(crate) fn exceeded() -> io::Error {
        io::Error::other("damaged: its call tree is far larger than a recording of this size has")
    }
}
