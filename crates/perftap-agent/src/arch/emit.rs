//! Writes trampolines: the copied instructions with their probes.
//!
//! No return address is ever changed, and a copied call pushes the one that it would have pushed. So
//! unwinders, `longjmp`, coroutines and debuggers find the stack just as it is without us.

use std::ops::Range;

use super::cfi::Row;
use super::jumps::{JUMP, JUMP_LENGTH, Jump};
use super::patch_sites::PatchSites;
use super::{Body, Flow, Instruction, Probes, Reference};
use crate::layout::*;

const RED_ZONE: u8 = 128;
const SHORT_JUMP: u8 = 0xeb;
/// The bytes that [`Trampolines::probe`] writes.
const PROBE_LENGTH: u8 = 24;

/// Hands a function's calls to the agent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Detour {
    /// Its role and arguments, as the heap's layout describes them.
    pub shape: [u8; 4],
}

/// The trampolines of one file, for any address of it and of them.
#[derive(Hash)]
pub(crate) struct Trampolines {
    /// It starts with room for the region's header.
    pub(super) code: Vec<u8>,
    /// The distances in `code` that lead into the file, and its addresses there.
    pub(super) distances: Vec<u32>,
    pub(super) addresses: Vec<u32>,
    pub(super) patches: Vec<Patch>,
    pub(super) rows: Vec<Row>,
    pub(super) functions: Vec<Function>,
}

#[derive(Hash)]
pub(super) struct Function {
    /// The bytes of the file that its patches rely on.
    pub extent: Range<u64>,
    /// Its part of the code, of the patches and of the rows.
    pub code: Range<u32>,
    pub patches: Range<usize>,
    pub rows: Range<usize>,
}

#[derive(Hash)]
pub(super) struct Patch {
    pub jump: Jump,
    /// Where in the code it leads.
    pub target: u32,
    pub original: [u8; JUMP_LENGTH as usize],
    /// Whether unwinders need it to get through our code.
    pub serves_unwinder: bool,
}

impl Default for Trampolines {
    fn default() -> Self {
        let (distances, addresses, patches, rows, functions) = Default::default();
        Self {
            code: vec![0; REGION_HEADER_SIZE as usize],
            distances,
            addresses,
            patches,
            rows,
            functions,
        }
    }
}

impl Trampolines {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn add(&mut self, body: &Body, probes: &[Probes], patch_sites: &PatchSites) {
        let PatchSites { is_copied, jumps, undone } = patch_sites;
        let (code, start, first_row) = (&body.instructions, self.here(), self.rows.len());
        // For each instruction: where a jump leads, and where a branch in the copy does.
        let mut labels = vec![(start, start); code.len()];
        let mut inner_jumps = Vec::new();
        self.undo(body, *undone);
        for (index, it) in code.iter().enumerate().filter(|&(index, _)| is_copied[index]) {
            let Probes { hook, detour, arrival, stack_growth, passing, departure } = probes[index];
            let falls_in = index > 0
                && is_copied[index - 1]
                && code[index - 1].falls_through()
                && !code[index - 1].is_call();
            if falls_in && arrival.is_some() {
                self.row(it.address, 0);
                self.code.extend([SHORT_JUMP, PROBE_LENGTH]);
            }
            labels[index].0 = if index == *undone { start } else { self.here() };
            self.row(it.address, 0);
            self.probe(it, HOOK_ENTRY, hook);
            detour.inspect(|detour| self.detour(it, detour));
            let distance = ((stack_growth / 8) as u32) << SITE_BITS;
            self.probe(it, PROBE_ENTRY, arrival.map(|site| site | distance));
            labels[index].1 = self.here();
            self.probe(it, PROBE_ENTRY, passing);
            if let Some(target) = self.copy(it, body.bytes_of(index), departure) {
                match code.binary_search_by_key(&target, |it| it.address) {
                    Ok(to) if is_copied[to] && !it.is_call() => {
                        inner_jumps.push((self.here(), to));
                        self.code.extend([0; 4]);
                    }
                    _ => self.distance_to(target),
                }
            }
            if is_copied.get(index + 1) != Some(&true) && it.falls_through() && !it.is_call() {
                self.row(it.end(), 0);
                self.code.push(JUMP);
                self.distance_to(it.end());
            }
        }
        for (at, to) in inner_jumps {
            add_at(&mut self.code, at, labels[to].1.wrapping_sub(at + 4));
        }

        let (first_patch, origin) = (self.patches.len(), code[0].address);
        let serves_unwinder =
            probes[0].detour.is_some_and(|it| u64::from(it.shape[0]) >= ROLE_FIND_OBJECT);
        for &jump in jumps {
            let mut original = [0; JUMP_LENGTH as usize];
            let length = usize::from(jump.length);
            original[..length]
                .copy_from_slice(&body.bytes[(jump.address - origin) as usize..][..length]);
            let target = labels[code.partition_point(|it| it.address < jump.address)].0;
            self.patches.push(Patch { jump, target, original, serves_unwinder });
        }
        self.functions.push(Function {
            extent: origin
                ..jumps.iter().map(Jump::end).fold(origin + body.bytes.len() as u64, u64::max),
            code: start..self.here(),
            patches: first_patch..self.patches.len(),
            rows: first_row..self.rows.len(),
        });
    }

    /// Takes a thread that has run so many instructions of a function back to its entry.
    fn undo(&mut self, body: &Body, count: usize) {
        for index in (0..count).rev() {
            let effect = body.effect_of(index);
            let undoing = match (effect.pushed, effect.stack_growth) {
                (Some(register @ ..8), _) => vec![0x58 + register], // pop
                (Some(register), _) => vec![0x41, 0x58 + register - 8],
                (None, Some(0) | None) => continue,
                (None, Some(growth)) => [[0x48, 0x8d, 0xa4, 0x24], growth.to_le_bytes()].concat(), // lea rsp, [rsp + growth]
            };
            self.row(body.instructions[index].end(), 0);
            self.code.extend(undoing);
        }
    }

    /// Writes an instruction anew. If it has a target, the distance to that is still to be added.
    fn copy(&mut self, it: &Instruction, bytes: &[u8], departure: Option<u32>) -> Option<u64> {
        if it.is_call() {
            self.push_return_address(it);
        }
        if let Flow::Branch(target) = it.flow {
            let is_short = bytes.len() < 6 || bytes[bytes.len() - 6] != 0x0f;
            let condition = bytes[bytes.len() - if is_short { 2 } else { 5 }] & 0xf;
            if departure.is_none() {
                self.code.extend([0x0f, 0x80 | condition]);
                return Some(target);
            }
            // The opposite condition leads past the probe and the jump.
            self.code.extend([0x70 | (condition ^ 1), 0]);
            let after = self.code.len();
            self.probe(it, PROBE_ENTRY, departure);
            self.code[after - 1] = (self.code.len() - after) as u8 + JUMP_LENGTH as u8;
            self.code.push(JUMP);
            return Some(target);
        }
        self.probe(it, PROBE_ENTRY, departure);
        if let Flow::Jump(target) | Flow::Call(target) = it.flow {
            self.code.push(JUMP);
            return Some(target);
        }
        let start = self.code.len();
        self.code.extend(bytes);
        if let Some(opcode) = bytes.iter().position(|&byte| byte == 0xff).filter(|_| it.is_call()) {
            // From FF /2, a call, to FF /4, a jump.
            self.code[start + opcode + 1] ^= (2 ^ 4) << 3;
        }
        if matches!(it.reference, Reference::Address(_) | Reference::Access(_)) {
            let at = start as u32 + u32::from(it.distance_at);
            add_at(&mut self.code, at, (it.address as u32).wrapping_sub(start as u32));
            self.distances.push(at);
        }
        None
    }

    /// A real call comes first, so that the processor's own record of calls keeps its depth.
    fn push_return_address(&mut self, call: &Instruction) {
        self.code.extend([0xe8, 8, 0, 0, 0]); // call past the address
        self.addresses.push(self.here());
        self.code.extend(call.end().to_le_bytes());
        self.row(call.address, 8);
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x08]); // lea rsp, [rsp + 8]
        self.row(call.address, 0);
        self.code.extend([0xff, 0x35]); // push [rip + the address]
        self.code.extend((-19i32).to_le_bytes());
        self.row(call.address, 8);
    }

    fn probe(&mut self, it: &Instruction, entry: u64, number: Option<u32>) {
        let Some(number) = number else { return };
        let depth = self.rows.last().map_or(0, |row| row.depth);
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x80]); // lea rsp, [rsp - 128]
        self.row(it.address, depth + RED_ZONE);
        self.code.push(0x68); // push
        self.code.extend(number.to_le_bytes());
        self.row(it.address, depth + RED_ZONE + 8);
        self.code.extend([0xff, 0x15]); // call [rip + the entry's address]
        self.code.extend((entry as u32).wrapping_sub(self.here() + 4).to_le_bytes());
        self.code.extend([0x48, 0x8d, 0xa4, 0x24, 0x88, 0, 0, 0]); // lea rsp, [rsp + 136]
        self.row(it.address, depth);
    }

    fn detour(&mut self, it: &Instruction, &Detour { shape }: &Detour) {
        let entry = match shape.map(u64::from) {
            [ROLE_ALLOCATE, 0, NO_ARGUMENT, _] => MALLOC_ENTRY,
            [ROLE_FREE, .., 0] => FREE_ENTRY,
            _ => DETOUR_ENTRY,
        };
        self.code.extend([0x41, 0x53]); // push r11
        self.row(it.address, 8);
        self.code.extend([0x4c, 0x8d, 0x1d, 10, 0, 0, 0]); // lea r11, [rip + 10]
        self.code.extend([0xff, 0x25]); // jmp [rip + the entry's address]
        self.code.extend((entry as u32).wrapping_sub(self.here() + 4).to_le_bytes());
        self.code.extend(shape);
        self.code.extend([0x41, 0x5b]); // pop r11
        self.row(it.address, 0);
    }

    /// Says that the code from here on stands for an instruction, with so many bytes more on the stack.
    fn row(&mut self, address: u64, depth: u8) {
        self.rows.push(Row { offset: self.here(), depth, address });
    }

    fn distance_to(&mut self, target: u64) {
        self.distances.push(self.here());
        self.code.extend((target as u32).wrapping_sub(self.here() + 4).to_le_bytes());
    }

    fn here(&self) -> u32 {
        self.code.len() as u32
    }
}

pub(super) fn add_at(code: &mut [u8], at: u32, amount: u32) {
    if let Some(word) = code[at as usize..].first_chunk_mut() {
        *word = u32::from_le_bytes(*word).wrapping_add(amount).to_le_bytes();
    }
}
