//! The runtime's events that we use. The stream does not describe their fields: the manifest
//! `ClrEtwAll.man` does. A later version of an event only adds fields at its end.

use std::sync::Arc;

use crate::bytes::Bytes;
use crate::dotnet::{IlOffsets, PdbId};

pub(crate) const RUNTIME_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";

const GC_START: u32 = 1;
const GC_END: u32 = 2;
const GC_HEAP_STATS: u32 = 4;
const GC_RESTART_BEGIN: u32 = 7;
const GC_SUSPEND_END: u32 = 8;
const GC_SUSPEND_BEGIN: u32 = 9;
const GC_ALLOCATION_TICK: u32 = 10;
const GC_SURVIVING_RANGES: u32 = 21;
const GC_MOVED_RANGES: u32 = 22;
const GC_GENERATION_RANGE: u32 = 23;
const EXCEPTION_THROWN: u32 = 80;
const METHOD_LOAD: u32 = 143;
const MODULE_LOAD: u32 = 152;
const PRECOMPILED_ENTRY: u32 = 159;
const IL_TO_NATIVE_MAP: u32 = 190;
const ALLOCATION_SAMPLED: u32 = 303;
/// These are the rundown provider's.
const METHOD_DC_END: u32 = 144;
const IL_TO_NATIVE_MAP_DC_END: u32 = 150;
const MODULE_DC_END: u32 = 154;

/// The events of methods, modules and exceptions.
pub(crate) const CODE_EVENTS: [u32; 5] =
    [METHOD_LOAD, MODULE_LOAD, PRECOMPILED_ENTRY, IL_TO_NATIVE_MAP, EXCEPTION_THROWN];

/// The heap events, in a runtime that has random allocation sampling.
pub(crate) const HEAP_EVENTS: [u32; 10] = [
    GC_START,
    GC_END,
    GC_HEAP_STATS,
    GC_RESTART_BEGIN,
    GC_SUSPEND_END,
    GC_SUSPEND_BEGIN,
    GC_SURVIVING_RANGES,
    GC_MOVED_RANGES,
    GC_GENERATION_RANGE,
    ALLOCATION_SAMPLED,
];

/// The optimization tier of OSR code, in three bits of a method's flags.
const ON_STACK_REPLACEMENT: u32 = 5;

/// Two special IL offsets: code that belongs to no IL, and the prologue. That of an epilogue is past
/// all others.
const NO_MAPPING: u32 = -1i32 as u32;
const PROLOGUE: u32 = -2i32 as u32;

/// The mean distance in bytes between the runtime's random samples.
const RANDOM_INTERVAL: u32 = 102_400;

#[derive(Clone, Copy)]
pub(super) enum Provider {
    Runtime,
    /// It lists what is loaded, when a session ends.
    Rundown,
}

impl Provider {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.strip_prefix(RUNTIME_PROVIDER)? {
            "" => Some(Self::Runtime),
            "Rundown" => Some(Self::Rundown),
            _ => None,
        }
    }
}

pub(super) struct Event {
    pub(super) time: u64,
    pub(super) tid: u32,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Method(MethodBody),
    Module {
        id: u64,
        path: String,
        pdb_id: PdbId,
    },
    /// It follows the event of a method that was just compiled, and precedes that in a rundown.
    IlMap {
        method: u64,
        is_new: bool,
        offsets: IlOffsets,
    },
    Thrown {
        class: String,
        stack: Arc<[u64]>,
    },
    /// A precompiled method has come into use. Only a rundown reports its size.
    Precompiled,
    Object(Object),
    Gc(GcEvent),
    /// The runtime's buffer was full.
    Lost,
}

#[derive(Clone)]
pub(super) struct MethodBody {
    /// All bodies of a method have the same.
    pub(super) id: u64,
    pub(super) token: u32,
    pub(super) is_new: bool,
    pub(super) is_osr: bool,
    pub(super) module: u64,
    pub(super) start: u64,
    pub(super) size: u32,
    pub(super) class: String,
    pub(super) method: String,
    pub(super) il_offsets: IlOffsets,
}

pub(super) struct Object {
    /// 0 for the heap of small objects, 1 for that of large ones, 2 for that of pinned ones.
    pub(super) heap: u32,
    pub(super) class: String,
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) interval: u32,
    pub(super) stack: Arc<[u64]>,
}

/// A garbage collector event.
pub(super) enum GcEvent {
    /// A thread begins to suspend the others, for a GC or for another reason.
    Suspending {
        is_for_gc: bool,
    },
    Suspended,
    Restarting,
    Start {
        number: u32,
        depth: u32,
        reason: u32,
        is_background: bool,
    },
    Survivors(Vec<Survivors>),
    /// The objects from `start` on are in this generation: 3 is the large object heap, 4 the pinned
    /// object heap.
    Region {
        generation: u8,
        start: u64,
        length: u64,
    },
    End {
        number: u32,
    },
    Sizes {
        heap: u64,
        survived: u64,
    },
}

/// A range of live objects.
pub(super) struct Survivors {
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) length: u64,
}

impl Kind {
    /// `None` for an event that we have no use for, or that is too short.
    pub(super) fn read(
        provider: Provider,
        id: u32,
        mut it: Bytes,
        stack: impl FnOnce() -> Arc<[u64]>,
    ) -> Option<Self> {
        Some(match (provider, id) {
            (Provider::Runtime, METHOD_LOAD) | (Provider::Rundown, METHOD_DC_END) => {
                let is_new = id == METHOD_LOAD;
                let (id, module, start) = (it.u64()?, it.u64()?, it.u64()?);
                let (size, token) = (it.u32()?, it.u32()?);
                let is_osr = it.u32()? >> 7 & 7 == ON_STACK_REPLACEMENT;
                let (class, method, il_offsets) = (it.text()?, it.text()?, Vec::new());
                Self::Method(MethodBody {
                    id,
                    token,
                    is_new,
                    is_osr,
                    module,
                    start,
                    size,
                    class,
                    method,
                    il_offsets,
                })
            }
            (Provider::Runtime, MODULE_LOAD) | (Provider::Rundown, MODULE_DC_END) => {
                let (id, path) = (it.u64()?, it.skip(16)?.text()?);
                let pdb_id = it.text().and_then(|_| it.skip(2)?.array()).unwrap_or_default();
                Self::Module { id, path, pdb_id }
            }
            (Provider::Runtime, IL_TO_NATIVE_MAP)
            | (Provider::Rundown, IL_TO_NATIVE_MAP_DC_END) => {
                let (method, count) = (it.u64()?, it.skip(9)?.u16()?);
                let mut il = Bytes(it.take(4 * usize::from(count))?);
                let pairs = std::iter::from_fn(|| it.u32().zip(il.u32()));
                let pairs = pairs.filter(|it| it.1 != NO_MAPPING);
                let mut offsets =
                    Vec::from_iter(pairs.map(|(at, il)| (at, (il != PROLOGUE).then_some(il))));
                offsets.sort_by_key(|it| it.0);
                Self::IlMap { method, is_new: id == IL_TO_NATIVE_MAP, offsets }
            }
            (Provider::Rundown, _) => return None,
            (_, EXCEPTION_THROWN) => {
                // Only older runtimes report a rethrow.
                const IS_RETHROWN: u16 = 4;
                let (class, _message) = (it.text()?, it.text());
                let flags = it.skip(12).and_then(Bytes::u16).unwrap_or(0);
                (flags & IS_RETHROWN == 0).then(|| Self::Thrown { class, stack: stack() })?
            }
            (_, PRECOMPILED_ENTRY) => Self::Precompiled,
            (_, ALLOCATION_SAMPLED) => {
                let (heap, class) = (it.u32()?, it.skip(10)?.text()?);
                let (address, size, interval) = (it.u64()?, it.u64()?, RANDOM_INTERVAL);
                Self::Object(Object { heap, class, address, size, interval, stack: stack() })
            }
            (_, GC_ALLOCATION_TICK) => {
                let (heap, amount) = (it.skip(4)?.u32()?, it.skip(2)?.u64()?);
                let (class, address) = (it.skip(8)?.text()?, it.skip(4)?.u64()?);
                // The oldest runtimes leave the size out.
                let size = it.u64().unwrap_or(amount);
                let interval = interval_for(size, amount);
                Self::Object(Object { heap, class, address, size, interval, stack: stack() })
            }
            _ => Self::Gc(GcEvent::read(id, it)?),
        })
    }
}

impl GcEvent {
    fn read(id: u32, mut it: Bytes) -> Option<Self> {
        Some(match id {
            GC_SUSPEND_BEGIN => Self::Suspending { is_for_gc: matches!(it.u32()?, 1 | 6) },
            GC_SUSPEND_END => Self::Suspended,
            GC_RESTART_BEGIN => Self::Restarting,
            GC_START => Self::Start {
                number: it.u32()?,
                depth: it.u32()?,
                reason: it.u32()?,
                is_background: it.u32()? == 1,
            },
            GC_SURVIVING_RANGES | GC_MOVED_RANGES => {
                let count = it.skip(4)?.u32()?;
                it.skip(2)?;
                let run = |_| {
                    let from = it.u64()?;
                    let to = if id == GC_MOVED_RANGES { it.u64()? } else { from };
                    Some(Survivors { from, to, length: it.u64()? })
                };
                Self::Survivors((0..count).map(run).collect::<Option<_>>()?)
            }
            GC_GENERATION_RANGE => {
                Self::Region { generation: it.u8()?, start: it.u64()?, length: it.u64()? }
            }
            GC_END => Self::End { number: it.u32()? },
            GC_HEAP_STATS => {
                let pair = |it: &mut Bytes| it.u64().zip(it.u64());
                let mut pairs: Vec<_> = (0..4).map(|_| pair(&mut it)).collect::<Option<_>>()?;
                pairs.extend(it.skip(30).and_then(pair));
                let sum = |part: fn(&(u64, u64)) -> u64| {
                    pairs.iter().map(part).fold(0, u64::saturating_add)
                };
                Self::Sizes { heap: sum(|it| it.0), survived: sum(|it| it.1) }
            }
            _ => return None,
        })
    }
}

/// Before .NET 10 an object stands for the `amount` of bytes since the last one. Readers weigh it
/// as `size / (1 - exp(-size / interval))`, which this solves for the interval.
fn interval_for(size: u64, amount: u64) -> u32 {
    let size = size.max(1) as f64;
    ((-size / (-size / amount as f64).ln_1p()) as u32).max(1)
}
