//! Why a thread is off-CPU.

/// The reason for a wait, from the program's point of view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WaitReason {
    /// A lock that another thread holds.
    Lock,
    /// The other threads at a barrier.
    Barrier,
    /// A .NET task, on a thread of the pool that could otherwise run others.
    Task,
    /// A signal on a condition variable.
    Condition,
    /// A semaphore.
    Semaphore,
    /// The end of a thread or process.
    Join,
    /// Work to do: a parked worker, a channel, a future.
    Parked,
    /// A request: `epoll_wait`, `accept` and similar calls.
    Poll,
    /// Time, or a signal.
    Sleep,
    /// A read, a write or a flush.
    Transfer,
    /// Memory.
    Paging,
    /// A CPU.
    Cpu,
    /// The recording has too little information.
    Unknown,
}

impl WaitReason {
    /// Its name in views.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Barrier => "barrier",
            Self::Task => "task",
            Self::Condition => "condition",
            Self::Semaphore => "semaphore",
            Self::Join => "join",
            Self::Parked => "parked",
            Self::Poll => "poll",
            Self::Sleep => "sleep",
            Self::Transfer => "io",
            Self::Paging => "paging",
            Self::Cpu => "core",
            Self::Unknown => "unknown",
        }
    }

    /// Whether the thread waits because it has nothing to do.
    pub fn is_idle(self) -> bool {
        (Self::Condition..=Self::Sleep).contains(&self)
    }
}
