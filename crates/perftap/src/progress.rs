//! Shows on the terminal that some work goes on, once it has taken a second.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::status_line::StatusLine;

const DELAY: Duration = Duration::from_secs(1);
const REDRAW_PERIOD: Duration = Duration::from_millis(250);

/// Does some work, and meanwhile shows the text for the time that it has taken. The work must not
/// write to the terminal.
pub fn showing<T>(text: impl Fn(Duration) -> String + Send, work: impl FnOnce() -> T) -> T {
    let (start, (working, done)) = (Instant::now(), mpsc::channel::<()>());
    let show = move || {
        let (mut line, mut pause) = (StatusLine::new(false), DELAY);
        while done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            line.draw(&text(start.elapsed()));
            pause = REDRAW_PERIOD;
        }
    };
    std::thread::scope(|scope| {
        let _working = working;
        // Without a thread the work is only silent.
        std::thread::Builder::new().spawn_scoped(scope, show).ok();
        work()
    })
}

/// The same for work whose length is not known.
pub fn analysing<T>(work: impl FnOnce() -> T) -> T {
    showing(|time| format!("analysing, {} s", time.as_secs()), work)
}

/// Counts the bytes that are read or written.
pub struct ByteCounter<'a, T>(pub T, pub &'a AtomicU64);

impl<T: Read> Read for ByteCounter<'_, T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&it| _ = self.1.fetch_add(it as u64, Ordering::Relaxed))
    }
}

impl<T: Write> Write for ByteCounter<'_, T> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.0.write(buffer).inspect(|&it| _ = self.1.fetch_add(it as u64, Ordering::Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
