//! Follows the sampled objects from one address and generation to the next, until they are reclaimed.
//!
//! The collector never names what it frees. It names what survives, so the rest is gone.

use std::collections::BTreeMap;

use perftap_format::Generation;

use super::events::{Object, Survivors};
use super::spelling;
use crate::{Allocation, News};

/// No object is larger, so a larger size is damage. It keeps the recording's sums from overflowing.
const LARGEST_OBJECT: u64 = 1 << 40;

#[derive(Default)]
pub(super) struct Objects {
    count: u64,
    /// For each generation, the number of the object at each address.
    places: [BTreeMap<u64, u64>; Generation::ALL.len()],
    /// What the collection under way has spared: each object's old generation, address and number.
    spared: Vec<(Generation, u64, u64)>,
    /// The end and the generation of each region since then, by its start.
    regions: BTreeMap<u64, (u64, Generation)>,
}

impl Objects {
    pub(super) fn add(&mut self, object: Object, time: u64, tid: u32, news: &mut Vec<News>) {
        let Object { heap, class, address, size, interval, stack } = object;
        let generation = match heap {
            0 => Generation::Zero,
            1 => Generation::Large,
            _ => Generation::Two,
        };
        self.count += 1;
        let (number, size) = (self.count, size.min(LARGEST_OBJECT));
        if let Some(old) = self.places[generation as usize].insert(address, number) {
            news.push(News::Reclaimed { time, generation: None, objects: vec![old] });
        }
        let class = if class.is_empty() { "[unknown]".into() } else { spelling::class(&class) };
        news.push(News::Allocated(Allocation { time, tid, number, class, size, interval, stack }));
    }

    /// Sets the survivors aside, of a collection of the generations up to `oldest`.
    pub(super) fn spare(&mut self, runs: &[Survivors], oldest: Generation) {
        self.regions.clear();
        for (generation, places) in condemned(&mut self.places, oldest) {
            for &Survivors { from, to, length } in runs {
                let run = places.extract_if(from..from.saturating_add(length), |_, _| true);
                let moved =
                    |(address, number)| (generation, to.wrapping_add(address - from), number);
                self.spared.extend(run.map(moved));
            }
        }
    }

    pub(super) fn add_region(&mut self, generation: u8, start: u64, length: u64) {
        // Pinned objects are collected with the oldest.
        let generation = *Generation::ALL.get(usize::from(generation)).unwrap_or(&Generation::Two);
        if !self.spared.is_empty() && length > 0 {
            self.regions.insert(start, (start.saturating_add(length), generation));
        }
    }

    /// Ends a collection. A survivor is not always promoted, so its region tells its generation.
    pub(super) fn sweep(&mut self, oldest: Generation, time: u64, news: &mut Vec<News>) {
        for (generation, places) in condemned(&mut self.places, oldest) {
            let objects = std::mem::take(places).into_values().collect();
            news.push(News::Reclaimed { time, generation: Some(generation), objects });
        }
        for (old, address, number) in self.spared.drain(..) {
            let region = self.regions.range(..=address).next_back().map(|it| *it.1);
            let generation = region.filter(|it| address < it.0).map_or(old, |it| it.1);
            self.places[generation as usize].insert(address, number);
        }
        self.regions.clear();
    }

    /// Gives up every object, since any may have moved unseen.
    pub(super) fn forget(&mut self, time: u64, news: &mut Vec<News>) {
        let places = std::mem::take(&mut self.places).into_iter().flat_map(BTreeMap::into_values);
        let objects: Vec<_> = places.chain(self.spared.drain(..).map(|it| it.2)).collect();
        if !objects.is_empty() {
            news.push(News::Reclaimed { time, generation: None, objects });
        }
    }
}

/// The generations that a collection looks at, and that have objects of ours.
fn condemned(
    places: &mut [BTreeMap<u64, u64>],
    oldest: Generation,
) -> impl Iterator<Item = (Generation, &mut BTreeMap<u64, u64>)> {
    let is_full = oldest == Generation::Two;
    let all = Generation::ALL.into_iter().zip(places);
    all.filter(move |(generation, places)| (is_full || *generation <= oldest) && !places.is_empty())
}
