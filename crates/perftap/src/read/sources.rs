//! Decides which files a recording may show as its source.
//!
//! A recording can come from anyone and name any path, so a path alone is not trusted. A file is
//! shown if the recording has its checksum, if the debug info of a binary built on this machine
//! names it, or if it is source code in a folder that the user named. Once that binary has been rebuilt,
//! only source code in its own project counts.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use perftap_binary::Image;
use perftap_binary::names::{Location, Names, Search};
use perftap_format::{Module, ModuleId};
use perftap_report::Profile;
use perftap_report::views::{Binaries, SourceText, Sources};
use perftap_view::CodeFinder;

use super::code::{SourcePaths, SymbolPaths};

/// The extensions of the source files that compilers and runtimes name.
const SOURCE_EXTENSIONS: &str = "c h cc cp cpp cxx c++ hh hpp hxx h++ inl inc ipp tcc def cu cuh m \
    mm s asm y yy l ll rs go zig d di swift nim pyx pxd f for f77 f90 f95 f03 f08 adb ads pas pp \
    ml hs cs kt java scala groovy clj py rb php js mjs cjs ts";

/// Where to find the code of a recording.
#[derive(clap::Args)]
pub struct CodePaths {
    /// Also look for source files under this folder
    #[arg(long, value_name = "DIR")]
    pub source_path: Vec<PathBuf>,
    /// Also search this folder for binaries and debug files
    #[arg(long, value_name = "DIR")]
    pub symbol_path: Vec<PathBuf>,
}

impl CodePaths {
    /// Makes the paths independent of the current folder.
    pub fn canonicalize(&mut self) -> Result<()> {
        for path in self.source_path.iter_mut().chain(&mut self.symbol_path) {
            *path =
                path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        }
        Ok(())
    }
}

impl CodeFinder for CodePaths {
    fn sources<'a>(&'a self, profile: &'a Profile) -> Box<dyn Sources + 'a> {
        Box::new(VerifiedSources { paths: self, profile, builds: RefCell::default() })
    }

    fn binaries(&self) -> Box<dyn Binaries + '_> {
        Box::new(SymbolPaths(&self.symbol_path))
    }
}

struct VerifiedSources<'a> {
    paths: &'a CodePaths,
    profile: &'a Profile,
    /// The debug info of each module looked up so far; `None` if it was not built on this machine.
    builds: RefCell<HashMap<ModuleId, Option<Names>>>,
}

impl Sources for VerifiedSources<'_> {
    fn candidates(&self, path: &str) -> Vec<SourceText> {
        let mut candidates = SourcePaths(&self.paths.source_path).candidates(path);
        let checksums = || self.profile.code.files.iter().filter(|it| it.path == path);
        candidates.retain(|text| {
            checksums().any(|file| file.md5 == Some(md5::compute(&text.bytes).0))
                || self.is_code_in_a_named_folder(Path::new(&text.path))
                || (text.path == path && self.is_named_by_a_local_build(path))
                || (text.path == path && self.is_named_by_a_rebuild(path))
        });
        candidates
    }

    fn why_missing(&self, path: &str) -> String {
        format!(
            "{path} is missing, or nothing shows that it belongs to this recording. Start perftap with \
             --source-path DIR to allow the source files under a folder."
        )
    }
}

impl VerifiedSources<'_> {
    fn is_code_in_a_named_folder(&self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        self.paths.source_path.iter().any(|folder| path.starts_with(folder)) && is_code(&path)
    }

    /// Whether a newer binary at a recorded path defines one of the recorded functions in this file.
    fn is_named_by_a_rebuild(&self, path: &str) -> bool {
        let code = &self.profile.code;
        let functions =
            code.functions.iter().filter(|it| it.source.is_some_and(|at| code.path(at) == path));
        let mut by_module = HashMap::<ModuleId, HashSet<&str>>::new();
        for (function, module) in functions.filter_map(|it| Some((it, it.module?))) {
            by_module.entry(module).or_default().insert(&function.name);
        }
        by_module.into_iter().any(|(module, wanted)| {
            let module = &code.modules[module.index()].file;
            let is_near = is_code_in_project_of(Path::new(path), Path::new(&module.path));
            let is_rebuilt = |modified, _: &Image| modified >= module.modified;
            let Some(mut names) = is_near.then(|| self.built_here(module, is_rebuilt)).flatten()
            else {
                return false;
            };
            let routines = names.routines().into_iter();
            let routines = routines.filter(|it| wanted.contains(&*names.display_name(it.symbol)));
            Vec::from_iter(routines.map(|it| it.extent.start)).into_iter().any(|address| {
                names
                    .lookup(address)
                    .iter()
                    .any(|call| call.defined.as_ref().is_some_and(|at| at.path == path))
            })
        })
    }

    fn is_named_by_a_local_build(&self, path: &str) -> bool {
        let (code, mut builds) = (&self.profile.code, self.builds.borrow_mut());
        let sites = code.sites.iter().filter(|it| it.at.is_some_and(|at| code.path(at) == path));
        sites.filter_map(|it| Some((code.function(it.function).module?, it.address?))).any(
            |(module, address)| {
                let recorded = &code.modules[module.index()].file;
                let is_same = |modified, image: &Image| {
                    modified == recorded.modified && image.build_id() == recorded.build_id
                };
                let load = || self.built_here(recorded, is_same);
                let names = builds.entry(module).or_insert_with(load).as_mut();
                let calls = names.map(|names| names.lookup(address)).unwrap_or_default();
                calls.iter().any(|call| call.at.as_ref().is_some_and(|at| at.path == path))
            },
        )
    }

    /// Loads the debug info at a module's path if that file was built on this machine, and passes a
    /// test of its mtime and its contents. A binary may instead have been
    /// shipped with the recording: extracting an archive gives it an mtime before its birth time,
    /// and a download or a checkout gives it an mtime that the recording cannot contain.
    fn built_here(
        &self,
        module: &Module,
        is_wanted: impl Fn(u64, &Image) -> bool,
    ) -> Option<Names> {
        let path = Path::new(&module.path);
        let file = path.is_file().then(|| File::open(path).ok())??;
        let metadata = file.metadata().ok()?;
        let birth_time = metadata.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let birth_time = birth_time.map_or(metadata.ctime(), |it| it.as_secs() as i64);
        let is_local = (birth_time..=metadata.ctime()).contains(&metadata.mtime());
        let image = is_local.then(|| Image::map(&file).ok())??;
        let search = Search::with_environment(self.paths.symbol_path.clone(), |_| None);
        let location = Location { path: path.into(), root: None };
        is_wanted(metadata.mtime().try_into().ok()?, &image)
            .then(|| Names::with_debug_info(Arc::new(image), &location, &search))
    }
}

fn is_code(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    SOURCE_EXTENSIONS.split_whitespace().any(|it| extension.eq_ignore_ascii_case(it))
}

/// Whether a file is source code in a binary's own Git work tree, or else beside it. A binary that came
/// with a recording, by a clone or a download, then reaches no other project.
fn is_code_in_project_of(source: &Path, binary: &Path) -> bool {
    let (Ok(source), Ok(binary)) = (source.canonicalize(), binary.canonicalize()) else {
        return false;
    };
    let work_tree = binary.ancestors().find(|it| it.join(".git").exists());
    // A home folder may be a work tree too.
    let is_home =
        |it: &Path| it.parent().is_none_or(|it| ["/", "/home"].map(Path::new).contains(&it));
    let is_inside = work_tree.is_some_and(|it| !is_home(it) && source.starts_with(it));
    is_code(&source) && (is_inside || source.parent() == binary.parent())
}
