//! The ways to reach a mapped file. Each result is checked by inode: a path may name a newer build.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_sys::handle;
use rustc_hash::FxHashMap;
use rustix::fs::{FileType, OFlags, fstat, fstatfs, major, minor};

use crate::access::{Access, FdRequest};
use crate::{MapsEntry, paths};

/// File systems for which `stat` reports a different device than `/proc/PID/maps` does.
const OVERLAYFS_AND_BTRFS: [u32; 2] = [0x794c_7630, 0x9123_683e];

/// overlayfs may put the number of a layer into an inode's top bits.
const INODE_BITS: u64 = (1 << 48) - 1;

/// A mount namespace, and the device and inode of a root directory in it.
type RootId = (u64, u64, u64);

/// The root directories of targets in another mount namespace or chroot. They are cached for a
/// while, since a short-lived process exits before its mappings are reported.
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
    /// The mapped file, and the root directory that `path` is relative to if that is not ours.
    pub(super) fn open(
        &mut self,
        tid: u32,
        entry: &MapsEntry,
        path: &Path,
        access: &Access,
    ) -> (Option<File>, Option<Arc<OwnedFd>>) {
        let root = self.of_thread(tid);
        let inside = |root: &OwnedFd| handle::in_root(root, path, OFlags::empty());
        let through_process = |handle| open_if_same(handle, entry, MatchBy::Inode);
        let found = through_process(handle::open(paths::mapped_file(tid, entry.start..entry.end)))
            .or_else(|| {
                through_process(handle::open(paths::root(tid)).and_then(|root| inside(&root)))
            })
            .or_else(|| through_process(handle::open(paths::exe(tid))))
            .or_else(|| open_if_same(handle::open(path), entry, MatchBy::InodeAndDevice))
            .or_else(|| {
                let file = access.request(FdRequest::Code { tid, address: entry.start }).ok()?;
                is_same(&file, entry, MatchBy::Inode)?.then_some(file)
            });
        if found.is_some() {
            return (found, root);
        }
        let in_foreign_root = self.foreign.values().find_map(|(root, _)| {
            let file = open_if_same(inside(root), entry, MatchBy::InodeAndDevice)?;
            Some((Some(file), Some(root.clone())))
        });
        in_foreign_root.unwrap_or((None, root))
    }

    pub(super) fn sweep(&mut self, idle_timeout: Duration) {
        self.foreign
            .retain(|_, (root, used)| Arc::strong_count(root) > 1 || used.elapsed() < idle_timeout);
    }

    fn of_thread(&mut self, tid: u32) -> Option<Arc<OwnedFd>> {
        let id = root_id(tid).filter(|&id| Some(id) != self.own)?;
        let root = match self.foreign.remove(&id) {
            Some((root, _)) => root,
            None => Arc::new(handle::open(paths::root(tid)).ok()?),
        };
        self.foreign.insert(id, (root.clone(), Instant::now()));
        Some(root)
    }
}

fn root_id(tid: u32) -> Option<RootId> {
    let namespace = fs::metadata(format!("/proc/{tid}/ns/mnt")).ok()?;
    let root = fs::metadata(paths::root(tid)).ok()?;
    Some((namespace.ino(), root.dev(), root.ino()))
}

#[derive(PartialEq)]
enum MatchBy {
    /// Sufficient if the file was reached through the process's own `/proc` directory.
    Inode,
    InodeAndDevice,
}

fn open_if_same(handle: io::Result<OwnedFd>, entry: &MapsEntry, match_by: MatchBy) -> Option<File> {
    let handle = handle.ok()?;
    let reopen = || File::open(handle::path_of(&handle)).ok();
    is_same(&handle, entry, match_by)?.then(reopen).flatten()
}

fn is_same(handle: impl AsFd, entry: &MapsEntry, match_by: MatchBy) -> Option<bool> {
    let stat = fstat(&handle).ok()?;
    let same = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
        && (stat.st_ino ^ entry.inode) & INODE_BITS == 0
        && (match_by == MatchBy::Inode
            || (major(stat.st_dev), minor(stat.st_dev)) == entry.device
            || OVERLAYFS_AND_BTRFS.contains(&(fstatfs(&handle).ok()?.f_type as u32)));
    Some(same)
}
