//! Tests on programs that are built from `tests/fixtures`, with every toolchain and debug format.

mod damage;
mod debug_files;
mod debuginfod;
mod go;
mod kernel;
mod names;
mod oddities;
mod snapshots;
mod unwinding;
mod workshop;
