//! The file or the folder that a session writes. No recording is ever overwritten.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use perftap_sys::handle;
use perftap_sys::log::LogError;
use rustix::fs::OFlags;
use tracing::warn;

/// The maximum free space that is left on the file system for other programs.
const DISK_RESERVE: u64 = 32 << 20;

/// The size of a file system, and how much of it a plain user may still fill.
pub(crate) struct DiskSpace {
    pub(crate) size: u64,
    pub(crate) free: u64,
}

impl DiskSpace {
    /// `None` if it has no size.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(path).ok().filter(|it| it.f_blocks > 0)?;
        let [size, free] =
            [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
        Some(Self { size, free })
    }

    /// Whether it has too little room left for `more` bytes.
    pub(crate) fn is_nearly_full(&self, more: u64) -> bool {
        self.free < more + DISK_RESERVE.min(self.size / 20)
    }
}

/// An open output. Unless [`commit`](Self::commit) is called, dropping it leaves the folder as it
/// was.
pub struct Output {
    path: PathBuf,
    file: File,
    /// The file that we made, until the recording has begun. It has another name if `path` is
    /// taken.
    provisional: Option<PathBuf>,
    set_aside: Option<PathBuf>,
}

impl Output {
    /// A new file in the current folder, named after `title` and the time.
    pub fn with_new_name(title: &str) -> Result<Self> {
        let is_plain = |it: char| it.is_alphanumeric() || "+_".contains(it);
        let words: Vec<&str> =
            title.split(|it| !is_plain(it)).filter(|it| !it.is_empty()).collect();
        let time = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S");
        let title: String = words.join("-").chars().take(48).collect();
        let title = if title.is_empty() { "recording" } else { &title };
        let name = std::path::absolute(format!("{title}-{time}.{}", perftap_format::EXTENSION))?;
        let (path, file) = create_private(&name).with_context(|| cannot_write(&name))?;
        Self { provisional: Some(path.clone()), path, file, set_aside: None }.checked()
    }

    /// The file, device or pipe at `path`.
    pub fn at(path: &Path) -> Result<Self> {
        ensure!(
            path != Path::new("-"),
            "`-` means standard output, where a recording does not go; name a file or a pipe"
        );
        let opened = std::path::absolute(path).map_err(Into::into).and_then(Self::open);
        opened.with_context(|| cannot_write(path))?.checked()
    }

    /// The folder of a history, which is made if it does not exist. One session at a time has it.
    pub fn folder(path: &Path) -> Result<Self> {
        let open = || {
            let path = std::path::absolute(path)?;
            let is_new = !path.exists();
            ensure!(is_new || path.is_dir(), "it is a file, and --keep writes to a folder");
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let no_link = if is_new { OFlags::NOFOLLOW } else { OFlags::empty() };
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC | no_link;
            let file = File::from(rustix::fs::open(&path, flags, rustix::fs::Mode::empty())?);
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                bail!("another session is recording to it");
            }
            if is_new {
                give_to_sudo_user(&file, &path);
            }
            Ok(Self { path, file, provisional: None, set_aside: None })
        };
        open().with_context(|| {
            format!("cannot keep a history in {} (choose another folder with -o)", path.display())
        })
    }

    /// A path that leads to it even if it is renamed, or another takes its name.
    pub(crate) fn stable_path(&self) -> PathBuf {
        handle::path_of(&self.file)
    }

    /// Where the recording is, or will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Another handle of the file, to write to.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Where `commit` has moved an earlier file of that name to.
    pub fn set_aside(&self) -> Option<&Path> {
        self.set_aside.as_deref()
    }

    /// Keeps the file, under its name.
    pub fn commit(&mut self) -> Result<()> {
        let Some(provisional) = self.provisional.take().filter(|it| *it != self.path) else {
            return Ok(());
        };
        let moved = refuse_if_live(&self.path).and_then(|()| {
            self.set_aside = set_aside(&self.path)?;
            Ok(rename_to_free(&provisional, &self.path)?)
        });
        if moved.is_err() {
            self.path = provisional;
        }
        moved
    }

    /// Whether the file system has too little room left for `more` bytes.
    pub(crate) fn is_disk_nearly_full(&self, more: u64) -> bool {
        let is_file = self.file.metadata().is_ok_and(|metadata| metadata.is_file());
        is_file && DiskSpace::at(&self.stable_path()).is_some_and(|it| it.is_nearly_full(more))
    }

    fn open(path: PathBuf) -> Result<Self> {
        match create(&path) {
            Ok(file) => {
                return Ok(Self { provisional: Some(path.clone()), path, file, set_aside: None });
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error.into()),
        }
        if fs::symlink_metadata(&path)?.is_file() {
            refuse_if_live(&path)?;
            let (provisional, file) = first_free(numbered(&path.with_extension("new")), create)?;
            return Ok(Self { path, file, provisional: Some(provisional), set_aside: None });
        }
        // A link, a device or a pipe is written through.
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            if metadata.len() > 0 || matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                bail!("it is a link to a file that is not empty");
            }
            file.set_permissions(Permissions::from_mode(0o600))?;
        } else if io::IsTerminal::is_terminal(&file) {
            bail!("it is a terminal");
        }
        Ok(Self { path, file, provisional: None, set_aside: None })
    }

    fn checked(self) -> Result<Self> {
        if self.is_disk_nearly_full(0) {
            bail!("{}: the disk is full", cannot_write(&self.path));
        }
        Ok(self)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(path) = &self.provisional {
            fs::remove_file(path)
                .ok_or_log(|error| warn!(path = %path.display(), "cannot remove: {error}"));
        }
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (choose another file with -o)", path.display())
}

/// Makes a file that is private, and the invoking user's under sudo. It fails if the path exists.
pub fn create_new(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file = options.read(true).write(true).create_new(true).mode(0o600).open(path)?;
    give_to_sudo_user(&file, path);
    Ok(file)
}

/// The same, locked while we live.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    let file = create_new(path)?;
    // Not every file system has locks or owners, and a recording is of use without them.
    file.try_lock().ok();
    Ok(file)
}

fn give_to_sudo_user(file: &File, path: &Path) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::fchown(file, id("SUDO_UID"), id("SUDO_GID"))
            .ok_or_log(|error| warn!(path = %path.display(), "cannot change the owner: {error}"));
    }
}

/// Creates a file as private as a recording: at `path`, or under a numbered name if that is taken.
/// It never opens an existing file, and so follows no link.
pub fn create_private(path: &Path) -> io::Result<(PathBuf, File)> {
    first_free(std::iter::once(path.to_owned()).chain(numbered(path)), create)
}

/// Fails if a session is writing the file.
pub fn refuse_if_live(path: &Path) -> Result<()> {
    if File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    {
        bail!("another session is recording to it");
    }
    Ok(())
}

/// Moves a file to an unused numbered name, and returns that; `None` if it has gone meanwhile.
fn set_aside(path: &Path) -> io::Result<Option<PathBuf>> {
    match first_free(numbered(path), |free| rename_to_free(path, free)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        moved => Ok(Some(moved?.0)),
    }
}

fn rename_to_free(from: &Path, to: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS knows no flags, but a link never replaces anything either.
        Err(rustix::io::Errno::INVAL) => {
            fs::hard_link(from, to).and_then(|()| fs::remove_file(from))
        }
        result => Ok(result?),
    }
}

/// `a.1.vsp`, `a.2.vsp` and so on, for `a.vsp`.
fn numbered(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let path = path.to_owned();
    (1u32..).map(move |number| {
        let numbered = path.with_extension(number.to_string());
        numbered.with_added_extension(path.extension().unwrap_or_default())
    })
}

fn first_free<T>(
    names: impl Iterator<Item = PathBuf>,
    take: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    for name in names {
        match take(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            taken => return Ok((name, taken?)),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
