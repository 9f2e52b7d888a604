//! Tests on programs that are built from `tests/fixtures`, with every toolchain and debug format.

mod build_dir;
mod corruption;
mod debug_files;
mod debuginfod;
mod edge_cases;
mod go;
mod kernel;
mod names;
mod snapshots;
mod unwinding;
