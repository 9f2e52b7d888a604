//! What we learn from a runtime. Times are those of `CLOCK_MONOTONIC`.

use std::sync::Arc;

use perftap_format::{Collection, Generation};

/// One finding.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// Code has a name.
    Method(Method),
    /// The runtime has sampled an allocation.
    Allocated(Allocation),
    /// Sampled objects are gone.
    Reclaimed {
        /// When the collector was done with them.
        time: u64,
        /// Where they were; `None` if we have only lost track of them.
        generation: Option<Generation>,
        /// Their numbers.
        objects: Vec<u64>,
    },
    /// A collection has ended.
    Collected(Collection),
    /// A limit of the recording, as the end of a sentence that begins with the process's name.
    Limit(String),
}

impl News {
    /// When it happened, if it is of the heap.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Allocated(Allocation { time, .. }) | Self::Reclaimed { time, .. } => Some(*time),
            Self::Collected(collection) => Some(collection.end),
            Self::Method(_) | Self::Limit(_) => None,
        }
    }
}

/// One body of a method. Each tier has its own, under the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Method {
    /// When it was compiled; `None` if it was only found to be there.
    pub since: Option<u64>,
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
    /// As in `Namespace.Class.Method`.
    pub name: String,
    /// The path of its assembly.
    pub assembly: Arc<str>,
    /// Whether it takes over from another body in the midst of a call.
    pub is_replacement: bool,
}

/// A sampled object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// When.
    pub time: u64,
    /// The thread, by its id in the process's own namespace.
    pub tid: u32,
    /// Stands for the object until it is reclaimed.
    pub number: u64,
    /// Its type.
    pub class: String,
    /// Its bytes, with its header.
    pub size: u64,
    /// The mean distance in bytes of the random sampling that would give it its weight.
    pub interval: u32,
    /// The return addresses of the managed frames, innermost first.
    pub stack: Arc<[u64]>,
}

impl Allocation {
    /// The runtime keeps no more frames than this.
    const DEEPEST_STACK: usize = 100;

    /// Whether its stack reaches the thread's first managed frame.
    pub fn is_whole(&self) -> bool {
        self.stack.len() < Self::DEEPEST_STACK
    }
}
