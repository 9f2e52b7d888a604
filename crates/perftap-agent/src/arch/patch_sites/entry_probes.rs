//! Places the probes that run when control arrives: at a function's entry, at a return address and
//! at a landing pad.

use super::selector::SiteSelector;
use crate::arch::jumps::Cost;
use crate::arch::{Flow, Probes};

/// By how many instructions a probe may be delayed.
const MAX_DELAY: usize = 12;
/// A probe's number has a signed byte for the stack growth, in words, during that delay.
const MAX_STACK_GROWTH: i32 = 127 * 8;

impl SiteSelector<'_, '_> {
    /// Places the entry's probes and, with `needs_returns`, those of all returns. Returns how many
    /// instructions the entry's trampoline undoes.
    pub fn place_required(&mut self, probes: &mut [Probes], needs_returns: bool) -> Option<usize> {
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
    pub fn place_return_point(&mut self, index: usize, probes: &mut [Probes]) {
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
}

fn delay_entry_probe(probes: &mut [Probes], from: usize, (to, stack_growth): (usize, i32)) {
    let on_entry = probes[from].on_entry.take();
    probes[to] = Probes { on_entry, stack_growth, ..probes[to] };
}
