//! Derives the Rust constants of the compact rule's encoding from its C header, and tells the
//! build scripts of dependent crates where that header is.

use std::path::PathBuf;
use std::{env, fs};

const HEADER: &str = include_str!("include/compact_rule.h");

fn main() {
    let directory = |name| PathBuf::from(env::var_os(name).expect("Cargo sets it"));
    let constants: String = HEADER
        .lines()
        .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '))
        .map(|(name, number)| format!("const {name}: u64 = {};\n", number.trim()))
        .collect();
    fs::write(directory("OUT_DIR").join("compact_rule.rs"), constants)
        .expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=include");
    let include = directory("CARGO_MANIFEST_DIR").join("include");
    println!("cargo::metadata=include={}", include.display());
}
