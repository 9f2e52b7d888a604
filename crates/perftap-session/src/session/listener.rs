//! Receives requests and signals on a thread of its own.
//!
//! The session thread may be seconds behind a traced program. So when recording is to end, this
//! thread removes the agent at once, and leaves the rest to the session.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use anyhow::anyhow;
use perftap_proc as proc;
use perftap_proc::targets;
use perftap_service::client::Tracer;
use perftap_sys::clock;
use perftap_sys::signals::Signals;
use perftap_sys::threads::lock;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::control::{Caller, Request, Server};

/// With this many requests queued, the kinds that other users may make are refused.
const MAX_WAITING: usize = 256;
/// How often connections are checked for their timeout, in nanoseconds.
const IDLE_PERIOD: u64 = 999_999_999;

pub(super) enum Message {
    Request(Request, Caller),
    /// A signal has asked perftap to stop, or the time is up.
    Interrupt,
}

pub(super) struct Listener {
    server: Mutex<Server>,
    state: Mutex<State>,
    /// When the agent was removed from all targets, because the session is to end.
    agent_removed_at: Arc<OnceLock<u64>>,
    /// Eventfds that wake the session's thread, and the listener's.
    for_session: OwnedFd,
    for_listener: OwnedFd,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    deadline: Option<u64>,
    tracer: Weak<Tracer>,
    is_done: bool,
}

impl Listener {
    pub fn new(server: Server, agent_removed_at: Arc<OnceLock<u64>>) -> io::Result<Self> {
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            server: Mutex::new(server),
            state: Mutex::default(),
            agent_removed_at,
            for_session: event()?,
            for_listener: event()?,
        })
    }

    /// Readable once there are messages, or a child has ended.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.for_session.as_fd()
    }

    pub fn take_messages(&self) -> VecDeque<Message> {
        clear(&self.for_session);
        std::mem::take(&mut lock(&self.state).messages)
    }

    /// Sets the session's deadline, and the tracer whose agent has to be removed then.
    pub fn update(&self, deadline: Option<u64>, tracer: Option<&Arc<Tracer>>) {
        let mut state = lock(&self.state);
        state.tracer = tracer.map_or_else(Weak::new, Arc::downgrade);
        if std::mem::replace(&mut state.deadline, deadline) != deadline {
            signal(&self.for_listener);
        }
    }

    /// Makes [`Self::run`] return.
    pub fn stop(&self) {
        lock(&self.state).is_done = true;
        signal(&self.for_listener);
    }

    pub fn run(&self, signals: &Signals) {
        let (mut server, mut is_ending) = (lock(&self.server), false);
        while !lock(&self.state).is_done {
            let deadline = lock(&self.state).deadline.filter(|_| !is_ending);
            let pause =
                deadline.map_or(IDLE_PERIOD, |it| it.saturating_sub(clock::now()).min(IDLE_PERIOD));
            // A second signal is left unread: it ends the wait for names, or for a launched
            // program.
            let own = [self.for_listener.as_fd()]
                .into_iter()
                .chain((!is_ending).then(|| signals.as_fd()));
            let mut waits: Vec<_> = own
                .chain(server.descriptors())
                .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
                .collect();
            let is_readable =
                poll(&mut waits, Some(&Timespec { tv_sec: 0, tv_nsec: pause as i64 })) != Ok(0);
            clear(&self.for_listener);
            let is_interrupted = !is_ending && signals.interrupt().is_some();
            if is_interrupted || deadline.is_some_and(|it| clock::now() >= it) {
                is_ending = true;
                self.remove_agent_and_post(Message::Interrupt);
            }
            for (request, caller) in server.requests(is_readable) {
                self.receive(request, caller);
            }
            if is_readable {
                signal(&self.for_session);
            }
        }
    }

    fn receive(&self, request: Request, caller: Caller) {
        match &request {
            Request::Stop { .. } | Request::Terminate => {
                self.remove_agent_and_post(Message::Request(request, caller))
            }
            Request::Detach(names) => {
                let tracer = lock(&self.state).tracer.upgrade();
                tracer
                    .inspect(|tracer| tracer.detach_now(&pids_to_detach(names, tracer.followed())));
                self.post(Message::Request(request, caller));
            }
            _ if request.is_allowed_for_other_users()
                && lock(&self.state).messages.len() >= MAX_WAITING =>
            {
                caller.answer(Err(anyhow!("the session has too many clients; try again")));
            }
            _ => self.post(Message::Request(request, caller)),
        }
    }

    fn remove_agent_and_post(&self, message: Message) {
        let tracer = lock(&self.state).tracer.upgrade();
        if tracer.is_some() {
            self.agent_removed_at.get_or_init(clock::now);
        }
        self.post(message);
        tracer.inspect(|tracer| tracer.detach_now(&tracer.followed()));
    }

    fn post(&self, message: Message) {
        lock(&self.state).messages.push_back(message);
        signal(&self.for_session);
    }
}

/// The processes that a `detach` is for, with their descendants; none if the session may refuse it.
fn pids_to_detach(names: &[String], followed: Vec<u32>) -> Vec<u32> {
    if names.is_empty() {
        return followed;
    }
    let roots = names.iter().map(|name| {
        let mut pids = name.parse().map_or_else(|_| targets::matching(name), |pid| vec![pid]);
        pids.retain(|pid| followed.contains(pid));
        Some(pids).filter(|it| !it.is_empty())
    });
    let roots = roots.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
    let parent = |&pid: &u32| Some(proc::stat(pid)?.parent).filter(|it| followed.contains(it));
    let descends = |pid: &u32| {
        std::iter::successors(Some(*pid), parent).take(followed.len()).any(|it| roots.contains(&it))
    };
    followed.iter().copied().filter(descends).collect()
}

fn signal(event: &OwnedFd) {
    // It fails only if the counter is full, and then the event is set.
    rustix::io::write(event, &1u64.to_ne_bytes()).ok();
}

fn clear(event: &OwnedFd) {
    // It fails only if the event is not set.
    rustix::io::read(event, &mut [0; 8]).ok();
}
