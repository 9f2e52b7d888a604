//! Records of a heap that a garbage collector manages.

use serde::{Deserialize, Serialize};

use super::{HeapChanges, Nanos};
use crate::ProcessId;

/// The path of the module of labels in which the stack of each managed object ends: `new TYPE`.
pub const TYPES_MODULE: &str = "[types]";

/// How the name of each of those labels begins.
pub const TYPE_PREFIX: &str = "new ";

/// A part of a managed heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Generation {
    /// Where objects are born.
    Zero,
    /// Where they go that survive a collection.
    One,
    /// Where they go that survive another. Pinned objects are born here.
    Two,
    /// Where large objects stay. It is collected with generation 2.
    Large,
}

impl Generation {
    /// Each, in order.
    pub const ALL: [Self; 4] = [Self::Zero, Self::One, Self::Two, Self::Large];
}

/// A run of changes to the sampled objects. Their slots are numbered apart from those of native blocks.
/// A run may begin before the last one has ended, since each runtime reports at its own pace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectChanges {
    /// Where the objects were that it frees; `None` if the recorder has only lost track of them.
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
    /// Whether the program ran beside it.
    pub is_background: bool,
    /// What set it off, in a word or two.
    pub reason: String,
    /// When it began.
    pub start: Nanos,
    /// When it ended.
    pub end: Nanos,
    /// The start and the end of each time that it stopped the program for, within its own.
    pub pauses: Vec<(Nanos, Nanos)>,
    /// The size of the heap afterwards, with the gaps between objects.
    pub heap_bytes: u64,
    /// What survived in the generations that it collected.
    pub survived_bytes: u64,
}

impl Collection {
    /// For how long it stopped the program.
    pub fn paused(&self) -> Nanos {
        self.pauses.iter().map(|(start, end)| end - start).fold(0, Nanos::saturating_add)
    }
}
