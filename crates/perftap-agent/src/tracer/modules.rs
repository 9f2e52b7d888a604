//! The files that a process has mapped.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use perftap_binary::Image;
use perftap_binary::names::Search;
use perftap_proc as proc;
use perftap_proc::MapsEntry;
use perftap_proc::files::{Files, without_deleted_suffix};
use perftap_stacks::{CodeFile, Mapping};
use rustc_hash::FxHashMap;

use crate::{arch, inject};

/// A file mapped in a process.
#[derive(Clone)]
pub(super) struct Module {
    pub file: Arc<CodeFile>,
    pub image: Arc<Image>,
    pub bias: u64,
    pub span: Range<u64>,
    pub is_main: bool,
    pub flags: FileFlags,
}

/// Symbols of allocators that fall back to `mmap` when `brk` fails: glibc's, musl's, jemalloc and
/// tcmalloc.
const ALLOCATORS_WITH_FALLBACK: [&str; 6] =
    ["_int_malloc", "__libc_malloc_impl", "mallocx", "je_mallocx", "_rjem_mallocx", "tc_malloc"];

/// What a file's code does, inferred from its symbols.
#[derive(Clone, Copy)]
pub(super) struct FileFlags {
    pub may_mlockall: bool,
    /// Whether it may call `brk` other than from a `malloc` that handles failure.
    pub may_need_brk: bool,
    /// Whether it is the main program, and starts .NET.
    pub is_dotnet_host: bool,
}

impl FileFlags {
    fn of(path: &Path, image: &Image, is_main: bool) -> Self {
        let defines = |name| !image.functions_named(&[name]).is_empty();
        let is_static = is_main
            && image
                .got_entries()
                .values()
                .all(|it| !matches!(it, perftap_binary::names::GotEntry::Import(_)));
        Self {
            is_dotnet_host: is_main && perftap_runtimes::dotnet::is_host(path),
            may_mlockall: image.imports_any(&["mlockall"]) || is_static && defines("mlockall"),
            may_need_brk: (is_static || image.imports_any(&["sbrk", "brk", "__sbrk"]))
                && image.functions_named(&ALLOCATORS_WITH_FALLBACK).is_empty(),
        }
    }
}

impl Module {
    pub fn is(&self, other: &Self) -> bool {
        self.bias == other.bias && self.file.key() == other.file.key()
    }
}

pub(super) struct Modules {
    pub files: Files,
    flags: FxHashMap<(u64, bool), FileFlags>,
}

impl Modules {
    pub fn new(search: Search) -> Self {
        Self { files: Files::new(search, Default::default()), flags: FxHashMap::default() }
    }

    /// Refuses a program that the agent cannot run in.
    pub fn of(&mut self, pid: u32, maps: &[MapsEntry]) -> Result<Vec<Module>> {
        let tid = inject::live_thread(pid)?;
        let program = proc::executable(tid).context(inject::PTRACE_DENIED)?;
        self.files.sweep();
        let code = self.files.code(tid, maps);
        let main = main_program(&code, &program);
        let mut modules = Vec::<Module>::new();
        for mapping in code {
            let Some(file) = mapping.file.filter(|it| it.location.path != Path::new("[vdso]"))
            else {
                continue;
            };
            let Some(image) = file.image.clone() else { continue };
            let Some(address) = image.address_of_offset(mapping.offset) else { continue };
            let (bias, is_main) = (mapping.start.wrapping_sub(address), Some(file.key()) == main);
            if is_main {
                inject::check_program(&image)?;
            }
            let extent = image.extent();
            let span = extent.start.wrapping_add(bias)..extent.end.wrapping_add(bias);
            let flags = *self
                .flags
                .entry((file.key(), is_main))
                .or_insert_with(|| FileFlags::of(&file.location.path, &image, is_main));
            let module = Module { file, image, bias, span, is_main, flags };
            if arch::is_x86_64(&module.image) && !modules.iter().any(|it| it.is(&module)) {
                modules.push(module);
            }
        }
        Ok(modules)
    }
}

/// The key of the main program's file. If the program was started as `ld.so PROGRAM`, `exe` is the
/// dynamic loader, which is a library.
fn main_program(code: &[Mapping], exe: &Path) -> Option<u64> {
    let mut files = code.iter().filter_map(|it| {
        let file = it.file.as_ref()?;
        Some((file, file.image.as_ref()?))
    });
    let exe = proc::as_in_maps(&without_deleted_suffix(exe));
    let (file, image) = files.clone().find(|it| it.0.location.path == exe)?;
    match image.is_library() && !image.is_program() {
        true => files.find(|it| it.1.is_program() && !it.1.is_library()).map(|it| it.0.key()),
        false => Some(file.key()),
    }
}

pub(super) fn may_mlockall(modules: &[Module]) -> bool {
    modules.iter().any(|it| it.flags.may_mlockall)
}

/// Whether stubs may go above the heap. Only a program at a low address needs that. It must cope
/// with a failure of `brk`, and must not have mapped anything in the low 2 GiB, as `MAP_32BIT`
/// does.
pub(super) fn may_limit_heap(modules: &[Module], maps: &[MapsEntry]) -> bool {
    const LOW: u64 = 1 << 31;
    let Some(main) = modules.iter().find(|it| it.is_main && it.span.end < LOW) else {
        return false;
    };
    let is_usual = |it: &MapsEntry| {
        it.start >= LOW
            || it.start < main.span.end && it.end > main.span.start
            || it.path.as_os_str() == "[heap]"
            || inject::is_agent_code(it)
    };
    modules.iter().all(|it| !it.flags.may_need_brk) && maps.iter().all(is_usual)
}
