//! The agent's tables of unwind rules and of the stacks that it has sent. Both grow with the
//! program.

use std::sync::atomic::Ordering::{Relaxed, Release};

use rustc_hash::FxHashMap;

use crate::budget::Priority;
use crate::layout::*;
use crate::shared::{Allocation, Pool, SharedMemory};

const INITIAL_SIZE: u64 = 32 << 10;
const MAX_SIZE: u64 = 8 << 20;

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

    pub fn clear_rules(&mut self, shared: &SharedMemory) {
        (self.rules, self.new_rules) = Default::default();
        let entries = self.rule_table.iter().flat_map(|&it| shared.units(it));
        entries.filter(|it| it[0].load(Relaxed) != 0).for_each(|it| it[0].store(0, Release));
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
        if let Some(table) = grown(self.rule_table, &|it| {
            self.has_overflowed || self.rules.len() as u64 > it.units() / 4
        }) {
            (self.rule_table, self.has_overflowed) = (Some(table), false);
            self.new_rules = self.rules.keys().copied().collect();
        }
        let Some(table) = self.rule_table.filter(|_| !self.new_rules.is_empty()) else { return };
        let entries = shared.units(table);
        for address in self.new_rules.drain(..) {
            let mut probed = (0..MAX_RULE_PROBES)
                .map(|it| &entries[address.wrapping_add(it) as usize % entries.len()]);
            match probed.find(|it| it[0].load(Relaxed) == 0) {
                Some([key, rule]) => {
                    rule.store(self.rules[&address], Relaxed);
                    key.store(address, Release);
                }
                None => self.has_overflowed = true,
            }
        }
        shared.word(HEAP_RULES).store(table.word(), Release);
    }
}
