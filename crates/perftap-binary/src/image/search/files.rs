//! Opens files at paths that an untrusted binary or process chose.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Image;

/// Where a binary is.
#[derive(Clone, Debug)]
pub struct Location {
    /// Its path as the target sees it.
    pub path: PathBuf,
    /// The target's root directory, if it is in another mount namespace. Files are looked for
    /// there first, then on the host.
    pub root: Option<Arc<OwnedFd>>,
}

/// An image and the path at which it was found.
pub(crate) struct FoundImage {
    pub image: Image,
    pub path: PathBuf,
}

impl Location {
    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    /// The images at these paths, each in the target's file system and then in the host's.
    pub(crate) fn open_each(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = FoundImage> {
        paths.into_iter().flat_map(|path| {
            let roots = self.root.as_deref().map(Some).into_iter().chain([None]);
            roots.filter_map(move |root| {
                Some(FoundImage { image: open(root, &path)?, path: path.clone() })
            })
        })
    }
}

/// Maps a regular file. Nothing else is opened: a FIFO would block, and opening a device may have
/// side effects.
pub(super) fn open(root: Option<&OwnedFd>, path: &Path) -> Option<Image> {
    let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let handle = match root {
        None => rustix::fs::open(path, flags, mode),
        Some(root) => match rustix::fs::openat2(root, path, flags, mode, ResolveFlags::IN_ROOT) {
            // Before Linux 5.6. A symlink may then escape the root, but the host's files are tried
            // anyway.
            Err(Errno::NOSYS | Errno::PERM) => {
                rustix::fs::openat(root, path.strip_prefix("/").unwrap_or(path), flags, mode)
            }
            handle => handle,
        },
    };
    let handle = handle.ok()?;
    if FileType::from_raw_mode(rustix::fs::fstat(&handle).ok()?.st_mode) != FileType::RegularFile {
        return None;
    }
    Image::map(&File::open(perftap_sys::handle::path_of(&handle)).ok()?).ok()
}

pub(crate) fn path_from(bytes: &[u8]) -> &Path {
    use std::os::unix::ffi::OsStrExt;
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

/// `path` under `folder`, even if it is absolute.
pub(super) fn beneath(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
