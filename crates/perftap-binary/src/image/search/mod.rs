//! Finds binaries and their debug files, and rejects those of a different build.

mod certificates;
mod debuginfod;
mod files;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use self::debuginfod::{Artifact, Debuginfod};
pub use self::files::Location;
use self::files::{FoundImage, beneath, hex, open};
pub(crate) use self::files::{path_from, with_suffix};
use crate::Image;
use crate::bytes::{c_string, number};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";
/// How many files of one symbol path are opened to learn their build ids.
const MAX_FILES: usize = 20_000;

/// The search path for debug files. Clones share their caches.
#[derive(Clone)]
pub struct Search(Arc<SearchPaths>);

struct SearchPaths {
    symbol_paths: Vec<PathBuf>,
    by_build_id: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
    debuginfod: Debuginfod,
}

/// Whether a search may ask a server.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SearchScope {
    Local,
    Servers,
}

impl Default for Search {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Search {
    /// Searches these folders or files, the system's, and the servers in `DEBUGINFOD_URLS`.
    pub fn new(symbol_paths: Vec<PathBuf>) -> Search {
        Self::with_environment(symbol_paths, |name| std::env::var_os(name))
    }

    /// Like [`Search::new`], with the environment variables that `variable` gives.
    pub fn with_environment(
        symbol_paths: Vec<PathBuf>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Search {
        let debuginfod = Debuginfod::new(&variable);
        Search(Arc::new(SearchPaths { symbol_paths, by_build_id: OnceLock::new(), debuginfod }))
    }

    /// The file with an image's DWARF or, failing that, with the symbols that it lacks.
    pub(crate) fn debug_file(
        &self,
        image: &Image,
        location: &Location,
        scope: SearchScope,
    ) -> Option<FoundImage> {
        let id = image.build_id();
        let by_id = self.with_build_id(id, location);
        let mut symbols_only = None;
        for found in by_id.chain(self.linked_files(image, location)) {
            if found.image.has_dwarf() {
                return Some(found);
            }
            symbols_only = symbols_only.or(found.image.static_symbols().map(|_| found));
        }
        let image = match scope {
            SearchScope::Local => self.0.debuginfod.cached(id, Artifact::DebugInfo),
            SearchScope::Servers => self.0.debuginfod.fetch(id, Artifact::DebugInfo),
        };
        image.map(|image| FoundImage { image, path: PathBuf::new() }).or(symbols_only)
    }

    /// The dwz supplementary file (`.gnu_debugaltlink`) that several debug files share.
    pub(crate) fn supplementary_file(
        &self,
        image: &Image,
        path: &Path,
        location: &Location,
    ) -> Option<Image> {
        let link = image.section_bytes(".gnu_debugaltlink")?;
        let name = c_string(&link, 0);
        let (name, id) = (path_from(name), link.get(name.len() + 1..).filter(|id| !id.is_empty())?);
        // A relative name is resolved against the real file, not a symlink in `.build-id`.
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut paths = vec![path.with_file_name(name), real.with_file_name(name)];
        paths.extend(self.in_symbol_paths(name));
        let named = location.open_each(paths).filter(|found| found.image.build_id() == id);
        let found = named.chain(self.with_build_id(id, location)).next();
        Some(found.or_else(|| self.download(id, Artifact::DebugInfo))?.image)
    }

    /// Candidate locations of a file in the symbol paths: by base name, or as in a sysroot.
    pub(crate) fn in_symbol_paths(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let name = path.file_name().unwrap_or_default();
        self.0
            .symbol_paths
            .iter()
            .flat_map(move |folder| [folder.join(name), beneath(folder, path)])
    }

    fn with_build_id(&self, id: &[u8], location: &Location) -> impl Iterator<Item = FoundImage> {
        let mut paths = Vec::new();
        if let [first, rest @ ..] = id {
            let name = format!(".build-id/{first:02x}/{}", hex(rest));
            let both = |path: PathBuf| [with_suffix(&path, ".debug"), path];
            paths.extend(self.0.symbol_paths.iter().flat_map(|folder| both(folder.join(&name))));
            paths.extend(self.in_symbol_paths(&location.path).flat_map(both));
            paths.extend(self.index().get(id).into_iter().flatten().cloned());
            paths.extend(both(Path::new(SYSTEM_DEBUG_DIR).join(&name)));
            paths.extend(both(beneath(Path::new(SYSTEM_DEBUG_DIR), &location.path)));
        }
        location.open_each(paths).filter(move |found| found.image.build_id() == id)
    }

    /// The files that `.gnu_debuglink` names, with the right build id or, if there is none,
    /// checksum.
    fn linked_files(&self, image: &Image, location: &Location) -> impl Iterator<Item = FoundImage> {
        let link = image.section_bytes(".gnu_debuglink").unwrap_or_default();
        let name = c_string(&link, 0);
        let checksum = number(&link, (name.len() as u64 + 1).next_multiple_of(4), 4);
        let mut paths = Vec::new();
        if let Some(name) = path_from(name).file_name() {
            let beside = location.folder().join(name);
            paths.extend(self.in_symbol_paths(&beside));
            paths.push(location.folder().join(".debug").join(name));
            paths.extend([beneath(Path::new(SYSTEM_DEBUG_DIR), &beside), beside]);
        }
        location.open_each(paths).filter(move |found| match image.build_id() {
            id if !id.is_empty() && !found.image.build_id().is_empty() => {
                found.image.build_id() == id
            }
            _ => checksum == Some(crc32fast::hash(found.image.whole_file()).into()),
        })
    }

    /// Indexes by build id the files directly in the symbol paths, whatever their names.
    fn index(&self) -> &FxHashMap<Vec<u8>, Vec<PathBuf>> {
        self.0.by_build_id.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<_>>::default();
            for path in &self.0.symbol_paths {
                let entries = path.read_dir().into_iter().flatten().flatten().take(MAX_FILES);
                for path in entries.map(|entry| entry.path()).chain([path.clone()]) {
                    if let Some(image) = open(None, &path) {
                        index.entry(image.build_id().to_vec()).or_default().push(path);
                    }
                }
            }
            index
        })
    }

    fn download(&self, id: &[u8], artifact: Artifact) -> Option<FoundImage> {
        Some(FoundImage { image: self.0.debuginfod.fetch(id, artifact)?, path: PathBuf::new() })
    }
}

/// The binary with exactly this build id that once was at `path`, or else its debug file.
pub fn find_image(build_id: &[u8], path: &Path, search: &Search) -> Option<Image> {
    let location = Location { path: path.to_owned(), root: None };
    let in_place =
        open(None, path).filter(|image| !build_id.is_empty() && image.build_id() == build_id);
    let elsewhere = search.with_build_id(build_id, &location).map(|found| found.image);
    let mut debug_file = None;
    for image in in_place.into_iter().chain(elsewhere) {
        if !image.is_debug_only() {
            return Some(image);
        }
        debug_file.get_or_insert(image);
    }
    let download = |artifact| search.0.debuginfod.fetch(build_id, artifact);
    download(Artifact::Executable).or(debug_file).or_else(|| download(Artifact::DebugInfo))
}
