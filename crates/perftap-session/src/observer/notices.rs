//! Keeps the notices of a recording few, without letting one kind crowd out the others.

use rustc_hash::FxHashSet;

/// Past this many, a notice is written only if it is of a new kind.
const MANY: usize = 20;
const MOST: usize = 60;

const LEFT_OUT: &str = "Further notices like these are left out.";

#[derive(Default)]
pub(super) struct Notices {
    written: FxHashSet<String>,
    kinds: FxHashSet<String>,
}

impl Notices {
    /// What to write for a notice, if anything.
    pub(super) fn admit(&mut self, text: String) -> Option<String> {
        if self.written.contains(&text) {
            return None;
        }
        let count = self.written.len();
        let has_room = count < MOST && (self.kinds.insert(kind_of(&text)) || count < MANY);
        let text = if has_room { text } else { LEFT_OUT.into() };
        self.written.insert(text.clone()).then_some(text)
    }
}

/// Those of one kind begin alike, but for pids and counts.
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
        assert_eq!(written[MANY..], [LEFT_OUT, last]);
    }

    #[test]
    fn many_kinds_are_bounded_too() {
        let mut notices = Notices::default();
        let written = (1..1000).filter_map(|length| notices.admit("x".repeat(length)));
        assert_eq!(written.count(), MOST + 1);
        assert_eq!(notices.kinds.len(), MOST);
    }
}
