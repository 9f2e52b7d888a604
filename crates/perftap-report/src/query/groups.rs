//! A selection's cost, split by groups of threads such as programs.

use anyhow::{Result, ensure};
use perftap_format::ThreadId;
use rustc_hash::FxHashMap;

use super::{Selection, Tree, TreeRow};
use crate::model::{FunctionKey, Profile, SizeLimits};

/// Up to this many (group, leaf stack) pairs are summed in an array; more use a hash map.
const MAX_TABLE_SIZE: usize = 1 << 22;

/// The most (thread, stack) pairs that an export sums at a time.
const MAX_PAIRS: usize = 1 << 20;

impl Selection<'_> {
    /// Checks the size of the call tree. Programs share stacks in the recording, but each gets its
    /// own copy in the tree.
    pub(super) fn check_size(&self) -> Result<()> {
        let (programs, max_nodes) = (self.programs(), self.profile.size_limits.nodes());
        let distinct = (0..).zip(&programs).filter(|(id, first)| id == *first).count();
        if (distinct * self.stacks.links.len()) as u64 <= max_nodes {
            return Ok(());
        }
        let (mut last_program, mut nodes) = (vec![None; self.stacks.links.len()], 0);
        let program_of = |id: ThreadId| programs[self.profile.threads[id.index()].process.index()];
        for (program, mut node, _) in self.grouped(program_of) {
            while last_program[node as usize].replace(program) != Some(program) {
                (node, nodes) = (self.stacks.parent(node), nodes + 1);
            }
            ensure!(nodes <= max_nodes, SizeLimits::exceeded());
        }
        Ok(())
    }

    /// The cost of each group of threads on each stack, as `(group, node, cost)` in that order.
    pub(crate) fn grouped(&self, group_of: impl Fn(ThreadId) -> u32) -> Vec<(u32, u32, u64)> {
        let groups: Vec<_> = (0..self.by_thread.len() as u32).map(ThreadId).map(group_of).collect();
        let busy = groups.iter().zip(&self.by_thread).filter(|(_, it)| it.0 > 0);
        let mut busy: Vec<_> = busy.map(|it| *it.0).collect();
        busy.sort_unstable();
        busy.dedup();
        match busy[..] {
            [] => Vec::new(),
            [group] => {
                let own = (0..).zip(&self.stacks.own).filter(|(_, cost)| **cost > 0);
                own.map(|(node, &cost)| (group, node, cost)).collect()
            }
            _ if busy.len() * self.node_map.len() <= MAX_TABLE_SIZE => {
                self.in_table(&groups, &busy)
            }
            _ => self.in_map(&groups),
        }
    }

    /// Visits the same for each thread. If there are very many pairs, it comes in parts, which may
    /// repeat a pair.
    pub(crate) fn for_each_part_by_thread<E>(
        &self,
        mut visit: impl FnMut(&[(u32, u32, u64)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut costs, mut result) = (FxHashMap::<_, u64>::default(), Ok(()));
        self.for_each_charge(|charge| {
            *costs.entry((charge.thread.0, charge.node)).or_default() += charge.weight;
            if costs.len() == MAX_PAIRS {
                let part = sorted(&mut costs);
                result = std::mem::replace(&mut result, Ok(())).and_then(|()| visit(&part));
            }
        });
        result.and_then(|()| visit(&sorted(&mut costs)))
    }

    /// `groups` has each thread's group, and `busy` those with any cost, in order.
    fn in_table(&self, groups: &[u32], busy: &[u32]) -> Vec<(u32, u32, u64)> {
        let columns: Vec<_> = groups.iter().map(|group| busy.binary_search(group).ok()).collect();
        let mut sums = vec![0u64; self.node_map.len() * busy.len()];
        self.metric.charges(self.profile, &self.scope, |charge| {
            if let Some(column) = columns[charge.thread.0 as usize] {
                sums[charge.node as usize * busy.len() + column] += charge.weight;
            }
        });
        let leaf_stacks = (0..self.node_map.len())
            .filter_map(|leaf_stack| Some((self.node_of(leaf_stack as u32)?, leaf_stack)));
        let mut leaf_stacks: Vec<_> = leaf_stacks.collect();
        leaf_stacks.sort_unstable();
        let mut costs = Vec::new();
        for (column, &group) in busy.iter().enumerate() {
            for leaf_stacks in leaf_stacks.chunk_by(|a, b| a.0 == b.0) {
                let cost = leaf_stacks
                    .iter()
                    .map(|(_, leaf_stack)| sums[leaf_stack * busy.len() + column])
                    .sum();
                costs.extend((cost > 0).then_some((group, leaf_stacks[0].0, cost)));
            }
        }
        costs
    }

    fn in_map(&self, groups: &[u32]) -> Vec<(u32, u32, u64)> {
        let mut costs = FxHashMap::<_, u64>::default();
        self.for_each_charge(|charge| {
            *costs.entry((groups[charge.thread.index()], charge.node)).or_default() +=
                charge.weight;
        });
        sorted(&mut costs)
    }

    /// For each process, the id of the first one of its name.
    pub(crate) fn programs(&self) -> Vec<u32> {
        let mut first = FxHashMap::default();
        let processes = (0..).zip(&self.profile.processes);
        processes.map(|(id, it)| *first.entry(&it.name).or_insert(id)).collect()
    }

    /// A call tree of functions under a node for each program name, labelled with the id of the
    /// first process of that name.
    pub(crate) fn tree_by_program(&self) -> Tree<'static> {
        let programs = self.programs();
        let costs = self.grouped(|id| programs[self.profile.threads[id.index()].process.index()]);
        self.stacks.regrouped(&costs, |site| self.code().site(site).function)
    }
}

/// Takes the sums out of a map.
fn sorted(costs: &mut FxHashMap<(u32, u32), u64>) -> Vec<(u32, u32, u64)> {
    let mut costs: Vec<_> = costs.drain().map(|(key, cost)| (key.0, key.1, cost)).collect();
    costs.sort_unstable();
    costs
}

impl TreeRow {
    /// The function of a row of [`Selection::tree_by_program`]; `None` for a program.
    pub(crate) fn function(&self) -> Option<FunctionKey> {
        (self.depth > 0 || self.is_pool()).then_some(self.label)
    }

    /// The name of that function or program.
    pub(crate) fn name<'p>(&self, profile: &'p Profile) -> &'p str {
        match self.function() {
            Some(function) => &profile.code.function(function).name,
            None => profile.processes[self.label as usize].label(),
        }
    }
}
