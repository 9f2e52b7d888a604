//! Finds all ways into the functions of a file, which determines where it is safe to patch.

mod body;
mod code_scan;

pub(crate) use body::SkipReason;
pub(crate) use code_scan::{Callee, CodeScan};
