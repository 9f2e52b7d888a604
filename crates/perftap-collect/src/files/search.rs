//! The ways to reach a mapped file. Each result is checked by inode: a path may name a newer build.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, fstatfs, major, minor, openat};

use crate::proc::MapsEntry;
use crate::secrets::{self, Secret};

/// File systems whose `stat` gives another device than the kernel's record of a mapping does.
const OVERLAYFS_AND_BTRFS: [u32; 2] = [0x794c_7630, 0x9123_683e];

/// overlayfs may put the number of a layer into an inode's top bits.
const INODE_BITS: u64 = (1 << 48) - 1;

/// A mount namespace, and the device and inode of a root directory in it.
type RootId = (u64, u64, u64);

/// The root directories of targets that see other files than we do. They are kept for a while, since
/// a short-lived process is gone before we hear of its mappings.
pub(super) struct Roots {
    own: Option<RootId>,
    foreign: FxHashMap<RootId, (Arc<OwnedFd>, Instant)>,
}

impl Default for Roots {
    fn default() -> Self {
        Self { own: root_id(std::process::id()), foreign: FxHashMap::default() }
    }
}

impl Roots {
    /// The mapped file, and the root that `path` is to be seen from if that is not ours.
    pub(super) fn open(
        &mut self,
        tid: u32,
        entry: &MapsEntry,
        path: &Path,
    ) -> (Option<File>, Option<Arc<OwnedFd>>) {
        let root = self.of_thread(tid);
        let relative = path.strip_prefix("/").unwrap_or(path);
        let process = Path::new("/proc").join(tid.to_string());
        let through_process = [
            process.join(format!("map_files/{:x}-{:x}", entry.start, entry.end)),
            process.join("root").join(relative),
            process.join("exe"),
        ];
        let found = through_process
            .iter()
            .find_map(|candidate| open_if_same(CWD, candidate, entry, Proof::Inode))
            .or_else(|| open_if_same(CWD, path, entry, Proof::InodeAndDevice))
            .or_else(|| {
                let lent = secrets::open(Secret::Code { tid, address: entry.start }).ok()?;
                is_same(&lent, entry, Proof::Inode)?.then_some(lent)
            });
        if found.is_some() {
            return (found, root);
        }
        let in_foreign_root = self.foreign.values().find_map(|(root, _)| {
            let file = open_if_same(root, relative, entry, Proof::InodeAndDevice)?;
            Some((Some(file), Some(root.clone())))
        });
        in_foreign_root.unwrap_or((None, root))
    }

    pub(super) fn sweep(&mut self, linger: Duration) {
        self.foreign
            .retain(|_, (root, used)| Arc::strong_count(root) > 1 || used.elapsed() < linger);
    }

    fn of_thread(&mut self, tid: u32) -> Option<Arc<OwnedFd>> {
        let id = root_id(tid).filter(|&id| Some(id) != self.own)?;
        let root = match self.foreign.remove(&id) {
            Some((root, _)) => root,
            None => Arc::new(handle(CWD, Path::new(&format!("/proc/{tid}/root")))?),
        };
        self.foreign.insert(id, (root.clone(), Instant::now()));
        Some(root)
    }
}

fn root_id(tid: u32) -> Option<RootId> {
    let namespace = fs::metadata(format!("/proc/{tid}/ns/mnt")).ok()?;
    let root = fs::metadata(format!("/proc/{tid}/root")).ok()?;
    Some((namespace.ino(), root.dev(), root.ino()))
}

#[derive(PartialEq)]
enum Proof {
    /// Enough where the process itself led us to the file.
    Inode,
    InodeAndDevice,
}

/// Refers to a file without opening it, so that a device or a pipe does nothing.
fn handle(folder: impl AsFd, path: &Path) -> Option<OwnedFd> {
    openat(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
}

fn open_if_same(folder: impl AsFd, path: &Path, entry: &MapsEntry, proof: Proof) -> Option<File> {
    let handle = handle(folder, path)?;
    let reopen = || File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok();
    is_same(&handle, entry, proof)?.then(reopen).flatten()
}

fn is_same(handle: impl AsFd, entry: &MapsEntry, proof: Proof) -> Option<bool> {
    let stat = fstat(&handle).ok()?;
    let same = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
        && (stat.st_ino ^ entry.inode) & INODE_BITS == 0
        && (proof == Proof::Inode
            || (major(stat.st_dev), minor(stat.st_dev)) == entry.device
            || OVERLAYFS_AND_BTRFS.contains(&(fstatfs(&handle).ok()?.f_type as u32)));
    Some(same)
}
