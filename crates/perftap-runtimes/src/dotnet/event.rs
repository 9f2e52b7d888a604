//! Decoded runtime events. Times are on `CLOCK_MONOTONIC`.

use std::sync::Arc;

use perftap_format::{Collection, Generation};

use super::PdbId;

/// The runtime keeps no more frames of a stack than this.
pub(super) const MAX_STACK_DEPTH: usize = 100;

/// An event that the runtime has reported.
#[derive(Clone, Debug, PartialEq)]
pub enum RuntimeEvent {
    /// A method was compiled, or listed in a rundown.
    Method(Method),
    /// An exception was thrown.
    Thrown(Throw),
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
    /// `None` for a method or a notice.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Allocated(Allocation { time, .. }) | Self::Reclaimed { time, .. } => Some(*time),
            Self::Thrown(throw) => Some(throw.time),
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
    /// The way to its source lines. A method that was just compiled is reported again with this.
    pub il_map: Option<IlMap>,
}

/// Native offsets in ascending order, each with its IL offset; `None` for the prologue.
pub type IlOffsets = Vec<(u32, Option<u32>)>;

/// Which IL a method's native code was compiled from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IlMap {
    /// The id of its assembly's PDB.
    pub pdb_id: PdbId,
    /// Its metadata token.
    pub token: u32,
    /// The map.
    pub offsets: IlOffsets,
}

/// A throw. The exception's message is not kept, since it may hold a user's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Throw {
    /// When.
    pub time: u64,
    /// The thread, by its id in the process's own namespace.
    pub tid: u32,
    /// The exception's type.
    pub class: String,
    /// The return addresses of the managed frames, innermost first.
    pub stack: Arc<[u64]>,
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
