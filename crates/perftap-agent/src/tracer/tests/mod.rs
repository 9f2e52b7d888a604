//! Tests of the patcher: its plans, and applying and removing them in a child process.

mod assembler;
mod child;
mod patching;
mod planning;
mod real_files;
mod refusals;

use crate::trace::Selection;

fn select(patterns: &[&str]) -> Selection {
    Selection { include: patterns.iter().map(|&it| it.into()).collect(), ..Selection::default() }
}
