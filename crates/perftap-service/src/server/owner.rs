//! Determines who owns a process. The kernel decides: it belongs to a user if that user may inspect
//! it.

use std::os::fd::OwnedFd;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use perftap_proc as proc;
use perftap_proc::Credentials;
use perftap_sys::users;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Gid, Pid, PidfdFlags, Uid, pidfd_open};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::policy::{Level, Rights, UserIdentity};

/// A process, with a pidfd so that pid reuse is detected.
pub(super) struct Target {
    pub(super) pid: u32,
    /// One of its threads that has not ended.
    pub(super) thread: u32,
    pub(super) credentials: Credentials,
    pidfd: OwnedFd,
}

impl Target {
    pub(super) fn open_pidfd(pid: u32) -> Result<Self> {
        let open_pidfd = || {
            let pidfd =
                pidfd_open(Pid::from_raw(i32::try_from(pid).ok()?)?, PidfdFlags::empty()).ok()?;
            let thread = proc::live_thread(pid)?;
            Some(Self { pid, thread, credentials: proc::credentials(thread)?, pidfd })
        };
        open_pidfd().context("it has exited")
    }

    pub(super) fn uid(&self) -> u32 {
        self.credentials.uids[0]
    }

    /// Fails unless the user may profile it at this level. Returns the uid that counts as its
    /// owner.
    pub(super) fn authorize(
        &self,
        user: &UserIdentity,
        rights: &Rights,
        level: Level,
    ) -> Result<u32> {
        let (uid, gid) = (self.uid(), self.credentials.gids[0]);
        ensure!(rights.level_for(uid) >= level, reach_denied_message(user, uid, level));
        let is_inspectable = || self.as_owner(|| proc::executable(self.thread)).is_ok();
        let Credentials { uids, gids, .. } = self.credentials;
        let is_users = (uids, gids) == ([uid; 3], [gid; 3])
            && (uid != user.uid || user.groups.contains(&gid))
            && is_inspectable();
        let has_exited =
            poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default()))? > 0;
        ensure!(!has_exited && proc::live_thread(self.pid).is_some(), "it has exited");
        // The kernel checked the current credentials, but we use those read earlier, so they must
        // match.
        ensure!(
            proc::credentials(self.thread).is_none_or(|now| now == self.credentials),
            "it is changing its user or its capabilities; try again"
        );
        if !is_users && rights.level_for(0) < level {
            bail!(
                "it has more rights than {}, or has disabled core dumps, so it counts as root's: \
                 {}",
                users::name_of(uid),
                reach_denied_message(user, 0, level)
            );
        }
        Ok(if is_users { uid } else { 0 })
    }

    /// Does some work in a thread that has the rights of the process's user, and no others.
    ///
    /// The thread's real and saved ids stay root's, so that the user cannot signal it.
    pub(super) fn as_owner<T: Send>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> Result<T> {
        let (uid, gid, groups) = self.identity();
        let change = || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(None, gid, None)?;
            set_thread_res_uid(None, uid, None)?;
            work()
        };
        thread::scope(|scope| {
            let done = thread::Builder::new().spawn_scoped(scope, change)?.join();
            Ok(done.map_err(|_| anyhow!("a thread has failed"))??)
        })
    }

    /// Permanently drops root, and becomes the process's user. No other thread may be running.
    pub(super) fn become_owner(&self) -> Result<()> {
        let (uid, gid, groups) = self.identity();
        ensure!(
            !uid.is_root(),
            "the service runs no agent as root; use `sudo`, or sample or concurrency mode"
        );
        let change = || {
            set_thread_groups(&groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
            rustix::thread::set_no_new_privs(true)?;
            // The user must not take over this process, which can write to the log.
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        };
        change().with_context(|| format!("cannot become {}", users::name_of(self.uid())))
    }

    fn identity(&self) -> (Uid, Gid, Vec<Gid>) {
        let groups = users::by_uid(self.uid()).map(|user| users::groups(&user)).unwrap_or_default();
        let groups = groups.into_iter().map(Gid::from_raw).collect();
        (Uid::from_raw(self.uid()), Gid::from_raw(self.credentials.gids[0]), groups)
    }
}

/// Describes a process for the log.
pub(super) fn describe(pid: u32) -> String {
    match proc::stat(pid).zip(proc::uid(pid)) {
        Some((stat, uid)) => {
            format!(
                "pid {pid} ({:?} of {})",
                String::from_utf8_lossy(&stat.name),
                users::name_of(uid)
            )
        }
        None => format!("pid {pid}"),
    }
}

pub(super) fn reach_denied_message(user: &UserIdentity, owner: u32, level: Level) -> String {
    let (name, owner) = (&user.name, users::name_of(owner));
    format!(
        "the policy does not let {name} reach the processes of {owner} at the level `{level}`; an \
         administrator can run `perftap service allow {name} {level} --reach {owner}`"
    )
}
