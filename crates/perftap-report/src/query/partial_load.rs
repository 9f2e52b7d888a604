//! Loads no more of a large recording's intervals than one query needs.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use perftap_format::{Nanos, OpenError};

use super::{Filter, Scope};
use crate::Profile;

/// What an output needs of the intervals of concurrency mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalUse {
    /// Their sums by wait and process, and by thread and state, and some windows of them.
    Sums,
    /// Each one in the time range.
    InRange,
    /// Each one.
    All,
}

impl Profile {
    /// Like [`load_file`](Self::load_file), for outputs of this filter alone.
    pub fn load_part(
        file: &File,
        input: impl Read + Send,
        filter: &Filter,
        usage: IntervalUse,
    ) -> Result<Self, OpenError> {
        Self::load_indexed(file, input, |profile| {
            // A selection will report what is wrong with the filter.
            let scope = Scope::new(profile, filter).ok().filter(|_| usage != IntervalUse::All);
            let range = scope.map_or(0..Nanos::MAX, |it| it.from..it.to);
            (range, usage == IntervalUse::Sums && filter.fits_sums())
        })
    }

    /// Fails if it was loaded by sums that cannot answer for this filter.
    pub(super) fn check_sums(&self, filter: &Filter, scope: &Scope) -> Result<()> {
        let summed = self.schedule.indexed.as_ref();
        ensure!(
            summed.is_none_or(|it| it.range == (scope.from..scope.to) && filter.fits_sums()),
            "the recording was loaded for another filter"
        );
        Ok(())
    }
}

impl Filter {
    /// The sums do not tell which thread has waited on which stack.
    fn fits_sums(&self) -> bool {
        [&self.threads, &self.modules, &self.focus, &self.ignore].iter().all(|it| it.is_empty())
    }
}
