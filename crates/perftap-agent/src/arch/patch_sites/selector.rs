//! Routes all paths to an instruction through the trampoline, by copying instructions and adding
//! jumps.

use crate::arch::jumps::{Cost, Jumps};
use crate::arch::{Body, Flow, JUMP_LENGTH};

/// How many instructions may be copied for one probe.
const MAX_COPIED: usize = 32;
pub(super) struct SiteSelector<'a, 'b> {
    pub body: &'a Body<'a>,
    jumps: &'a mut Jumps<'b>,
    /// Whether it has unknown predecessors, or is the return address of a call.
    pub needs_own_jump: Vec<bool>,
    /// The reachable branches, as indices to and from, in order.
    sources: Vec<(usize, usize)>,
    /// Whether it is in a loop without calls, which a jump in every iteration would slow down.
    pub is_in_tight_loop: Vec<bool>,
    pub is_copied: Vec<bool>,
    /// The indices set in `is_copied`, in the order in which they were set.
    copied: Vec<usize>,
}

impl<'a, 'b> SiteSelector<'a, 'b> {
    pub fn new(body: &'a Body<'a>, jumps: &'a mut Jumps<'b>) -> Self {
        let code = &body.instructions;
        let needs_own_jump = (0..code.len())
            .map(|it| body.has_unknown_predecessors[it] || code[it - 1].is_call())
            .collect();
        let branches = body.branches.iter().filter(|it| body.is_reachable[it.0]);
        let mut sources: Vec<_> = branches.map(|&(from, to)| (to, from)).collect();
        sources.sort_unstable();
        let mut is_in_tight_loop = vec![false; code.len()];
        for &(to, from) in
            sources.iter().filter(|(to, from)| (*to..to + 4 * MAX_COPIED).contains(from))
        {
            if code[to..from].iter().all(|it| !it.is_call() && it.flow != Flow::Return) {
                is_in_tight_loop[to..=from].fill(true);
            }
        }
        let is_copied = vec![false; code.len()];
        Self {
            body,
            jumps,
            needs_own_jump,
            sources,
            is_in_tight_loop,
            is_copied,
            copied: Vec::new(),
        }
    }

    /// Runs `work`, and rolls back its changes if it fails.
    pub fn attempt(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let (copied, jumps) = (self.copied.len(), self.jumps.count());
        let succeeded = work(self);
        if !succeeded {
            self.copied.drain(copied..).for_each(|index| self.is_copied[index] = false);
            self.jumps.truncate(jumps);
        }
        succeeded
    }

    /// Routes every path to an instruction through the copy, as cheaply as possible. Returns
    /// whether it succeeded.
    pub fn cover(&mut self, index: usize, max_cost: Cost) -> bool {
        let max_copied = self.copied.len() + MAX_COPIED;
        let in_loops = [self.is_in_tight_loop[index], true];
        let tries = Cost::ALL.into_iter().filter(|&cost| cost <= max_cost.min(Cost::AnyPage));
        let tries = in_loops
            .into_iter()
            .flat_map(|in_loops| tries.clone().map(move |cost| (cost, in_loops)));
        tries.chain([(max_cost, true)]).any(|(cost, in_loops)| {
            self.attempt(|this| this.cover_paths(index, cost, in_loops, max_copied))
        })
    }

    fn cover_paths(&mut self, index: usize, cost: Cost, in_loops: bool, max_copied: usize) -> bool {
        if self.is_copied[index]
            || (in_loops || !self.is_in_tight_loop[index]) && self.add_jump(index, cost)
        {
            return true;
        }
        if self.needs_own_jump[index] || !self.can_copy(index) || self.copied.len() >= max_copied {
            return false;
        }
        self.copy(index);
        let falls_in =
            self.body.is_reachable[index - 1] && self.body.instructions[index - 1].falls_through();
        let mut sources = self.branches_to(index).into_iter().chain(falls_in.then_some(index - 1));
        sources.all(|source| self.cover_paths(source, cost, in_loops, max_copied))
    }

    pub fn add_jump(&mut self, index: usize, cost: Cost) -> bool {
        let code = &self.body.instructions;
        let room = |end: usize| code[end - 1].end() - code[index].address;
        let is_padding = |next: usize| !self.body.is_reachable[next] && code[next].is_nop_or_int3;
        let is_free = |next: usize, is_at_exec: bool| {
            is_padding(next) || is_at_exec && !self.is_target(next) && self.can_copy(next)
        };
        let ends = [self.jumps.is_at_exec, false].map(|is_at_exec| {
            let stops = |&end: &usize| {
                end == code.len() || room(end) >= JUMP_LENGTH || !is_free(end, is_at_exec)
            };
            (index + 1..).find(stops).unwrap_or(index + 1)
        });
        if !self.can_copy(index) {
            return false;
        }
        let Some(end) =
            ends.into_iter().find(|&end| self.jumps.add(code[index].address, room(end), cost))
        else {
            return false;
        };
        (index..end).filter(|&it| self.body.is_reachable[it]).for_each(|it| self.copy(it));
        true
    }

    pub fn can_copy(&self, index: usize) -> bool {
        let it = &self.body.instructions[index];
        // The kernel aborts a restartable sequence only while rip is inside it, so its code must
        // not be copied. A probe could only get into one through its start, a branch out of it, or
        // its commit store.
        let may_be_in_sequence = || {
            let effect = self.body.effect_of(index);
            let stores = effect.stores && effect.pushed.is_none() && !it.is_call();
            stores
                || matches!(it.flow, Flow::Branch(_))
                || index > 0 && self.body.has_unknown_predecessors[index]
        };
        self.body.is_reachable[index]
            && it.is_relocatable
            && !(self.body.may_have_rseq && may_be_in_sequence())
    }

    pub fn copy(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_copied[index], true) {
            self.copied.push(index);
        }
    }

    pub fn is_target(&self, index: usize) -> bool {
        self.needs_own_jump[index] || self.sources.binary_search_by_key(&index, |it| it.0).is_ok()
    }

    pub fn branches_to(&self, index: usize) -> Vec<usize> {
        let from = &self.sources[self.sources.partition_point(|it| it.0 < index)..];
        from.iter().take_while(|it| it.0 == index).map(|it| it.1).collect()
    }
}
