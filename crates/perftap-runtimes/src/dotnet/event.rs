//! Decoded runtime events. Times are on `CLOCK_MONOTONIC`.

use std::sync::Arc;

use perftap_format::{Collection, Generation};

/// An event that the runtime has reported.
#[derive(Clone, Debug, PartialEq)]
pub enum RuntimeEvent {
    /// A method was compiled, or listed in a rundown.
    Method(Method),
    /// The runtime has sampled an allocation.
    Allocated(Allocation),
    /// Sampled objects were reclaimed.
    Reclaimed {
        /// When the garbage collector reclaimed them.
        time: u64,
        /// Their generation; `None` if we have only lost track of them.
        generation: Option<Generation>,
        /// Their numbers.
        objects: Vec<u64>,
    },
    /// A collection has ended.
    Collected(Collection),
    /// A limitation of the recording, as the rest of a sentence that begins with the process's
    /// name.
    Notice(String),
}

impl RuntimeEvent {
    /// The time of a heap event; `None` for other events.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Allocated(Allocation { time, .. }) | Self::Reclaimed { time, .. } => Some(*time),
            Self::Collected(collection) => Some(collection.end),
            Self::Method(_) | Self::Notice(_) => None,
        }
    }
}

/// One native code body of a method. Each JIT tier has its own, under the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method {
    /// When it was compiled; `None` if it was only listed in a rundown.
    pub since: Option<u64>,
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// As in `Namespace.Class.Method`.
    pub name: String,
    /// The path of its assembly.
    pub assembly: Arc<str>,
    /// Whether it is an on-stack replacement (OSR) body, which takes over in the middle of a call.
    pub is_osr: bool,
}

/// A sampled object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// The time of the allocation.
    pub time: u64,
    /// The thread, by its id in the process's own namespace.
    pub tid: u32,
    /// Identifies the object until it is reclaimed.
    pub number: u64,
    /// Its type.
    pub class: String,
    /// Its size in bytes, including its header.
    pub size: u64,
    /// The mean interval in bytes of the random sampling that would give it its weight.
    pub interval: u32,
    /// The return addresses of the managed frames, innermost first.
    pub stack: Arc<[u64]>,
}

impl Allocation {
    /// The runtime keeps no more frames than this.
    const MAX_STACK_DEPTH: usize = 100;

    /// Whether its stack reaches the thread's first managed frame.
    pub fn is_whole(&self) -> bool {
        self.stack.len() < Self::MAX_STACK_DEPTH
    }
}
