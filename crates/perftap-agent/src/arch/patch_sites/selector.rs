//! Chooses which instructions of a function are copied to trampolines, and which get a jump there.
//!
//! Probes run in the copy, so every path to a probed instruction must take a jump and then stay in
//! the copy. If the instruction has no room for a jump, one is placed earlier on each path. An
//! `on_entry` probe may instead be delayed by a few instructions.

use super::effect::Effect;
use super::jumps::{Cost, JUMP_LENGTH, Jump, Jumps};
use super::{Detour, Flow, Instruction};

/// How many instructions may be copied for one probe.
const MAX_COPIED: usize = 32;
/// By how many instructions a probe may be delayed.
const MAX_DELAY: usize = 12;
/// A probe's number has a signed byte for the stack growth, in words, during that delay.
const MAX_STACK_GROWTH: i32 = 127 * 8;

/// The probes to run at an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probes {
    /// A hook, a detour and a site that run when control enters through the instruction's jump.
    pub hook: Option<u32>,
    pub detour: Option<Detour>,
    pub on_entry: Option<u32>,
    /// By how many bytes the stack has grown since the point that a delayed `on_entry` probe
    /// reports.
    pub(super) stack_growth: i32,
    /// A site reported whenever the instruction is about to execute.
    pub(super) on_execute: Option<u32>,
    /// A site reported when it calls, jumps or returns.
    pub on_transfer: Option<u32>,
}

/// A function's instructions and trailing padding, with its control flow graph.
#[derive(Default)]
pub(crate) struct Body<'a> {
    pub instructions: Vec<Instruction>,
    pub bytes: &'a [u8],
    /// Whether control may arrive by other means than `branches` and the instruction before.
    pub has_unknown_predecessors: Vec<bool>,
    pub is_reachable: Vec<bool>,
    /// The branches within the function, as indices from and to, in order.
    pub branches: Vec<(usize, usize)>,
    /// Whether data refers to addresses inside it for an unknown purpose, as an rseq descriptor
    /// does.
    pub may_have_rseq: bool,
}

impl Body<'_> {
    pub(super) fn bytes_of(&self, index: usize) -> &[u8] {
        let it = &self.instructions[index];
        &self.bytes[(it.address - self.instructions[0].address) as usize..][..it.length.into()]
    }

    pub(super) fn effect_of(&self, index: usize) -> Effect {
        Effect::of(self.bytes_of(index))
    }
}

pub(crate) struct PatchSites {
    pub is_copied: Vec<bool>,
    pub(super) jumps: Vec<Jump>,
    /// The jump for the entry is at this instruction, and its trampoline first undoes those before.
    pub(super) undone: usize,
}

/// Moves each `on_entry` probe to the instruction where it will run. Returns `None` if the entry
/// cannot be probed, or if `needs_returns` is set and a return cannot. Other probes are omitted
/// where there is no room.
pub(crate) fn choose_patch_sites(
    body: &Body,
    probes: &mut [Probes],
    needs_returns: bool,
    jumps: &mut Jumps,
) -> Option<PatchSites> {
    let mut selector = SiteSelector::new(body, jumps);
    let Some(undone) = selector.place_required(probes, needs_returns) else {
        jumps.truncate(0);
        return None;
    };
    for index in (0..probes.len()).filter(|&index| probes[index].on_transfer.is_some()) {
        selector.cover(index, Cost::LastResort);
    }
    for index in (1..probes.len()).rev() {
        if probes[index].on_entry.is_some() && selector.needs_own_jump[index] {
            selector.place_return_point(index, probes);
        }
    }
    Some(PatchSites { is_copied: selector.is_copied, jumps: jumps.finish_function(), undone })
}

struct SiteSelector<'a, 'b> {
    body: &'a Body<'a>,
    jumps: &'a mut Jumps<'b>,
    /// Whether it has unknown predecessors, or is the return address of a call.
    needs_own_jump: Vec<bool>,
    /// The reachable branches, as indices to and from, in order.
    sources: Vec<(usize, usize)>,
    /// Whether it is in a loop without calls, which a jump in every iteration would slow down.
    is_in_tight_loop: Vec<bool>,
    is_copied: Vec<bool>,
    /// The indices set in `is_copied`, in the order in which they were set.
    copied: Vec<usize>,
}

impl<'a, 'b> SiteSelector<'a, 'b> {
    fn new(body: &'a Body<'a>, jumps: &'a mut Jumps<'b>) -> Self {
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

    /// Returns how many instructions the entry's trampoline undoes.
    fn place_required(&mut self, probes: &mut [Probes], needs_returns: bool) -> Option<usize> {
        let Probes { hook, detour, on_entry, .. } = probes[0];
        let mut undone = 0;
        if hook.is_some() || detour.is_some() {
            (undone, _) =
                self.place_entry_probe(&self.undoable_prefix(), Cost::LastResort, true)?;
            (0..undone).for_each(|index| self.copy(index));
        } else if on_entry.is_some() {
            let (block, line) = (self.straight_line(0, false), self.straight_line(0, true));
            let tries =
                [(&block, Cost::AnyPage), (&line, Cost::AnyPage), (&line, Cost::LastResort)];
            delay_entry_probe(
                probes,
                0,
                tries.into_iter().find_map(|(it, cost)| self.place_entry_probe(it, cost, true))?,
            );
        }
        let is_required = |index: &usize| {
            let is_return = self.body.instructions[*index].flow == Flow::Return;
            needs_returns && is_return && probes[*index].on_transfer.is_some()
        };
        let returns: Vec<usize> = (0..probes.len()).filter(is_required).collect();
        returns.into_iter().all(|index| self.cover(index, Cost::LastResort)).then_some(undone)
    }

    /// Places the probe for a call's return address or a landing pad. Running it too often only
    /// costs time, so it may instead go on each path from there, even where other paths merge in.
    fn place_return_point(&mut self, index: usize, probes: &mut [Probes]) {
        let line = self.straight_line(index, false);
        for cost in [Cost::WideRange, Cost::NarrowRange, Cost::LastResort] {
            if let Some(found) = self.place_entry_probe(&line, cost, false) {
                return delay_entry_probe(probes, index, found);
            }
            let mut found = Vec::new();
            if self.attempt(|this| this.cover_successors(index, 0, MAX_DELAY, cost, &mut found)) {
                let site = probes[index].on_entry.take();
                return found.into_iter().for_each(|it| probes[it].on_execute = site);
            }
        }
    }

    /// On each path from `index`, finds or creates a copied instruction within `steps`
    /// instructions, at which the stack is no deeper.
    fn cover_successors(
        &mut self,
        index: usize,
        growth: i32,
        steps: usize,
        cost: Cost,
        found: &mut Vec<usize>,
    ) -> bool {
        let Some(it) = self.body.instructions.get(index).filter(|_| steps > 0) else {
            return false;
        };
        if growth <= 0
            && !self.is_in_tight_loop[index]
            && (self.is_copied[index] || self.add_jump(index, cost))
        {
            found.push(index);
            return true;
        }
        let branch = self
            .body
            .branches
            .binary_search_by_key(&index, |it| it.0)
            .map(|it| self.body.branches[it].1);
        let effect = self.body.effect_of(index);
        let growth = effect.stack_growth.and_then(|it| it.checked_add(growth));
        let mut continues =
            |next| growth.is_some_and(|it| self.cover_successors(next, it, steps - 1, cost, found));
        match (it.flow, branch) {
            (Flow::Next, _) => it.is_relocatable && !effect.repeats && continues(index + 1),
            (Flow::Jump(_), Ok(target)) => continues(target),
            (Flow::Branch(_), Ok(target)) => continues(index + 1) && continues(target),
            (flow, _) => flow == Flow::Trap,
        }
    }

    /// Finds the cheapest, then earliest, instruction in `line` that can take the jump for an
    /// `on_entry` probe at its start. A branch into the line is not an entry. It skips the probe if
    /// it runs in the copy, which is required for a function's entry.
    fn place_entry_probe(
        &mut self,
        line: &[(usize, i32)],
        max_cost: Cost,
        is_required: bool,
    ) -> Option<(usize, i32)> {
        let branch_cost = if is_required { max_cost } else { Cost::WideRange };
        Cost::ALL.into_iter().filter(|&cost| cost <= max_cost).find_map(|cost| {
            line.iter().copied().find(|&(index, _)| {
                self.attempt(|this| {
                    (this.is_copied[index] || this.add_jump(index, cost))
                        && (this.attempt(|this| this.cover_branches(line[0].0, index, branch_cost))
                            || !is_required)
                })
            })
        })
    }

    /// Routes all branches into `first..=last` through the copy, which continues up to `last`.
    fn cover_branches(&mut self, first: usize, last: usize, max_cost: Cost) -> bool {
        let Some(target) = (first..=last).find(|&it| !self.branches_to(it).is_empty()) else {
            return true;
        };
        (target..last).all(|index| self.can_copy(index)) && {
            (target..last).for_each(|index| self.copy(index));
            let branches: Vec<usize> =
                (target..=last).flat_map(|it| self.branches_to(it)).collect();
            branches.into_iter().all(|from| self.cover(from, max_cost))
        }
    }

    /// Runs `work`, and rolls back its changes if it fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let (copied, jumps) = (self.copied.len(), self.jumps.count());
        let succeeded = work(self);
        if !succeeded {
            self.copied.drain(copied..).for_each(|index| self.is_copied[index] = false);
            self.jumps.truncate(jumps);
        }
        succeeded
    }

    /// The straight-line code from `first` on, with the stack growth before each instruction.
    fn straight_line(&self, first: usize, passes_branch_targets: bool) -> Vec<(usize, i32)> {
        let next = |&(index, growth): &(usize, i32)| {
            let (it, effect) = (&self.body.instructions[index], self.body.effect_of(index));
            let growth = growth.checked_add(effect.stack_growth?)?;
            let continues = it.flow == Flow::Next && it.is_relocatable && !effect.repeats;
            let is_end = self.needs_own_jump.get(index + 1) != Some(&false)
                || !passes_branch_targets && self.is_target(index + 1);
            (continues
                && !is_end
                && growth % 8 == 0
                && growth.unsigned_abs() <= MAX_STACK_GROWTH as u32)
                .then_some((index + 1, growth))
        };
        std::iter::successors(Some((first, 0)), next).take(MAX_DELAY + 1).collect()
    }

    /// The prefix of the entry's straight-line code that can be undone by popping what it pushed.
    fn undoable_prefix(&self) -> Vec<(usize, i32)> {
        // rax, r10 and r11 hold no argument, so they need not be restored.
        let (mut line, mut restorable) = (self.straight_line(0, false), 1 | 1 << 10 | 1 << 11);
        let cannot_undo = |&(index, _): &(usize, i32)| {
            let effect = self.body.effect_of(index);
            restorable |= effect.pushed.map_or(0, |register| 1 << register);
            let is_undoable = effect.pushed.is_some()
                || !effect.stores
                    && effect.written & !restorable == 0
                    && effect.stack_growth >= Some(0);
            !is_undoable || !self.can_copy(index)
        };
        if let Some(last) = line.iter().position(cannot_undo) {
            line.truncate(last + 1);
        }
        line
    }

    /// Routes every path to an instruction through the copy, as cheaply as possible. Returns
    /// whether it succeeded.
    fn cover(&mut self, index: usize, max_cost: Cost) -> bool {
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

    fn add_jump(&mut self, index: usize, cost: Cost) -> bool {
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

    fn can_copy(&self, index: usize) -> bool {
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

    fn copy(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_copied[index], true) {
            self.copied.push(index);
        }
    }

    fn is_target(&self, index: usize) -> bool {
        self.needs_own_jump[index] || self.sources.binary_search_by_key(&index, |it| it.0).is_ok()
    }

    fn branches_to(&self, index: usize) -> Vec<usize> {
        let from = &self.sources[self.sources.partition_point(|it| it.0 < index)..];
        from.iter().take_while(|it| it.0 == index).map(|it| it.1).collect()
    }
}

fn delay_entry_probe(probes: &mut [Probes], from: usize, (to, stack_growth): (usize, i32)) {
    let on_entry = probes[from].on_entry.take();
    probes[to] = Probes { on_entry, stack_growth, ..probes[to] };
}
