//! Tracks the address and generation of each sampled object until it is reclaimed.
//!
//! The GC reports survivors, not what it frees, so every other object has been freed.

use std::collections::BTreeMap;

use perftap_format::Generation;

use super::events::{Object, Survivors};
use super::format_name;
use crate::dotnet::{Allocation, RuntimeEvent};

/// A larger size is corrupt data. The limit keeps the recording's sums from overflowing.
const MAX_OBJECT_SIZE: u64 = 1 << 40;

#[derive(Default)]
pub(super) struct Objects {
    count: u64,
    /// For each generation, the number of the object at each address.
    by_address: [BTreeMap<u64, u64>; Generation::ALL.len()],
    /// The survivors of the current collection: each one's old generation, address and number.
    survivors: Vec<(Generation, u64, u64)>,
    /// The end and the generation of each region since then, by its start.
    regions: BTreeMap<u64, (u64, Generation)>,
}

impl Objects {
    pub(super) fn add(
        &mut self,
        object: Object,
        time: u64,
        tid: u32,
        output: &mut Vec<RuntimeEvent>,
    ) {
        let Object { heap, class, address, size, interval, stack } = object;
        let generation = match heap {
            0 => Generation::Zero,
            1 => Generation::Large,
            _ => Generation::Two,
        };
        self.count += 1;
        let (number, size) = (self.count, size.min(MAX_OBJECT_SIZE));
        if let Some(old) = self.by_address[generation as usize].insert(address, number) {
            output.push(RuntimeEvent::Reclaimed { time, generation: None, objects: vec![old] });
        }
        let class = if class.is_empty() { "[unknown]".into() } else { format_name::class(&class) };
        output.push(RuntimeEvent::Allocated(Allocation {
            time,
            tid,
            number,
            class,
            size,
            interval,
            stack,
        }));
    }

    /// Sets aside the survivors of a collection of the generations up to `oldest`.
    pub(super) fn mark_survivors(&mut self, runs: &[Survivors], oldest: Generation) {
        self.regions.clear();
        for (generation, by_address) in condemned(&mut self.by_address, oldest) {
            for &Survivors { from, to, length } in runs {
                let run = by_address.extract_if(from..from.saturating_add(length), |_, _| true);
                let moved =
                    |(address, number)| (generation, to.wrapping_add(address - from), number);
                self.survivors.extend(run.map(moved));
            }
        }
    }

    pub(super) fn add_region(&mut self, generation: u8, start: u64, length: u64) {
        // Pinned objects are collected with the oldest.
        let generation = *Generation::ALL.get(usize::from(generation)).unwrap_or(&Generation::Two);
        if !self.survivors.is_empty() && length > 0 {
            self.regions.insert(start, (start.saturating_add(length), generation));
        }
    }

    /// Ends a collection. A survivor is not always promoted, so its region tells its generation.
    pub(super) fn sweep(&mut self, oldest: Generation, time: u64, output: &mut Vec<RuntimeEvent>) {
        for (generation, by_address) in condemned(&mut self.by_address, oldest) {
            let objects = std::mem::take(by_address).into_values().collect();
            output.push(RuntimeEvent::Reclaimed { time, generation: Some(generation), objects });
        }
        for (old, address, number) in self.survivors.drain(..) {
            let region = self.regions.range(..=address).next_back().map(|it| *it.1);
            let generation = region.filter(|it| address < it.0).map_or(old, |it| it.1);
            self.by_address[generation as usize].insert(address, number);
        }
        self.regions.clear();
    }

    /// Stops tracking every object, since any may have moved without a report.
    pub(super) fn forget(&mut self, time: u64, output: &mut Vec<RuntimeEvent>) {
        let by_address =
            std::mem::take(&mut self.by_address).into_iter().flat_map(BTreeMap::into_values);
        let objects: Vec<_> = by_address.chain(self.survivors.drain(..).map(|it| it.2)).collect();
        if !objects.is_empty() {
            output.push(RuntimeEvent::Reclaimed { time, generation: None, objects });
        }
    }
}

/// The generations that a collection condemns, and that hold sampled objects.
fn condemned(
    by_address: &mut [BTreeMap<u64, u64>],
    oldest: Generation,
) -> impl Iterator<Item = (Generation, &mut BTreeMap<u64, u64>)> {
    let is_full = oldest == Generation::Two;
    let all = Generation::ALL.into_iter().zip(by_address);
    all.filter(move |(generation, by_address)| {
        (is_full || *generation <= oldest) && !by_address.is_empty()
    })
}
