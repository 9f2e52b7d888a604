//! A recording that stays open for many queries, and reads the intervals that each of them needs.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::ops::Deref;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use perftap_format::{Nanos, OpenError};

use super::Filter;
use crate::Profile;
use crate::load::{BlockChoice, IntervalBlocks, IntervalUse};
use crate::model::LoadedIntervals;

/// Besides the current ones. One page has a timeline, a selection and a zoom.
const MAX_CACHED: usize = 2;

/// A [`Profile`] whose lanes are built for one query at a time.
pub struct LazyProfile {
    /// Empty if all intervals are in memory.
    blocks: IntervalBlocks,
    state: RwLock<State>,
}

struct State {
    profile: Profile,
    loaded: BlockChoice,
    /// An LRU cache, the most recently used last.
    cached: Vec<(BlockChoice, LoadedIntervals)>,
}

/// A profile with the intervals that were asked for. A query that needs others waits until it is dropped,
/// so a thread must not hold two of one recording.
pub struct ProfileGuard<'a>(RwLockReadGuard<'a, State>);

impl Deref for ProfileGuard<'_> {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        &self.0.profile
    }
}

impl From<Profile> for LazyProfile {
    fn from(profile: Profile) -> Self {
        Self::new(profile, IntervalBlocks::default(), BlockChoice::default())
    }
}

impl LazyProfile {
    /// See [`Profile::load_part`].
    pub fn open(file: &File, input: impl Read + Send) -> Result<Self, OpenError> {
        let (mut profile, blocks, loaded) = Profile::load_indexed(file, input)?;
        let all = blocks.choose(0..Nanos::MAX, IntervalUse::All);
        if all.is_large() {
            return Ok(Self::new(profile, blocks, loaded));
        }
        // A chart of the whole recording would read them all anyway.
        if loaded != all {
            blocks.load(&mut profile, &all)?;
        }
        Ok(profile.into())
    }

    fn new(profile: Profile, blocks: IntervalBlocks, loaded: BlockChoice) -> Self {
        Self { blocks, state: RwLock::new(State { profile, loaded, cached: Vec::new() }) }
    }

    /// The profile, for a query that reads no interval.
    pub fn without_intervals(&self) -> ProfileGuard<'_> {
        ProfileGuard(self.state.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// The profile, for outputs of this filter.
    pub fn part(&self, filter: &Filter, usage: IntervalUse) -> io::Result<ProfileGuard<'_>> {
        let current = self.without_intervals();
        let wanted = current.choose_blocks(&self.blocks, filter, usage);
        if current.0.loaded.covers(&wanted, usage) {
            return Ok(current);
        }
        drop(current);
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        // Another query may have loaded them meanwhile.
        if !state.loaded.covers(&wanted, usage) {
            state.switch_to(&self.blocks, wanted, usage)?;
        }
        Ok(ProfileGuard(RwLockWriteGuard::downgrade(state)))
    }
}

impl State {
    fn switch_to(
        &mut self,
        blocks: &IntervalBlocks,
        wanted: BlockChoice,
        usage: IntervalUse,
    ) -> io::Result<()> {
        let (choice, intervals) =
            match self.cached.iter().position(|it| it.0.covers(&wanted, usage)) {
                Some(index) => self.cached.remove(index),
                None => {
                    // Large lanes take gigabytes.
                    self.cached.retain(|it| !it.0.is_large());
                    let summed_waits = self.profile.schedule.summed_waits.clone();
                    let intervals = blocks.read(&self.profile, &wanted, summed_waits)?;
                    (wanted, intervals)
                }
            };
        let previous = self.profile.schedule.replace_intervals(intervals);
        self.cached.push((mem::replace(&mut self.loaded, choice), previous));
        self.cached.drain(..self.cached.len().saturating_sub(MAX_CACHED));
        Ok(())
    }
}
