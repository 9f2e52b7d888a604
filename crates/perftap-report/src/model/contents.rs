//! Which kinds of data a recording holds.

/// The kinds of data that a session collected. A kind counts even if nothing of it has happened
/// yet, so an idle trace still has the views and the messages of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Samples of CPU time or of another event.
    pub samples: bool,
    /// Each thread's on-CPU and off-CPU intervals, with its waits and wake-ups.
    pub waits: bool,
    /// Traced calls.
    pub calls: bool,
    /// Allocations and frees.
    pub heap: bool,
    /// Objects or collections of a garbage collector. This is known only once there are some.
    pub managed_heap: bool,
    /// Exceptions, likewise.
    pub exceptions: bool,
}
