//! Builds the code that runs inside targets. It links to nothing, so the plain C compiler will do.

use std::env;
use std::path::PathBuf;

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $(pub(crate) const $name: u64 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name)),*];
    };
}
include!("agent/layout.rs");
use heap::{HEAP_END, PRIVATE_END};
mod heap {
    use super::*;
    include!("agent/heap/layout.rs");
}

const FREESTANDING: &[&str] = &[
    "-O2",
    "-Wall",
    "-ffreestanding",
    "-nostdlib",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fno-jump-tables",
    "-fcf-protection=none",
    // The probes save no vector or x87 register, so nothing that they call may touch one.
    "-mgeneral-regs-only",
    "-Wl,--build-id=none",
];
const FLAT: &[&str] = &["-fPIE", "-static", "-Wl,-T,agent/flat.ld", "-Wl,--oformat=binary"];
const LIBRARY: &[&str] = &["-fPIC", "-shared", "-s", "-Wl,-z,initfirst", "-Wl,-z,noexecstack"];

fn main() {
    println!("cargo::rerun-if-changed=agent");
    let heap = ["agent/heap/detours.S", "agent/heap/hooks.c", "agent/heap/stacks.c"];
    build(
        "agent.bin",
        FLAT,
        &[["agent/probes.S", "agent/rings.c", "agent/hooks.c"], heap].concat(),
    );
    build("entry.bin", FLAT, &["agent/entry.S", "agent/join.c"]);
    build("preload.so", LIBRARY, &["agent/preload.c", "agent/join.c"]);
}

fn build(output: &str, kind: &[&str], sources: &[&str]) {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Only the compiler's path is taken: flags from the environment could add calls into a runtime.
    let mut compiler = std::process::Command::new(cc::Build::new().get_compiler().path());
    compiler.args(FREESTANDING).args(kind).args(sources).arg("-o").arg(folder.join(output));
    let constants = CONSTANTS.iter().chain(heap::CONSTANTS);
    compiler.args(constants.map(|(name, value)| format!("-D{name}={value}")));
    assert!(compiler.status().is_ok_and(|status| status.success()), "{compiler:?} failed");
}
