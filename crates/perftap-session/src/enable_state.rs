//! Whether collection is on, at global, process and thread level.

use perftap_capture::api::Scope;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The state of one level, with the counting rules of the Visual Studio tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    /// Set by start and stop, which do not nest.
    pub started: bool,
    /// Suspends minus resumes, which do nest. Only the program itself can change it.
    pub suspended: i64,
}

impl Default for Level {
    fn default() -> Self {
        Self { started: true, suspended: 0 }
    }
}

impl Level {
    /// Whether this level lets collection run. A thread needs all three of its levels to.
    pub fn is_on(self) -> bool {
        self.started && self.suspended <= 0
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Start,
    Stop,
    Suspend,
    Resume,
}

/// The levels that are not in their initial state.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct EnableState(FxHashMap<Scope, Level>);

impl EnableState {
    pub(crate) fn level(&self, scope: Scope) -> Level {
        self.0.get(&scope).copied().unwrap_or_default()
    }

    /// The level's new state, if the change has turned it on or off.
    pub(crate) fn change(&mut self, scope: Scope, change: Change) -> Option<bool> {
        let before = self.level(scope);
        let after = match change {
            Change::Start => Level { started: true, ..before },
            Change::Stop => Level { started: false, ..before },
            Change::Suspend => Level { suspended: before.suspended + 1, ..before },
            Change::Resume => Level { suspended: before.suspended - 1, ..before },
        };
        if after == Level::default() {
            self.0.remove(&scope);
        } else {
            self.0.insert(scope, after);
        }
        Some(after.is_on()).filter(|&on| on != before.is_on())
    }

    pub(crate) fn is_process_on(&self, pid: u32) -> bool {
        self.level(Scope::Global).is_on() && self.level(Scope::Process(pid)).is_on()
    }

    pub(crate) fn is_on(&self, pid: u32, tid: u32) -> bool {
        self.0.is_empty() || self.is_process_on(pid) && self.level(Scope::Thread(tid)).is_on()
    }

    /// Whether some processes or threads differ from the rest.
    pub(crate) fn is_selective(&self) -> bool {
        self.0.keys().any(|&scope| scope != Scope::Global)
    }

    /// The levels that are off.
    pub(crate) fn disabled(&self) -> impl Iterator<Item = Scope> {
        self.0.iter().filter(|(_, level)| !level.is_on()).map(|(&scope, _)| scope)
    }

    /// Ids are reused, so a task's state must end with it.
    pub(crate) fn forget(&mut self, scope: Scope) {
        self.0.remove(&scope);
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    fn flips(changes: &[Change]) -> Vec<Option<bool>> {
        let mut enable_state = EnableState::default();
        changes.iter().map(|&change| enable_state.change(Scope::Global, change)).collect()
    }

    #[test]
    fn stops_do_not_nest_and_suspends_do() {
        assert_eq!(flips(&[Stop, Stop, Start]), [Some(false), None, Some(true)]);
        assert_eq!(
            flips(&[Suspend, Suspend, Resume, Resume]),
            [Some(false), None, None, Some(true)]
        );
    }

    #[test]
    fn a_start_does_not_undo_a_suspend_and_a_spare_resume_does() {
        assert_eq!(flips(&[Suspend, Start]), [Some(false), None]);
        assert_eq!(flips(&[Resume, Suspend, Suspend]), [None, None, Some(false)]);
    }

    #[test]
    fn a_thread_needs_all_three_levels() {
        for scope in [Scope::Global, Scope::Process(1), Scope::Thread(2)] {
            let mut enable_state = EnableState::default();
            enable_state.change(scope, Stop);
            assert!(!enable_state.is_on(1, 2));
            assert_eq!(enable_state.is_on(3, 4), scope != Scope::Global);
        }
    }
}
