//! Compiles the bridge to the C header.

fn main() {
    println!("cargo::rerun-if-changed=include/perftap.h");
    println!("cargo::rerun-if-changed=src/bridge.c");
    cc::Build::new().file("src/bridge.c").include("include").opt_level(2).compile("perftap_api");
}
