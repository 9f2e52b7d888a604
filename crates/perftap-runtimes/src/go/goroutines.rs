//! Reads the stacks of a Go program's parked goroutines from its memory, while it runs.
//!
//! The structures are those of `runtime/runtime2.go`, from Go 1.18 on.

use perftap_binary::GoCaller;
use perftap_binary::arch::static_accesses;
use rustc_hash::FxHashMap;

use crate::frames::LoadedImage;

/// The indices of words in a `g`.
const STACK_HI: usize = 1;
const M: usize = 6;
const SCHED_SP: usize = 7;
const SCHED_PC: usize = 8;
const SCHED_G: usize = 9;
/// `atomicstatus` is in the second of these in Go 1.23 and 1.24, where the first is a pointer or nil.
const STATUS: [usize; 2] = [18, 19];
const G_WORDS: usize = 20;

const G_WAITING: u64 = 4;
/// A waiting goroutine that the garbage collector has found unreachable.
const G_LEAKED: u64 = 10;
const G_LAST: u64 = 15;
/// Set in a status while the garbage collector scans the stack.
const G_SCAN: u64 = 0x1000;

const MAX_GOROUTINES: u64 = 1 << 28;
/// Of more goroutines than this, a reading takes every so many.
const MAX_READ: u64 = 512;
const MAX_STACK_SIZE: u64 = 64 << 10;
const MAX_KNOWN_ADDRESSES: usize = 1 << 16;

/// Fills a buffer from an address, and says whether it could.
pub type ReadMemory<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// Finds the goroutines of one program.
pub struct Goroutines {
    binary: LoadedImage,
    /// The variables that `allgadd` uses. One is the slice `allgs`, which a stripped program does not name.
    candidates: Vec<u64>,
    callers: FxHashMap<u64, Option<GoCaller>>,
    /// It chooses which goroutines the next reading takes.
    readings: u64,
}

/// The goroutines that are parked at one moment.
pub struct Reading {
    /// How many goroutines each one that was read stands for.
    pub scale: u64,
    /// The number in each stack.
    pub stacks: FxHashMap<Stack, u64>,
}

/// The addresses to look up, the innermost first, and whether they reach the goroutine's entry.
pub type Stack = (Vec<u64>, bool);

impl Goroutines {
    /// `None` if the program lacks the runtime's function that lists goroutines.
    pub fn new(binary: LoadedImage) -> Option<Self> {
        let used = static_accesses(&binary.image, binary.image.go_function("runtime.allgadd")?);
        let slices = used.iter().filter(|it| used.contains(&it.wrapping_add(8)));
        let candidates = Vec::from_iter(slices.map(|it| it.wrapping_add(binary.bias)));
        let (callers, readings) = Default::default();
        (!candidates.is_empty()).then_some(Self { binary, candidates, callers, readings })
    }

    /// `None` before the runtime has started, and after the program's exit.
    pub fn read(&mut self, memory: ReadMemory) -> Option<Reading> {
        let (array, length) = self.candidates.iter().find_map(|&it| all_goroutines(it, memory))?;
        let scale = length.div_ceil(MAX_READ);
        self.readings += 1;
        let mut stacks = FxHashMap::default();
        for index in (self.readings % scale..length).step_by(scale as usize) {
            let [g] = words(array.wrapping_add(index * 8), memory)?;
            // It may wake while its stack is read. Leaving it out would undercount short waits.
            let stack = (0..3).find_map(|_| self.stack(g, memory).ok()).flatten();
            stack.into_iter().for_each(|it| *stacks.entry(it).or_default() += 1);
        }
        Some(Reading { scale, stacks })
    }

    /// `None` unless it is parked. It fails if the goroutine has moved meanwhile.
    fn stack(&mut self, g: u64, memory: ReadMemory) -> Result<Option<Stack>, ()> {
        let Some((sp, pc, end)) = parked_at(g, memory) else { return Ok(None) };
        let mut bytes = vec![0; end.saturating_sub(sp).min(MAX_STACK_SIZE) as usize];
        if !memory(sp, &mut bytes) || parked_at(g, memory) != Some((sp, pc, end)) {
            return Err(());
        }
        if self.callers.len() > MAX_KNOWN_ADDRESSES {
            self.callers.clear();
        }
        let (mut frames, mut rest, mut address) = (Vec::new(), &bytes[..], pc);
        loop {
            let (call, LoadedImage { image, bias, .. }) = (address.wrapping_sub(1), &self.binary);
            let caller = self
                .callers
                .entry(call)
                .or_insert_with(|| image.go_caller(call.wrapping_sub(*bias)));
            frames.extend(caller.map(|_| call));
            let Some(GoCaller::At(offset)) = *caller else {
                return Ok(Some((frames, caller.is_some())));
            };
            match rest.get(offset as usize..).and_then(<[u8]>::split_first_chunk) {
                Some((word, above)) => (address, rest) = (u64::from_le_bytes(*word), above),
                None => return Ok(Some((frames, false))),
            }
        }
    }
}

/// The array and the length of the slice at an address, if its first element is a goroutine.
fn all_goroutines(address: u64, memory: ReadMemory) -> Option<(u64, u64)> {
    let [array, length, capacity] = words(address, memory)?;
    let is_slice = (1..=capacity).contains(&length) && capacity <= MAX_GOROUTINES;
    let [g] = words(Some(array).filter(|_| is_slice)?, memory)?;
    (words::<G_WORDS>(g, memory)?[SCHED_G] == g).then_some((array, length))
}

/// A parked goroutine's stack pointer, program counter, and the end of its stack.
fn parked_at(g: u64, memory: ReadMemory) -> Option<(u64, u64, u64)> {
    let fields = words::<G_WORDS>(g, memory)?;
    let status =
        STATUS.iter().map(|&it| fields[it] & !G_SCAN).find(|it| (1..=G_LAST).contains(it))?;
    let is_parked = [G_WAITING, G_LEAKED].contains(&status) && fields[M] == 0;
    is_parked.then_some((fields[SCHED_SP], fields[SCHED_PC], fields[STACK_HI]))
}

pub(super) fn words<const COUNT: usize>(address: u64, memory: ReadMemory) -> Option<[u64; COUNT]> {
    let mut bytes = [[0; 8]; COUNT];
    memory(address, bytes.as_flattened_mut()).then(|| bytes.map(u64::from_le_bytes))
}
