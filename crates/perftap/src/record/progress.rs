//! The live line that shows that a recording is under way.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use perftap_report::display::units::{bytes, count};
use perftap_session::Progress;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};

const REDRAW_PERIOD: Duration = Duration::from_millis(250);

/// Draws on standard error if that is a terminal, and clears up after itself when dropped.
pub struct ProgressLine {
    /// Whether a launched program writes to the same terminal. If so, the line stays at the right
    /// margin, restores the cursor, and is not drawn while the terminal is in raw mode.
    shares_terminal: bool,
    drawn: Instant,
    width: usize,
}

impl ProgressLine {
    pub fn new(shares_terminal: bool) -> Self {
        Self { shares_terminal, drawn: Instant::now(), width: 0 }
    }

    pub fn show(&mut self, progress: Progress) {
        if self.drawn.elapsed() < REDRAW_PERIOD {
            return;
        }
        self.drawn = Instant::now();
        let state = if progress.paused { "paused" } else { "recording" };
        let text = match progress.elapsed {
            None => "waiting for a target to start".to_owned(),
            Some(time) => {
                let unit = progress.mode.count_unit();
                format!("{state} {:.1} s, {} {unit}", time.as_secs_f64(), count(progress.samples))
            }
        };
        if self.shares_terminal {
            self.draw(&format!(" [{text}]"));
        } else {
            let processes = if progress.processes == 1 { "process" } else { "processes" };
            self.draw(&format!(
                "{text}, {} {processes}, {}; Ctrl-C ends it",
                progress.processes,
                bytes(progress.bytes)
            ));
        }
    }

    fn draw(&mut self, text: &str) {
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

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.width > 0 {
            self.draw("");
        }
    }
}
