//! The `perftap` command.

fn main() {}
