//! The session: one thread that takes in events, answers requests and writes the recording.

mod api_calls;
mod arrivals;
mod closing;
mod commands;
mod dotnet;
mod heap;
mod intake;
mod members;
mod readings;
mod runtimes;
mod sources;
mod tiers;
mod tracing;
mod trial;
mod watches;

use std::fs::File;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use perftap_binary::names::Search;
use perftap_collect::api::Scope;
use perftap_collect::files::Files;
use perftap_collect::{proc, snapshot};
use perftap_format::{Notice, Origin, Switch};
use perftap_stacks::Recorder;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::concurrency::Timeline;
use crate::control::{Caller, Reply, Server, Stopped};
use crate::ledger::Ledger;
use crate::switches::{Change, Switches};
use crate::{Output, Settings};
pub use trial::{Trial, try_out};

/// How often the samples are checked against the kernel's account.
const SETTLE_PERIOD: u64 = 250_000_000;

/// How often the file is written. With the time that a name may take, a crash loses under a second.
const FLUSH_PERIOD: u64 = 400_000_000;

/// A recording in progress.
pub struct Session {
    settings: Settings,
    server: Server,
    output: Output,
    recorder: Recorder<File>,
    sources: sources::Sources,
    /// In concurrency mode.
    timeline: Option<Timeline>,
    files: Files,
    members: FxHashMap<u32, members::Member>,
    watches: watches::Watches,
    arrivals: arrivals::Arrivals,
    runtimes: runtimes::Runtimes,
    dotnet: dotnet::DotNet,
    switches: Switches,
    ledger: Ledger,
    api: api_calls::Api,
    readings: readings::CounterReadings,
    /// What the period since `settled` has left to do.
    period: intake::Period,
    notices: FxHashSet<String>,
    samples: u64,
    /// When the first target joined.
    began: Option<u64>,
    /// Every event up to this time has been taken in.
    now: u64,
    settled: u64,
    flushed: u64,
    flushed_size: u64,
    largest_flush: u64,
    /// Clients that want the session to end once it has no targets, and until when.
    waiting_for_idle: Vec<(Caller, Option<Instant>)>,
    end: Option<closing::End>,
}

/// How far a session has come, for a progress line.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Since the first target joined; `None` before that.
    pub elapsed: Option<Duration>,
    /// Samples so far, or calls, or allocations.
    pub samples: u64,
    /// What is recorded.
    pub mode: crate::Mode,
    /// Bytes written.
    pub bytes: u64,
    /// Attached processes.
    pub processes: usize,
    /// Whether collection is off for the whole session.
    pub paused: bool,
}

impl Session {
    /// Checks the settings, opens the output and takes over the signals that ask perftap to stop.
    /// Nothing is recorded until a target is attached.
    pub fn new(settings: Settings) -> Result<(Self, Signals)> {
        proc::check_mount()?;
        // Each thread of a target takes descriptors for each CPU.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();

        let readings = readings::CounterReadings::new(&settings)?;
        let fallback_name = if settings.background { "default" } else { "record" };
        let name = settings.name.as_deref().or(settings.background.then_some(fallback_name));
        let server = Server::bind(name, fallback_name, settings.allowed_users.clone())?;

        let output = match &settings.output {
            Some(path) => Output::at(path)?,
            None => Output::with_new_name(&settings.title)?,
        };
        // Not sooner, since opening a pipe can block; not later, since new threads must inherit the mask.
        let signals = Signals::take_over()?;
        let sources = sources::Sources::new(&settings)?;
        let (kernel, search) = (snapshot::kernel(), Search::new(settings.symbol_paths.clone()));
        let now = clock::now();
        let mut session = Self {
            recorder: Recorder::new(output.file()?, origin(now), search, kernel)?,
            timeline: Timeline::for_mode(settings.how.mode),
            settings,
            server,
            output,
            sources,
            readings,
            files: Files::default(),
            members: FxHashMap::default(),
            watches: watches::Watches::default(),
            arrivals: arrivals::Arrivals::new(),
            runtimes: runtimes::Runtimes::default(),
            dotnet: dotnet::DotNet::default(),
            switches: Switches::default(),
            ledger: Ledger::default(),
            api: api_calls::Api::default(),
            period: intake::Period::default(),
            notices: FxHashSet::default(),
            samples: 0,
            began: None,
            now,
            settled: now,
            flushed: now,
            flushed_size: 0,
            largest_flush: 0,
            waiting_for_idle: Vec::new(),
            end: None,
        };
        session.recorder.writer().setup(session.sources.setup());
        session.update_door()?;
        if session.settings.paused {
            session.change_switch(Scope::Global, Change::Stop, now);
        }
        if session.settings.background {
            session.output.commit()?;
            session.recorder.flush()?;
        }
        Ok((session, signals))
    }

    /// What commands call this session.
    pub fn name(&self) -> &str {
        self.server.name()
    }

    /// The recording.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// Records until the session is stopped, by a request, a signal, a limit or its last target.
    pub fn run(mut self, signals: &Signals, mut show: impl FnMut(Progress)) -> Stopped {
        loop {
            self.step();
            show(self.progress());
            if let Some(end) = self.end.take() {
                return self.finish(end, signals);
            }
            let is_called = self.wait(signals);
            if signals.interrupt().is_some() {
                self.end.get_or_insert_default();
            }
            for (request, caller) in self.server.requests(is_called) {
                self.serve(request, caller);
            }
        }
    }

    fn step(&mut self) {
        if self.end.is_some() {
            return;
        }
        self.admit_arrivals();
        self.look_for_newcomers();
        let is_ending = !self.members.is_empty()
            && self.members.keys().all(|&pid| self.recorder.has_ended(pid));
        if is_ending || clock::now() - self.settled >= SETTLE_PERIOD {
            self.settle(false);
            self.catch_up();
            self.apply_switches();
        } else {
            self.advance(None);
        }
        self.tick_runtimes();
        self.check_rights();
        self.read_counters();
        self.weigh_heaps();
        self.recorder.exchange_names();
        if self.now - self.flushed >= FLUSH_PERIOD {
            self.flush();
        }
        self.waiting_for_idle.retain(|(caller, _)| !caller.has_hung_up());
        let ends_when_idle = !self.settings.background || !self.waiting_for_idle.is_empty();
        let is_idle = self.members.is_empty() && self.watches.is_empty();
        if ends_when_idle && is_idle || self.deadline().is_some_and(|deadline| self.now >= deadline)
        {
            self.end.get_or_insert_default();
        } else {
            let is_tired = |(_, until): &mut (_, Option<Instant>)| {
                until.is_some_and(|it| it <= Instant::now())
            };
            self.waiting_for_idle
                .extract_if(.., is_tired)
                .for_each(|(caller, _)| caller.answer(Ok(Reply::Done)));
        }
    }

    fn deadline(&self) -> Option<u64> {
        Some(self.began?.saturating_add(self.settings.duration?.as_nanos().try_into().ok()?))
    }

    /// Returns whether anything came before the time was up.
    fn wait(&self, signals: &Signals) -> bool {
        const MILLISECOND: u64 = 1_000_000;
        let pause = match () {
            () if self.sources.tracing.as_ref().is_some_and(|it| it.is_busy) => MILLISECOND,
            () if self.api.is_in_use() || self.watches.is_urgent() => 10 * MILLISECOND,
            () if !self.members.is_empty() && self.switches.level(Scope::Global).is_on() => {
                if self.sources.is_leisurely() { 50 * MILLISECOND } else { 25 * MILLISECOND }
            }
            () => 100 * MILLISECOND,
        };
        let due = [self.deadline(), self.readings.due()].into_iter().flatten();
        let pause = due.map(|due| due.saturating_sub(clock::now())).fold(pause, u64::min);
        let mut waits = vec![PollFd::new(signals, PollFlags::IN)];
        waits.extend(
            self.server
                .descriptors()
                .chain(self.arrivals.descriptors())
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)),
        );
        // An interrupted wait is only a short one.
        poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: pause as i64 })) != Ok(0)
    }

    fn progress(&self) -> Progress {
        Progress {
            elapsed: self.began.map(|began| Duration::from_nanos(self.now.saturating_sub(began))),
            samples: self.samples,
            mode: self.sources.how.mode.unwrap_or_default(),
            bytes: self.recorder.bytes_written(),
            processes: self.members.len(),
            paused: !self.switches.level(Scope::Global).is_on(),
        }
    }

    /// Tells the recording's reader of a limit, once.
    fn notice(&mut self, text: String) {
        const MOST_NOTICES: usize = 20;
        if self.notices.len() < MOST_NOTICES && self.notices.insert(text.clone()) {
            self.recorder.writer().add(Notice { text });
        }
    }

    /// Changes a level's state as of `time`, and returns its new state if that differs. The kernel's
    /// events follow with the next `apply_switches`.
    fn change_switch(&mut self, scope: Scope, change: Change, time: u64) -> Option<bool> {
        let task = self.task(scope, time)?;
        self.write_calls(time);
        self.remember_switches(time);
        let on = self.switches.change(scope, change)?;
        self.write_calls(time);
        let time = self.recorder.relative(time);
        self.recorder.writer().add(Switch { time, task, on });
        self.timeline.iter_mut().for_each(|it| it.switch(&self.switches, time, &mut self.recorder));
        Some(on)
    }

    fn apply_switches(&mut self) {
        self.sources.switch(&|pid, tid| self.switches.is_on(pid, tid));
        let unknown = self.timeline.iter_mut().flat_map(Timeline::kernel_switched);
        unknown.for_each(|pid| self.sources.survey(pid));
    }
}

fn origin(monotonic_time: u64) -> Origin {
    let system = rustix::system::uname();
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Origin {
        version: env!("CARGO_PKG_VERSION").into(),
        unix_time: since_1970.as_nanos() as u64,
        monotonic_time,
        kernel: system.release().to_string_lossy().into_owned(),
        architecture: system.machine().to_string_lossy().into_owned(),
        cpus: proc::online_cpus().len() as u32,
    }
}
