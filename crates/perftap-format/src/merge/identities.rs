//! Recognizes a definition that an earlier segment has made too.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct Identities<K> {
    /// The id in the output, and the last segment that has defined it.
    by_key: FxHashMap<K, (u32, u64)>,
    /// The ids whose entries are about to be removed.
    ended: Vec<u32>,
}

impl<K> Default for Identities<K> {
    fn default() -> Self {
        Self { by_key: FxHashMap::default(), ended: Vec::new() }
    }
}

impl<K: Eq + Hash> Identities<K> {
    /// The id for a definition in `segment`, and whether it is new. Two definitions of one segment
    /// are never the same.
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
            self.ended.clear();
        }
    }

    pub(super) fn forget_before(&mut self, segment: u64) {
        self.by_key.retain(|_, (_, last)| *last >= segment);
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ended_tasks_take_no_room() {
        let (mut identities, mut next_id) = (Identities::default(), 0);
        identities.identify(0, 0, &mut next_id);
        for key in 1..10_000 {
            let (id, _) = identities.identify(key, 0, &mut next_id);
            identities.forget(id);
        }
        assert!(identities.len() <= 2);
        assert_eq!(identities.identify(0, 1, &mut next_id), (0, false));
    }
}
