//! Idle copies of perftap to try things on, so that no one else's process is touched.

use std::io::{self, PipeReader, Read, Write};

use perftap_sys::spawn::{self, HeldChild, Program};
use rustix::event::{PollFd, PollFlags, poll};

/// Both processes exit when this is dropped or perftap dies.
pub struct TestProcesses {
    /// Stands in for a program that `record` launches. It never execs.
    pub child: HeldChild,
    /// A process of this user that is not our descendant, which matters to Yama.
    pub unrelated: u32,
    _keep_alive: PipeReader,
}

impl TestProcesses {
    /// Call it before any thread is started.
    pub fn start() -> io::Result<Self> {
        let mut keep_alive = spawn::daemon(|mut starter| {
            starter.write_all(&std::process::id().to_ne_bytes()).ok();
            // It returns once the other end has been closed.
            while poll(&mut [PollFd::new(&starter, PollFlags::empty())], None).is_err() {}
            0
        })?;
        let mut pid = [0; 4];
        keep_alive.read_exact(&mut pid)?;
        let child = HeldChild::new(&Program::default(), None)?;
        Ok(Self { child, unrelated: u32::from_ne_bytes(pid), _keep_alive: keep_alive })
    }
}
