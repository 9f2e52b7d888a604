//! Users and groups, looked up through NSS.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its login name.
    pub name: String,
    /// Its user id.
    pub uid: u32,
    /// Its primary group.
    pub gid: u32,
    /// Its home folder.
    pub home: PathBuf,
}

/// The user with this login name.
pub fn by_name(name: &str) -> Option<User> {
    let name = CString::new(name).ok()?;
    // SAFETY: `look_up` passes pointers that are valid for the call, and the buffer's real size.
    look_up(|entry, buffer, size, found| unsafe {
        libc::getpwnam_r(name.as_ptr(), entry, buffer, size, found)
    })
}

/// The user with this uid.
pub fn by_uid(uid: u32) -> Option<User> {
    // SAFETY: as in `by_name`.
    look_up(|entry, buffer, size, found| unsafe {
        libc::getpwuid_r(uid, entry, buffer, size, found)
    })
}

/// A user's login name, or the id if there is none.
pub fn name_of(uid: u32) -> String {
    by_uid(uid).map_or_else(|| uid.to_string(), |user| user.name)
}

/// The groups that a login would give the user, including the primary group.
pub fn groups(user: &User) -> Vec<u32> {
    const NGROUPS_MAX: c_int = 65536;
    let Ok(name) = CString::new(user.name.as_str()) else { return vec![user.gid] };
    let mut count = NGROUPS_MAX;
    let mut groups = vec![user.gid; count as usize];
    // SAFETY: `groups` has room for `count` ids.
    unsafe { libc::getgrouplist(name.as_ptr(), user.gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(count as usize);
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// The id of the group with this name.
pub fn group_by_name(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // The entry holds the names of all members.
    let mut buffer = vec![0; 4 << 20];
    let (mut entry, mut found) = (MaybeUninit::uninit(), std::ptr::null_mut());
    // SAFETY: the pointers are valid for the call, and `found` is null or points to the filled
    // `entry`.
    unsafe {
        libc::getgrnam_r(
            name.as_ptr(),
            entry.as_mut_ptr(),
            buffer.as_mut_ptr(),
            buffer.len(),
            &mut found,
        );
        found.as_ref().map(|entry| entry.gr_gid)
    }
}

/// The process at the other end of a socket, as it was when it connected.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// Its pid; 0 if our namespace cannot see it.
    pub pid: u32,
    /// Its effective user id.
    pub uid: u32,
    /// Its effective group id.
    pub gid: u32,
}

/// Reads `SO_PEERCRED`. rustix's version cannot express a pid of 0.
pub fn peer(socket: impl AsFd) -> std::io::Result<Peer> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: `size` is that of `peer`.
    match unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    } {
        0 => Ok(Peer { pid: peer.pid as u32, uid: peer.uid, gid: peer.gid }),
        _ => Err(std::io::Error::last_os_error()),
    }
}

fn look_up(
    call: impl Fn(*mut libc::passwd, *mut c_char, usize, *mut *mut libc::passwd) -> c_int,
) -> Option<User> {
    let mut buffer = vec![0; 1 << 16];
    let mut entry = MaybeUninit::uninit();
    let mut found = std::ptr::null_mut();
    call(entry.as_mut_ptr(), buffer.as_mut_ptr(), buffer.len(), &mut found);
    // SAFETY: `found` is null, or points to `entry`, which the call has then filled in.
    let entry = unsafe { found.as_ref() }?;
    // SAFETY: the entry's strings end in a NUL and lie in `buffer`, which is still alive.
    let text = |text: *mut c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    Some(User {
        name: text(entry.pw_name)?.to_string_lossy().into_owned(),
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        home: OsStr::from_bytes(text(entry.pw_dir).unwrap_or(c"/").to_bytes()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_found_both_ways_and_unknown_users_are_not() {
        let root = by_name("root").unwrap();
        assert_eq!((root.uid, root.gid), (0, 0));
        assert!(root.home.is_absolute());
        assert_eq!(groups(&root)[0], 0);
        assert_eq!(by_uid(0), Some(root));
        assert_eq!(by_name("no such\0user"), None);
        assert_eq!(by_uid(3_999_999_999), None);
    }
}
