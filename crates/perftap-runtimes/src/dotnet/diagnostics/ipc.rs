//! The diagnostics IPC protocol: one command per connection. Some are followed by an event stream.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use perftap_proc::Access;
use perftap_proc::access::FdRequest;
use perftap_proc::targets::Headroom;
use perftap_sys::watchdog::Watchdog;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;

use super::socket::connect;
use crate::dotnet::stream::events::{CODE_EVENTS, HEAP_EVENTS, RUNTIME_PROVIDER};

const MAGIC: &[u8] = b"DOTNET_IPC_V1\0";
const HEADER_SIZE: usize = 20;
/// A header and a session's id.
pub(super) const RESPONSE_SIZE: usize = HEADER_SIZE + 8;
const EVENT_PIPE: u8 = 2;
const STOP_TRACING: u8 = 1;
const COLLECT_TRACING_2: u8 = 3;
const COLLECT_TRACING_5: u8 = 6;
const OK: [u8; 2] = [0xff, 0];
const UNKNOWN_COMMAND: u32 = 0x8013_1385;

const NETTRACE: u32 = 1;
const VERBOSE: u32 = 5;
/// The keywords for the loader, the compiler, exceptions, IL maps and precompiled entry points.
const CODE_KEYWORDS: u64 = 0x8 | 0x10 | 0x8000 | 0x2_0000 | 0x20_0000_0000;
/// The keywords for the GC, its survivors, and random allocation samples.
const HEAP_KEYWORDS: u64 = 0x1 | 0x40_0000 | 0x800_0000_0000;
/// The rundown provider's keywords, for modules, compiled and precompiled methods, and IL maps.
const RUNDOWN_KEYWORDS: u64 = 0x8 | 0x10 | 0x20 | 0x100 | 0x2_0000;
/// The limit of the runtime's buffer, which it allocates as needed. A whole rundown has to fit.
const MAX_BUFFER_MIB: u32 = 256;

/// The timeout of one read, after which the caller checks whether to go on.
pub(super) const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// A runtime cannot exit while its stream is full, so the watchdog closes the stream if we stall
/// for this long.
const MAX_STALL: Duration = Duration::from_secs(2);

/// The events that a session subscribes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSet {
    /// Methods, modules and exceptions.
    Names,
    /// Those, and allocations and collections.
    Heap,
}

/// An EventPipe session. It ends with a rundown, when it is stopped or the runtime exits. If its
/// stream is closed, the runtime ends it at the next write.
pub(super) struct Session {
    pub(super) id: u64,
    /// Whether the runtime is .NET 10 or later.
    pub(super) has_random_sampling: bool,
    stream: UnixStream,
    watchdog: Watchdog,
}

impl Session {
    /// Requests a session. Without an event set it yields only its rundown.
    pub(super) fn request_start(
        endpoint: &Endpoint,
        event_set: Option<EventSet>,
    ) -> io::Result<UnixStream> {
        endpoint.deliver(&request(COLLECT_TRACING_5, event_set, buffer_mib(endpoint.pid)))
    }

    /// Starts the requested session. Waits for the response for as long as `is_wanted`.
    pub(super) fn start(
        endpoint: &Endpoint,
        stream: UnixStream,
        event_set: Option<EventSet>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let receive = |stream: UnixStream, command| {
            let reply = read_response(&stream, is_wanted)?;
            anyhow::Ok(reply.map(|id| (id, stream, command == COLLECT_TRACING_5)))
        };
        let reply = match receive(stream, COLLECT_TRACING_5)? {
            Err(UNKNOWN_COMMAND) => receive(
                endpoint.deliver(&request(
                    COLLECT_TRACING_2,
                    event_set,
                    buffer_mib(endpoint.pid),
                ))?,
                COLLECT_TRACING_2,
            )?,
            reply => reply,
        };
        let (id, stream, has_random_sampling) = match reply {
            Ok(started) => started,
            Err(code) => bail!("its runtime refuses an EventPipe session, with error {code:#x}"),
        };
        // Without one, the runtime would block on a full socket while perftap is stopped.
        let watchdog = Watchdog::new(&stream, MAX_STALL)
            .context("cannot start the watchdog process; check `ulimit -u`")?;
        Ok(Self { id, has_random_sampling, stream, watchdog })
    }

    /// The number of bytes read within `POLL_TIMEOUT`; `None` at the end of the stream.
    pub(super) fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        self.watchdog.feed();
        read_with_timeout(&self.stream, buffer).ok()
    }

    /// Requests the end of the session. The response comes only once the rundown has been read, so
    /// this does not wait for it. The caller must keep the connection open until then.
    pub(super) fn stop(&self, endpoint: &Endpoint) -> io::Result<UnixStream> {
        endpoint.deliver(&message(STOP_TRACING, &self.id.to_le_bytes()))
    }
}

fn buffer_mib(pid: u32) -> u32 {
    buffer_within(Headroom::of(pid, false).iter().map(|it| it.bytes).min().unwrap_or(u64::MAX))
}

/// A power of two. A session and a rundown together take at most half of the process's headroom.
fn buffer_within(headroom: u64) -> u32 {
    1 << (headroom >> 22).clamp(1, MAX_BUFFER_MIB.into()).ilog2()
}

/// `CollectTracing5` can select single events and the rundown's contents, which saves the target
/// work.
fn request(command: u8, event_set: Option<EventSet>, buffer_mib: u32) -> Vec<u8> {
    let (keywords, events) = match event_set {
        None => (0x8, Vec::new()),
        Some(EventSet::Names) => (CODE_KEYWORDS, CODE_EVENTS.to_vec()),
        Some(EventSet::Heap) => {
            (CODE_KEYWORDS | HEAP_KEYWORDS, [&CODE_EVENTS[..], &HEAP_EVENTS].concat())
        }
    };
    let words = |words: &[u32]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let name = RUNTIME_PROVIDER.encode_utf16().chain([0]);
    let (one_provider, no_arguments) = (words(&[1]), words(&[0]));
    let provider = [
        one_provider,
        keywords.to_le_bytes().into(),
        words(&[VERBOSE, name.clone().count() as u32]),
        name.flat_map(u16::to_le_bytes).collect(),
        no_arguments,
    ];
    let (buffer, provider) = (words(&[buffer_mib, NETTRACE]), provider.concat());
    if command == COLLECT_TRACING_2 {
        let with_rundown = vec![1];
        return message(command, &[buffer, with_rundown, provider].concat());
    }
    let (streaming, rundown) = (words(&[0]), RUNDOWN_KEYWORDS.to_le_bytes().into());
    let with_stacks = vec![u8::from(event_set.is_some())];
    let only_these = [vec![1], words(&[events.len() as u32]), words(&events)].concat();
    message(command, &[streaming, buffer, rundown, with_stacks, provider, only_these].concat())
}

fn message(command: u8, payload: &[u8]) -> Vec<u8> {
    let size = ((HEADER_SIZE + payload.len()) as u16).to_le_bytes();
    [MAGIC, &size, &[EVENT_PIPE, command, 0, 0], payload].concat()
}

/// A runtime's diagnostics socket.
pub(super) struct Endpoint {
    pub(super) pid: u32,
    pub(super) access: Access,
}

impl Endpoint {
    /// Whether the runtime still listens.
    pub(super) fn is_listening(&self) -> bool {
        self.deliver(&[]).is_ok()
    }

    /// Sends a message on a new connection; via the service if the process is another user's.
    fn deliver(&self, message: &[u8]) -> io::Result<UnixStream> {
        let request = || FdRequest::Diagnostics { pid: self.pid, message: message.into() };
        self.access.open_or_request(send(self.pid, message), request)
    }
}

/// What a message of perftap's asks for.
pub(super) enum Request {
    Nothing,
    Start,
    Stop(u64),
}

/// `None` unless this is a message that perftap itself sends. Heap sessions need `may_see_heap`.
pub(super) fn classify(wanted: &[u8], may_see_heap: bool) -> Option<Request> {
    let event_sets = [None, Some(EventSet::Names), may_see_heap.then_some(EventSet::Heap)];
    let is_start = |command| {
        let mut sizes = (0..=MAX_BUFFER_MIB.ilog2()).map(|bits| 1 << bits);
        sizes.any(|size| {
            event_sets.iter().any(|&event_set| request(command, event_set, size) == wanted)
        })
    };
    match wanted.last_chunk() {
        None => wanted.is_empty().then_some(Request::Nothing),
        Some(id) if message(STOP_TRACING, id) == wanted => {
            Some(Request::Stop(u64::from_le_bytes(*id)))
        }
        Some(_) => {
            (is_start(COLLECT_TRACING_2) || is_start(COLLECT_TRACING_5)).then_some(Request::Start)
        }
    }
}

/// The session's id, if the response reports success.
pub(super) fn session_id_of(response: &[u8]) -> Option<u64> {
    let (header, id) = response.split_at_checked(HEADER_SIZE)?;
    (header[16..18] == OK).then_some(u64::from_le_bytes(*id.first_chunk()?))
}

/// Connects to a process's runtime, and sends it a message.
pub fn send(pid: u32, message: &[u8]) -> io::Result<UnixStream> {
    let stream = connect(pid)?;
    if message.is_empty() {
        stream.shutdown(std::net::Shutdown::Both)?;
    } else {
        // A new connection has room for all of it.
        rustix::net::send(&stream, message, SendFlags::NOSIGNAL)?;
    }
    Ok(stream)
}

/// The session's id, or the runtime's error code.
fn read_response(stream: &UnixStream, is_wanted: &dyn Fn() -> bool) -> Result<Result<u64, u32>> {
    let fill = |mut rest: &mut [u8]| {
        while !rest.is_empty() {
            let count = read_with_timeout(stream, rest)?;
            ensure!(count > 0 || is_wanted(), "its runtime does not answer");
            rest = &mut rest[count..];
        }
        Ok(())
    };
    let (mut header, mut id, mut code) = ([0; HEADER_SIZE], [0; 8], [0; 4]);
    fill(&mut header)?;
    ensure!(header.starts_with(MAGIC), "its diagnostics socket speaks another protocol");
    match header[16..18] == OK {
        true => fill(&mut id).map(|()| Ok(u64::from_le_bytes(id))),
        false => fill(&mut code).map(|()| Err(u32::from_le_bytes(code))),
    }
}

/// The end of the stream is an error, and 0 means that nothing has come.
fn read_with_timeout(mut stream: &UnixStream, buffer: &mut [u8]) -> io::Result<usize> {
    let timeout = Timespec { tv_sec: 0, tv_nsec: POLL_TIMEOUT.subsec_nanos().into() };
    // The read does not block, so a failure only shortens the wait.
    poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&timeout)).ok();
    match stream.read(buffer) {
        Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "its runtime has hung up")),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        result => result,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn start_message(event_set: EventSet) -> Vec<u8> {
        request(COLLECT_TRACING_5, Some(event_set), buffer_within(100 << 20))
    }

    #[test]
    fn the_buffer_fits_the_headroom() {
        assert_eq!([0, 100 << 20, u64::MAX].map(buffer_within), [1, 16, 256]);
    }

    pub fn stop_message(id: u64) -> Vec<u8> {
        message(STOP_TRACING, &id.to_le_bytes())
    }

    pub fn response_with_session(id: u64) -> Vec<u8> {
        let mut response = stop_message(id);
        response[16..18].copy_from_slice(&OK);
        response
    }
}
