//! Forwards another user's EventPipe requests to a runtime, for the service.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::ipc::{self, Request};

/// A session, a rundown, and a request to stop each; and as many that are still closing.
const MAX_STREAMS: usize = 8;

/// One client's connections to runtimes. Dropping it closes them.
#[derive(Default)]
pub struct Relay(Vec<Stream>);

struct Stream {
    pid: u32,
    runtime: UnixStream,
    client: UnixStream,
    /// The session that the runtime has started over this connection.
    session: Arc<OnceLock<u64>>,
}

impl Relay {
    /// Fails unless the message is one that perftap itself sends: other commands could load code.
    /// The runtime accepts only one command per connection.
    pub fn check(&mut self, pid: u32, message: &[u8], may_see_heap: bool) -> io::Result<()> {
        // A session's id is an address, which any user's later session may reuse.
        self.0.retain(Stream::is_open);
        let streams = || self.0.iter().filter(|it| it.pid == pid);
        let is_allowed = match ipc::classify(message, may_see_heap) {
            Some(Request::Stop(id)) => streams().any(|it| it.session.get() == Some(&id)),
            Some(Request::Start | Request::Nothing) => true,
            None => false,
        };
        if !is_allowed {
            Err(io::Error::new(ErrorKind::InvalidInput, "the request is not for its own session"))
        } else if streams().count() >= MAX_STREAMS {
            Err(io::Error::other("its runtime has too many sessions"))
        } else {
            Ok(())
        }
    }

    /// Takes over a connection on which a checked message has been sent, and returns the client's
    /// end. The runtime's response passes through us, since it has the id that the client may stop.
    pub fn forward(&mut self, pid: u32, runtime: UnixStream) -> io::Result<UnixStream> {
        let (client, theirs) = UnixStream::pair()?;
        runtime.set_nonblocking(false).and(theirs.set_nonblocking(true))?;
        let stream = Stream { pid, runtime, client, session: Arc::default() };
        let (runtime, client) = (stream.runtime.try_clone()?, stream.client.try_clone()?);
        let copy = Stream { pid, runtime, client, session: stream.session.clone() };
        thread::Builder::new().name("relay".into()).spawn(move || {
            // Both sides must see the end of the stream, even after an error.
            _ = copy.copy_to_client();
            _ = copy.client.shutdown(Shutdown::Both);
        })?;
        self.0.push(stream);
        Ok(theirs)
    }
}

impl Stream {
    fn copy_to_client(&self) -> io::Result<u64> {
        let mut response = Vec::new();
        (&self.runtime).take(ipc::RESPONSE_SIZE as u64).read_to_end(&mut response)?;
        ipc::session_id_of(&response).map(|id| self.session.set(id));
        (&self.client).write_all(&response)?;
        io::copy(&mut &self.runtime, &mut &self.client)
    }

    fn is_open(&self) -> bool {
        let mut ends = [&self.runtime, &self.client].map(|it| PollFd::new(it, PollFlags::RDHUP));
        poll(&mut ends, Some(&Timespec::default())) == Ok(0)
    }
}

impl Drop for Stream {
    /// What the runtime has sent by now still reaches the client.
    fn drop(&mut self) {
        _ = self.runtime.shutdown(Shutdown::Both);
    }
}

#[cfg(test)]
mod tests {
    use super::ipc::EventSet;
    use super::ipc::tests::{response_with_session, start_message, stop_message};
    use super::*;

    #[test]
    fn only_our_own_requests_pass() {
        let passes =
            |message: &[u8], may_see_heap| Relay::default().check(1, message, may_see_heap).is_ok();
        let [names, heap] = [EventSet::Names, EventSet::Heap].map(start_message);
        assert!(passes(&names, false) && passes(&heap, true));
        let mut attach_profiler = stop_message(7);
        attach_profiler[16] = 3;
        for refused in [&heap[..], &attach_profiler, &names[..10], &[&names[..], &[0]].concat()] {
            assert!(!passes(refused, false));
        }
    }

    #[test]
    fn a_client_can_stop_only_a_session_that_it_has_open() {
        let (mut relay, (ours, mut runtime)) = (Relay::default(), UnixStream::pair().unwrap());
        let mut client = relay.forward(1, ours).unwrap();
        runtime.write_all(&[&response_with_session(7)[..], b"events"].concat()).unwrap();
        let mut received = [0; ipc::RESPONSE_SIZE + 6];
        client.set_nonblocking(false).unwrap();
        client.read_exact(&mut received).unwrap();
        assert!(received.ends_with(b"events"));

        let mut may_stop = |pid, id| relay.check(pid, &stop_message(id), true).is_ok();
        assert_eq!([may_stop(1, 7), may_stop(1, 8), may_stop(2, 7)], [true, false, false]);
        drop(runtime);
        assert!(!may_stop(1, 7));
    }
}
