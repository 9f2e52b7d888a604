//! Keeps a session open in one process, on separate threads, so that no runtime can block the
//! recorder.
//!
//! The session reports methods as they are compiled. Methods compiled earlier, and precompiled
//! ones, are reported only by a rundown, at a session's end. So short extra sessions are started
//! and stopped alongside it.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use perftap_proc as proc;
use perftap_sys::log::LogError;
use perftap_sys::threads::lock;
use tracing::debug;

use super::ipc::{Endpoint, EventSet, POLL_TIMEOUT, Session};
use super::socket;
use crate::dotnet::stream::Methods;
use crate::dotnet::{Decoder, RuntimeEvent};

/// How long a runtime may take to open its socket, to answer, or to send its rundown.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The runtime flushes every 100 ms, so after this long without data no earlier event is in flight.
const IDLE_TIMEOUT: Duration = Duration::from_millis(300);
/// The minimum time before a rundown. It also keeps the first one out of the runtime's startup.
const MIN_RUNDOWN_INTERVAL: Duration = Duration::from_millis(300);
/// The gap after a rundown, as a multiple of its duration. This bounds the overhead.
const RUNDOWN_SPACING: u32 = 50;

/// A session in a .NET process. Dropping the client ends it.
pub struct EventPipeClient {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    endpoint: Endpoint,
    event_set: EventSet,
    methods: Arc<Mutex<Methods>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    output: Vec<RuntimeEvent>,
    is_listening: bool,
    failure: Option<String>,
    /// When the stop was requested, or the session ended.
    ending: Option<Instant>,
}

impl EventPipeClient {
    /// Begins to connect to a process, whose runtime may still be starting.
    pub fn open(pid: u32, access: proc::Access, event_set: EventSet) -> Self {
        let (methods, state, changed) = Default::default();
        let shared = Arc::new(Shared {
            endpoint: Endpoint { pid, access },
            event_set,
            methods,
            state,
            changed,
        });
        let worker = shared.clone();
        let thread = thread::Builder::new().name("dotnet".into()).spawn(move || {
            let result = worker.run();
            worker.end(result);
        });
        let thread = thread.map_err(|error| shared.end(Err(error.into()))).ok();
        Self { shared, thread }
    }

    /// Whether the session reports allocations and collections.
    pub fn reports_heap(&self) -> bool {
        self.shared.event_set == EventSet::Heap
    }

    /// Waits until the runtime reports its events, and says why if it does not.
    pub fn wait(&self) -> Result<()> {
        let is_open = |state: &mut State| !state.is_listening && state.ending.is_none();
        let (shared, timeout) = (&self.shared, RESPONSE_TIMEOUT + 20 * POLL_TIMEOUT);
        let state = shared.changed.wait_timeout_while(lock(&shared.state), timeout, is_open);
        let state = state.unwrap_or_else(PoisonError::into_inner).0;
        let failure = state.failure.as_deref().unwrap_or("its runtime does not answer");
        ensure!(state.is_listening, "{failure}");
        Ok(())
    }

    /// The events since the last call. Heap events are in time order.
    pub fn take(&self) -> Vec<RuntimeEvent> {
        std::mem::take(&mut lock(&self.shared.state).output)
    }

    /// Requests the end of the session, without waiting for it.
    pub fn stop(&self) {
        self.shared.update(|state| state.ending = state.ending.or(Some(Instant::now())));
    }

    /// Ends the session, and waits for its last events. Does not wait for a stopped runtime, and
    /// waits only a few seconds for one that hangs.
    pub fn finish(&mut self) {
        self.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for EventPipeClient {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn run(&self) -> Result<()> {
        loop {
            let stream = self.await_socket()?;
            let is_wanted = || self.should_keep_waiting(None);
            let session = Session::start(&self.endpoint, stream, Some(self.event_set), &is_wanted)?;
            lock(&self.methods).needs_rundown = true;
            self.update(|state| state.is_listening = true);
            if self.event_set == EventSet::Heap && !session.has_random_sampling {
                self.notice(
                    "runs a .NET before 10, which samples at a fixed stride: a loop that allocates \
                     several types in turn may be charged to one of them",
                );
            }
            let mut decoder = self.decoder();
            let ended_cleanly = thread::scope(|scope| {
                let (alive, gone) = mpsc::channel::<()>();
                thread::Builder::new().spawn_scoped(scope, move || self.repeat_rundowns(&gone))?;
                let read = self.read(session, &mut decoder, false);
                drop(alive);
                read
            })?;
            // If the runtime is still alive, only our watchdog can have closed the stream.
            if ended_cleanly || self.ending().is_some() || !self.outlives_its_stream() {
                return Ok(());
            }
            self.update(|state| decoder.reset_tracking(&mut state.output));
            self.notice(
                "was disconnected while perftap was stopped, so events of that time are missing",
            );
        }
    }

    fn await_socket(&self) -> Result<UnixStream> {
        let began = Instant::now();
        loop {
            let error = match Session::request_start(&self.endpoint, Some(self.event_set)) {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            if let Some(name) = socket::disabling_variable(self.endpoint.pid) {
                bail!("it has no diagnostics socket; start it without {name}=0");
            }
            match error.kind() {
                _ if self.has_exited() => bail!("it ended before its runtime could be reached"),
                ErrorKind::PermissionDenied => {
                    bail!("its diagnostics socket is another user's; run perftap with `sudo`")
                }
                _ if began.elapsed() < RESPONSE_TIMEOUT && self.ending().is_none() => {
                    thread::sleep(POLL_TIMEOUT / 50 + began.elapsed() / 20)
                }
                ErrorKind::NotFound => bail!(
                    "it has no diagnostics socket in {}; restart it with a TMPDIR that it can \
                     write, and that nothing cleans out",
                    socket::temp_dir(self.endpoint.pid).display()
                ),
                _ => return Err(error.into()),
            }
        }
    }

    /// Reads a session to its end, and returns whether it ended cleanly.
    fn read(&self, session: Session, decoder: &mut Decoder, stops_at_once: bool) -> Result<bool> {
        let (mut buffer, mut last_data, mut stopping) = (vec![0; 128 << 10], Instant::now(), None);
        let mut result = Ok(());
        while result.is_ok() {
            if stopping.is_none() && (stops_at_once || self.ending().is_some()) {
                // A runtime that is exiting has closed its socket, and ends the session by itself.
                stopping = Some(session.stop(&self.endpoint));
            }
            let (Some(count), mut output) = (session.read(&mut buffer), Vec::new()) else { break };
            if count > 0 {
                last_data = Instant::now();
                result = decoder.feed(&buffer[..count], &mut output);
            } else if last_data.elapsed() > IDLE_TIMEOUT {
                decoder.flush(&mut output);
            }
            lock(&self.state).output.append(&mut output);
            if !self.should_keep_waiting(Some(last_data)) {
                self.notice(
                    "did not answer at the end, so its last events and names may be missing",
                );
                break;
            }
        }
        let mut output = Vec::new();
        let ended_cleanly = decoder.finish(&mut output);
        lock(&self.state).output.append(&mut output);
        Ok(result.map(|()| ended_cleanly)?)
    }

    /// Runs until the sender hangs up.
    fn repeat_rundowns(&self, gone: &Receiver<()>) {
        let mut pause = MIN_RUNDOWN_INTERVAL;
        while gone.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = MIN_RUNDOWN_INTERVAL;
            if self.ending().is_none() && std::mem::take(&mut lock(&self.methods).needs_rundown) {
                let began = Instant::now();
                // If it fails, the rundown at the end is still to come.
                self.rundown().ok_or_log(|error| {
                    debug!(pid = self.endpoint.pid, "a rundown failed: {error}")
                });
                pause = pause.max(began.elapsed() * RUNDOWN_SPACING);
            }
        }
    }

    fn rundown(&self) -> Result<bool> {
        let (stream, is_wanted) =
            (Session::request_start(&self.endpoint, None)?, || self.should_keep_waiting(None));
        let session = Session::start(&self.endpoint, stream, None, &is_wanted)?;
        self.read(session, &mut self.decoder(), true)
    }

    fn decoder(&self) -> Decoder {
        let offset = proc::clock_offset(self.endpoint.pid) - proc::clock_offset(std::process::id());
        Decoder::with_shared_methods(self.methods.clone(), offset)
    }

    /// There is no timeout until a stop is requested.
    fn should_keep_waiting(&self, last_data: Option<Instant>) -> bool {
        self.ending().is_none_or(|ending| {
            let is_stopped =
                proc::stat(self.endpoint.pid).is_some_and(|it| matches!(it.state, b'T' | b't'));
            let silence = last_data.map_or(ending, |it| it.max(ending)).elapsed();
            silence < if is_stopped { IDLE_TIMEOUT } else { RESPONSE_TIMEOUT }
                && ending.elapsed() < 4 * RESPONSE_TIMEOUT
        })
    }

    /// A process that is killed closes its files a moment before it is gone.
    fn outlives_its_stream(&self) -> bool {
        thread::sleep(POLL_TIMEOUT);
        !self.has_exited() && self.endpoint.is_listening()
    }

    fn has_exited(&self) -> bool {
        proc::stat(self.endpoint.pid).is_none_or(|it| it.is_exiting || it.has_exited())
    }

    fn ending(&self) -> Option<Instant> {
        lock(&self.state).ending
    }

    fn end(&self, result: Result<()>) {
        let failure = result.err().map(|error| format!("{error:#}"));
        if let Some(failure) = &failure {
            let lacks = match self.event_set {
                EventSet::Names => "lacks names for its .NET methods",
                EventSet::Heap => "lacks its .NET heap",
            };
            self.notice(&format!("{lacks}: {failure}"));
        }
        self.update(|state| (state.failure, state.ending) = (failure, Some(Instant::now())));
    }

    fn notice(&self, notice: &str) {
        lock(&self.state).output.push(RuntimeEvent::Notice(notice.into()));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}
