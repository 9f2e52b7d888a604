//! Opens the very files that targets have mapped, whatever has happened to their paths.

mod memory;
mod search;

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use memory::own_vdso;
use perftap_binary::Image;
use perftap_binary::names::Location;
use perftap_stacks::{CodeFile, Mapping};
use perftap_sys::mapped::MappedFile;
use rustc_hash::FxHashMap;
use search::Roots;

use crate::proc::MapsEntry;

/// How long a file stays open after its last use, for the next run of the same program.
const LINGER: Duration = Duration::from_secs(10);

/// Smaller files are copied: a plugin may be overwritten in place before its names have been read.
const LARGEST_COPY: u64 = 1 << 20;

/// How `/proc/PID/maps` shows the code of perftap's agent, and the memory that it shares with perftap.
pub const AGENT_CODE_PATH: &str = "/memfd:perftap-code (deleted)";
/// The second of those.
pub const AGENT_SHARED_PATH: &str = "/memfd:perftap-agent (deleted)";

/// The open files of all targets, each shared by everyone who maps it.
#[derive(Default)]
pub struct Files {
    by_inode: FxHashMap<((u32, u32), u64), Known>,
    /// The 32-bit one and the 64-bit one.
    vdso: [Option<Arc<CodeFile>>; 2],
    roots: Roots,
}

struct Known {
    file: Arc<CodeFile>,
    /// Tells whether the file has been overwritten in place; `None` if it could not be opened.
    version: Option<Version>,
    last_used: Instant,
    /// Keeps the inode from being given to another file, also where the image is a copy.
    _pin: Option<MappedFile>,
}

type Version = (u64, i64, i64);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl Files {
    /// An executable mapping that the thread `tid` has, or had a moment ago, with its file.
    pub fn mapping(&mut self, tid: u32, entry: &MapsEntry) -> Mapping {
        let file = match entry.inode {
            0 if entry.path == Path::new("[vdso]") => self.vdso(tid, entry),
            0 => None,
            // There may be thousands of these, and none is an image.
            _ if without_deleted_suffix(&entry.path)
                == without_deleted_suffix(Path::new(AGENT_CODE_PATH)) =>
            {
                None
            }
            _ => self.file(tid, entry),
        };
        Mapping { start: entry.start, end: entry.end, offset: entry.offset, file }
    }

    /// Closes the files that have not been mapped for a while, so that we pin no deleted file or mount.
    pub fn sweep(&mut self) {
        let now = Instant::now();
        self.by_inode.retain(|_, known| {
            if Arc::strong_count(&known.file) > 1 {
                known.last_used = now;
            }
            now - known.last_used < LINGER
        });
        self.roots.sweep(LINGER);
    }

    /// `None` for code that was generated into a file, as some compilers at run time do.
    fn file(&mut self, tid: u32, entry: &MapsEntry) -> Option<Arc<CodeFile>> {
        let path = without_deleted_suffix(&entry.path);
        let (opened, root) = self.roots.open(tid, entry, &path);
        let opened = opened.and_then(|file| Some((file.metadata().ok()?, file)));
        let version = opened.as_ref().map(|(metadata, _)| version(metadata));
        if let Some(known) = self.by_inode.get_mut(&(entry.device, entry.inode)) {
            // Our own mapping of a file keeps its inode from being given to another.
            let same = match (known.version, version) {
                (Some(_), None) => true,
                (None, None) => known.file.location.path == path,
                (before, now) => before == now,
            };
            if same {
                known.last_used = Instant::now();
                return Some(known.file.clone());
            }
        }
        let _pin = opened.as_ref().and_then(|(_, file)| MappedFile::new(file).ok());
        let location = Location { path, root };
        let file = Arc::new(match opened {
            Some((metadata, file)) => map(location, &file, &metadata)?,
            None => match memory::rebuild(tid, entry) {
                Some(image) => CodeFile::new(location, image, 0),
                None if is_shared_memory(&location.path) => return None,
                None => CodeFile::unreadable(location.path, Vec::new()),
            },
        });
        let known = Known { file: file.clone(), version, last_used: Instant::now(), _pin };
        self.by_inode.insert((entry.device, entry.inode), known);
        Some(file)
    }

    fn vdso(&mut self, tid: u32, entry: &MapsEntry) -> Option<Arc<CodeFile>> {
        let is_64_bit = entry.start > u32::MAX.into();
        let known = &mut self.vdso[usize::from(is_64_bit)];
        if known.is_none() {
            // Ours is the same as every 64-bit process's, and reading it needs no rights.
            let image = if is_64_bit { memory::own_vdso() } else { memory::image(tid, entry) };
            let location = Location { path: entry.path.clone(), root: None };
            *known = image.map(|image| Arc::new(CodeFile::new(location, image, 0)));
        }
        let unreadable = || Arc::new(CodeFile::unreadable(entry.path.clone(), Vec::new()));
        Some(known.clone().unwrap_or_else(unreadable))
    }
}

fn map(location: Location, file: &File, metadata: &Metadata) -> Option<CodeFile> {
    let image = match metadata.len() {
        ..=LARGEST_COPY => Image::from_bytes(MappedFile::new(file).ok()?.to_vec()),
        _ => Image::map(file),
    };
    Some(CodeFile::new(location, image.ok()?, metadata.mtime().max(0) as u64))
}

fn without_deleted_suffix(path: &Path) -> PathBuf {
    let bytes = path.as_os_str().as_bytes();
    std::ffi::OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into()
}

fn is_shared_memory(path: &Path) -> bool {
    let prefixes = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"];
    prefixes.iter().any(|prefix| path.as_os_str().as_bytes().starts_with(prefix.as_bytes()))
}
