//! The switches as they were, for news that comes late.

use std::collections::VecDeque;

use crate::switches::Switches;

/// The switches as they were until each time.
#[derive(Default)]
pub(super) struct History(VecDeque<(u64, Switches)>);

impl History {
    /// Notes the switches that have held until a time.
    pub(super) fn remember(&mut self, until: u64, switches: &Switches) {
        match self.0.back_mut() {
            // A program may ask again and again for what is so already.
            Some(last) if last.1 == *switches => last.0 = until,
            _ => self.0.push_back((until, switches.clone())),
        }
    }

    pub(super) fn forget_before(&mut self, time: u64) {
        while self.0.pop_front_if(|it| it.0 <= time).is_some() {}
    }

    pub(super) fn at<'a>(&'a self, time: u64, present: &'a Switches) -> &'a Switches {
        self.0.get(self.0.partition_point(|it| it.0 <= time)).map_or(present, |it| &it.1)
    }
}

#[cfg(test)]
mod tests {
    use perftap_collect::api::Scope;

    use super::*;
    use crate::switches::Change;

    #[test]
    fn calls_that_change_nothing_take_no_room() {
        let (mut history, mut switches) = (History::default(), Switches::default());
        for time in 1..=300 {
            history.remember(time, &switches);
            let is_paused = (100..200).contains(&time);
            switches.change(Scope::Global, if is_paused { Change::Stop } else { Change::Start });
        }
        let states = [99, 100, 199, 200, 400].map(|time| history.at(time, &switches).is_on(1, 1));
        assert_eq!((states, history.0.len()), ([true, false, false, true, true], 3));
    }
}
