//! One client's connection, in a process of its own, and the rights that it has used.

use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;
use rustix::process::{Pid, Resource, Rlimit, getppid, getrlimit, setrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::budget::{self, Reservation};
use super::owner::{Target, describe};
use super::{agent, events, log, logger, probes};
use crate::policy::{self, Account, Level, Policy, Rights};
use crate::protocol::{Answer, Purpose, Refusal, fingerprint};
use crate::wire::Wire;

/// How often the policy is read again, and how often the name service is asked.
const POLICY_PERIOD: Duration = Duration::from_millis(100);
const ACCOUNT_PERIOD: Duration = Duration::from_secs(10);

/// For most purposes, how long one request may keep the policy from being looked at.
pub(super) const LONGEST_REQUEST: Duration = Duration::from_secs(20);

const MOST_FILES: u64 = 16_384;

pub(super) struct Guest {
    wire: Wire,
    pass: Pass,
    reservation: Option<Reservation>,
}

/// What the client has been granted. It holds only for as long as the policy says so.
struct Pass {
    account: Account,
    pid: u32,
    service: Pid,
    policy: Policy,
    rights: Rights,
    /// What its purpose needs; `None` until it has stated one.
    level: Option<Level>,
    /// The users whose processes it has reached.
    owners: FxHashSet<u32>,
    read: Instant,
    looked_up: Instant,
    began: Instant,
    /// Told of each look at the policy.
    pulse: Option<SyncSender<()>>,
}

impl Guest {
    pub(super) fn new(
        stream: UnixStream,
        account: Account,
        pid: u32,
        policy: Policy,
        service: Pid,
    ) -> Self {
        let timeout = Some(POLICY_PERIOD);
        stream.set_read_timeout(timeout).and(stream.set_write_timeout(timeout)).ok();
        let (now, rights, owners) = (Instant::now(), policy.rights(&account), FxHashSet::default());
        let pass = Pass {
            account,
            pid,
            service,
            policy,
            rights,
            level: None,
            owners,
            read: now,
            looked_up: now,
            began: now,
            pulse: None,
        };
        Self { wire: Wire::to_client(stream), pass, reservation: None }
    }

    pub(super) fn serve(mut self) {
        let most = getrlimit(Resource::Nofile).maximum.map_or(MOST_FILES, |it| it.min(MOST_FILES));
        setrlimit(Resource::Nofile, Rlimit { current: Some(most), maximum: Some(most) }).ok();
        let Err(error) = self.converse() else { return };
        if error.downcast_ref::<std::io::Error>().is_some() && error.chain().count() == 1 {
            // The client has hung up.
            return;
        }
        let (reason, word) = (format!("{error:#}"), self.pass.level.map_or("refused", |_| "ended"));
        self.log(&format!("{word}: {reason}"));
        let answer = Answer::<()>::Err(Refusal::Final(reason));
        self.wire.send(&answer, None, &mut || bail!("it does not listen")).ok();
    }

    fn converse(&mut self) -> Result<()> {
        self.reply(Ok(fingerprint()))?;
        match self.next()? {
            Purpose::ListEvents => events::list(self),
            Purpose::FindEvent(name, pace) => self.reply(events::resolve(&name, pace)),
            Purpose::Sample { event, pace, with_waits } => {
                probes::sample(self, &event, pace, with_waits)
            }
            Purpose::Follow { with_switches } => probes::follow(self, with_switches),
            Purpose::Log(changes) => logger::serve(self, &changes),
            Purpose::Agent(pid, work) => agent::serve(self, pid, work),
        }
    }

    pub(super) fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let request = self.wire.receive(&mut || self.pass.check())?;
        self.pass.check().map(|()| request)
    }

    pub(super) fn reply(&mut self, result: Result<impl Serialize>) -> Result<()> {
        self.reply_with(result, None)
    }

    pub(super) fn reply_with(
        &mut self,
        result: Result<impl Serialize>,
        file: Option<BorrowedFd>,
    ) -> Result<()> {
        let answer = result.map_err(|error| Refusal::Once(format!("{error:#}")));
        self.wire.send(&answer, file, &mut || self.pass.check())
    }

    pub(super) fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.wire.send_bytes(bytes, None, &mut || self.pass.check())
    }

    pub(super) fn log(&self, text: &str) {
        log::about(&self.pass.account, self.pass.pid, text);
    }

    /// Fails unless the account has this level.
    pub(super) fn require(&self, level: Level, purpose: &str) -> Result<()> {
        let Pass { policy, account, .. } = &self.pass;
        check_level(policy, account, level).map_err(|it| it.context(purpose.to_owned()))
    }

    /// Fails unless the service can afford to pin this many bytes for as long as the connection lasts.
    pub(super) fn reserve_memory(&mut self, bytes: usize) -> Result<()> {
        self.reservation = Some(budget::reserve(self.pass.account.uid, bytes)?);
        Ok(())
    }

    /// Notes what the connection is for. It ends when the account no longer has this level.
    ///
    /// It also ends if one request takes longer than `longest`, as with a file on a client's own file system.
    pub(super) fn grant(&mut self, level: Level, purpose: &str, longest: Duration) -> Result<()> {
        let ((pulse, beats), account, pid) =
            (sync_channel(1), self.pass.account.clone(), self.pass.pid);
        std::thread::Builder::new().spawn(move || {
            if std::iter::repeat_with(|| beats.recv_timeout(longest)).find(Result::is_err)
                == Some(Err(RecvTimeoutError::Timeout))
            {
                log::about(&account, pid, "ended: a request took too long");
                std::process::exit(1);
            }
        })?;
        (self.pass.level, self.pass.pulse) = (Some(level), Some(pulse));
        self.log(&format!("granted: {purpose}"));
        Ok(())
    }

    /// Fails once the client's right has gone.
    pub(super) fn check(&mut self) -> Result<()> {
        self.pass.check()
    }

    /// The level that the account has for a user's processes.
    pub(super) fn level_for(&self, owner: Option<u32>) -> Level {
        self.pass.rights.level_for(owner.unwrap_or(self.pass.account.uid))
    }

    /// Does something with a process if the client may reach it both before and after. `work` is
    /// told which user's it counts as.
    pub(super) fn reach<T>(
        &mut self,
        pid: u32,
        level: Level,
        work: impl FnOnce(&Target, u32) -> Result<T>,
    ) -> Result<T> {
        let (target, owner) = self.judge(pid, level)?;
        let done = work(&target, owner)?;
        let Pass { account, rights, owners, .. } = &mut self.pass;
        owners.insert(target.judge(account, rights, level)?);
        Ok(done)
    }

    /// A process that the client may reach, as it was judged, and the user whose it counts as.
    pub(super) fn judge(&mut self, pid: u32, level: Level) -> Result<(Target, u32)> {
        let Pass { account, rights, owners, .. } = &mut self.pass;
        let target = Target::hold(pid)?;
        let owner = target.judge(account, rights, level)?;
        owners.insert(owner);
        Ok((target, owner))
    }

    /// Logs the outcome of a request for a process.
    pub(super) fn record<T>(&self, pid: u32, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.log(&format!("granted: {}", describe(pid))),
            Err(error) => {
                self.log(&format!("refused: {}: {error:#}", describe(pid)));
                // So that a client cannot fill the log quickly.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        result
    }
}

impl Pass {
    fn check(&mut self) -> Result<()> {
        if self.read.elapsed() < POLICY_PERIOD {
            return Ok(());
        }
        self.read = Instant::now();
        self.pulse.as_ref().map(|pulse| pulse.try_send(()));
        ensure!(getppid() == Some(self.service), "it has been stopped");
        ensure!(
            self.level.is_some() || self.began.elapsed() < Duration::from_secs(5),
            "no request came within 5 s"
        );
        let policy = Policy::read();
        if policy == self.policy && self.looked_up.elapsed() < ACCOUNT_PERIOD {
            return Ok(());
        }
        self.account = Account::new(self.account.uid, self.account.groups[0]);
        (self.rights, self.looked_up) = (policy.rights(&self.account), Instant::now());
        self.policy = policy;
        let level = self.level.unwrap_or(Level::Sample);
        check_level(&self.policy, &self.account, level)
            .map_err(|it| it.context("the right was revoked"))?;
        match self.owners.iter().find(|&&owner| self.rights.level_for(owner) < level) {
            Some(&owner) => {
                bail!("the right was revoked: {}", out_of_reach(&self.account, owner, level))
            }
            None => Ok(()),
        }
    }
}

/// Fails, with the remedy, unless an account has a level for its own processes.
pub(super) fn check_level(policy: &Policy, account: &Account, needed: Level) -> Result<()> {
    let (rights, name) = (policy.rights(account), &account.name);
    match (rights.denied_at, &rights.fault, rights.level_for(account.uid)) {
        (Some(line), ..) => bail!(policy::denial(account, line)),
        (_, Some(fault), _) => bail!("nothing is granted, since {fault}"),
        (.., level) if level < needed => bail!(
            "the policy gives {name} the level `{level}`; an administrator can run `perftap service allow {name} {needed}`"
        ),
        _ => Ok(()),
    }
}

pub(super) fn out_of_reach(account: &Account, owner: u32, level: Level) -> String {
    let (name, owner) = (&account.name, perftap_sys::users::name_of(owner));
    format!(
        "the policy does not let {name} reach the processes of {owner} at the level `{level}`; an \
         administrator can run `perftap service allow {name} {level} --reach {owner}`"
    )
}
