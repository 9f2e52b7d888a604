//! The `maps` file of a process: proc_pid_maps(5).

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::access::{Access, FdRequest};
use crate::tasks::non_exiting_thread;

/// A line of a `maps` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapsEntry {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// Whether it may hold code.
    pub executable: bool,
    /// Whether it is `MAP_SHARED`. Only an entry from a `maps` file says so.
    pub shared: bool,
    /// Where in the file it starts.
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's inode; 0 without a file.
    pub inode: u64,
    /// The file's path, perhaps with ` (deleted)` after it; a name in brackets; or nothing.
    pub path: PathBuf,
}

impl MapsEntry {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (permissions, offset) = (field()?, field()?);
        let (major, minor) = field()?.split_once(':')?;
        let inode = field()?.parse().ok()?;
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            executable: permissions.contains('x'),
            shared: permissions.ends_with('s'),
            offset: hex(offset)?,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode,
            path: OsString::from_vec(unescape_newlines(path)).into(),
        })
    }
}

/// A path as a [`MapsEntry`] has it, in which a literal `\012` cannot be told from a newline.
pub fn as_in_maps(path: &Path) -> PathBuf {
    OsString::from_vec(unescape_newlines(path.as_os_str().as_encoded_bytes())).into()
}

/// `maps` escapes a newline in a path as `\012`, and nothing else.
fn unescape_newlines(mut path: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(path.len());
    while let Some(at) = path.windows(4).position(|it| it == b"\\012") {
        plain.extend(path[..at].iter().chain(b"\n"));
        path = &path[at + 4..];
    }
    plain.extend(path);
    plain
}

/// The memory mappings of a process, in order of address. The error is `NotFound` if it has exited,
/// and `PermissionDenied` if this user may not inspect it.
pub fn maps(pid: u32) -> io::Result<Vec<MapsEntry>> {
    maps_via(pid, &Access::default())
}

/// Opens a thread's `maps` file, for another process to read.
pub fn open_maps(tid: u32) -> io::Result<File> {
    File::open(format!("/proc/{tid}/maps"))
}

/// Like [`maps`], also for a process that only the service may inspect.
pub fn maps_via(pid: u32, access: &Access) -> io::Result<Vec<MapsEntry>> {
    let tid = non_exiting_thread(pid).unwrap_or(pid);
    let mut text = Vec::new();
    access.open_or_request(open_maps(tid), || FdRequest::Maps(tid))?.read_to_end(&mut text)?;
    match text.is_empty() {
        // A zombie's file can still be read.
        true => Err(ErrorKind::NotFound.into()),
        false => Ok(text.split(|&byte| byte == b'\n').filter_map(MapsEntry::parse).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_path_may_hold_spaces() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 42      /opt/my app/lib.so (deleted)";
        let entry = MapsEntry::parse(line).unwrap();
        assert_eq!((entry.start, entry.end, entry.offset), (0x7f00, 0x8f00, 0x2000));
        assert_eq!((entry.executable, entry.device, entry.inode), (true, (0xfe, 1), 42));
        assert_eq!(entry.path, Path::new("/opt/my app/lib.so (deleted)"));
    }
}
