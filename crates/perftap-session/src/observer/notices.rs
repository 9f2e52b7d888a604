//! Limits the number of notices in a recording, without letting one kind crowd out the others.

use rustc_hash::FxHashSet;

/// Past this many, a notice is written only if it is of a new kind.
const REPEAT_LIMIT: usize = 20;
const MAX_NOTICES: usize = 60;

const LEFT_OUT: &str = "Further notices like these are left out.";

#[derive(Default)]
pub(super) struct Notices {
    /// In order.
    pub(super) written: Vec<String>,
    kinds: FxHashSet<String>,
}

impl Notices {
    /// What to write for a notice, if anything.
    pub(super) fn admit(&mut self, text: String) -> Option<String> {
        if self.written.contains(&text) {
            return None;
        }
        let count = self.written.len();
        let has_room =
            count < MAX_NOTICES && (self.kinds.insert(kind_of(&text)) || count < REPEAT_LIMIT);
        let text = if has_room { text } else { LEFT_OUT.into() };
        let text = Some(text).filter(|it| !self.written.contains(it));
        self.written.extend(text.clone());
        text
    }
}

/// Notices of one kind begin with the same words, apart from pids and counts.
fn kind_of(text: &str) -> String {
    text.split(' ').take(3).flat_map(str::chars).filter(char::is_ascii_alphabetic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_one_kind_hides_no_other() {
        let storm = (0..1000).map(|pid| format!("The child process sh (pid {pid}) is missing."));
        let last = "The kernel dropped reports.";
        let mut notices = Notices::default();
        let written: Vec<_> =
            storm.chain([last.into(), last.into()]).filter_map(|it| notices.admit(it)).collect();
        assert_eq!(written[REPEAT_LIMIT..], [LEFT_OUT, last]);
    }

    #[test]
    fn many_kinds_are_bounded_too() {
        let mut notices = Notices::default();
        let written = (1..1000).filter_map(|length| notices.admit("x".repeat(length)));
        assert_eq!(written.count(), MAX_NOTICES + 1);
        assert_eq!(notices.kinds.len(), MAX_NOTICES);
    }
}
