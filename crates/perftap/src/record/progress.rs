//! The live line that shows that a recording is under way.

use std::time::{Duration, Instant};

use perftap_report::display::units::{bytes, count};
use perftap_session::Progress;

use crate::status_line::StatusLine;

const REDRAW_PERIOD: Duration = Duration::from_millis(250);

/// Draws on standard error if that is a terminal, and clears up after itself when dropped.
pub struct ProgressLine {
    line: StatusLine,
    drawn: Instant,
}

impl ProgressLine {
    pub fn new(shares_terminal: bool) -> Self {
        Self { line: StatusLine::new(shares_terminal), drawn: Instant::now() }
    }

    pub fn show(&mut self, progress: Progress) {
        if self.drawn.elapsed() < REDRAW_PERIOD {
            return;
        }
        self.drawn = Instant::now();
        if let Some(percent) = progress.indexed_percent {
            let hint = if self.line.shares_terminal { "" } else { "; Ctrl-C skips that" };
            return self.line.draw(&format!("indexing the calls, {percent}%{hint}"));
        }
        let state = if progress.paused { "paused" } else { "recording" };
        let text = match progress.elapsed {
            None => "waiting for a target to start".to_owned(),
            Some(time) => {
                let unit = progress.mode.count_unit();
                format!("{state} {:.1} s, {} {unit}", time.as_secs_f64(), count(progress.samples))
            }
        };
        if self.line.shares_terminal {
            self.line.draw(&format!(" [{text}]"));
        } else {
            let processes = if progress.processes == 1 { "process" } else { "processes" };
            self.line.draw(&format!(
                "{text}, {} {processes}, {}; Ctrl-C ends it",
                progress.processes,
                bytes(progress.bytes)
            ));
        }
    }
}
