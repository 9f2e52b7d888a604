//! Records workloads that know their own answer, through the real executable and the real kernel.

#[macro_use]
mod support;

mod attach;
mod counting;
mod errors;
mod files;
mod launch;
mod stacks;
