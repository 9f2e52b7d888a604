//! The terminal in raw mode: draws whole frames and reads single keys.

use std::io::{self, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

/// Enter the alternate screen, hide the cursor and disable line wrapping; and the reverse.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

/// Restores the terminal when dropped.
pub struct Screen {
    before: Termios,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let screen = Self { before };
        send(ENTER)?;
        Ok(screen)
    }

    /// Its columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
        size.map_or((80, 24), |it| (it.ws_col.into(), it.ws_row.into()))
    }

    /// Shows as much of a text as fits above a bar at the bottom.
    pub fn show(&self, text: &str, status_bar: &str) -> io::Result<()> {
        let (columns, rows) = self.size();
        let lines = text.lines().chain(std::iter::repeat("")).take(rows - 1);
        let body: String = lines.map(|line| format!("\x1b[K{line}\r\n")).collect();
        send(&format!("\x1b[H{body}\x1b[7m{status_bar:columns$.columns$}\x1b[0m"))
    }

    /// The keys that are typed within the timeout.
    pub fn keys(&self, timeout: Duration) -> io::Result<String> {
        let (input, timeout) = (io::stdin(), Timespec::try_from(timeout).ok());
        if poll(&mut [PollFd::new(&input, PollFlags::IN)], timeout.as_ref()).unwrap_or(0) == 0 {
            return Ok(String::new());
        }
        let mut bytes = [0; 1024];
        match rustix::io::read(&input, &mut bytes)? {
            0 => Err(io::Error::other("the terminal has closed")),
            length => Ok(String::from_utf8_lossy(&bytes[..length]).into_owned()),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        send(LEAVE).ok();
        tcsetattr(io::stdin(), OptionalActions::Now, &self.before).ok();
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
