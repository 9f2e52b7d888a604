//! The numbers that probes report, and what each stands for.

use std::hash::BuildHasher;

use crate::dotnet::MethodKind;
use crate::layout::{SITE_EXIT, SITE_RETURN_POINT};

pub(crate) const EXIT: u32 = SITE_EXIT as u32;
pub(crate) const RETURN_POINT: u32 = SITE_RETURN_POINT as u32;
/// From here on, each number is the entry of a function.
pub(crate) const FIRST_FUNCTION: u32 = 8;

/// What the replay needs to know of a function.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SiteInfo {
    /// Equal for the copies and pieces of one function, and for the calls to it from other files.
    pub function_id: u32,
    /// Whether it may make a tail call instead of returning.
    pub may_tail_call: bool,
    /// Whether it is a `.part` function: the remainder after the compiler split off its first
    /// lines.
    pub is_split_part: bool,
    /// Whether it is a call into another file, probed at the call site.
    pub is_import: bool,
    /// Whether it has turned out to lie in a library that is excluded.
    pub is_hidden: bool,
    pub kind: MethodKind,
}

pub(crate) fn function_id(stem: &str, address: u64) -> u32 {
    let hasher = rustc_hash::FxBuildHasher;
    (if stem.is_empty() { hasher.hash_one(address) } else { hasher.hash_one(stem) }) as u32
}
