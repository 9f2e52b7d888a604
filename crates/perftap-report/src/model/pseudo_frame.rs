//! The frames that stand for no real function.

/// A pseudo-frame, which represents no real function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PseudoFrame {
    /// The unknown callers of a truncated stack.
    Truncated,
    /// A sample with no known frames.
    NoStack,
    /// Samples that did not fit the kernel's buffer.
    Lost,
    /// Samples that the kernel throttled.
    Throttled,
    /// Time in the kernel that could not be sampled.
    KernelUnsampled,
    /// Events that occurred while the counter was multiplexed out.
    Multiplexed,
    /// Any other cost without samples.
    Unsampled,
    /// Stacks in which `--just-my-code` hides every frame.
    External,
    /// All that `--min-percent` leaves out.
    Other,
}

impl PseudoFrame {
    pub(crate) const ALL: [Self; 9] = [
        Self::Truncated,
        Self::NoStack,
        Self::Lost,
        Self::Throttled,
        Self::KernelUnsampled,
        Self::Multiplexed,
        Self::Unsampled,
        Self::External,
        Self::Other,
    ];

    /// Its name in views and exports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::NoStack => "[no stack]",
            Self::Lost => "[lost]",
            Self::Throttled => "[throttled]",
            Self::KernelUnsampled => "[kernel, not sampled]",
            Self::Multiplexed => "[multiplexed]",
            Self::Unsampled => "[not sampled]",
            Self::External => "[external code]",
            Self::Other => "[other]",
        }
    }

    /// Its index among the sites.
    pub fn site(self) -> u32 {
        self as u32
    }

    /// Its index among the functions.
    pub fn function(self) -> u32 {
        self as u32
    }
}
