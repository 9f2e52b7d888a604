//! The session's loop: one thread that runs the parts in turn, and answers requests.

mod listener;
mod requests;
mod shutdown;
mod shutdown_state;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use listener::{Listener, Message};
use perftap_binary::names::Search;
use perftap_capture::api::Scope;
use perftap_capture::events::SamplingRate;
use perftap_format::{FileSink, Origin, Sink};
use perftap_proc::{self as proc, snapshot};
use perftap_push::Pusher;
use perftap_runtimes::jit::TempFiles;
use perftap_stacks::Recorder;
use perftap_sys::log::LogError;
use perftap_sys::signals::Signals;
use perftap_sys::{clock, users};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shutdown_state::ShutdownState;
use tracing::{info, warn};

use crate::call_index;
use crate::collectors::Collectors;
use crate::control::{
    Caller, NamedProcess, Reply, Request, SESSION_ID, Server, Status, Stopped, Target,
};
use crate::enable_state::Change;
use crate::history::HistorySink;
use crate::observer::Context;
use crate::output::Output;
use crate::pipeline::{CounterReadings, Pipeline};
use crate::recording::Recording;
use crate::settings::{Mode, RecordOptions, Settings};
use crate::targets::{Targets, Terminated};

/// The samples per second of a history. A prime, to avoid lockstep with periodic work.
const HISTORY_RATE: u64 = 19;

/// A recording in progress.
pub struct Session {
    settings: Settings,
    name: String,
    listener: Arc<Listener>,
    pipeline: Pipeline,
    targets: Targets,
    recording: Recording,
    ending: ShutdownState,
}

/// How far a session has come, for a progress line.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// Since the first target joined; `None` before that.
    pub elapsed: Option<Duration>,
    /// Samples so far, or calls, or allocations.
    pub samples: u64,
    /// What is recorded.
    pub mode: Mode,
    /// Bytes written.
    pub bytes: u64,
    /// Attached processes.
    pub processes: usize,
    /// Whether collection is off for the whole session.
    pub paused: bool,
    /// Once a large trace has ended: how much of it has been indexed, in percent.
    pub indexed_percent: Option<u64>,
}

impl Session {
    /// Checks the settings, opens the output and takes over the signals that ask perftap to stop.
    /// Nothing is recorded until a target is attached.
    pub fn new(mut settings: Settings) -> Result<(Self, Signals)> {
        proc::check_mount()?;
        if settings.history.is_some() && settings.options.has_default_cpu_rate() {
            settings.options.rate = SamplingRate::Rate(HISTORY_RATE);
        }
        // Each thread of a target takes descriptors for each CPU.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
            .ok_or_log(|error| warn!("cannot raise the limit on open files: {error}"));

        // Where perftap shares a memory limit with a target, the kernel is to kill perftap first.
        proc::set_oom_score_adj(1000).ok_or_log(|error| warn!("cannot set the OOM score: {error}"));

        let counters = CounterReadings::new(&settings)?;
        let fallback_name = if settings.background { "default" } else { "record" };
        let name = settings.name.as_deref().or(settings.background.then_some(fallback_name));
        let server = Server::bind(name, fallback_name, settings.allowed_users.clone())?;

        let output = match &settings.output {
            Some(path) if settings.history.is_some() => Output::folder(path)?,
            Some(path) => Output::at(path)?,
            None => Output::with_new_name(&settings.title)?,
        };
        // Not sooner, since opening a pipe can block; not later, since new threads must inherit the
        // mask.
        let signals = Signals::block()?;
        let search = Search::new(settings.symbol_paths.clone());
        let (mut collectors, mode) =
            Collectors::open(&settings.options, settings.collector, search.clone())?;
        collectors.log(&settings.log_events, true, &[])?;
        let history = settings.history.as_ref().map(|_| output.stable_path());
        let mut pusher = connect(&settings, history.as_deref())?;
        let (kernel, now) = (snapshot::kernel(&collectors.access()), clock::now());
        let mut sink = open_sink(&output, &settings)?;
        if let Some(pusher) = &mut pusher {
            sink = Box::new(pusher.start(sink, history.as_deref())?);
        }
        let mut recording = Recording::new(output, pusher, &settings, now)?;
        let recorder = Recorder::new(sink, origin(now), search, kernel)?;
        let context = Context::new(recorder, now, settings.options.runtime_attach);
        let mut pipeline = Pipeline::new(context, collectors, mode, counters, &settings);
        let mut targets = Targets::new();
        targets.accept_joins(settings.background && settings.options.is_trace())?;
        let Pipeline { observers, context, agent_removed_at, .. } = &mut pipeline;
        if settings.paused {
            observers.change_enable_state(Scope::Global, Change::Stop, now, context);
        }
        if settings.background {
            recording.output.commit()?;
            context.recorder.flush()?;
        }
        let (name, ending) = (server.name().into(), ShutdownState::default());
        let listener = Arc::new(Listener::new(server, agent_removed_at.clone())?);
        Ok((Self { settings, name, listener, pipeline, targets, recording, ending }, signals))
    }

    /// Takes its events from another source, as the benchmark does to stand in for a large machine.
    /// Nothing may be attached.
    pub fn replace_sampler(&mut self, sampler: Box<dyn perftap_capture::Collector>) {
        self.pipeline.collectors.replace_sampler(sampler);
    }

    /// What commands call this session.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why the server of its push does not take profiles at the start.
    pub fn push_warning(&self) -> Option<&str> {
        self.recording.pusher.as_ref()?.warning.as_deref()
    }

    /// The recording.
    pub fn output(&self) -> &Output {
        &self.recording.output
    }

    /// The files that runtimes write for this session. They are kept for as long as a clone exists.
    pub fn temp_files(&self) -> TempFiles {
        self.pipeline.temp_files.clone()
    }

    /// Adds targets, all of them or none, and returns the processes that were asked for.
    pub fn attach(
        &mut self,
        mut changes: RecordOptions,
        paused: bool,
        targets: Vec<Target>,
    ) -> Result<Vec<NamedProcess>> {
        changes.all = targets.iter().any(Target::is_all);
        let (pipeline, may_signal) = (&mut self.pipeline, changes.runtime_attach);
        let wants_command_lines = changes.command_lines;
        let options = pipeline.collectors.options.with(changes);
        if !pipeline.collectors.samples_like(&options) {
            let is_trace = options.is_trace();
            requests::reconfigure(options, !self.targets.watches.is_empty(), pipeline)?;
            self.listener.update(None, pipeline.observers.mode.tracer());
            self.targets.accept_joins(self.settings.background && is_trace)?;
        }
        pipeline.collectors.options.command_lines |= wants_command_lines;
        pipeline.reconcile(false);
        let may_signal_now = may_signal || self.settings.options.runtime_attach;
        let could_signal = std::mem::replace(&mut pipeline.context.may_signal, may_signal_now);
        let is_open_ended =
            targets.iter().any(|it| matches!(it, Target::Group(_) | Target::Awaited(_)));
        let result = self.targets.attach(targets, paused, pipeline);
        // The permission extends to the processes that these targets will bring in later.
        pipeline.context.may_signal = could_signal || may_signal && is_open_ended && result.is_ok();
        self.recording.commit_if_begun(&mut pipeline.context);
        result
    }

    /// Records until the session is stopped, by a request, a signal, a limit or its last target.
    pub fn run(mut self, signals: &Signals, mut show: impl FnMut(Progress)) -> Stopped {
        struct StopOnDrop<'a>(&'a Listener);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.stop();
            }
        }
        let listener = self.listener.clone();
        std::thread::scope(|scope| {
            let _stop = StopOnDrop(&listener);
            match std::thread::Builder::new()
                .name("listener".into())
                .spawn_scoped(scope, || listener.run(signals))
            {
                Ok(_) => self.record_until_end(&mut show),
                Err(error) => {
                    self.ending.fail(format!("cannot start a thread: {error}; check `ulimit -u`"))
                }
            }
        });
        drop(listener);
        let last = self.progress();
        let Self { settings, listener, pipeline, targets, mut recording, mut ending, .. } = self;
        let callers = ending.take_callers();
        let stopped = shutdown::finish(
            pipeline,
            targets,
            &mut recording,
            ending,
            settings.background,
            signals,
        );
        if last.mode == Mode::Trace && last.samples >= call_index::MIN_CALLS {
            let show = |percent| show(Progress { indexed_percent: Some(percent), ..last });
            call_index::append(&recording.output, settings.max_size, signals, show)
                .ok_or_log(|error| info!("the trace has no index: {error}"));
        }
        drop(recording);
        // The name and the file are free by the time that a command returns.
        drop(listener);
        callers.into_iter().for_each(|caller| caller.answer(Ok(Reply::Stopped(stopped.clone()))));
        stopped
    }

    fn record_until_end(&mut self, mut show: impl FnMut(Progress)) {
        loop {
            self.listener.update(self.deadline(), self.pipeline.observers.mode.tracer());
            if !self.ending.is_due {
                self.step();
                self.check_for_end();
            }
            show(self.progress());
            if self.ending.is_due {
                return;
            }
            self.wait();
            for message in self.listener.take_messages() {
                match message {
                    Message::Request(request, caller) => self.serve(request, caller),
                    Message::Interrupt => {
                        (self.targets.is_whole_run, self.ending.is_due) = (false, true)
                    }
                }
            }
        }
    }

    fn step(&mut self) {
        let Self { pipeline, targets, recording, ending, .. } = self;
        targets.attach_new(pipeline);
        let Context { targets: processes, recorder, .. } = &pipeline.context;
        let have_all_ended =
            !processes.is_empty() && processes.keys().all(|&pid| recorder.has_ended(pid));
        let have_all_ended = have_all_ended && !pipeline.context.is_system_wide;
        if have_all_ended || pipeline.reconciler.is_due(clock::now(), pipeline.is_slow()) {
            pipeline.reconcile(false);
            targets.rescan(pipeline);
            pipeline.apply_enable_state();
        } else {
            pipeline.advance();
        }
        targets.watches.take_caught(pipeline);
        pipeline.observers.all().for_each(|it| it.tick(&mut pipeline.context));
        pipeline.counters.read(&mut pipeline.context);
        ending.check_flush(recording.tick(pipeline));
    }

    fn check_for_end(&mut self) {
        if let Some(failure) = self.targets.failure_before_start.take()
            && !self.settings.background
        {
            self.ending.fail(failure);
        }
        if let Some(failure) = self.pipeline.collectors.failure() {
            self.ending.cut_short = Some("the right to record had ended".into());
            self.ending.fail(failure);
        }
        let ends_when_idle = self.ending.is_wanted_when_idle() || !self.settings.background;
        let context = &self.pipeline.context;
        let is_idle = context.targets.is_empty() && self.targets.watches.is_empty();
        let is_idle =
            is_idle || self.targets.has_command_ended(context) && !self.settings.background;
        if ends_when_idle && is_idle || self.deadline().is_some_and(|it| context.now >= it) {
            self.ending.is_due = true;
        } else {
            self.ending.answer_timed_out();
        }
    }

    fn serve(&mut self, request: Request, caller: Caller) {
        let (pipeline, done) = (&mut self.pipeline, |()| Reply::Done);
        let result = match request {
            Request::Hello => Ok(Reply::Done),
            Request::Attach { options, paused, targets } => {
                self.attach(options, paused, targets).map(Reply::Processes)
            }
            Request::Detach(names) => self.targets.detach(&names, pipeline).map(Reply::Processes),
            Request::Switch { scope, on } => {
                let result = requests::set_enabled(scope, on, pipeline);
                self.targets.is_whole_run &= result.is_err();
                result.map(done)
            }
            Request::Mark { id, text } => requests::mark(id, text, pipeline).map(done),
            Request::Log { specs, on } => requests::log(&specs, on, pipeline).map(done),
            Request::Status => Ok(Reply::Status(Box::new(self.status()))),
            Request::Flush => {
                self.ending.check_flush(self.recording.flush_with_names(pipeline));
                Ok(Reply::Status(Box::new(self.status())))
            }
            Request::StopWhenIdle { patience } => {
                let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
                // A target that has just exited must not make the request time out.
                pipeline.reconcile(false);
                return self.ending.request_when_idle(caller, deadline);
            }
            Request::Stop { terminate } => {
                return self.ending.request(caller, terminate.then_some(Terminated::Roots));
            }
            Request::Terminate => return self.ending.request(caller, Some(Terminated::Trees)),
            Request::ListTerminated => {
                pipeline.reconcile(false);
                let listed = Terminated::Trees.list(pipeline).into_iter().map(|it| it.0);
                Ok(Reply::Processes(listed.collect()))
            }
            Request::To { .. } => unreachable!("the server unwraps or refuses it"),
        };
        self.targets.watches.take_caught(&mut self.pipeline);
        // What a command has done is in the file by the time it returns.
        self.ending.check_flush(self.recording.flush(&mut self.pipeline));
        caller.answer(result);
    }

    fn deadline(&self) -> Option<u64> {
        let duration = self.settings.duration?.as_nanos().try_into().ok()?;
        Some(self.pipeline.context.began?.saturating_add(duration))
    }

    fn wait(&self) {
        let pipeline = &self.pipeline;
        let milliseconds = match () {
            () if pipeline.observers.mode.is_busy() => 1,
            () if pipeline.is_slow()
                && !pipeline.api.is_in_use()
                && !self.targets.watches.needs_fast_polling() =>
            {
                100
            }
            () if pipeline.api.is_in_use() || self.targets.watches.needs_fast_polling() => 10,
            () if !pipeline.context.is_collecting() => 100,
            () if pipeline.observers.runtimes.reads_frames() => 10,
            () if pipeline.collectors.can_poll_slowly() => 50,
            () => 25,
        };
        let due = [self.deadline(), pipeline.counters.due()].into_iter().flatten();
        let pause = due
            .map(|due| due.saturating_sub(clock::now()))
            .fold(milliseconds * 1_000_000, u64::min);
        let descriptors = self.targets.descriptors().chain([self.listener.descriptor()]);
        let mut waits: Vec<_> =
            descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        // `EINTR` only shortens the wait.
        poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: pause as i64 })).ok();
    }

    fn status(&mut self) -> Status {
        self.pipeline.reconcile(false);
        self.targets.watches.take_caught(&mut self.pipeline);
        let (context, setup) = (&self.pipeline.context, self.pipeline.collectors.setup());
        let (level, options) =
            (context.enable_state.level(Scope::Global), &self.pipeline.collectors.options);
        let mode = options.mode.unwrap_or_default();
        Status {
            session: self.name.clone(),
            id: SESSION_ID.clone(),
            pid: std::process::id(),
            output: self.output().path().to_string_lossy().into_owned(),
            bytes: context.recorder.bytes_written(),
            mode,
            has_sampler: options.needs_sampler(),
            heap_interval: options.heap_interval().ok().flatten().filter(|_| options.is_memory()),
            unit: mode.count_unit().into(),
            event: setup.event,
            interval: setup.interval,
            collector: setup.collector,
            elapsed_ns: context.recorder.relative(context.now),
            samples: context.samples,
            paused: !level.is_on(),
            level,
            allowed_users: self
                .settings
                .allowed_users
                .iter()
                .copied()
                .map(users::name_of)
                .collect(),
            watching: self.targets.watches.descriptions(),
            push: self.recording.pusher.as_ref().map(Pusher::status),
            processes: requests::process_statuses(context),
        }
    }

    fn progress(&self) -> Progress {
        let context = &self.pipeline.context;
        Progress {
            elapsed: context.began.map(|it| Duration::from_nanos(context.now.saturating_sub(it))),
            samples: context.samples,
            mode: self.pipeline.collectors.options.mode.unwrap_or_default(),
            bytes: context.recorder.bytes_written(),
            processes: context.targets.len(),
            paused: !context.enable_state.level(Scope::Global).is_on(),
            indexed_percent: None,
        }
    }
}

fn connect(settings: &Settings, history: Option<&Path>) -> Result<Option<Pusher>> {
    let Some(push) = settings.push.clone() else { return Ok(None) };
    ensure!(
        !settings.options.is_trace() || settings.options.with_cpu,
        "--push sends CPU, off-CPU and heap profiles, and trace mode has none; add --with-cpu"
    );
    Pusher::connect(push, history).map(Some)
}

fn open_sink(output: &Output, settings: &Settings) -> Result<Box<dyn Sink>> {
    Ok(match settings.history.as_ref().zip(settings.segment_length()) {
        Some((history, length)) => Box::new(
            HistorySink::new(output.stable_path(), history, length)
                .with_context(|| format!("cannot write to {}", output.path().display()))?,
        ),
        None => Box::new(FileSink::new(output.file()?)?),
    })
}

fn origin(monotonic_time: u64) -> Origin {
    let system = rustix::system::uname();
    Origin {
        version: env!("CARGO_PKG_VERSION").into(),
        unix_time: clock::unix_time(),
        monotonic_time,
        kernel: system.release().to_string_lossy().into_owned(),
        architecture: system.machine().to_string_lossy().into_owned(),
        cpus: proc::online_cpus().len() as u32,
    }
}
