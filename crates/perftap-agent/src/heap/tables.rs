//! The agent's tables of unwind rules and of the stacks that it has sent. Both grow with the
//! program. Once the first cannot grow, a new rule evicts one that has not been used recently.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use perftap_binary::unwind::CompactRule;
use rustc_hash::FxHashMap;

use crate::budget::Priority;
use crate::layout::*;
use crate::shared::{Allocation, Pool, SharedMemory};

const INITIAL_SIZE: u64 = 32 << 10;
const MAX_SIZE: u64 = 8 << 20;

/// A return address and its rule.
type Entry = [AtomicU64; 2];

#[derive(Default)]
pub(super) struct StackTables {
    /// By return address.
    rules: FxHashMap<u64, u64>,
    /// The rules not yet published to the agent.
    new_rules: Vec<u64>,
    rule_table: Option<Allocation>,
    /// Whether a rule did not fit into `rule_table`.
    has_overflowed: bool,
    sent_table: Option<Allocation>,
    /// The number of stacks in `sent_table`.
    sent_count: u64,
}

impl StackTables {
    pub fn has_rule(&self, return_address: u64) -> bool {
        self.rules.contains_key(&return_address)
    }

    pub fn add_rule(&mut self, return_address: u64, rule: u64) {
        self.rules.insert(return_address, rule);
        self.new_rules.push(return_address);
    }

    pub fn count_sent(&mut self) {
        self.sent_count += 1;
    }

    /// Deletes the rules for the calls in a file that is no longer mapped.
    pub fn remove_rules(&mut self, span: &Range<u64>, shared: &SharedMemory) {
        self.remove_from(span, self.rule_table.map_or(&[], |it| shared.units(it)));
    }

    fn remove_from(&mut self, span: &Range<u64>, entries: &[Entry]) {
        let is_in_span = |return_address: u64| span.contains(&return_address.wrapping_sub(1));
        self.rules.retain(|&address, _| !is_in_span(address));
        self.new_rules.retain(|&address| !is_in_span(address));
        let stale = entries.iter().filter(|[key, _]| is_in_span(key.load(Relaxed)));
        for [key, rule] in stale {
            key.store(RULE_TOMBSTONE, Release);
            // A corrupt return address may equal the tombstone.
            rule.store(CompactRule::TooComplex.encode(), Release);
        }
    }

    /// Gives the agent the new rules, and larger tables once a quarter of one is in use. An old
    /// table is never freed, since a thread may be reading it.
    pub fn publish(&mut self, shared: &SharedMemory, pool: &mut Pool, pid: u32) {
        let mut grown = |old: Option<Allocation>, is_full: &dyn Fn(Allocation) -> bool| match old {
            None => pool.allocate(shared, pid, INITIAL_SIZE, Priority::Required),
            Some(old) if is_full(old) && old.size < MAX_SIZE => {
                pool.allocate(shared, pid, 4 * old.size, Priority::Optional)
            }
            Some(_) => None,
        };
        if let Some(table) = grown(self.sent_table, &|it| self.sent_count > 2 * it.units() / 4) {
            (self.sent_table, self.sent_count) = (Some(table), 0);
            shared.word(HEAP_SENT_STACKS).store(table.word(), Release);
        }
        let is_crowded =
            |it: Allocation| self.has_overflowed || self.rules.len() as u64 > it.units() / 4;
        let mut may_evict = self.rule_table.is_some_and(is_crowded);
        if let Some(table) = grown(self.rule_table, &is_crowded) {
            (self.rule_table, self.has_overflowed, may_evict) = (Some(table), false, false);
            self.new_rules = self.rules.keys().copied().collect();
        }
        let Some(table) = self.rule_table.filter(|_| !self.new_rules.is_empty()) else { return };
        self.insert_new_rules(shared.units(table), may_evict);
        shared.word(HEAP_RULES).store(table.word(), Release);
    }

    /// Unless `may_evict` is set, a rule that does not fit waits for the next call.
    fn insert_new_rules(&mut self, entries: &[Entry], may_evict: bool) {
        for address in std::mem::take(&mut self.new_rules) {
            let Some(&rule) = self.rules.get(&address) else { continue };
            let probed = (0..MAX_RULE_PROBES)
                .map(|it| &entries[address.wrapping_add(it) as usize % entries.len()]);
            let is_free = |[key, _]: &&Entry| matches!(key.load(Relaxed), 0 | RULE_TOMBSTONE);
            let free = probed.clone().find(is_free);
            let Some([key, value]) = free.or_else(|| may_evict.then(|| victim(probed))?) else {
                self.has_overflowed = true;
                self.new_rules.push(address);
                continue;
            };
            // The agent reads the key before and after the rule, so it never pairs them wrongly.
            self.rules.remove(&key.swap(RULE_TOMBSTONE, Relaxed));
            value.store(rule, Release);
            key.store(address, Release);
        }
    }
}

/// The clock algorithm: an entry that the agent has not used since the last eviction among these,
/// or else the first.
fn victim<'a>(mut entries: impl Iterator<Item = &'a Entry> + Clone) -> Option<&'a Entry> {
    let mark = |[_, rule]: &&Entry| rule.fetch_or(RULE_UNUSED, Relaxed) & RULE_UNUSED != 0;
    // `last` visits every entry, and so marks them all.
    entries.clone().filter(mark).last().or(entries.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A full table, in which each address has its own number as its rule.
    fn full_table() -> (StackTables, [Entry; MAX_RULE_PROBES as usize]) {
        let (mut tables, entries) = (StackTables::default(), <[Entry; 16]>::default());
        (1..=MAX_RULE_PROBES).for_each(|address| tables.add_rule(address, address));
        tables.insert_new_rules(&entries, false);
        (tables, entries)
    }

    /// Does what `find_rule` does in the agent.
    fn find_rule(entries: &[Entry], address: u64) -> Option<u64> {
        let probed = (address..address + MAX_RULE_PROBES).map(|it| &entries[it as usize % 16]);
        let mut probed = probed.take_while(|[key, _]| key.load(Relaxed) != 0);
        let [_, rule] = probed.find(|[key, _]| key.load(Relaxed) == address)?;
        Some(rule.fetch_and(!RULE_UNUSED, Relaxed) & !RULE_UNUSED)
    }

    #[test]
    fn a_table_that_cannot_grow_keeps_the_rules_in_use_and_takes_new_ones() {
        let (mut tables, entries) = full_table();
        for address in 100..200 {
            tables.add_rule(address, address);
            tables.insert_new_rules(&entries, true);
            for used in [1, 2, 3, address] {
                assert_eq!(find_rule(&entries, used), Some(used), "after adding {address}");
            }
        }
        // An evicted rule is forgotten, so that it is sent again when it is missed.
        for address in 1..200 {
            assert_eq!(find_rule(&entries, address), tables.has_rule(address).then_some(address));
        }
    }

    #[test]
    fn a_rule_that_does_not_fit_evicts_nothing_while_the_table_may_grow() {
        let (mut tables, entries) = full_table();
        tables.add_rule(100, 100);
        tables.insert_new_rules(&entries, false);
        assert!(tables.has_overflowed && find_rule(&entries, 100).is_none());
        tables.insert_new_rules(&entries, true);
        assert_eq!(find_rule(&entries, 100), Some(100));
    }

    #[test]
    fn replacing_a_file_deletes_only_its_own_rules() {
        let (mut tables, entries) = (StackTables::default(), <[Entry; 16]>::default());
        // All three start their probes at the same entry.
        [16, 32, 48].into_iter().for_each(|address| tables.add_rule(address, address));
        tables.insert_new_rules(&entries, false);
        tables.remove_from(&(16..32), &entries);
        assert_eq!([16, 32, 48].map(|it| find_rule(&entries, it)), [Some(16), None, Some(48)]);
        assert!(!tables.has_rule(32));
    }
}
