//! Detects a process's runtime from the files that it has mapped.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use perftap_proc as proc;
use serde::{Deserialize, Serialize};

/// A family of runtimes. If a process has several, the first in this order is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// CoreCLR.
    DotNet,
    /// HotSpot.
    Jvm,
    /// Node.js.
    Node,
    /// CPython.
    Python,
}

/// A runtime that runs interpreted or JIT-compiled code, which is in no ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runtime {
    /// Its family.
    pub kind: Kind,
    /// Its major and minor version, if its file's path shows them.
    pub version: Option<(u32, u32)>,
}

impl Runtime {
    /// The runtime of a running process.
    pub fn of_process(pid: u32, access: &proc::Access) -> Option<Self> {
        let code = proc::maps_via(pid, access).ok()?.into_iter().filter(|entry| entry.executable);
        let found = code.filter_map(|entry| Self::of_file(&entry.path));
        found.min_by_key(|runtime| (runtime.kind, runtime.version.is_none()))
    }

    /// The runtime whose main library or executable this is.
    pub fn of_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.trim_end_matches(" (deleted)");
        let (kind, version) = match name {
            "libcoreclr.so" => (Kind::DotNet, version(path.parent()?.file_name()?.to_str()?)),
            // A single-file .NET program has no runtime library to detect.
            "memfd:doublemapper" => (Kind::DotNet, None),
            "libjvm.so" => (Kind::Jvm, None),
            "node" | "nodejs" => (Kind::Node, None),
            _ if name.starts_with("libnode.so") => (Kind::Node, None),
            "python" | "python3" => (Kind::Python, None),
            _ => {
                let rest = name.strip_prefix("lib").unwrap_or(name).strip_prefix("python")?;
                (Kind::Python, Some(version(rest)?))
            }
        };
        Some(Self { kind, version })
    }

    /// The runtime that a program will load, if that can be detected before it runs.
    pub fn of_program(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let kind = match path.file_name()?.to_str()? {
            "java" => Kind::Jvm,
            "dotnet" => Kind::DotNet,
            _ if path.with_added_extension("runtimeconfig.json").exists() => Kind::DotNet,
            _ if is_dotnet_host(&path) => Kind::DotNet,
            _ => return Self::of_file(&path),
        };
        Some(Self { kind, version: None })
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self.kind {
            Kind::DotNet => ".NET",
            Kind::Jvm => "JVM",
            Kind::Node => "Node",
            Kind::Python => "Python",
        })?;
        self.version.map_or(Ok(()), |(major, minor)| write!(out, " {major}.{minor}"))
    }
}

/// A single-file .NET program starts with the host, which has this symbol among its first strings.
fn is_dotnet_host(program: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(2 << 20).read_to_end(&mut start);
    program.is_file()
        && File::open(program).and_then(read).is_ok()
        && start.split(|&byte| byte == 0).any(|text| text == b"hostfxr_main_bundle_startupinfo")
}

/// The two numbers with which a text such as `3.13t.so.1.0` begins.
fn version(text: &str) -> Option<(u32, u32)> {
    let (major, rest) = text.split_once('.')?;
    let minor = rest.split(|it: char| !it.is_ascii_digit()).next()?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Fails if trace mode, with these `--include` patterns, is asked for a runtime's managed code.
///
/// Native libraries may be traced in any process, and so may CPython itself, which generates
/// nothing.
pub fn refuse_tracing(runtime: Runtime, include: &[String]) -> Result<()> {
    let is_native = !include.is_empty() && include.iter().all(|it| it.contains(".so"));
    if runtime.kind == Kind::Python || is_native {
        return Ok(());
    }
    bail!(
        "it runs managed code ({runtime}), which trace mode cannot instrument; use `--mode sample` \
         or `--mode concurrency`, or trace only a native library in it, as with `--include \
         'libz.so*'`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_is_told_from_its_namesakes() {
        let shown = |path: &str| Runtime::of_file(path.as_ref()).map(|it| it.to_string());
        for (path, name) in [
            ("/opt/Microsoft.NETCore.App/8.0.11/libcoreclr.so", ".NET 8.0"),
            ("/srv/app/libcoreclr.so (deleted)", ".NET"),
            ("/usr/lib/jvm/17/lib/server/libjvm.so", "JVM"),
            ("/usr/lib/libnode.so.108", "Node"),
            ("/usr/bin/python3.11", "Python 3.11"),
            ("/usr/lib/libpython3.13t.so.1.0", "Python 3.13"),
        ] {
            assert_eq!(shown(path).as_deref(), Some(name));
        }
        for path in ["/usr/bin/node_exporter", "/usr/lib/libboost_python311.so", "/bin/pythonic"] {
            assert_eq!(shown(path), None);
        }
    }
}
