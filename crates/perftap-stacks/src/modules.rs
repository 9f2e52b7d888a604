//! The files that hold code, and what the recorder keeps for each while it is in use.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use perftap_binary::Image;
use perftap_binary::names::Location;
use perftap_binary::unwind::Tables;
use perftap_format::{Module, ModuleId, ModuleKind, SegmentBuilder};
use rustc_hash::FxHashMap;

/// A file that a target has mapped. Whoever opens files shares one among all its mappings.
pub struct CodeFile {
    key: u64,
    /// Where it is, for the search for its debug info.
    pub location: Location,
    /// Its contents; `None` if the very file that was mapped cannot be read.
    pub image: Option<Arc<Image>>,
    /// Its build id, which may be known even without the contents.
    pub build_id: Vec<u8>,
    /// When it was last written, in seconds since 1970; 0 if unknown.
    pub modified: u64,
}

impl CodeFile {
    /// A file whose contents are available.
    pub fn new(location: Location, image: Image, modified: u64) -> Self {
        let build_id = image.build_id().to_vec();
        Self { key: new_key(), location, image: Some(Arc::new(image)), build_id, modified }
    }

    /// A file that cannot be read. Its code is neither named nor unwound.
    pub fn unreadable(path: PathBuf, build_id: Vec<u8>) -> Self {
        let location = Location { path, root: None };
        Self { key: new_key(), location, image: None, build_id, modified: 0 }
    }

    /// A number that no other `CodeFile` has.
    pub fn key(&self) -> u64 {
        self.key
    }
}

fn new_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The kernel that the samples were taken under.
pub struct Kernel {
    /// Its build id.
    pub build_id: Vec<u8>,
    /// Where its code starts.
    pub start: u64,
    /// A file in the format of `/proc/kallsyms` that names its code, if there is one.
    pub symbols: Option<PathBuf>,
}

/// A module for code that is in no file.
pub(crate) fn anonymous_module(path: &str) -> Module {
    Module { path: path.to_owned(), build_id: Vec::new(), kind: ModuleKind::Anonymous, modified: 0 }
}

struct InUse {
    file: Weak<CodeFile>,
    tables: Option<Tables>,
    id: Option<ModuleId>,
}

/// The modules of a recording. Each is defined when its first frame is.
#[derive(Default)]
pub(crate) struct Modules {
    in_use: FxHashMap<u64, InUse>,
    /// Outlives the files, so that a program which is run again and again is one module.
    ids: FxHashMap<Module, ModuleId>,
}

impl Modules {
    pub(crate) fn tables(&mut self, file: &Arc<CodeFile>) -> Option<&mut Tables> {
        let in_use = self.in_use.entry(file.key).or_insert_with(|| InUse {
            file: Arc::downgrade(file),
            tables: file.image.clone().map(Tables::new),
            id: None,
        });
        in_use.tables.as_mut()
    }

    /// The file with this key, if its tables have been asked for and it is still mapped.
    pub(crate) fn file(&self, key: u64) -> Option<Arc<CodeFile>> {
        self.in_use.get(&key)?.file.upgrade()
    }

    pub(crate) fn id_of_file(&mut self, key: u64, writer: &mut SegmentBuilder) -> Option<ModuleId> {
        if let Some(id) = self.in_use.get(&key)?.id {
            return Some(id);
        }
        let file = self.file(key)?;
        let module = Module {
            path: file.location.path.to_string_lossy().into_owned(),
            build_id: file.build_id.clone(),
            kind: if file.image.is_some() { ModuleKind::Elf } else { ModuleKind::Unreadable },
            modified: file.modified,
        };
        // Without a build id, two files of one name may hold different code.
        let id = if module.build_id.is_empty() {
            writer.module(module)
        } else {
            self.id(module, writer)
        };
        self.in_use.get_mut(&key)?.id = Some(id);
        Some(id)
    }

    pub(crate) fn id(&mut self, module: Module, writer: &mut SegmentBuilder) -> ModuleId {
        *self.ids.entry(module).or_insert_with_key(|module| writer.module(module.clone()))
    }

    /// Forgets the ids of a segment that has ended.
    pub(crate) fn forget_ids(&mut self) {
        self.ids = FxHashMap::default();
        self.in_use.values_mut().for_each(|in_use| in_use.id = None);
    }

    /// Releases the files that nobody maps any more.
    pub(crate) fn sweep(&mut self) {
        self.in_use.retain(|_, in_use| in_use.file.strong_count() > 0);
    }
}
