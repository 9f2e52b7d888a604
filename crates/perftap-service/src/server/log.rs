//! The service's log.

use std::io::Write;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::policy::UserIdentity;

const MAX_LINE_LENGTH: usize = 1000;

/// Writes one line. Parts of it come from clients, who must not forge another.
pub(super) fn write(text: &str) {
    let visible = |it: char| if it.is_control() { '\u{fffd}' } else { it };
    let text: String = text.chars().take(MAX_LINE_LENGTH).map(visible).collect();
    let now = jiff::Timestamp::now().strftime("%FT%TZ");
    std::io::stderr().write_all(format!("{now} {text}\n").as_bytes()).ok();
}

pub(super) fn write_for_client(user: &UserIdentity, pid: u32, text: &str) {
    write(&format!("{} (uid {}, pid {pid}): {text}", user.name, user.uid));
}

/// Logs refused connections. Anybody can cause them, so a flood is counted instead of listed.
#[derive(Default)]
pub(super) struct Refusals {
    since: Option<Instant>,
    listed: usize,
    counted: FxHashMap<u32, u64>,
}

impl Refusals {
    pub(super) fn note(&mut self, user: &UserIdentity, pid: u32, reason: &str) {
        const MAX_LISTED: usize = 20;
        self.log_summary();
        self.since.get_or_insert_with(Instant::now);
        self.listed += 1;
        match self.listed {
            ..=MAX_LISTED => write_for_client(user, pid, &format!("refused: {reason}")),
            _ => *self.counted.entry(user.uid).or_default() += 1,
        }
    }

    pub(super) fn log_summary(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() > Duration::from_secs(1)) {
            let counts = self.counted.iter().map(|(uid, count)| format!("{count} of uid {uid}"));
            if !self.counted.is_empty() {
                write(&format!(
                    "refused more connections: {}",
                    counts.collect::<Vec<_>>().join(", ")
                ));
            }
            *self = Self::default();
        }
    }
}
