//! The one folder whose files the server reads.

use std::fs::{self, File, FileType, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use perftap_format::history::{self, SegmentName};
use perftap_format::{Joined, MAGIC};
use perftap_report::{LazyProfile, Profile};
use rustix::fs::{Mode, OFlags};
use serde_json::{Value, json};

/// How many recordings stay in memory: enough for a comparison, and one more.
const MAX_CACHED: usize = 3;

/// A folder of recordings.
pub struct Folder {
    path: PathBuf,
    /// What the user has named on the command line, to be read as one.
    joined: Vec<Vec<PathBuf>>,
    /// An LRU cache, the most recently used last.
    loaded: Mutex<Vec<CachedProfile>>,
    /// Held during a load, so that one recording is not loaded twice at once.
    loading: Mutex<()>,
}

struct CachedProfile {
    name: String,
    version: Version,
    profile: Arc<LazyProfile>,
}

/// A file's inode, size and time.
type Version = (u64, u64, i64, i64);

fn version(metadata: &Metadata) -> Version {
    (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

/// Their number in place of an inode, their size, and the latest time.
fn version_of_all(parts: &[Vec<PathBuf>]) -> Version {
    let files = parts.iter().flatten().flat_map(fs::metadata);
    files.fold((0, 0, 0, 0), |all, it| (all.0 + 1, all.1 + it.len(), all.2.max(it.mtime()), 0))
}

impl Folder {
    /// The name under which the segments in it are one recording. No file can have it. The name of a
    /// folder in it may follow, for the segments of that.
    pub const HISTORY: &str = "history/";
    /// The same for the recordings of [`Self::with_joined`].
    pub const JOINED: &str = "joined/";

    /// The folder at a path.
    pub fn new(path: &Path) -> Result<Self> {
        let path =
            path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { path, joined: Vec::new(), loaded: Mutex::default(), loading: Mutex::default() })
    }

    /// Also serves these recordings and histories, as one.
    pub fn with_joined(self, joined: Vec<Vec<PathBuf>>) -> Self {
        Self { joined, ..self }
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path of one of its files. Fails for a name that leads elsewhere.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        ensure!(
            Path::new(name).file_name().is_some_and(|it| it == name) && !path.is_symlink(),
            "{name} is not a file in this folder; links and other folders are not served"
        );
        Ok(path)
    }

    /// The names of its regular files.
    pub fn names(&self) -> Vec<String> {
        self.entries(FileType::is_file).collect()
    }

    fn entries(&self, is_wanted: fn(&FileType) -> bool) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let wanted = entries.filter(move |entry| entry.file_type().is_ok_and(|it| is_wanted(&it)));
        wanted.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// The name, size and time of each recording, the newest first.
    pub fn recordings(&self) -> Vec<Value> {
        let recording = |name: String| {
            let ((mut file, metadata), mut magic) = (self.open(&name).ok()?, [0; MAGIC.len()]);
            file.read_exact(&mut magic).ok()?;
            (magic == MAGIC).then(|| (metadata.mtime(), name, metadata.len()))
        };
        let files = self.names().into_iter().filter(|it| SegmentName::parse(it).is_none());
        let mut found: Vec<_> = files.filter_map(recording).collect();
        let folders = self.entries(FileType::is_dir).map(|it| format!("{}{it}", Self::HISTORY));
        for name in folders.chain([Self::HISTORY, Self::JOINED].map(String::from)) {
            let (count, bytes, modified, _) =
                version_of_all(&self.parts(&name).unwrap_or_default());
            found.extend((count > 0).then_some((modified, name, bytes)));
        }
        found.sort();
        let row =
            |(modified, name, bytes)| json!({ "name": name, "bytes": bytes, "modified": modified });
        found.into_iter().rev().map(row).collect()
    }

    /// Loads a recording. With `fresh` it is reloaded if it has changed; without, responses about a
    /// growing file stay consistent with each other.
    pub fn profile(&self, name: &str, fresh: bool) -> Result<Arc<LazyProfile>> {
        let (version, load): (_, Box<dyn FnOnce() -> _>) = match self.parts(name) {
            Some(parts) => (
                version_of_all(&parts),
                Box::new(|| Profile::join(Joined::new(parts)).map(LazyProfile::from)),
            ),
            None => {
                let (file, metadata) = self.open(name)?;
                (version(&metadata), Box::new(move || LazyProfile::open(&file, &file)))
            }
        };
        let is_usable = |it: &CachedProfile| !fresh || it.version == version;
        if let Some(profile) = self.cached(name, is_usable) {
            return Ok(profile);
        }
        // Meanwhile, other queries get the version before.
        let _loading = self.loading.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(profile) = self.cached(name, is_usable) {
            return Ok(profile);
        }
        let profile = Arc::new(load().with_context(|| name.to_owned())?);
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.retain(|it| it.name != name);
        loaded.push(CachedProfile { name: name.into(), version, profile: Arc::clone(&profile) });
        if loaded.len() > MAX_CACHED {
            loaded.remove(0);
        }
        Ok(profile)
    }

    fn cached(
        &self,
        name: &str,
        is_usable: impl Fn(&CachedProfile) -> bool,
    ) -> Option<Arc<LazyProfile>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let index = loaded.iter().position(|it| it.name == name && is_usable(it))?;
        loaded[index..].rotate_left(1);
        loaded.last().map(|it| Arc::clone(&it.profile))
    }

    /// The files behind a name that stands for several.
    fn parts(&self, name: &str) -> Option<Vec<Vec<PathBuf>>> {
        let folder = match name.strip_prefix(Self::HISTORY) {
            None => return (name == Self::JOINED).then(|| self.joined.clone()),
            Some("") => self.path.clone(),
            Some(folder) => self.file(folder).ok()?,
        };
        let segments = history::list(&folder).into_iter().flatten();
        Some(vec![segments.map(|it| folder.join(it.to_string())).collect()])
    }

    fn open(&self, name: &str) -> Result<(File, Metadata)> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = rustix::fs::open(self.file(name)?, flags, Mode::empty());
        let file = File::from(opened.with_context(|| format!("cannot open {name}"))?);
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "{name} is not a regular file");
        Ok((file, metadata))
    }
}
