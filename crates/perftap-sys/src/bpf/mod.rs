//! The parts of the `bpf` system call that aya lacks. They take the descriptors of aya's programs
//! and maps.

mod program;
mod ring;

pub use program::{attach_with_cookie, recursion_misses, run_task_iterator};
pub use ring::Ring;
