//! Keeps a session open in one process, on threads of its own, so that no runtime can hold us up.
//!
//! The session reports methods as they are compiled. Those from before it, and precompiled ones, are
//! told only by a rundown, at a session's end. So short sessions are started and stopped beside it.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use perftap_collect::proc;
use perftap_sys::clock;
use perftap_sys::threads::lock;

use super::ipc::{self, MOMENT, Session, Subject};
use super::socket;
use crate::stream::Methods;
use crate::{Decoder, News};

/// How long a runtime may take to open its socket, to answer, or to send its rundown.
const PATIENCE: Duration = Duration::from_secs(5);
/// The runtime writes every 100 ms, so after this silence no earlier event is under way.
const SILENCE: Duration = Duration::from_millis(300);
/// The least time before a rundown. It also keeps the first out of the runtime's start.
const RUNDOWN_PAUSE: Duration = Duration::from_millis(300);
/// Between two rundowns lies this many times the length of the first, which bounds their cost.
const RUNDOWN_SPACING: u32 = 50;

/// A session in a .NET process. Dropping the link ends it.
pub struct Link {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    pid: u32,
    subject: Subject,
    methods: Arc<Mutex<Methods>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    news: Vec<News>,
    is_listening: bool,
    failure: Option<String>,
    /// When the end was asked for, or came.
    ending: Option<Instant>,
}

impl Link {
    /// Begins to connect to a process, whose runtime may still be starting.
    pub fn open(pid: u32, subject: Subject) -> Self {
        let (methods, state, changed) = Default::default();
        let shared = Arc::new(Shared { pid, subject, methods, state, changed });
        let worker = shared.clone();
        let thread = thread::Builder::new().name("dotnet".into()).spawn(move || {
            let result = worker.run();
            worker.end(result);
        });
        let thread = thread.map_err(|error| shared.end(Err(error.into()))).ok();
        Self { shared, thread }
    }

    /// Waits until the runtime reports its events, and says why if it does not.
    pub fn wait(&self) -> Result<()> {
        let is_open = |state: &mut State| !state.is_listening && state.ending.is_none();
        let (shared, longest) = (&self.shared, PATIENCE + 20 * MOMENT);
        let state = shared.changed.wait_timeout_while(lock(&shared.state), longest, is_open);
        let state = state.unwrap_or_else(PoisonError::into_inner).0;
        let failure = state.failure.as_deref().unwrap_or("its runtime does not answer");
        ensure!(state.is_listening, "{failure}");
        Ok(())
    }

    /// What has been learnt since the last call. That of the heap is in order of time.
    pub fn take(&self) -> Vec<News> {
        std::mem::take(&mut lock(&self.shared.state).news)
    }

    /// Asks for the end, without waiting for it.
    pub fn stop(&self) {
        self.shared.update(|state| state.ending = state.ending.or(Some(Instant::now())));
    }

    /// Ends the session, and waits for the last news. A runtime that is stopped is not waited for, and
    /// one that hangs for a few seconds.
    pub fn finish(&mut self) {
        self.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn run(&self) -> Result<()> {
        loop {
            let stream = self.await_socket()?;
            let is_wanted = || self.is_worth_waiting(None);
            let session = Session::start(self.pid, stream, Some(self.subject), &is_wanted)?;
            lock(&self.methods).lacks_precompiled = true;
            self.update(|state| state.is_listening = true);
            if self.subject == Subject::Heap && !session.samples_at_random {
                self.tell(
                    "runs a .NET before 10, which samples at a fixed stride: a loop that allocates \
                     several types in turn may be charged to one of them",
                );
            }
            let mut decoder = self.decoder();
            let is_orderly = thread::scope(|scope| {
                let (alive, gone) = mpsc::channel::<()>();
                thread::Builder::new().spawn_scoped(scope, move || self.repeat_rundowns(&gone))?;
                let read = self.read(session, &mut decoder, false);
                drop(alive);
                read
            })?;
            // Only our watchdog cuts the stream of a runtime that lives on.
            if is_orderly || self.ending().is_some() || !self.outlives_its_stream() {
                return Ok(());
            }
            self.update(|state| decoder.lose_track(&mut state.news));
            self.tell("was let go while perftap was stopped, so events of that time are missing");
        }
    }

    fn await_socket(&self) -> Result<UnixStream> {
        let began = Instant::now();
        loop {
            let error = match Session::ask(self.pid, Some(self.subject)) {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            if let Some(name) = socket::refusal(self.pid) {
                bail!("it has no diagnostics socket; start it without {name}=0");
            }
            match error.kind() {
                _ if self.has_exited() => bail!("it ended before its runtime could be reached"),
                ErrorKind::PermissionDenied => {
                    bail!("its diagnostics socket is another account's; run perftap with `sudo`")
                }
                _ if began.elapsed() < PATIENCE && self.ending().is_none() => {
                    thread::sleep(MOMENT / 50 + began.elapsed() / 20)
                }
                ErrorKind::NotFound => bail!(
                    "it has no diagnostics socket in {}; restart it with a TMPDIR that it can write, \
                     and that nothing cleans out",
                    socket::temporary_folder(self.pid).display()
                ),
                _ => return Err(error.into()),
            }
        }
    }

    /// Reads a session to its end, and returns whether that was in order.
    fn read(&self, session: Session, decoder: &mut Decoder, stops_at_once: bool) -> Result<bool> {
        let (mut buffer, mut heard, mut stopping) = (vec![0; 128 << 10], Instant::now(), None);
        let mut result = Ok(());
        while result.is_ok() {
            if stopping.is_none() && (stops_at_once || self.ending().is_some()) {
                // A runtime that is exiting has closed its socket, and ends the session by itself.
                stopping = Some(session.stop(self.pid));
            }
            let (Some(count), mut news) = (session.read(&mut buffer), Vec::new()) else { break };
            if count > 0 {
                heard = Instant::now();
                result = decoder.feed(&buffer[..count], &mut news);
            } else if heard.elapsed() > SILENCE {
                decoder.flush(&mut news);
            }
            lock(&self.state).news.append(&mut news);
            if !self.is_worth_waiting(Some(heard)) {
                self.tell("did not answer at the end, so its last events and names may be missing");
                break;
            }
        }
        let mut news = Vec::new();
        let is_orderly = decoder.finish(&mut news);
        lock(&self.state).news.append(&mut news);
        Ok(result.map(|()| is_orderly)?)
    }

    /// Runs until the sender hangs up.
    fn repeat_rundowns(&self, gone: &Receiver<()>) {
        let mut pause = RUNDOWN_PAUSE;
        while gone.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = RUNDOWN_PAUSE;
            if self.ending().is_none() && std::mem::take(&mut lock(&self.methods).lacks_precompiled)
            {
                let began = Instant::now();
                // If it fails, the rundown at the end is still to come.
                self.rundown().ok();
                pause = pause.max(began.elapsed() * RUNDOWN_SPACING);
            }
        }
    }

    fn rundown(&self) -> Result<bool> {
        let (stream, is_wanted) = (Session::ask(self.pid, None)?, || self.is_worth_waiting(None));
        let session = Session::start(self.pid, stream, None, &is_wanted)?;
        self.read(session, &mut self.decoder(), true)
    }

    fn decoder(&self) -> Decoder {
        let offset =
            clock::namespace_offset(&self.pid.to_string()) - clock::namespace_offset("self");
        Decoder::sharing(self.methods.clone(), offset)
    }

    /// Until the end is asked for, a runtime may take as long as it likes.
    fn is_worth_waiting(&self, heard: Option<Instant>) -> bool {
        self.ending().is_none_or(|ending| {
            let is_stopped = proc::stat(self.pid).is_some_and(|it| matches!(it.state, b'T' | b't'));
            let silence = heard.map_or(ending, |it| it.max(ending)).elapsed();
            silence < if is_stopped { SILENCE } else { PATIENCE } && ending.elapsed() < 4 * PATIENCE
        })
    }

    /// A process that is killed closes its files a moment before it is gone.
    fn outlives_its_stream(&self) -> bool {
        thread::sleep(MOMENT);
        !self.has_exited() && ipc::listens(self.pid)
    }

    fn has_exited(&self) -> bool {
        proc::stat(self.pid).is_none_or(|it| it.is_exiting || it.has_exited())
    }

    fn ending(&self) -> Option<Instant> {
        lock(&self.state).ending
    }

    fn end(&self, result: Result<()>) {
        let failure = result.err().map(|error| format!("{error:#}"));
        if let Some(failure) = &failure {
            let lacks = match self.subject {
                Subject::Names => "lacks names for its .NET methods",
                Subject::Heap => "lacks its .NET heap",
            };
            self.tell(&format!("{lacks}: {failure}"));
        }
        self.update(|state| (state.failure, state.ending) = (failure, Some(Instant::now())));
    }

    fn tell(&self, limit: &str) {
        lock(&self.state).news.push(News::Limit(limit.into()));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}
