//! The root helper. This part only accepts connections, and forks a process for each that it
//! admits.

mod agent;
mod budget;
mod connection;
mod dispatch;
mod events;
mod fd_requests;
mod log;
mod logger;
mod owner;
mod probes;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use connection::Connection;
use log::Refusals;
use perftap_sys::signals::Signals;
use perftap_sys::spawn;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitOptions, wait};

use crate::policy::{Level, Policy, UserIdentity};
use crate::protocol::{Answer, Refusal};
use crate::wire::Wire;
use crate::{FOLDER, PID_FILE, SOCKET};

/// A session uses one, plus one each for logged events and for another user's agents.
const MAX_CONNECTIONS_PER_USER: usize = 8;
const MAX_CONNECTIONS: usize = 128;

/// The service's pid, if it is running.
pub fn running() -> Option<u32> {
    // Connecting with the wrong socket type fails at once with EPROTOTYPE, so nothing is logged.
    let error = UnixDatagram::unbound().ok()?.connect(SOCKET).err()?;
    (error.raw_os_error() == Some(rustix::io::Errno::PROTOTYPE.raw_os_error())).then_some(())?;
    fs::read_to_string(PID_FILE).ok()?.trim().parse().ok()
}

/// The service, ready to answer. It logs to standard error.
pub struct Server {
    listener: UnixListener,
    signals: Signals,
    _lock: File,
    /// The uid that each child serves.
    children: FxHashMap<Pid, u32>,
    refusals: Refusals,
    /// The last policy read, and when `refused` was last cleared.
    policy: (Policy, Instant),
    /// By uid and gid, so that a flood of connections does not reach the name service.
    refused: FxHashMap<(u32, u32), (UserIdentity, String)>,
}

impl Server {
    /// Binds the socket. The process must be single-threaded, because it will fork.
    pub fn bind() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the service needs root; use `sudo`");
        perftap_proc::check_mount()?;
        let lock = open_lock().with_context(|| format!("cannot set up {FOLDER}"))?;
        ensure!(
            lock.try_lock().is_ok(),
            "the service is running already; `perftap service stop` ends it"
        );
        Ok(Self {
            signals: Signals::block()?,
            listener: listen().with_context(|| format!("cannot listen on {SOCKET}"))?,
            _lock: lock,
            children: FxHashMap::default(),
            refusals: Refusals::default(),
            policy: (Policy::default(), Instant::now()),
            refused: FxHashMap::default(),
        })
    }

    /// Serves until a signal asks it to stop. The children notice, and end their clients'
    /// recordings.
    pub fn run(mut self) {
        log::write(&format!("started, as version {}", crate::protocol::fingerprint()));
        while self.signals.interrupt().is_none() {
            while let Ok(Some((child, _))) = wait(WaitOptions::NOHANG) {
                self.children.remove(&child);
            }
            self.read_policy();
            if let Ok((stream, _)) = self.listener.accept() {
                if let Some(connection) = self.fork_for_client(stream) {
                    drop(self);
                    return connection.serve(dispatch::dispatch);
                }
                continue;
            }
            self.refusals.log_summary();
            let poll_fds = [
                PollFd::new(&self.signals, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            // `EINTR` only shortens the wait.
            poll(&mut { poll_fds }, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })).ok();
        }
        [SOCKET, PID_FILE].into_iter().for_each(|path| drop(fs::remove_file(path)));
        log::write("stopped");
    }

    fn read_policy(&mut self) {
        let (policy, (before, since)) = (Policy::read(), &self.policy);
        if policy.invalid_reason != before.invalid_reason {
            let message = policy
                .invalid_reason
                .as_ref()
                .map(|invalid_reason| format!("nothing is granted, since {invalid_reason}"));
            log::write(message.as_deref().unwrap_or("the policy file is valid again"));
        }
        if policy != *before || since.elapsed() > Duration::from_secs(1) {
            self.refused.clear();
            self.policy = (policy, Instant::now());
        }
    }

    /// Forks, and returns the connection in the child. A user without rights is refused without a
    /// fork or a wait.
    fn fork_for_client(&mut self, stream: UnixStream) -> Option<Connection> {
        let (peer, service) = (perftap_sys::users::peer(&stream).ok()?, rustix::process::getpid());
        let (user, reason) = match self.authorize(peer.uid, peer.gid) {
            Err(refusal) => refusal,
            Ok(user) => {
                match self.check_peer(peer.pid, peer.uid).and_then(|()| Ok(spawn::fork()?)) {
                    Ok(None) => {
                        return Some(Connection::new(
                            stream,
                            user,
                            peer.pid,
                            self.policy.0.clone(),
                            service,
                        ));
                    }
                    Ok(Some(child)) => {
                        self.children.insert(child, user.uid);
                        return None;
                    }
                    Err(error) => (user, format!("{error:#}")),
                }
            }
        };
        self.refusals.note(&user, peer.pid, &reason);
        stream.set_nonblocking(true).ok()?;
        let answer = Answer::<()>::Err(Refusal::Final(reason));
        Wire::to_client(stream).send(&answer, None, &mut || anyhow::bail!("it is full")).ok();
        None
    }

    fn authorize(&mut self, uid: u32, gid: u32) -> Result<UserIdentity, (UserIdentity, String)> {
        if let Some(refusal) = self.refused.get(&(uid, gid)) {
            return Err(refusal.clone());
        }
        let user = UserIdentity::new(uid, gid);
        match connection::check_level(&self.policy.0, &user, Level::Sample) {
            Ok(()) => Ok(user),
            Err(error) => {
                Err(self.refused.entry((uid, gid)).or_insert((user, format!("{error:#}"))).clone())
            }
        }
    }

    fn check_peer(&self, pid: u32, uid: u32) -> Result<()> {
        let is_shared = |kind| perftap_proc::shares_namespace(pid, kind);
        ensure!(
            // The pid may have been reused by now.
            ["pid", "user"].into_iter().all(is_shared)
                && perftap_proc::credentials(pid).is_some_and(|it| it.uids[1] == uid),
            "it does not serve clients in a container; run perftap outside it"
        );
        ensure!(
            self.children.values().filter(|&&it| it == uid).count() < MAX_CONNECTIONS_PER_USER,
            "a user may have {MAX_CONNECTIONS_PER_USER} connections at a time; stop another \
             session first"
        );
        ensure!(self.children.len() < MAX_CONNECTIONS, "it has too many clients; try again later");
        Ok(())
    }
}

fn open_lock() -> io::Result<File> {
    fs::create_dir_all(FOLDER)?;
    fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;
    File::options().append(true).create(true).mode(0o600).open(format!("{FOLDER}/lock"))
}

fn listen() -> io::Result<UnixListener> {
    // If a stale socket cannot be removed, the bind fails.
    fs::remove_file(SOCKET).ok();
    fs::write(PID_FILE, format!("{}\n", std::process::id()))?;
    fs::set_permissions(PID_FILE, Permissions::from_mode(0o644))?;
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true).map(|()| listener)
}
