//! Modules, functions and code locations.

use perftap_format as format;
use perftap_format::{Extent, Found, ModuleId, ModuleKind, SourceFile, SourceLine};

/// The code of a profile. Its IDs differ from those in the file.
#[derive(Default)]
pub struct Code {
    /// The modules.
    pub modules: Vec<Module>,
    /// The source files.
    pub files: Vec<SourceFile>,
    /// The functions: first each [`PseudoFrame`], then the real ones.
    pub functions: Vec<Function>,
    /// The sites: first each [`PseudoFrame`], then the real ones.
    pub sites: Vec<Site>,
}

/// An index into [`Code::functions`].
pub type FunctionKey = u32;

/// A file or region that holds code.
pub struct Module {
    /// The last part of its path.
    pub name: String,
    /// What the recording says of it.
    pub file: format::Module,
}

/// A function, with all its inlined copies and clones.
pub struct Function {
    /// Its name, or `module+0xOFFSET` if it has none.
    pub name: String,
    /// `NAME@FILE`, if its module has a function of that name in another file.
    pub qualified_name: Option<String>,
    /// Whether its name is a real one.
    pub named: bool,
    /// Its module; `None` for a [`PseudoFrame`].
    pub module: Option<ModuleId>,
    /// Where it is defined.
    pub source: Option<SourceLine>,
    /// The address ranges of its out-of-line copies, sorted by address.
    pub extents: Vec<Extent>,
}

/// One inlining level of a frame: a function and a location in it.
#[derive(Clone, Copy)]
pub struct Site {
    /// The function.
    pub function: FunctionKey,
    /// The line.
    pub at: Option<SourceLine>,
    /// The frame's address in its module; `None` where frames are only names.
    pub address: Option<u64>,
    /// Its inlining depth. Unless this is 0, the preceding site is its caller.
    pub inline_depth: u32,
    /// How the frame was unwound.
    pub found: Found,
    /// Whether the function acts as an allocator wrapper at this site.
    pub is_wrapper: bool,
}

/// A pseudo-frame, which represents no real function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PseudoFrame {
    /// The unknown callers of a truncated stack.
    Truncated,
    /// A sample with no known frames.
    NoStack,
    /// Samples that did not fit the kernel's buffer.
    Lost,
    /// Samples that the kernel throttled.
    Throttled,
    /// Time in the kernel that could not be sampled.
    KernelUnsampled,
    /// Events that occurred while the counter was multiplexed out.
    Multiplexed,
    /// Any other cost without samples.
    Unsampled,
    /// Stacks in which `--just-my-code` hides every frame.
    External,
    /// All that `--min-percent` leaves out.
    Other,
}

impl PseudoFrame {
    pub(crate) const ALL: [Self; 9] = [
        Self::Truncated,
        Self::NoStack,
        Self::Lost,
        Self::Throttled,
        Self::KernelUnsampled,
        Self::Multiplexed,
        Self::Unsampled,
        Self::External,
        Self::Other,
    ];

    /// Its name in views and exports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "[truncated]",
            Self::NoStack => "[no stack]",
            Self::Lost => "[lost]",
            Self::Throttled => "[throttled]",
            Self::KernelUnsampled => "[kernel, not sampled]",
            Self::Multiplexed => "[multiplexed]",
            Self::Unsampled => "[not sampled]",
            Self::External => "[external code]",
            Self::Other => "[other]",
        }
    }

    /// Its index among the sites.
    pub fn site(self) -> u32 {
        self as u32
    }

    /// Its index among the functions.
    pub fn function(self) -> FunctionKey {
        self as u32
    }
}

/// The pseudo-module of the leaf frames of off-CPU stacks, such as `[futex]`.
pub(crate) const WAITS_MODULE: &str = "[waits]";

const SYSTEM_LIBRARIES: [&str; 2] = ["/lib", "/usr/lib"];
const SYSTEM_PROGRAMS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];
const SYSTEM_SOURCES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/usr/local/go/src/", "/rustc/"];
const SYSTEM_NAMES: [&str; 6] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__libc_", "runtime."];

impl Module {
    /// Whether it is installed by a system package, rather than built by the user.
    pub(crate) fn is_installed(&self) -> bool {
        let path = &self.file.path;
        self.name == "[vdso]"
            || starts_with_any(path, &SYSTEM_LIBRARIES)
            || starts_with_any(path, &SYSTEM_PROGRAMS)
    }
}

impl Code {
    /// A function.
    pub fn function(&self, key: FunctionKey) -> &Function {
        &self.functions[key as usize]
    }

    /// A site.
    pub fn site(&self, index: u32) -> &Site {
        &self.sites[index as usize]
    }

    /// The module that holds a function.
    pub fn module_of(&self, key: FunctionKey) -> Option<&Module> {
        self.function(key).module.map(|module| &self.modules[module.index()])
    }

    /// The path of a line's file.
    pub fn path(&self, line: SourceLine) -> &str {
        &self.files[line.file.index()].path
    }

    /// Whether a function is the kernel's, a system library's or a language runtime's.
    pub(crate) fn is_system(&self, key: FunctionKey) -> bool {
        let (function, Some(module)) = (self.function(key), self.module_of(key)) else {
            return false;
        };
        module.file.kind == ModuleKind::Kernel
        || module.name == "[vdso]"
        || module.is_of_dotnet()
        || (starts_with_any(&module.file.path, &SYSTEM_LIBRARIES) && module.name.contains(".so"))
        || self.is_managed_library(key, module)
        || function.name == "_start"
        || function.source.is_some_and(|line| starts_with_any(self.path(line), &SYSTEM_SOURCES))
        // Without source information, go by the name. `<alloc::Vec<T> as Mine>::f` is then
        // misclassified as system code.
        || (function.source.is_none()
 && starts_with_any(function.name.trim_start_matches('<'), &SYSTEM_NAMES))
    }

    /// Whether a function is a label, such as `[futex]`, that is the leaf frame of an off-CPU
    /// stack.
    pub fn is_wait_label(&self, key: FunctionKey) -> bool {
        self.module_of(key).is_some_and(|module| module.file.path == WAITS_MODULE)
    }

    /// Whether a function is the kernel's.
    pub fn in_kernel(&self, key: FunctionKey) -> bool {
        key == PseudoFrame::KernelUnsampled.function()
            || self.module_of(key).is_some_and(|module| module.file.kind == ModuleKind::Kernel)
    }
}

/// Whether `text` starts with any of `prefixes`.
pub(crate) fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// The last component of a path. A name in brackets is not a path, and is returned whole.
pub fn base_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, name)) if !name.is_empty() && !path.starts_with('[') => name,
        _ => path,
    }
}
