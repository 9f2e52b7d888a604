//! Chooses which instructions of a function are copied to trampolines, and which get a jump there.
//!
//! A probe runs in the copy, so every path to its instruction must pass a jump and stay in the copy from
//! there. An instruction that cannot take a jump itself gets one earlier on each path. A probe for an
//! arrival may instead come a few instructions late.

use super::effect::Effect;
use super::jumps::{Cost, JUMP_LENGTH, Jump, Jumps};
use super::{Detour, Flow, Instruction};

/// How many instructions may be copied for the sake of one probe.
const MAX_COPIED: usize = 32;
/// By how many instructions a probe may be late.
const MAX_DELAY: usize = 12;
/// A probe's number has a signed byte for the words by which the stack has grown meanwhile.
const MAX_STACK_GROWTH: i32 = 127 * 8;

/// What is to happen at an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probes {
    /// A hook, a detour and a site, for when control arrives by the instruction's jump.
    pub hook: Option<u32>,
    pub detour: Option<Detour>,
    pub arrival: Option<u32>,
    /// By how many bytes the stack has grown since the arrival that the site stands for.
    pub(super) stack_growth: i32,
    /// A site for whenever it is about to run.
    pub(super) passing: Option<u32>,
    /// A site for when it calls, jumps or returns.
    pub departure: Option<u32>,
}

/// A function's instructions, with the padding after it, and every way to each.
#[derive(Default)]
pub(crate) struct Body<'a> {
    pub instructions: Vec<Instruction>,
    pub bytes: &'a [u8],
    /// Whether control may arrive by other means than `branches` and the instruction before.
    pub has_unknown_predecessors: Vec<bool>,
    pub is_reachable: Vec<bool>,
    /// The branches within the function, as indices from and to, in order.
    pub branches: Vec<(usize, usize)>,
    /// Whether tables refer to its inside for an unknown purpose, as they do to a restartable sequence.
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

/// Moves each arrival to the instruction at which it is probed. `None` if the entry cannot have its
/// probes, or a return cannot while `needs_returns`. Any other probe is left out where it finds no room.
pub(crate) fn choose_patch_sites(
    body: &Body,
    probes: &mut [Probes],
    needs_returns: bool,
    jumps: &mut Jumps,
) -> Option<PatchSites> {
    let mut chooser = Chooser::new(body, jumps);
    let Some(undone) = chooser.place_required(probes, needs_returns) else {
        jumps.truncate(0);
        return None;
    };
    for index in (0..probes.len()).filter(|&index| probes[index].departure.is_some()) {
        chooser.cover(index, Cost::LastResort);
    }
    for index in (1..probes.len()).rev() {
        if probes[index].arrival.is_some() && chooser.needs_own_jump[index] {
            chooser.place_return_point(index, probes);
        }
    }
    Some(PatchSites { is_copied: chooser.is_copied, jumps: jumps.finish_function(), undone })
}

struct Chooser<'a, 'b> {
    body: &'a Body<'a>,
    jumps: &'a mut Jumps<'b>,
    /// Entered from where we cannot follow, or by a return from a call.
    needs_own_jump: Vec<bool>,
    /// The reachable branches, as indices to and from, in order.
    sources: Vec<(usize, usize)>,
    /// Whether it lies in a loop that calls nothing, which a jump in each round would slow down.
    is_in_tight_loop: Vec<bool>,
    is_copied: Vec<bool>,
    /// The indices that are set there, in the order in which that was done.
    copied: Vec<usize>,
}

impl<'a, 'b> Chooser<'a, 'b> {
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
        let Probes { hook, detour, arrival, .. } = probes[0];
        let mut undone = 0;
        if hook.is_some() || detour.is_some() {
            (undone, _) = self.place_arrival(&self.undoable_prefix(), Cost::LastResort, true)?;
            (0..undone).for_each(|index| self.copy(index));
        } else if arrival.is_some() {
            let (block, line) = (self.straight_line(0, false), self.straight_line(0, true));
            let tries =
                [(&block, Cost::AnyPage), (&line, Cost::AnyPage), (&line, Cost::LastResort)];
            delay_arrival(
                probes,
                0,
                tries.into_iter().find_map(|(it, cost)| self.place_arrival(it, cost, true))?,
            );
        }
        let is_required = |index: &usize| {
            let is_return = self.body.instructions[*index].flow == Flow::Return;
            needs_returns && is_return && probes[*index].departure.is_some()
        };
        let returns: Vec<usize> = (0..probes.len()).filter(is_required).collect();
        returns.into_iter().all(|index| self.cover(index, Cost::LastResort)).then_some(undone)
    }

    /// Places the probe for where a call returns or an exception lands. To run it too often costs only
    /// time, so it may also go on each of the paths from there, where others join them.
    fn place_return_point(&mut self, index: usize, probes: &mut [Probes]) {
        let line = self.straight_line(index, false);
        for cost in [Cost::WideRange, Cost::NarrowRange, Cost::LastResort] {
            if let Some(found) = self.place_arrival(&line, cost, false) {
                return delay_arrival(probes, index, found);
            }
            let mut found = Vec::new();
            if self.attempt(|this| this.cover_successors(index, 0, MAX_DELAY, cost, &mut found)) {
                let site = probes[index].arrival.take();
                return found.into_iter().for_each(|it| probes[it].passing = site);
            }
        }
    }

    /// Finds an instruction of the copy within `steps` on each path from this one, with the stack no deeper.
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
        let mut goes_on =
            |next| growth.is_some_and(|it| self.cover_successors(next, it, steps - 1, cost, found));
        match (it.flow, branch) {
            (Flow::Next, _) => it.is_movable && !effect.repeats && goes_on(index + 1),
            (Flow::Jump(_), Ok(target)) => goes_on(target),
            (Flow::Branch(_), Ok(target)) => goes_on(index + 1) && goes_on(target),
            (flow, _) => flow == Flow::Trap,
        }
    }

    /// The first and cheapest instruction of a line that can take the jump for an arrival at its start.
    /// A branch into the line is no arrival. It passes the probe if it runs in the copy, as it must for an entry.
    fn place_arrival(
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

    /// Leads the branches to the instructions from `first` to `last` through the copy, and on to `last`.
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

    /// Takes back what some work has done, if that fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let (copied, jumps) = (self.copied.len(), self.jumps.count());
        let has_worked = work(self);
        if !has_worked {
            self.copied.drain(copied..).for_each(|index| self.is_copied[index] = false);
            self.jumps.truncate(jumps);
        }
        has_worked
    }

    /// An instruction and those that always run right after it, each with the stack's growth up to it.
    fn straight_line(&self, first: usize, passes_branch_targets: bool) -> Vec<(usize, i32)> {
        let next = |&(index, growth): &(usize, i32)| {
            let (it, effect) = (&self.body.instructions[index], self.body.effect_of(index));
            let growth = growth.checked_add(effect.stack_growth?)?;
            let goes_on = it.flow == Flow::Next && it.is_movable && !effect.repeats;
            let is_end = self.needs_own_jump.get(index + 1) != Some(&false)
                || !passes_branch_targets && self.is_target(index + 1);
            (goes_on
                && !is_end
                && growth % 8 == 0
                && growth.unsigned_abs() <= MAX_STACK_GROWTH as u32)
                .then_some((index + 1, growth))
        };
        std::iter::successors(Some((first, 0)), next).take(MAX_DELAY + 1).collect()
    }

    /// The start of that line from the entry, as far as popping what was pushed takes the thread back there.
    fn undoable_prefix(&self) -> Vec<(usize, i32)> {
        // rax, r10 and r11 hold no argument, so they need not be restored.
        let (mut line, mut restorable) = (self.straight_line(0, false), 1 | 1 << 10 | 1 << 11);
        let is_lasting = |&(index, _): &(usize, i32)| {
            let effect = self.body.effect_of(index);
            restorable |= effect.pushed.map_or(0, |register| 1 << register);
            let is_undoable = effect.pushed.is_some()
                || !effect.stores
                    && effect.written & !restorable == 0
                    && effect.stack_growth >= Some(0);
            !is_undoable || !self.can_copy(index)
        };
        if let Some(last) = line.iter().position(is_lasting) {
            line.truncate(last + 1);
        }
        line
    }

    /// Leads every path to an instruction through the copy, in the cheapest way. Returns whether it could.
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
        let is_padding = |next: usize| !self.body.is_reachable[next] && code[next].is_filler;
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
        // The kernel aborts a restartable sequence only while the thread is between its two ends. A probe
        // could lie in one only by way of its start, a branch out of it, or the store that commits it.
        let may_be_in_sequence = || {
            let effect = self.body.effect_of(index);
            let stores = effect.stores && effect.pushed.is_none() && !it.is_call();
            stores
                || matches!(it.flow, Flow::Branch(_))
                || index > 0 && self.body.has_unknown_predecessors[index]
        };
        self.body.is_reachable[index]
            && it.is_movable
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

fn delay_arrival(probes: &mut [Probes], from: usize, (to, stack_growth): (usize, i32)) {
    let arrival = probes[from].arrival.take();
    probes[to] = Probes { arrival, stack_growth, ..probes[to] };
}
