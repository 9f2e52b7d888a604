//! Chooses which instructions of a function move to trampolines, and how control gets there.
//!
//! An instruction with a probe has to move. Wherever control can enter moved code from outside, a
//! jump is written over it: five bytes, or two that lead to five in space nearby that has fallen free.
//!
//! No page relies on the patches in another. Each is written at once, so the code is right however
//! many of them have been written when perftap dies.

use std::ops::Range;

use super::{Instruction, PAGE};

pub(super) const LONG_JUMP: u64 = 5;
const SHORT_JUMP: u64 = 2;
/// A little more than a short jump spans.
const NEIGHBOURHOOD: u64 = 140;
const MOST_ROUNDS: usize = 64;

/// How much it matters that an instruction moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    #[default]
    None,
    Wanted,
    Required,
}

/// What is to happen at an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probes {
    pub need: Need,
    /// A hook, and a site, for when control arrives other than by a branch that has moved.
    pub hook: Option<u32>,
    pub detour: Option<super::Detour>,
    pub arrival: Option<u32>,
    /// A site for when it calls, jumps or returns.
    pub departure: Option<u32>,
}

/// A function's instructions, with the padding after it, and every way to each.
#[derive(Default)]
pub(crate) struct Body {
    pub instructions: Vec<Instruction>,
    /// Whether control may arrive by other means than `branches` and the instruction before.
    pub is_pinned: Vec<bool>,
    pub is_reachable: Vec<bool>,
    /// The branches within the function, as indices from and to.
    pub branches: Vec<(usize, usize)>,
    /// Whether only the least may move, since tables refer to its inside for an unknown purpose.
    pub is_delicate: bool,
}

pub(crate) struct Windows {
    pub is_moved: Vec<bool>,
    /// Each instruction that gets a jump, in order, and the address of its long jump.
    pub(super) entrances: Vec<(usize, u64)>,
}

/// `None` if a required instruction cannot move.
pub(crate) fn choose_windows(body: &Body, probes: &[Probes]) -> Option<Windows> {
    let mut chooser = Chooser::new(body, probes);
    for index in (0..probes.len()).filter(|&index| probes[index].need != Need::None) {
        if !chooser.can_move(index) {
            (probes[index].need != Need::Required).then_some(())?;
        } else if !chooser.open_window(index) && !body.is_delicate {
            chooser.move_neighbourhood(index);
        }
    }
    for _ in 0..MOST_ROUNDS {
        match chooser.place_jumps() {
            Ok(entrances) => return Some(Windows { is_moved: chooser.is_moved, entrances }),
            Err(cramped) => {
                for index in cramped.into_iter().flatten() {
                    (probes[index].need != Need::Required).then_some(())?;
                    chooser.is_moved[index] = false;
                }
            }
        }
    }
    None
}

struct Chooser<'a> {
    body: &'a Body,
    probes: &'a [Probes],
    /// Entered from where we cannot follow, from a call, or from another page.
    is_fixed: Vec<bool>,
    is_target: Vec<bool>,
    is_moved: Vec<bool>,
}

impl<'a> Chooser<'a> {
    fn new(body: &'a Body, probes: &'a [Probes]) -> Self {
        let code = &body.instructions;
        let page = |index: usize| code[index].address / PAGE;
        let mut is_fixed = body.is_pinned.clone();
        for index in 1..code.len() {
            is_fixed[index] |= code[index - 1].is_call() || page(index - 1) != page(index);
        }
        let mut is_target = is_fixed.clone();
        for &(from, to) in &body.branches {
            is_target[to] = true;
            is_fixed[to] |= page(from) != page(to);
        }
        Self { body, probes, is_fixed, is_target, is_moved: vec![false; code.len()] }
    }

    fn can_move(&self, index: usize) -> bool {
        self.body.is_reachable[index] && self.body.instructions[index].is_movable
    }

    fn is_spare(&self, index: usize) -> bool {
        !self.body.is_reachable[index] && self.body.instructions[index].is_filler
    }

    /// The bytes of some instructions, as far as they lie in the page of the first.
    fn bytes(&self, window: &Range<usize>) -> Range<u64> {
        let start = self.body.instructions[window.start].address;
        start..self.body.instructions[window.end - 1].end().min((start / PAGE + 1) * PAGE)
    }

    fn size(&self, window: &Range<usize>) -> u64 {
        let bytes = self.bytes(window);
        bytes.end - bytes.start
    }

    /// Moves the fewest instructions around one that make room for a long jump, if any do.
    fn open_window(&mut self, index: usize) -> bool {
        let mut window = index..index + 1;
        while self.size(&window) < LONG_JUMP {
            let (next, code) = (window.end, &self.body.instructions);
            let may_add = next < code.len() && !self.is_target[next];
            if may_add && (self.is_spare(next) || self.can_move(next)) {
                window.end += 1;
            } else if !self.is_target[window.start] && self.can_move(window.start - 1) {
                window.start -= 1;
            } else {
                break;
            }
        }
        window.clone().for_each(|index| self.is_moved[index] = self.can_move(index));
        self.size(&window) >= LONG_JUMP
    }

    /// Once the branches to an instruction have moved too, it needs no jump of its own.
    fn move_neighbourhood(&mut self, index: usize) {
        let code = &self.body.instructions;
        let first = code.partition_point(|it| it.address + NEIGHBOURHOOD < code[index].address);
        let end = code.partition_point(|it| it.address < code[index].address + NEIGHBOURHOOD);
        for (near, it) in (first..).zip(&code[first..end]) {
            self.is_moved[near] |= self.can_move(near) && !it.is_call();
        }
    }

    /// The entrances, or else the stretches that cannot have one and must stay.
    fn place_jumps(&self) -> Result<Vec<(usize, u64)>, Vec<Range<usize>>> {
        let (mut entrances, mut short, mut cramped) = (Vec::new(), Vec::new(), Vec::new());
        let mut free = Vec::new();
        for (stretch, is_entered) in self.stretches() {
            let bytes = self.bytes(&stretch);
            let is_useful = |index: usize| {
                self.probes[index].need != Need::None
                    || self.body.instructions[index].destination().is_some()
            };
            let taken = match bytes.end - bytes.start {
                _ if !is_entered => 0,
                LONG_JUMP.. => {
                    entrances.push((stretch.start, bytes.start));
                    LONG_JUMP
                }
                SHORT_JUMP.. if stretch.clone().any(is_useful) => {
                    short.push(stretch);
                    continue;
                }
                _ => {
                    cramped.push(stretch);
                    continue;
                }
            };
            free.push(bytes.start + taken..bytes.end);
        }
        let need = |stretch: &Range<usize>| stretch.clone().map(|it| self.probes[it].need).max();
        short.sort_by_key(|stretch| std::cmp::Reverse(need(stretch)));
        for stretch in short {
            match take_island(&mut free, self.body.instructions[stretch.start].address) {
                Some(island) => entrances.push((stretch.start, island)),
                None => cramped.push(stretch),
            }
        }
        entrances.sort_unstable();
        if cramped.is_empty() { Ok(entrances) } else { Err(cramped) }
    }

    /// The runs of moved and spare instructions, cut wherever control enters, and whether it does.
    fn stretches(&self) -> Vec<(Range<usize>, bool)> {
        let (body, is_moved) = (self.body, &self.is_moved);
        let mut is_entered = self.is_fixed.clone();
        let stays = |index: usize| !is_moved[index] && body.is_reachable[index];
        for &(from, to) in &body.branches {
            is_entered[to] |= stays(from);
        }
        let mut stretches: Vec<(Range<usize>, bool)> = Vec::new();
        for index in (0..is_moved.len()).filter(|&index| is_moved[index] || self.is_spare(index)) {
            let is_entered = is_moved[index]
                && (is_entered[index]
                    || stays(index - 1) && body.instructions[index - 1].falls_through());
            match stretches.last_mut() {
                Some((last, _)) if last.end == index && !is_entered && !self.is_fixed[index] => {
                    last.end += 1;
                }
                _ => stretches.push((index..index + 1, is_entered)),
            }
        }
        stretches
    }
}

/// Five free bytes that a short jump at an address reaches, in its page. `free` is in order.
fn take_island(free: &mut [Range<u64>], jump: u64) -> Option<u64> {
    let from = jump + SHORT_JUMP;
    let (lowest, highest) = (from.saturating_sub(128), from + 127);
    let first = free.partition_point(|space| space.end <= lowest);
    let near = free[first..].iter_mut().take_while(|space| space.start <= highest);
    near.filter(|space| space.start / PAGE == jump / PAGE).find_map(|space| {
        let island = space.start.max(lowest);
        (island + LONG_JUMP <= space.end).then(|| {
            space.start = island + LONG_JUMP;
            island
        })
    })
}
