//! Traces .NET methods through the runtime's profiling interface.
//!
//! The runtime loads our profiler library at its start. The library lists each assembly's methods, gets
//! a site for those that are selected, and has the JIT compiler call the agent's probe in them.

mod methods;

use std::path::Path;

pub use methods::parse_listing;
pub(crate) use methods::{Method, MethodKind};
use perftap_proc as proc;

/// The profiler library.
pub(crate) const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/profiler.so"));

/// The name of its file.
pub const LIBRARY_NAME: &str = "libperftap-dotnet.so";

/// The variable that names a runtime's profiler, and the class id of ours.
pub const PROFILER: (&str, &str) = ("CORECLR_PROFILER", "{B1F0E7A3-6C52-4D1E-9A47-7E25C3D8F960}");

/// Name prefixes of the assemblies that come with .NET.
const FRAMEWORK: [&str; 5] = ["System.", "Microsoft.", "netstandard.", "mscorlib.", "FSharp.Core."];

/// The variables that make a runtime load the library at this path.
pub fn variables(library: &str) -> [(&'static str, &str); 3] {
    [("CORECLR_ENABLE_PROFILING", "1"), PROFILER, ("CORECLR_PROFILER_PATH", library)]
}

/// Whether an assembly is traced by default.
pub(crate) fn is_of_application(name: &str) -> bool {
    !FRAMEWORK.iter().any(|it| name.starts_with(it))
}

/// The compiler replaces many of this assembly's methods by instructions, so counts would be wrong.
pub(crate) fn is_core_library(name: &str) -> bool {
    name == "System.Private.CoreLib.dll"
}

/// Whether a process is a command of the SDK, such as `dotnet run`, or one of its compilers.
pub(crate) fn is_sdk_command(pid: u32) -> bool {
    let is_muxer = proc::executable(pid).is_ok_and(|it| it.ends_with("dotnet"));
    let arguments = proc::arguments(pid);
    let mut arguments = arguments.iter().skip(1).map(|it| String::from_utf8_lossy(it));
    let is_host_option = |it: &str| it == "exec" || it.starts_with('-');
    let is_assembly = |it: &str| it.ends_with(".dll") || it.ends_with(".exe");
    let assembly = match arguments.next() {
        Some(first) if is_host_option(&first) => arguments.find(|it| is_assembly(it)),
        first => first.filter(|it| is_assembly(it)),
    };
    let is_in_sdk = |path: &str| {
        Path::new(path)
            .ancestors()
            .skip(2)
            .any(|it| it.ends_with("sdk") && it.with_file_name("host").is_dir())
    };
    is_muxer && assembly.is_none_or(|it| is_in_sdk(&it))
}
