//! Functions and code locations.

use perftap_format::{Extent, Found, ModuleId, SourceFile, SourceLine, TYPE_PREFIX};

use super::{FrameKind, LabelKind, Module, PseudoFrame};
use crate::names::starts_with_any;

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

/// Prefixes of the names in the packages of Go's standard library that programs wait or work in.
#[rustfmt::skip]
const GO_PACKAGES: [&str; 14] = [
    "runtime.", "runtime/", "internal/", "sync.", "sync/", "time.", "context.", "syscall.", "os.",
    "io.", "bufio.", "net.", "net/", "database/sql",
];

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

const SYSTEM_SOURCES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/usr/local/go/src/", "/rustc/"];
const SYSTEM_NAMES: [&str; 6] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__libc_", "runtime."];

impl Code {
    /// A function.
    pub fn function(&self, key: FunctionKey) -> &Function {
        &self.functions[key as usize]
    }

    /// A site.
    pub fn site(&self, index: u32) -> &Site {
        &self.sites[index as usize]
    }

    /// Splits the sites of a path, the innermost first, into frames with the calls inlined in them.
    pub(crate) fn physical_frames<'a>(&self, sites: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        sites.chunk_by(|&inner, &outer| self.site(inner).inline_depth > 0 && outer + 1 == inner)
    }

    /// The module that holds a function.
    pub fn module_of(&self, key: FunctionKey) -> Option<&Module> {
        self.function(key).module.map(|module| &self.modules[module.index()])
    }

    /// The path of a line's file.
    pub fn path(&self, line: SourceLine) -> &str {
        &self.files[line.file.index()].path
    }

    /// The kind of a function's frames.
    pub fn kind(&self, key: FunctionKey) -> FrameKind {
        match self.module_of(key) {
            Some(module) => module.kind,
            None if key == PseudoFrame::KernelUnsampled.function() => FrameKind::Kernel,
            None => FrameKind::Label(LabelKind::Other),
        }
    }

    /// The language of a managed function, or of one that has Rust or Go source.
    pub fn language(&self, key: FunctionKey) -> Option<&'static str> {
        let runtime = self.module_of(key).filter(|it| it.is_managed).and_then(|it| it.runtime);
        runtime.map(|it| it.language).or_else(|| {
            match self.path(self.function(key).source?).rsplit_once('.')?.1 {
                "rs" => Some("Rust"),
                "go" => Some("Go"),
                _ => None,
            }
        })
    }

    /// Whether a function is the kernel's, a system library's or a language runtime's.
    pub fn is_system(&self, key: FunctionKey) -> bool {
        let (function, Some(module)) = (self.function(key), self.module_of(key)) else {
            return false;
        };
        let source = function.source.map_or("", |line| self.path(line));
        module.is_system
        || module.runtime.is_some_and(|it| (it.is_system_function)(&function.name, source))
        || function.name == "_start"
        || module.kind == FrameKind::Native && starts_with_any(&function.name, &GO_PACKAGES)
        || starts_with_any(source, &SYSTEM_SOURCES)
        // Without source information, go by the name. `<alloc::Vec<T> as Mine>::f` is then
        // misclassified as system code.
        || (function.source.is_none()
            && starts_with_any(function.name.trim_start_matches('<'), &SYSTEM_NAMES))
    }

    /// For each function, whether it is a part of an interpreter or a virtual machine. If the
    /// recording has none of the code that it ran, a runtime is treated as an ordinary program.
    pub fn runtime_functions(&self) -> Vec<bool> {
        let has_managed_code = self.modules.iter().any(|it| {
            it.runtime.is_some() && matches!(it.kind, FrameKind::Compiled | FrameKind::Interpreted)
        });
        let is_runtime =
            |id: ModuleId| has_managed_code && self.modules[id.index()].implements.is_some();
        self.functions.iter().map(|function| function.module.is_some_and(is_runtime)).collect()
    }

    /// For each function, whether it is native code that is only ever inlined.
    pub(crate) fn inlined_functions(&self) -> Vec<bool> {
        let mut is_inlined = vec![true; self.functions.len()];
        for site in &self.sites {
            is_inlined[site.function as usize] &=
                site.inline_depth > 0 && self.kind(site.function) == FrameKind::Native;
        }
        is_inlined
    }

    /// For each function, whether it is such code, and inlined in several others.
    /// Those say more about where time goes.
    pub(crate) fn inlined_helpers(&self) -> Vec<bool> {
        const MAX_NESTING: usize = 4;
        let count = self.functions.len();
        let (is_inlined, mut is_shared, mut callers) =
            (self.inlined_functions(), vec![false; count], vec![None; count]);
        for [caller, site] in self.sites.array_windows() {
            let key = site.function as usize;
            is_shared[key] |= *callers[key].get_or_insert(caller.function) != caller.function;
        }
        let is_helper = |key: usize| {
            let chain = std::iter::successors(Some(key), |&it| callers[it].map(|it| it as usize));
            chain.take(MAX_NESTING).take_while(|&it| is_inlined[it]).any(|it| is_shared[it])
        };
        (0..count).map(is_helper).collect()
    }

    /// The type name, if a function is the label that is the leaf frame of a managed allocation.
    pub(crate) fn class(&self, key: FunctionKey) -> Option<&str> {
        let is_type = self.kind(key) == FrameKind::Label(LabelKind::Type);
        self.function(key).name.strip_prefix(TYPE_PREFIX).filter(|_| is_type)
    }

    /// Whether a function is a label, such as `[futex]`, that is the leaf frame of an off-CPU
    /// stack.
    pub fn is_wait_label(&self, key: FunctionKey) -> bool {
        self.kind(key) == FrameKind::Label(LabelKind::Wait)
    }

    /// Whether a function is the kernel's.
    pub fn in_kernel(&self, key: FunctionKey) -> bool {
        self.kind(key) == FrameKind::Kernel
    }
}
