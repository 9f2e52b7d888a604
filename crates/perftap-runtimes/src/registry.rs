//! The list of runtimes, and the detection and symbol formatting that try each.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use perftap_proc::{self as proc, Access};
use perftap_stacks::{CodeFile, GeneratedCode, JIT_MODULE};

use crate::jit::SymbolNames;
use crate::launch::{Launch, LaunchSetup};
use crate::runtime::{Runtime, Symbol, Version};
use crate::{dotnet, jvm, node, php, python, ruby};

/// If a process has several, the first in this order is its main one.
pub static RUNTIMES: &[&dyn Runtime] =
    &[&dotnet::DotNet, &jvm::HotSpot, &node::Node, &python::CPython, &ruby::Ruby, &php::Php];

/// Longer symbols are truncated.
const MAX_SYMBOL_LENGTH: usize = 4096;

/// The runtime with this [`Runtime::name`].
pub fn by_name(name: &str) -> Option<&'static dyn Runtime> {
    RUNTIMES.iter().copied().find(|it| it.name() == name)
}

/// What every runtime adds to a launch, since a script or a child may start any of them.
pub fn launch_setup(launch: &Launch) -> LaunchSetup {
    let mut setup = LaunchSetup::default();
    // If it cannot write its map, Node aborts and the JVM prints a warning on standard output.
    if launch.may_write_tmp {
        RUNTIMES.iter().for_each(|runtime| runtime.set_up_launch(launch, &mut setup));
    }
    setup
}

/// Whether a pattern of trace mode names a native library.
pub fn is_native_library(pattern: &str) -> bool {
    pattern.contains(".so")
}

/// Whether there are such patterns, and no others.
pub fn are_native_libraries(patterns: &[String]) -> bool {
    !patterns.is_empty() && patterns.iter().all(|it| is_native_library(it))
}

/// A runtime that a process or a program has.
#[derive(Clone, Copy)]
pub struct Detected {
    /// Which.
    pub runtime: &'static dyn Runtime,
    /// Its version, if its file's path shows that.
    pub version: Option<Version>,
}

impl Detected {
    /// The main runtime of a running process.
    pub fn in_process(pid: u32, access: &Access) -> Option<Self> {
        let code = proc::maps_via(pid, access).ok()?.into_iter().filter(|entry| entry.executable);
        let found = code.filter_map(|entry| Self::in_file(&entry.path));
        found.min_by_key(|it| (it.rank(), it.version.is_none()))
    }

    /// The runtime whose main library or executable this is.
    pub fn in_file(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.trim_end_matches(" (deleted)");
        let runtime = *RUNTIMES.iter().find(|it| it.is_own_file(name))?;
        Some(Self { runtime, version: runtime.version(&path.with_file_name(name)) })
    }

    /// The same for a mapped file. An executable of any name may have a runtime linked in.
    pub fn in_code(file: &CodeFile) -> Option<Self> {
        Self::in_file(&file.location.path).or_else(|| {
            let image = file.image.as_ref().filter(|it| !it.is_library())?;
            let has = |symbol| image.export(symbol).is_some();
            let runtime = *RUNTIMES.iter().find(|it| it.exported_symbol().is_some_and(has))?;
            Some(Self { runtime, version: None })
        })
    }

    /// The runtime that a program will load, if that can be detected before it runs.
    pub fn in_program(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        match RUNTIMES.iter().find(|it| it.is_launcher(&path)) {
            Some(&runtime) => Some(Self { runtime, version: None }),
            None => Self::in_file(&path),
        }
    }

    /// Fails if trace mode, with these `--include` patterns, is asked for code that the runtime
    /// generates. Native libraries may be traced in any process.
    pub fn check_tracing(self, include: &[String], is_starting: bool) -> Result<()> {
        if are_native_libraries(include) || !self.runtime.has_jit() {
            return Ok(());
        }
        if let Some(recipe) = self.runtime.trace_recipe() {
            ensure!(
                is_starting,
                "it runs managed code ({self}), which can be traced only from its start; {recipe}. \
                 `--mode sample` can attach to it"
            );
            return Ok(());
        }
        bail!(
            "it runs managed code ({self}), which trace mode cannot instrument; use `--mode sample` \
             or `--mode concurrency`, or trace only a native library in it, as with `--include \
             'libz.so*'`"
        )
    }

    /// Its position in [`RUNTIMES`].
    pub(crate) fn rank(self) -> usize {
        RUNTIMES.iter().take_while(|it| it.name() != self.runtime.name()).count()
    }
}

impl fmt::Display for Detected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.runtime.name())?;
        self.version.map_or(Ok(()), |Version(major, minor)| write!(out, " {major}.{minor}"))
    }
}

/// Formats the symbols of a process that has this main runtime, or none that we know.
#[derive(Clone, Copy)]
pub struct SymbolFormatter(pub Option<&'static dyn Runtime>);

impl SymbolNames for SymbolFormatter {
    fn code(&self, start: u64, size: u64, name: &str) -> GeneratedCode {
        let name = &name[..name.floor_char_boundary(MAX_SYMBOL_LENGTH)];
        let symbol = Symbol { start, size, name };
        let tagged = RUNTIMES.iter().find_map(|it| it.parse_tagged_symbol(symbol));
        let known = tagged.or_else(|| self.0?.parse_own_symbol(symbol));
        known.unwrap_or_else(|| symbol.code(name.into(), JIT_MODULE))
    }

    fn fix_lines(&self, code: &mut GeneratedCode) {
        RUNTIMES.iter().for_each(|runtime| runtime.fix_jitdump_lines(code));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_file_names_are_not_detected_as_runtimes() {
        let shown = |path: &str| Detected::in_file(path.as_ref()).map(|it| it.to_string());
        for (path, name) in [
            ("/opt/Microsoft.NETCore.App/8.0.11/libcoreclr.so", ".NET 8.0"),
            ("/srv/app/libcoreclr.so (deleted)", ".NET"),
            ("/usr/lib/jvm/17/lib/server/libjvm.so", "JVM"),
            ("/usr/lib/libnode.so.108", "Node"),
            ("/usr/bin/python3.11", "Python 3.11"),
            ("/usr/lib/libruby-3.1.so.3.1.2", "Ruby"),
            ("/usr/sbin/php-fpm8.2", "PHP"),
            ("/usr/lib/apache2/modules/libphp8.2.so", "PHP"),
            ("/usr/lib/libpython3.13t.so.1.0", "Python 3.13"),
        ] {
            assert_eq!(shown(path).as_deref(), Some(name));
        }
        for path in [
            "/usr/bin/node_exporter",
            "/usr/lib/libboost_python311.so",
            "/bin/pythonic",
            "/usr/bin/phpize",
            "/usr/bin/rubyfmt",
        ] {
            assert_eq!(shown(path), None);
        }
    }

    #[test]
    fn symbols_become_source_names_with_file_and_line() {
        let (jvm, dotnet) = (by_name("JVM"), by_name(".NET"));
        for (raw, runtime, shown) in [
            ("JS:*hot /srv/a.js:1:13", None, "[javascript] hot /srv/a.js:1"),
            ("LazyCompile:~get v /my app/a.js:2", None, "[javascript] get v /my app/a.js:2"),
            (
                "JS:^ file:///a%20b/c%.mjs:3:77",
                None,
                "[javascript] (anonymous c%.mjs:3) /a b/c%.mjs:3",
            ),
            ("JS:+'emit node:events:643:19", None, "[javascript] emit node:events:643"),
            ("JS:sum-3-liftoff", None, "[javascript] sum-3"),
            ("RegExp:a+b", None, "[javascript] /a+b/"),
            ("py::A.f.<locals>.g:/srv/a:b.py", None, "[python] A.f.<locals>.g /srv/a:b.py:0"),
            ("int[] a.B$In.f(java.lang.String[], int)", jvm, "[java] a.B$In.f"),
            ("void A$$Lambda$1/0x00007fc8ac000a08.run()", jvm, "[java] A$$Lambda$1.run"),
            ("La/B;::c", jvm, "[java] a.B.c"),
            ("StubRoutines (1)", jvm, "[jvm] StubRoutines (1)"),
            ("instance void [App] A.B::C(int32)[OptimizedTier1]", dotnet, "App.dll A.B.C"),
            ("Script::run(int a.b)", None, "[jit] Script::run(int a.b)"),
        ] {
            let code = SymbolFormatter(runtime).code(0, 8, raw);
            let place =
                code.source.map(|it| format!(" {}:{}", it.file, it.line)).unwrap_or_default();
            assert_eq!(format!("{} {}{place}", code.module, code.name), shown);
        }
    }
}
