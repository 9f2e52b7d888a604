//! `O_PATH` descriptors, which refer to a file without opening it, so a device or FIFO has no side
//! effects.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::Errno;

const FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Opens a path in our own mount namespace.
pub fn open(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path.as_ref(), FLAGS, Mode::empty())?)
}

/// Resolves a path within `root`, so that no symlink escapes a container.
///
/// Before Linux 5.6, and under seccomp filters that deny `openat2`, one still can: check the file's
/// identity.
pub fn in_root(root: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let (path, flags) =
        (Path::new(".").join(path.strip_prefix("/").unwrap_or(path)), flags | FLAGS);
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    Ok(match openat2(&root, &path, flags, Mode::empty(), resolve) {
        Err(Errno::NOSYS | Errno::PERM) => openat(&root, &path, flags, Mode::empty()),
        other => other,
    }?)
}

/// The `/proc/self/fd` path of a descriptor, valid while that is open.
pub fn path_of(handle: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_a_root() {
        let root = open("/proc/self").unwrap();
        let found = |path: &str| {
            std::fs::read_link(path_of(&in_root(&root, path.as_ref(), OFlags::empty()).ok()?)).ok()
        };
        let status = PathBuf::from(format!("/proc/{}/status", std::process::id()));
        assert_eq!(found("/../../status"), Some(status));
        assert_eq!(found("/root/etc"), None);
    }
}
