//! Builds the JVMTI agent. It links to nothing, so it loads into a JVM on any C library.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const FLAGS: [&str; 10] = [
    "-O2",
    "-Wall",
    "-ffreestanding",
    "-nostdlib",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-fPIC",
    "-shared",
    "-s",
    "-Wl,--build-id=none,-z,noexecstack,-z,defs",
];

fn main() {
    println!("cargo::rerun-if-changed=agent");
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // Only the compiler's path is taken: flags from the environment could add calls into a runtime.
    let mut compiler = Command::new(cc::Build::new().get_compiler().path());
    compiler.args(FLAGS).arg("agent/jvm_heap.c").arg("-o").arg(output.join("jvm_heap.so"));
    assert!(compiler.status().is_ok_and(|status| status.success()), "{compiler:?} failed");
}
