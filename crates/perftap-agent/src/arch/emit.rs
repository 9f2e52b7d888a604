//! Writes trampolines: the copied instructions with their probes.
//!
//! No return address is ever changed, and a copied call pushes its original return address. So
//! unwinders, `longjmp`, coroutines and debuggers see the same stack as in an unpatched process.

use std::ops::Range;

use super::cfi::CfiRow;
use super::jumps::{JUMP, Jump};
use super::patch_sites::PatchSites;
use super::{Body, Detour, Flow, Instruction, JUMP_LENGTH, Probes, Reference};
use crate::layout::*;

const RED_ZONE: u8 = super::RED_ZONE as u8;
const SHORT_JUMP: u8 = 0xeb;
/// The bytes that [`Trampolines::probe`] writes.
const PROBE_LENGTH: u8 = 24;

/// The trampolines of one file, before they are relocated to a load address.
#[derive(Hash)]
pub(crate) struct Trampolines {
    /// It starts with room for the region's header.
    pub(super) code: Vec<u8>,
    /// The offsets in `code` of the relative and the absolute references into the file.
    pub(super) rel32_fixups: Vec<u32>,
    pub(super) abs64_fixups: Vec<u32>,
    pub(super) patches: Vec<Patch>,
    pub(super) rows: Vec<CfiRow>,
    pub(super) functions: Vec<Function>,
}

#[derive(Hash)]
pub(super) struct Function {
    /// The bytes of the file that its patches rely on.
    pub extent: Range<u64>,
    /// Its ranges in `code`, `patches` and `rows`.
    pub code: Range<u32>,
    pub patches: Range<usize>,
    pub rows: Range<usize>,
}

#[derive(Hash)]
pub(super) struct Patch {
    pub jump: Jump,
    /// The jump's target, as an offset in the trampoline code.
    pub target: u32,
    pub original: [u8; JUMP_LENGTH as usize],
    /// Whether unwinders need it to unwind through our code.
    pub is_for_unwinder: bool,
}

impl Default for Trampolines {
    fn default() -> Self {
        let (rel32_fixups, abs64_fixups, patches, rows, functions) = Default::default();
        Self {
            code: vec![0; REGION_HEADER_SIZE as usize],
            rel32_fixups,
            abs64_fixups,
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
        let (code, start, first_row) = (&body.instructions, self.current_offset(), self.rows.len());
        // For each instruction: the target for a patch's jump, and for a branch within the copy.
        let mut labels = vec![(start, start); code.len()];
        let mut inner_jumps = Vec::new();
        self.undo(body, *undone);
        for (index, it) in code.iter().enumerate().filter(|&(index, _)| is_copied[index]) {
            let Probes { hook, detour, on_entry, stack_growth, on_execute, on_transfer } =
                probes[index];
            let falls_in = index > 0
                && is_copied[index - 1]
                && code[index - 1].falls_through()
                && !code[index - 1].is_call();
            if falls_in && on_entry.is_some() {
                self.row(it.address, 0);
                self.code.extend([SHORT_JUMP, PROBE_LENGTH]);
            }
            labels[index].0 = if index == *undone { start } else { self.current_offset() };
            self.row(it.address, 0);
            self.probe(it, HOOK_ENTRY, hook);
            detour.inspect(|detour| self.detour(it, detour));
            let distance = ((stack_growth / 8) as u32) << SITE_BITS;
            self.probe(it, PROBE_ENTRY, on_entry.map(|site| site | distance));
            labels[index].1 = self.current_offset();
            self.probe(it, PROBE_ENTRY, on_execute);
            if let Some(target) = self.copy(it, body.bytes_of(index), on_transfer) {
                match code.binary_search_by_key(&target, |it| it.address) {
                    Ok(to) if is_copied[to] && !it.is_call() => {
                        inner_jumps.push((self.current_offset(), to));
                        self.code.extend([0; 4]);
                    }
                    _ => self.emit_rel32(target),
                }
            }
            if is_copied.get(index + 1) != Some(&true) && it.falls_through() && !it.is_call() {
                self.row(it.end(), 0);
                self.code.push(JUMP);
                self.emit_rel32(it.end());
            }
        }
        for (at, to) in inner_jumps {
            add_at(&mut self.code, at, labels[to].1.wrapping_sub(at + 4));
        }

        let (first_patch, origin) = (self.patches.len(), code[0].address);
        let is_for_unwinder =
            probes[0].detour.is_some_and(|it| u64::from(it.signature[0]) >= ROLE_FIND_OBJECT);
        for &jump in jumps {
            let mut original = [0; JUMP_LENGTH as usize];
            let length = usize::from(jump.length);
            original[..length]
                .copy_from_slice(&body.bytes[(jump.address - origin) as usize..][..length]);
            let target = labels[code.partition_point(|it| it.address < jump.address)].0;
            self.patches.push(Patch { jump, target, original, is_for_unwinder });
        }
        self.functions.push(Function {
            extent: origin
                ..jumps.iter().map(Jump::end).fold(origin + body.bytes.len() as u64, u64::max),
            code: start..self.current_offset(),
            patches: first_patch..self.patches.len(),
            rows: first_row..self.rows.len(),
        });
    }

    /// Emits code that undoes the function's first `count` instructions.
    fn undo(&mut self, body: &Body, count: usize) {
        for index in (0..count).rev() {
            let effect = body.effect_of(index);
            let undoing = match (effect.pushed, effect.stack_growth) {
                (Some(register @ ..8), _) => vec![0x58 + register], // pop
                (Some(register), _) => vec![0x41, 0x58 + register - 8],
                (None, Some(0) | None) => continue,
                // lea rsp, [rsp + growth]
                (None, Some(growth)) => [[0x48, 0x8d, 0xa4, 0x24], growth.to_le_bytes()].concat(),
            };
            self.row(body.instructions[index].end(), 0);
            self.code.extend(undoing);
        }
    }

    /// Relocates an instruction. If this returns a branch target, the caller must append its rel32.
    fn copy(&mut self, it: &Instruction, bytes: &[u8], on_transfer: Option<u32>) -> Option<u64> {
        if it.is_call() {
            self.push_return_address(it);
        }
        if let Flow::Branch(target) = it.flow {
            let is_short = bytes.len() < 6 || bytes[bytes.len() - 6] != 0x0f;
            let condition = bytes[bytes.len() - if is_short { 2 } else { 5 }] & 0xf;
            if on_transfer.is_none() {
                self.code.extend([0x0f, 0x80 | condition]);
                return Some(target);
            }
            // The opposite condition leads past the probe and the jump.
            self.code.extend([0x70 | (condition ^ 1), 0]);
            let after = self.code.len();
            self.probe(it, PROBE_ENTRY, on_transfer);
            self.code[after - 1] = (self.code.len() - after) as u8 + JUMP_LENGTH as u8;
            self.code.push(JUMP);
            return Some(target);
        }
        self.probe(it, PROBE_ENTRY, on_transfer);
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
            let at = start as u32 + u32::from(it.displacement_offset);
            add_at(&mut self.code, at, (it.address as u32).wrapping_sub(start as u32));
            self.rel32_fixups.push(at);
        }
        None
    }

    /// A real call comes first, to keep the CPU's return stack buffer balanced.
    fn push_return_address(&mut self, call: &Instruction) {
        self.code.extend([0xe8, 8, 0, 0, 0]); // call past the address
        self.abs64_fixups.push(self.current_offset());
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
        self.code.extend((entry as u32).wrapping_sub(self.current_offset() + 4).to_le_bytes());
        self.code.extend([0x48, 0x8d, 0xa4, 0x24, 0x88, 0, 0, 0]); // lea rsp, [rsp + 136]
        self.row(it.address, depth);
    }

    fn detour(&mut self, it: &Instruction, &Detour { signature }: &Detour) {
        let entry = match signature.map(u64::from) {
            [ROLE_ALLOCATE, 0, NO_ARGUMENT, _] => MALLOC_ENTRY,
            [ROLE_FREE, .., 0] => FREE_ENTRY,
            _ => DETOUR_ENTRY,
        };
        self.code.extend([0x41, 0x53]); // push r11
        self.row(it.address, 8);
        self.code.extend([0x4c, 0x8d, 0x1d, 10, 0, 0, 0]); // lea r11, [rip + 10]
        self.code.extend([0xff, 0x25]); // jmp [rip + the entry's address]
        self.code.extend((entry as u32).wrapping_sub(self.current_offset() + 4).to_le_bytes());
        self.code.extend(signature);
        self.code.extend([0x41, 0x5b]); // pop r11
        self.row(it.address, 0);
    }

    /// Adds a CFI row: the code from here on corresponds to `address`, with `depth` extra bytes on
    /// the stack.
    fn row(&mut self, address: u64, depth: u8) {
        self.rows.push(CfiRow { offset: self.current_offset(), depth, address });
    }

    fn emit_rel32(&mut self, target: u64) {
        self.rel32_fixups.push(self.current_offset());
        self.code.extend((target as u32).wrapping_sub(self.current_offset() + 4).to_le_bytes());
    }

    fn current_offset(&self) -> u32 {
        self.code.len() as u32
    }
}

pub(super) fn add_at(code: &mut [u8], at: u32, amount: u32) {
    if let Some(word) = code[at as usize..].first_chunk_mut() {
        *word = u32::from_le_bytes(*word).wrapping_add(amount).to_le_bytes();
    }
}
