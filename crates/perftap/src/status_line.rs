//! A line on the terminal that is redrawn in place.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};

/// It is drawn only on a terminal, in the foreground, and erased when dropped.
pub struct StatusLine {
    /// Whether a launched program writes to the same terminal. If so, the line stays at the right
    /// margin, restores the cursor, and is not drawn while the terminal is in raw mode.
    pub shares_terminal: bool,
    width: usize,
}

impl StatusLine {
    pub fn new(shares_terminal: bool) -> Self {
        Self { shares_terminal, width: 0 }
    }

    pub fn draw(&mut self, text: &str) {
        let mut terminal = io::stderr();
        let is_foreground = terminal.is_terminal()
            && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
            && tcgetpgrp(&terminal).ok().is_none_or(|group| group == rustix::process::getpgrp());
        if !is_foreground {
            return;
        }
        let columns = tcgetwinsize(&terminal)
            .ok()
            .map(|it| it.ws_col)
            .filter(|&it| it > 0)
            .map_or(80, usize::from);
        self.width = self.width.max(text.len()).min(columns - 1);
        let width = self.width;
        let line = if !self.shares_terminal {
            format!("\r{text:.width$}\x1b[K")
        } else if tcgetattr(&terminal)
            .is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
        {
            format!("\x1b7\x1b[{}G{text:>width$.width$}\x1b8", columns - width)
        } else {
            return;
        };
        terminal.write_all(line.as_bytes()).ok();
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }
}
