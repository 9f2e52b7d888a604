//! Past enable states, for runtime events that arrive late.

use std::collections::VecDeque;

use crate::enable_state::EnableState;

/// Each enable state, with the time until which it held.
#[derive(Default)]
pub(super) struct History(VecDeque<(u64, EnableState)>);

impl History {
    /// Records the state that has held until a time.
    pub(super) fn remember(&mut self, until: u64, enable_state: &EnableState) {
        match self.0.back_mut() {
            // A program may repeatedly request the state that is already in effect.
            Some(last) if last.1 == *enable_state => last.0 = until,
            _ => self.0.push_back((until, enable_state.clone())),
        }
    }

    pub(super) fn forget_before(&mut self, time: u64) {
        while self.0.pop_front_if(|it| it.0 <= time).is_some() {}
    }

    pub(super) fn at<'a>(&'a self, time: u64, present: &'a EnableState) -> &'a EnableState {
        self.0.get(self.0.partition_point(|it| it.0 <= time)).map_or(present, |it| &it.1)
    }
}

#[cfg(test)]
mod tests {
    use perftap_capture::api::Scope;

    use super::*;
    use crate::enable_state::Change;

    #[test]
    fn calls_that_change_nothing_take_no_room() {
        let (mut history, mut enable_state) = (History::default(), EnableState::default());
        for time in 1..=300 {
            history.remember(time, &enable_state);
            let is_paused = (100..200).contains(&time);
            enable_state
                .change(Scope::Global, if is_paused { Change::Stop } else { Change::Start });
        }
        let states =
            [99, 100, 199, 200, 400].map(|time| history.at(time, &enable_state).is_on(1, 1));
        assert_eq!((states, history.0.len()), ([true, false, false, true, true], 3));
    }
}
