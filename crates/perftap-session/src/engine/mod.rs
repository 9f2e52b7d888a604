//! The session: one thread that processes events, answers requests and writes the recording.

mod api_calls;
mod commands;
mod counters;
mod dry_run;
mod events;
mod listener;
mod observers;
mod pause;
mod shutdown;
mod startup_attach;
mod switch_samples;
mod targets;
mod watches;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
pub use dry_run::{DryRun, dry_run};
use listener::{Listener, Message};
use observers::Observers;
use perftap_binary::names::Search;
use perftap_capture::api::Scope;
use perftap_format::Origin;
use perftap_proc as proc;
use perftap_proc::files::Files;
use perftap_proc::snapshot;
use perftap_runtimes::TempFiles;
use perftap_stacks::Recorder;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::accounting::CpuAccounting;
use crate::collectors::Collectors;
use crate::control::{Caller, Reply, Server, Stopped};
use crate::enable_state::Change;
use crate::observer::Context;
use crate::{Output, Settings, runtimes};

/// How often the samples are reconciled with the kernel's CPU time accounting.
const RECONCILE_PERIOD: u64 = 250_000_000;

/// How often the file is written. Including the symbolization delay, a crash loses under a second.
const FLUSH_PERIOD: u64 = 400_000_000;

/// A recording in progress.
pub struct Session {
    settings: Settings,
    name: String,
    listener: Arc<Listener>,
    output: Output,
    context: Context,
    collectors: Collectors,
    observers: Observers,
    temp_files: TempFiles,
    files: Files,
    watches: watches::Watches,
    startup_attach: startup_attach::StartupAttach,
    accounting: CpuAccounting,
    api: api_calls::Api,
    counters: counters::CounterReadings,
    /// The work that is pending for the next reconciliation.
    period: events::Period,
    reconciled: u64,
    flushed: u64,
    flushed_size: u64,
    largest_flush: u64,
    /// Clients that want the session to end once it has no targets, and until when.
    waiting_for_idle: Vec<(Caller, Option<Instant>)>,
    /// Why processes could not be restored, since that was last reported.
    detach_failures: Vec<String>,
    /// Whether all targets so far were launched, and no command or signal has interrupted their
    /// recording.
    is_whole_run: bool,
    end: Option<shutdown::End>,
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

        // Where perftap shares a memory limit with a target, the kernel is to kill perftap first.
        std::fs::write("/proc/self/oom_score_adj", "1000").ok();

        let counters = counters::CounterReadings::new(&settings)?;
        let fallback_name = if settings.background { "default" } else { "record" };
        let name = settings.name.as_deref().or(settings.background.then_some(fallback_name));
        let server = Server::bind(name, fallback_name, settings.allowed_users.clone())?;

        let output = match &settings.output {
            Some(path) => Output::at(path)?,
            None => Output::with_new_name(&settings.title)?,
        };
        // Not sooner, since opening a pipe can block; not later, since new threads must inherit the
        // mask.
        let signals = Signals::block()?;
        let search = Search::new(settings.symbol_paths.clone());
        let (mut collectors, mode) =
            Collectors::open(&settings.how, settings.collector, search.clone())?;
        collectors.log(&settings.log_events, true, &[])?;
        let access = collectors.access();
        let (kernel, files) =
            (snapshot::kernel(&access), Files::new(search.clone(), access.clone()));
        let now = clock::now();
        let (recorder, temp_files) =
            (Recorder::new(output.file()?, origin(now), search, kernel)?, TempFiles::default());
        let mut session = Self {
            context: Context::new(recorder, now, settings.how.runtime_attach),
            observers: Observers::new(runtimes::open(&settings.how, &temp_files, access), mode),
            temp_files,
            settings,
            name: server.name().into(),
            listener: Arc::new(Listener::new(server)?),
            output,
            collectors,
            counters,
            files,
            watches: watches::Watches::default(),
            startup_attach: startup_attach::StartupAttach::new(),
            accounting: CpuAccounting::default(),
            api: api_calls::Api::default(),
            period: events::Period::default(),
            reconciled: now,
            flushed: now,
            flushed_size: 0,
            largest_flush: 0,
            waiting_for_idle: Vec::new(),
            detach_failures: Vec::new(),
            is_whole_run: true,
            end: None,
        };
        session.context.recorder.writer().setup(session.collectors.setup());
        session.update_join_socket()?;
        if session.settings.paused {
            session.change_enable_state(Scope::Global, Change::Stop, now);
        }
        if session.settings.background {
            session.output.commit()?;
            session.context.recorder.flush()?;
        }
        Ok((session, signals))
    }

    /// What commands call this session.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The recording.
    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The files that runtimes write for this session. They are kept for as long as a clone exists.
    pub fn temp_files(&self) -> TempFiles {
        self.temp_files.clone()
    }

    /// Records until the session is stopped, by a request, a signal, a limit or its last target.
    pub fn run(mut self, signals: &Signals, show: impl FnMut(Progress)) -> Stopped {
        struct StopOnDrop<'a>(&'a Listener);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.stop();
            }
        }
        let listener = self.listener.clone();
        let end = std::thread::scope(|scope| {
            let _stop = StopOnDrop(&listener);
            match std::thread::Builder::new()
                .name("listener".into())
                .spawn_scoped(scope, || listener.run(signals))
            {
                Ok(_) => self.record_until_end(show),
                Err(error) => shutdown::End::failed(format!(
                    "cannot start a thread: {error}; check `ulimit -u`"
                )),
            }
        });
        drop(listener);
        self.finish(end, signals)
    }

    fn record_until_end(&mut self, mut show: impl FnMut(Progress)) -> shutdown::End {
        loop {
            self.listener.update(self.deadline(), self.observers.mode.tracer());
            self.step();
            show(self.progress());
            if let Some(end) = self.end.take() {
                return end;
            }
            self.wait();
            for message in self.listener.take_messages() {
                match message {
                    Message::Request(request, caller) => self.serve(request, caller),
                    Message::Interrupt => {
                        self.is_whole_run = false;
                        self.end.get_or_insert_default();
                    }
                }
            }
        }
    }

    fn step(&mut self) {
        if self.end.is_some() {
            return;
        }
        self.attach_waiting_programs();
        self.poll_new_processes();
        let is_ending = !self.context.targets.is_empty()
            && self.context.targets.keys().all(|&pid| self.context.recorder.has_ended(pid));
        if is_ending || clock::now() - self.reconciled >= RECONCILE_PERIOD {
            self.reconcile(false);
            self.rescan_proc();
            self.apply_enable_state();
        } else {
            self.advance(None);
        }
        self.observers.all().for_each(|it| it.tick(&mut self.context));
        self.check_permission();
        self.counters.read(&mut self.context);
        self.context.recorder.poll_symbolizer();
        if self.context.now - self.flushed >= FLUSH_PERIOD {
            self.flush();
        }
        self.waiting_for_idle.retain(|(caller, _)| !caller.has_hung_up());
        let ends_when_idle = !self.settings.background || !self.waiting_for_idle.is_empty();
        let is_idle = self.context.targets.is_empty() && self.watches.is_empty();
        if ends_when_idle && is_idle
            || self.deadline().is_some_and(|deadline| self.context.now >= deadline)
        {
            self.end.get_or_insert_default();
        } else {
            let has_timed_out = |(_, until): &mut (_, Option<Instant>)| {
                until.is_some_and(|it| it <= Instant::now())
            };
            self.waiting_for_idle
                .extract_if(.., has_timed_out)
                .for_each(|(caller, _)| caller.answer(Ok(Reply::Done)));
        }
    }

    fn deadline(&self) -> Option<u64> {
        Some(
            self.context.began?.saturating_add(self.settings.duration?.as_nanos().try_into().ok()?),
        )
    }

    fn wait(&self) {
        const MILLISECOND: u64 = 1_000_000;
        let pause = match () {
            () if self.observers.mode.is_busy() => MILLISECOND,
            () if self.api.is_in_use() || self.watches.needs_fast_polling() => 10 * MILLISECOND,
            () if !self.context.targets.is_empty()
                && self.context.enable_state.level(Scope::Global).is_on() =>
            {
                if self.collectors.can_poll_slowly() { 50 * MILLISECOND } else { 25 * MILLISECOND }
            }
            () => 100 * MILLISECOND,
        };
        let due = [self.deadline(), self.counters.due()].into_iter().flatten();
        let pause = due.map(|due| due.saturating_sub(clock::now())).fold(pause, u64::min);
        let descriptors = self.startup_attach.descriptors().chain([self.listener.descriptor()]);
        let mut waits: Vec<_> =
            descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        // `EINTR` only shortens the wait.
        poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: pause as i64 })).ok();
    }

    fn progress(&self) -> Progress {
        Progress {
            elapsed: self
                .context
                .began
                .map(|began| Duration::from_nanos(self.context.now.saturating_sub(began))),
            samples: self.context.samples,
            mode: self.collectors.options.mode.unwrap_or_default(),
            bytes: self.context.recorder.bytes_written(),
            processes: self.context.targets.len(),
            paused: !self.context.enable_state.level(Scope::Global).is_on(),
        }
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
