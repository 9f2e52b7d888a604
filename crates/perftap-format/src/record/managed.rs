//! Records of a managed runtime: its heap, and its exceptions.

use serde::{Deserialize, Serialize};

use super::{HeapChanges, Nanos};
use crate::{ProcessId, StackId, ThreadId};

/// The path of the synthetic module that holds the leaf frame of each managed object's stack: `new
/// TYPE`.
pub const TYPES_MODULE: &str = "[types]";

/// How the name of each of those labels begins.
pub const TYPE_PREFIX: &str = "new ";

/// A part of a managed heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Generation {
    /// New objects are allocated here.
    Zero,
    /// Objects that survived one collection.
    One,
    /// Objects that survived two or more. Pinned objects are allocated here.
    Two,
    /// The large object heap. It is collected with generation 2.
    Large,
}

impl Generation {
    /// Each, in order.
    pub const ALL: [Self; 4] = [Self::Zero, Self::One, Self::Two, Self::Large];
}

/// A batch of changes to the sampled objects. Their slots are numbered separately from those of
/// native blocks. A batch may begin before the previous one has ended, since each runtime reports
/// independently.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectChanges {
    /// The generation of the objects that it frees; `None` if the runtime does not tell, or if
    /// the recorder has only lost track of them.
    pub generation: Option<Generation>,
    /// The changes.
    pub changes: HeapChanges,
}

/// Collections of one process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collections {
    /// Whose.
    pub process: ProcessId,
    /// In order of their end.
    pub list: Vec<Collection>,
}

/// One run of the garbage collector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    /// The runtime's own count of its collections.
    pub number: u32,
    /// The oldest generation that it collected.
    pub generation: Generation,
    /// Whether it ran concurrently with the program.
    pub is_background: bool,
    /// What triggered it, in a word or two.
    pub reason: String,
    /// When it began.
    pub start: Nanos,
    /// When it ended.
    pub end: Nanos,
    /// The start and end of each stop-the-world pause. All lie between `start` and `end`.
    pub pauses: Vec<(Nanos, Nanos)>,
    /// The size of the heap afterwards, with the gaps between objects.
    pub heap_bytes: u64,
    /// What survived in the generations that it collected.
    pub survived_bytes: u64,
}

impl Collection {
    /// The total length of its pauses.
    pub fn paused(&self) -> Nanos {
        self.pauses.iter().map(|(start, end)| end - start).fold(0, Nanos::saturating_add)
    }
}

/// How the label that is the leaf frame of an exception's stack begins. Its type follows.
pub const THROW_PREFIX: &str = "throw ";

/// A batch of exceptions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throws(pub Vec<Throw>);

/// One throw of an exception.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throw {
    /// When.
    pub time: Nanos,
    /// Who threw it.
    pub thread: ThreadId,
    /// From where.
    pub stack: StackId,
}
