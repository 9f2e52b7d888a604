//! Chooses the functions of a file that get detours.
//!
//! A block's allocation and its free must be seen at the same layer. Compilers inline
//! `operator new` and Rust's allocator at some call sites and not at others, so these get detours
//! only if they bypass the C allocator's functions.

use std::cell::LazyCell;

use perftap_binary::Image;
use perftap_binary::names::GotEntry;
use rustc_hash::FxHashMap;

use super::entry_points::{FREES, Signature, allocates, operator, reallocates, signature_of};
use crate::arch::{Detour, Flow, arguments_read, decode, forwarding, fragment_at};
use crate::layout::*;

/// How many calls may lie between `operator new` or `__rust_alloc` and `malloc`.
const MAX_CALL_DEPTH: usize = 4;
const MAX_SEARCHED_FUNCTIONS: usize = 64;

/// The functions through which Rust calls its global allocator.
const RUST_SHIMS: [(&str, Signature); 4] = [
    ("__rust_alloc", allocates(0)),
    ("__rust_alloc_zeroed", allocates(0)),
    ("__rust_realloc", reallocates(0, 3, NO_ARGUMENT as u8)),
    ("__rust_dealloc", FREES),
];

/// The allocator's entry points in a file.
#[derive(Default)]
pub(crate) struct Allocators {
    /// By the addresses of their functions.
    pub detours: FxHashMap<u64, Detour>,
    /// Whether it has an allocator written in Rust that the compiler was free to inline.
    pub may_be_inlined: bool,
}

impl Allocators {
    pub fn find(image: &Image) -> Self {
        let symbols = candidates(image);
        let prefixes: Vec<&str> =
            symbols.iter().filter_map(|it| it.0.strip_suffix("sdallocx")).collect();
        let detours = |signature_of: &dyn Fn(&str) -> Option<Signature>| -> FxHashMap<u64, Detour> {
            symbols
                .iter()
                .filter_map(|it| Some((it.1, Detour { signature: signature_of(&it.0)? })))
                .collect()
        };
        let mut found =
            Self { detours: detours(&|it| signature_of(it, &prefixes)), may_be_inlined: false };
        let slots = LazyCell::new(|| image.got_entries());
        let calls = Calls { image, slot: &|address| slots.get(&address) };

        let is_allocator = found.detours.values().any(|it| is_allocating(it.signature));
        let operators = detours(&operator);
        let mut allocating = operators.iter().filter(|it| is_allocating(it.1.signature));
        if is_allocator || !allocating.any(|it| calls.calls_allocator(*it.0, &found.detours)) {
            found.detours.extend(operators);
        }

        let shims = RUST_SHIMS.map(|(name, signature)| {
            Some((symbols.iter().find(|it| is_rust_shim(&it.0, name))?.1, signature))
        });
        if shims[0].is_some_and(|it| !calls.calls_allocator(it.0, &found.detours)) {
            shims
                .into_iter()
                .flatten()
                .for_each(|(at, signature)| found.add_shim(&calls, at, signature));
        }
        found
    }

    /// If a shim only forwards its arguments, inlined copies of it call the same function, so that
    /// function gets the detour. Its argument order is read from the shim's code, since Rust's ABI
    /// is not fixed.
    fn add_shim(&mut self, calls: &Calls, mut address: u64, mut signature: Signature) {
        let mut is_forwarded = false;
        for _ in 0..MAX_CALL_DEPTH {
            let next = calls.code(address).and_then(|code| {
                let (jump, positions) = forwarding(code, address)?;
                let mut moved = signature;
                for index in moved[1..].iter_mut().filter(|it| u64::from(**it) != NO_ARGUMENT) {
                    *index = positions[usize::from(*index)]?;
                }
                Some((calls.target(jump)?.ok()?, moved))
            });
            let Some(next) = next else { break };
            (address, signature, is_forwarded) = (next.0, next.1, true);
        }
        // Link-time optimization drops unused parameters, which would move the new size.
        let is_sound = u64::from(signature[0]) != ROLE_REALLOCATE
            || arguments_read(&|it| fragment_at(calls.image, it), address) & 1 << signature[1] != 0;
        self.may_be_inlined |= !is_forwarded || !is_sound;
        if is_sound {
            self.detours.insert(address, Detour { signature });
        }
    }
}

/// Whether a file may have a `new` with a detour, through which `std::bad_alloc` is thrown.
pub(crate) fn has_own_operators(image: &Image) -> bool {
    let new = image.functions_named(&["_Znwm", "tc_new", "mi_new", "TCMallocInternalNew"]);
    !new.is_empty() && {
        let detours = Allocators::find(image).detours;
        new.iter().any(|it| detours.contains_key(&it.1))
    }
}

/// The candidate symbols, in a deterministic order: if a function has several, the last one wins.
fn candidates(image: &Image) -> Vec<(String, u64)> {
    let mut found = Vec::new();
    image.function_symbols(|symbol, address| {
        let is_candidate = match symbol {
            [b'_', b'Z', kind, ..] => matches!(kind, b'n' | b'd'),
            [b'_', b'R', ..] => symbol.ends_with(b"alloc") || symbol.ends_with(b"_zeroed"),
            _ => true,
        };
        if is_candidate && let Ok(symbol) = str::from_utf8(symbol) {
            found.push((symbol.to_owned(), address));
        }
    });
    found.sort_unstable();
    found
}

fn is_allocating(signature: Signature) -> bool {
    u64::from(signature[0]) < ROLE_FREE
}

/// Since Rust 1.88 the symbols are mangled, as in `_RNvCs…_7___rustc12___rust_alloc`.
fn is_rust_shim(symbol: &str, name: &str) -> bool {
    symbol.strip_suffix(name).is_some_and(|it| it.is_empty() || it.contains("7___rustc"))
}

/// Follows the calls in a file.
struct Calls<'a> {
    image: &'a Image,
    slot: &'a dyn Fn(u64) -> Option<&'a GotEntry>,
}

impl<'a> Calls<'a> {
    fn code(&self, start: u64) -> Option<&'a [u8]> {
        let extent = self.image.function_extent(start).filter(|it| it.start == start)?;
        self.image.bytes_at(start, extent.end - start)
    }

    /// An address in this file, or else the symbol of a function in another.
    fn target(&self, flow: Flow) -> Option<Result<u64, &'a [u8]>> {
        let slot = match flow {
            Flow::Call(to) | Flow::Jump(to) | Flow::Branch(to) => match self.image.plt_got_slot(to)
            {
                Some(slot) => slot,
                None => return Some(Ok(to)),
            },
            Flow::CallViaSlot(slot) | Flow::JumpViaSlot(slot) => slot,
            _ => return None,
        };
        Some(match (self.slot)(slot)? {
            GotEntry::Own(address) => Ok(*address),
            GotEntry::Import(symbol) => Err(symbol),
        })
    }

    /// Whether a function calls an allocating function, in this file or in another.
    fn calls_allocator(&self, start: u64, detours: &FxHashMap<u64, Detour>) -> bool {
        let (mut functions, mut next) = (vec![(start, 0)], 0);
        while let Some(&(address, depth)) = functions.get(next) {
            next += 1;
            let instructions = decode(self.code(address).unwrap_or_default(), address);
            for target in instructions.filter_map(|it| self.target(it.flow)) {
                let signature = match target {
                    Ok(to) => detours.get(&to).map(|it| it.signature),
                    Err(symbol) => str::from_utf8(symbol).ok().and_then(|it| signature_of(it, &[])),
                };
                if signature.is_some_and(is_allocating) {
                    return true;
                }
                if let Ok(to) = target
                    && depth < MAX_CALL_DEPTH
                    && functions.len() < MAX_SEARCHED_FUNCTIONS
                    && self.code(to).is_some()
                    && functions.iter().all(|it| it.0 != to)
                {
                    functions.push((to, depth + 1));
                }
            }
        }
        false
    }
}
