//! .NET.

use perftap_format::{Module, ModuleKind};

use super::Runtime;
use crate::names::starts_with_any;

/// Generated code that belongs to no assembly.
const STUBS: &str = "[.NET]";
const LAUNCHER: &str = "dotnet";
/// Name prefixes of the framework's assemblies. A self-contained program ships them next to its
/// own.
const ASSEMBLIES: [&str; 2] = ["System.", "Microsoft."];
/// Name prefixes of the runtime's native libraries.
const LIBRARIES: [&str; 5] =
    ["libcoreclr.", "libclr", "libhostfxr.", "libhostpolicy.", "libSystem."];

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: is_assembly,
    stub_module: Some(STUBS),
    frame_type: "dotnet",
    language: ".NET",
    is_interpreter: false,
    own_modules: &[LAUNCHER],
    own_module_prefixes: &["libcoreclr.so", "libclrjit.so", "libhost"],
    is_interpreter_function: |_| false,
    is_system_module,
    is_system_function: |_, _| false,
    has_native_host: true,
    parks_each_thread: true,
    without_lines: Some(
        "They come from the portable PDB of the same build, beside the assembly or embedded in it. \
         Precompiled (ReadyToRun) code has none.",
    ),
    why_unnamed: Some(
        ".NET methods are named only while recording, through the runtime's diagnostics socket.",
    ),
};

fn is_assembly(name: &str) -> bool {
    name.ends_with(".dll")
}

fn is_system_module(module: &Module, name: &str) -> bool {
    // Compiled methods are grouped by their assembly's name, which need not end in `.dll`.
    let is_managed = is_assembly(name) || module.kind == ModuleKind::Anonymous;
    [LAUNCHER, STUBS].contains(&name)
        || starts_with_any(name, &ASSEMBLIES) && is_managed
        || starts_with_any(name, &LIBRARIES) && name.ends_with(".so")
}
