//! Modules, functions and places in code.

use perftap_format as format;
use perftap_format::{Extent, Found, ModuleId, ModuleKind, SourceFile, SourceLine};

/// The code of a profile. Its ids are not those of the file.
#[derive(Default)]
pub struct Code {
    /// The modules.
    pub modules: Vec<Module>,
    /// The source files.
    pub files: Vec<SourceFile>,
    /// The functions: first each [`Entry`], then the real ones.
    pub functions: Vec<Function>,
    /// The sites: first each [`Entry`], then the real ones.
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
    /// Its module; `None` for an [`Entry`].
    pub module: Option<ModuleId>,
    /// Where it is defined.
    pub source: Option<SourceLine>,
    /// Where the copies that were not inlined lie, in order of address.
    pub extents: Vec<Extent>,
}

/// One level of a frame: a function, and where in it the thread was.
#[derive(Clone, Copy)]
pub struct Site {
    /// The function.
    pub function: FunctionKey,
    /// The line.
    pub at: Option<SourceLine>,
    /// The frame's address in its module; `None` where frames are only names.
    pub address: Option<u64>,
    /// How many inlined calls deep it lies. The site before it is its caller, unless this is 0.
    pub inline_depth: u32,
    /// How the frame was found.
    pub found: Found,
    /// Whether the function only passes a request for memory on here.
    pub is_wrapper: bool,
}

/// A row that stands for no real function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The unknown callers of a truncated stack.
    Truncated,
    /// A sample of which no frame is known.
    NoStack,
    /// Samples that did not fit the kernel's buffer.
    Lost,
    /// Samples that the kernel held back.
    Throttled,
    /// Time in the kernel that could not be sampled.
    KernelUnsampled,
    /// Events that passed while the counter served others.
    Multiplexed,
    /// Any other cost without samples.
    Unsampled,
    /// Stacks of which `--just-my-code` leaves nothing.
    External,
    /// All that `--min-percent` leaves out.
    Other,
}

impl Entry {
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

const SYSTEM_LIBRARIES: [&str; 2] = ["/lib", "/usr/lib"];
const SYSTEM_PROGRAMS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];
const SYSTEM_SOURCES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/usr/local/go/src/", "/rustc/"];
const SYSTEM_NAMES: [&str; 6] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__libc_", "runtime."];

impl Module {
    /// Whether it is a part of the system that packages install, and not of the user's own build.
    pub(crate) fn is_installed(&self) -> bool {
        let path = &self.file.path;
        self.name == "[vdso]" || starts(path, &SYSTEM_LIBRARIES) || starts(path, &SYSTEM_PROGRAMS)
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
        || (starts(&module.file.path, &SYSTEM_LIBRARIES) && module.name.contains(".so"))
        || self.is_managed_library(key, module)
        || function.name == "_start"
        || function.source.is_some_and(|line| starts(self.path(line), &SYSTEM_SOURCES))
        // Without sources only the name tells. `<alloc::Vec<T> as Mine>::f` is then taken for theirs.
        || (function.source.is_none() && starts(function.name.trim_start_matches('<'), &SYSTEM_NAMES))
    }

    /// Whether a function is only the label, such as `[futex]`, in which a wait's stack ends.
    pub fn is_wait_label(&self, key: FunctionKey) -> bool {
        self.module_of(key).is_some_and(|module| module.file.path == super::schedule::WAITS_MODULE)
    }

    /// Whether a function is the kernel's.
    pub fn in_kernel(&self, key: FunctionKey) -> bool {
        key == Entry::KernelUnsampled.function()
            || self.module_of(key).is_some_and(|module| module.file.kind == ModuleKind::Kernel)
    }
}

/// Whether a text begins in one of some ways.
pub(crate) fn starts(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// The last part of a path. A name in brackets is no path.
pub fn base_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, name)) if !name.is_empty() && !path.starts_with('[') => name,
        _ => path,
    }
}
