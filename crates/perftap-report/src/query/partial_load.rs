//! Loads no more of a large recording's intervals than one query needs.

use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use perftap_format::OpenError;

use super::{Filter, Scope};
use crate::Profile;
use crate::load::{BlockChoice, IntervalBlocks, IntervalUse};

impl Profile {
    /// Like [`load`](Self::load), for `input` that reads `file` from its start, and for outputs of this
    /// filter alone. If that is a regular file, the bulk of its samples and calls is read from it again
    /// when it is needed.
    pub fn load_part(
        file: &File,
        input: impl Read + Send,
        filter: &Filter,
        usage: IntervalUse,
    ) -> Result<Self, OpenError> {
        let (mut profile, blocks, loaded) = Self::load_indexed(file, input)?;
        let wanted = profile.choose_blocks(&blocks, filter, usage);
        if !loaded.covers(&wanted, usage) {
            blocks.load(&mut profile, &wanted)?;
        }
        Ok(profile)
    }

    pub(super) fn choose_blocks(
        &self,
        blocks: &IntervalBlocks,
        filter: &Filter,
        usage: IntervalUse,
    ) -> BlockChoice {
        match (Scope::new(self, filter), usage) {
            // A selection will report what is wrong with the filter.
            (Err(_), _) => blocks.choose(0..0, IntervalUse::InRange),
            (Ok(it), IntervalUse::Sums) if !filter.fits_sums() => {
                blocks.choose(it.from..it.to, IntervalUse::InRange)
            }
            (Ok(it), _) => blocks.choose(it.from..it.to, usage),
        }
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
        self.threads.is_empty() && self.object.is_none() && !self.has_stack_filter()
    }
}
