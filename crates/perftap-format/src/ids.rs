//! Ids of definitions. Each kind is numbered in the order of its definitions in the file.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The id as an index into the definitions of its kind.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A [`Module`](crate::Module).
    ModuleId,
    /// A [`Frame`](crate::Frame).
    FrameId,
    /// A [`StackNode`](crate::StackNode), or one of the two roots, which no record defines.
    StackId,
    /// A [`SourceFile`](crate::SourceFile).
    FileId,
    /// A [`Function`](crate::Function).
    FunctionId,
    /// A [`Process`](crate::Process). Not its pid.
    ProcessId,
    /// A [`Thread`](crate::Thread). Not its tid.
    ThreadId,
    /// A [`Counter`](crate::Counter).
    CounterId,
    /// An [`EventType`](crate::EventType).
    EventTypeId,
    /// A [`Resource`](crate::Resource).
    ResourceId,
    /// A [`Wait`](crate::Wait).
    WaitId,
    /// A [`Waker`](crate::Waker).
    WakerId,
}

impl StackId {
    /// The root of stacks that were unwound to the thread's entry.
    pub const WHOLE: Self = Self(0);
    /// The root of stacks whose outer frames are unknown.
    pub const TRUNCATED: Self = Self(1);
    /// The id of the first node that a record defines.
    pub const FIRST: Self = Self(2);
}

/// How many definitions of each kind a recording holds so far: the next id of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definitions {
    pub(crate) modules: u32,
    pub(crate) frames: u32,
    pub(crate) stacks: u32,
    pub(crate) files: u32,
    pub(crate) functions: u32,
    pub(crate) processes: u32,
    pub(crate) threads: u32,
    pub(crate) counters: u32,
    pub(crate) event_types: u32,
    pub(crate) resources: u32,
    pub(crate) waits: u32,
    pub(crate) wakers: u32,
}

impl Default for Definitions {
    fn default() -> Self {
        Self {
            modules: 0,
            frames: 0,
            stacks: StackId::FIRST.0,
            files: 0,
            functions: 0,
            processes: 0,
            threads: 0,
            counters: 0,
            event_types: 0,
            resources: 0,
            waits: 0,
            wakers: 0,
        }
    }
}
