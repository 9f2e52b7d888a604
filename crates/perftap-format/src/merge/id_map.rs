//! Recognizes a definition that an earlier segment has made too.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct IdMap<K> {
    /// The id in the output, and the last segment that has defined it.
    by_key: FxHashMap<K, (u32, u64)>,
    /// The ids whose entries are about to be removed.
    ended: Vec<u32>,
}

impl<K> Default for IdMap<K> {
    fn default() -> Self {
        Self { by_key: FxHashMap::default(), ended: Vec::new() }
    }
}

impl<K: Eq + Hash> IdMap<K> {
    /// The id for a definition in `segment`, and whether it is new. Equal keys within one
    /// segment get different ids, since imported processes may all have pid 0.
    pub(super) fn identify(&mut self, key: K, segment: u64, next_id: &mut u32) -> (u32, bool) {
        if let Some((id, last)) = self.by_key.get_mut(&key).filter(|it| it.1 < segment) {
            *last = segment;
            return (*id, false);
        }
        self.by_key.insert(key, (*next_id, segment));
        *next_id += 1;
        (*next_id - 1, true)
    }

    /// Forgets an id that no later segment will define. Removals are batched, since each pass
    /// visits every entry.
    pub(super) fn forget(&mut self, id: u32) {
        self.ended.push(id);
        if 2 * self.ended.len() > self.by_key.len() {
            self.ended.sort_unstable();
            self.by_key.retain(|_, (id, _)| self.ended.binary_search(id).is_err());
            self.by_key.shrink_to(2 * self.by_key.len());
            self.ended.clear();
        }
    }

    /// If there are over `max` entries, forgets those last defined before `segment`.
    pub(super) fn limit(&mut self, max: usize, segment: u64) {
        if self.by_key.len() > max {
            self.by_key.retain(|_, (_, last)| *last >= segment);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_tasks_are_removed() {
        let (mut id_map, mut next_id) = (IdMap::default(), 0);
        id_map.identify(0, 0, &mut next_id);
        for key in 1..10_000 {
            let (id, _) = id_map.identify(key, 0, &mut next_id);
            id_map.forget(id);
        }
        assert!(id_map.by_key.len() <= 2);
        assert_eq!(id_map.identify(0, 1, &mut next_id), (0, false));
    }
}
