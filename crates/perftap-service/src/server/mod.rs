//! The root helper. This part only accepts connections, and forks a process for each that it admits.

mod agent;
mod budget;
mod events;
mod guest;
mod log;
mod logger;
mod owner;
mod probes;
mod secrets;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use guest::Guest;
use log::Refusals;
use perftap_sys::signals::Signals;
use perftap_sys::spawn;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitOptions, wait};

use crate::policy::{Account, Level, Policy};
use crate::protocol::{Answer, Refusal};
use crate::wire::Wire;
use crate::{FOLDER, PID_FILE, SOCKET};

/// A session takes one, and one more each for logged events and for another account's agents.
const CONNECTIONS_OF_ONE: usize = 8;
const CONNECTIONS_OF_ALL: usize = 128;

/// The service's pid, if it is running.
pub fn running() -> Option<u32> {
    // A listener turns away a socket of another type at once, and so has nothing to log.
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
    /// As it was last read, and when it was last found to have changed or the refusals were forgotten.
    policy: (Policy, Instant),
    /// By uid and gid, so that a flood of connections does not reach the name service.
    refused: FxHashMap<(u32, u32), (Account, String)>,
}

impl Server {
    /// Takes the socket. The process must have no other thread.
    pub fn bind() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the service needs root; use `sudo`");
        perftap_collect::proc::check_mount()?;
        let lock = open_lock().with_context(|| format!("cannot set up {FOLDER}"))?;
        ensure!(
            lock.try_lock().is_ok(),
            "the service is running already; `perftap service stop` ends it"
        );
        Ok(Self {
            signals: Signals::take_over()?,
            listener: listen().with_context(|| format!("cannot listen on {SOCKET}"))?,
            _lock: lock,
            children: FxHashMap::default(),
            refusals: Refusals::default(),
            policy: (Policy::default(), Instant::now()),
            refused: FxHashMap::default(),
        })
    }

    /// Serves until a signal asks it to stop. The children notice, and end their clients' recordings.
    pub fn run(mut self) {
        log::write(&format!("started, as version {}", crate::protocol::fingerprint()));
        while self.signals.interrupt().is_none() {
            while let Ok(Some((child, _))) = wait(WaitOptions::NOHANG) {
                self.children.remove(&child);
            }
            self.read_policy();
            if let Ok((stream, _)) = self.listener.accept() {
                if let Some(guest) = self.admit(stream) {
                    drop(self);
                    return guest.serve();
                }
                continue;
            }
            self.refusals.sum_up();
            let waits = [
                PollFd::new(&self.signals, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            poll(&mut { waits }, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })).ok();
        }
        [SOCKET, PID_FILE].into_iter().for_each(|path| drop(fs::remove_file(path)));
        log::write("stopped");
    }

    fn read_policy(&mut self) {
        let (policy, (before, since)) = (Policy::read(), &self.policy);
        if policy.fault != before.fault {
            let told =
                policy.fault.as_ref().map(|fault| format!("nothing is granted, since {fault}"));
            log::write(told.as_deref().unwrap_or("the policy is mended"));
        }
        if policy != *before || since.elapsed() > Duration::from_secs(1) {
            self.refused.clear();
            self.policy = (policy, Instant::now());
        }
    }

    /// Returns the guest in a new child. An account without rights costs no process and no wait.
    fn admit(&mut self, stream: UnixStream) -> Option<Guest> {
        let (peer, service) = (perftap_sys::users::peer(&stream).ok()?, rustix::process::getpid());
        let (account, reason) = match self.judge(peer.uid, peer.gid) {
            Err(refusal) => refusal,
            Ok(account) => {
                match self.check_peer(peer.pid, peer.uid).and_then(|()| Ok(spawn::fork()?)) {
                    Ok(None) => {
                        return Some(Guest::new(
                            stream,
                            account,
                            peer.pid,
                            self.policy.0.clone(),
                            service,
                        ));
                    }
                    Ok(Some(child)) => {
                        self.children.insert(child, account.uid);
                        return None;
                    }
                    Err(error) => (account, format!("{error:#}")),
                }
            }
        };
        self.refusals.note(&account, peer.pid, &reason);
        stream.set_nonblocking(true).ok()?;
        let answer = Answer::<()>::Err(Refusal::Final(reason));
        Wire::to_client(stream).send(&answer, None, &mut || anyhow::bail!("it is full")).ok();
        None
    }

    fn judge(&mut self, uid: u32, gid: u32) -> Result<Account, (Account, String)> {
        if let Some(refusal) = self.refused.get(&(uid, gid)) {
            return Err(refusal.clone());
        }
        let account = Account::new(uid, gid);
        match guest::check_level(&self.policy.0, &account, Level::Sample) {
            Ok(()) => Ok(account),
            Err(error) => Err(self
                .refused
                .entry((uid, gid))
                .or_insert((account, format!("{error:#}")))
                .clone()),
        }
    }

    fn check_peer(&self, pid: u32, uid: u32) -> Result<()> {
        let namespace = |process: &str, kind| {
            fs::metadata(format!("/proc/{process}/ns/{kind}")).map(|it| it.ino()).ok()
        };
        let is_shared = |kind| namespace("self", kind) == namespace(&pid.to_string(), kind);
        ensure!(
            // The pid may be another process's by now.
            ["pid", "user"].into_iter().all(is_shared)
                && perftap_collect::proc::credentials(pid).is_some_and(|it| it.uids[1] == uid),
            "it does not serve clients in a container; run perftap outside it"
        );
        ensure!(
            self.children.values().filter(|&&it| it == uid).count() < CONNECTIONS_OF_ONE,
            "an account may have {CONNECTIONS_OF_ONE} connections at a time; stop another session first"
        );
        ensure!(
            self.children.len() < CONNECTIONS_OF_ALL,
            "it has too many clients; try again later"
        );
        Ok(())
    }
}

fn open_lock() -> io::Result<File> {
    fs::create_dir_all(FOLDER)?;
    fs::set_permissions(FOLDER, Permissions::from_mode(0o755))?;
    File::options().append(true).create(true).mode(0o600).open(format!("{FOLDER}/lock"))
}

fn listen() -> io::Result<UnixListener> {
    fs::remove_file(SOCKET).ok();
    fs::write(PID_FILE, format!("{}\n", std::process::id()))?;
    fs::set_permissions(PID_FILE, Permissions::from_mode(0o644))?;
    let listener = UnixListener::bind(SOCKET)?;
    fs::set_permissions(SOCKET, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true).map(|()| listener)
}
