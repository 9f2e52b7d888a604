//! Writes trampolines: the moved instructions with their probes, and the jumps that lead to them.
//!
//! No return address is ever changed, and a moved call pushes the one that it would have pushed. So
//! unwinders, `longjmp`, coroutines and debuggers find the stack just as it is without us.

use std::ops::Range;

use super::windows::{LONG_JUMP, Windows};
use super::{Body, Flow, Instruction, Probes, Reference};
use crate::layout::*;

const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;
/// Where a region holds the addresses of the agent's entries.
const PROBE_POINTER: usize = 0;
const HOOK_POINTER: usize = 8;
const DETOUR_POINTERS: [usize; 3] = [16, 24, 32];

/// Hands a function's calls to the agent, which runs it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Detour {
    /// Its role and arguments, as the heap's layout describes them.
    pub shape: [u8; 4],
    /// The address of a function to try first, because this one may throw.
    pub substitute: Option<u64>,
}

/// The trampolines of one file, for any address of it and of them.
pub(crate) struct Trampolines {
    code: Vec<u8>,
    /// The distances in `code` that lead into the file, and its addresses there.
    distances: Vec<u32>,
    addresses: Vec<u32>,
    jumps: Vec<Jump>,
    /// Each moved instruction that gets no jump, and its place in `code`, in order.
    moves: Vec<(u64, u32)>,
    /// The addresses of each function with its padding, and its part of `jumps`.
    functions: Vec<(Range<u64>, Range<usize>)>,
}

/// A jump at `address`: to `place` in the code, or by way of a long jump at `island`.
struct Jump {
    address: u64,
    island: u64,
    place: u32,
}

/// Bytes to write over code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub address: u64,
    length: u8,
    bytes: [u8; LONG_JUMP as usize],
}

impl Patch {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

/// Trampolines at an address, for a file at an address.
#[derive(Clone, Copy)]
pub(crate) struct Linked<'a> {
    pub trampolines: &'a Trampolines,
    pub region: u64,
    /// What is added to the file's addresses.
    pub bias: u64,
}

impl Default for Trampolines {
    fn default() -> Self {
        let (distances, addresses, jumps, moves, functions) = Default::default();
        Self { code: vec![0; 64], distances, addresses, jumps, moves, functions }
    }
}

impl Trampolines {
    pub fn size(&self) -> u64 {
        self.code.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// Adds a function that lies after all those before. `bytes` are those of its body.
    pub fn add(&mut self, body: &Body, bytes: &[u8], probes: &[Probes], windows: &Windows) {
        let (code, first_jump) = (&body.instructions, self.jumps.len());
        let mut places = vec![0; code.len()];
        let mut inner_jumps = Vec::new();
        let mut entrances = windows.entrances.iter().peekable();
        for (index, it) in code.iter().enumerate().filter(|&(index, _)| windows.is_moved[index]) {
            let entrance = entrances.next_if(|(entered, _)| *entered == index);
            if let Some(&(_, island)) = entrance {
                self.jumps.push(Jump { address: it.address, island, place: self.here() });
            }
            self.probe(HOOK_POINTER, probes[index].hook);
            probes[index].detour.inspect(|detour| self.detour(detour));
            self.probe(PROBE_POINTER, probes[index].arrival);
            places[index] = self.here();
            if entrance.is_none() {
                self.moves.push((it.address, self.here()));
            }
            let own = &bytes[(it.address - code[0].address) as usize..][..it.length.into()];
            if let Some(target) = self.copy(it, own, probes[index].departure) {
                match code.binary_search_by_key(&target, |it| it.address) {
                    Ok(to) if windows.is_moved[to] && !it.is_call() => {
                        inner_jumps.push((self.here(), to));
                        self.code.extend([0; 4]);
                    }
                    _ => self.distance_to(target),
                }
            }
            let is_last = !windows.is_moved.get(index + 1).is_some_and(|&moved| moved);
            if is_last && it.falls_through() && !it.is_call() {
                self.code.push(JUMP);
                self.distance_to(it.end());
            }
        }
        for (at, to) in inner_jumps {
            add_at(&mut self.code, at, places[to].wrapping_sub(at + 4));
        }
        let extent = code[0].address..code[0].address + bytes.len() as u64;
        self.functions.push((extent, first_jump..self.jumps.len()));
    }

    /// Writes an instruction anew. If it has a target, the distance to that is still to be added.
    fn copy(&mut self, it: &Instruction, bytes: &[u8], departure: Option<u32>) -> Option<u64> {
        if it.is_call() {
            self.push_return_address(it.end());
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
            self.probe(PROBE_POINTER, departure);
            self.code[after - 1] = (self.code.len() - after) as u8 + LONG_JUMP as u8;
            self.code.push(JUMP);
            return Some(target);
        }
        self.probe(PROBE_POINTER, departure);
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
    fn push_return_address(&mut self, address: u64) {
        self.code.extend([0xe8, 8, 0, 0, 0]); // call past the address
        self.addresses.push(self.here());
        self.code.extend(address.to_le_bytes());
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x08]); // lea rsp, [rsp + 8]
        self.code.extend([0xff, 0x35]); // push [rip + the address]
        self.code.extend((-19i32).to_le_bytes());
    }

    fn probe(&mut self, pointer: usize, number: Option<u32>) {
        let Some(number) = number else { return };
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x80, 0x68]); // lea rsp, [rsp - 128]; push
        self.code.extend(number.to_le_bytes());
        self.code.extend([0xff, 0x15]); // call [rip + pointer]
        self.code.extend((pointer as u32).wrapping_sub(self.here() + 4).to_le_bytes());
        self.code.extend([0x48, 0x8d, 0xa4, 0x24, 0x88, 0, 0, 0]); // lea rsp, [rsp + 136]
    }

    fn detour(&mut self, &Detour { shape, substitute }: &Detour) {
        let entry = match (u64::from(shape[0]), shape[1], u64::from(shape[2]), substitute) {
            (ROLE_ALLOCATE, 0, NO_ARGUMENT, None) => 1,
            (ROLE_FREE, ..) => 2,
            _ => 0,
        };
        self.code.extend([0x41, 0x53, 0x4c, 0x8d, 0x1d, 14, 0, 0, 0]); // push r11; lea r11, [rip + 14]
        self.code.extend([0xff, 0x25]); // jmp [rip + pointer]
        self.code
            .extend((DETOUR_POINTERS[entry] as u32).wrapping_sub(self.here() + 4).to_le_bytes());
        match substitute {
            Some(address) => self.distance_to(address),
            None => self.code.extend([0; 4]),
        }
        self.code.extend(shape);
        self.code.extend([0x41, 0x5b]); // pop r11
    }

    fn distance_to(&mut self, target: u64) {
        self.distances.push(self.here());
        self.code.extend((target as u32).wrapping_sub(self.here() + 4).to_le_bytes());
    }

    fn here(&self) -> u32 {
        self.code.len() as u32
    }
}

impl Linked<'_> {
    /// The contents of the region, for an agent at an address.
    pub fn code(&self, agent: u64) -> Vec<u8> {
        let mut code = self.trampolines.code.clone();
        code[PROBE_POINTER..][..8].copy_from_slice(&(agent + PROBE_ENTRY).to_le_bytes());
        code[HOOK_POINTER..][..8].copy_from_slice(&(agent + HOOK_ENTRY).to_le_bytes());
        for (index, pointer) in (0..).zip(DETOUR_POINTERS) {
            let entry = agent + DETOUR_ENTRIES + index * DETOUR_ENTRY_SIZE;
            code[pointer..][..8].copy_from_slice(&entry.to_le_bytes());
        }
        for &at in &self.trampolines.distances {
            add_at(&mut code, at, self.bias.wrapping_sub(self.region) as u32);
        }
        for &at in &self.trampolines.addresses {
            if let Some(word) = code[at as usize..].first_chunk_mut() {
                *word = u64::from_le_bytes(*word).wrapping_add(self.bias).to_le_bytes();
            }
        }
        code
    }

    /// Each function's addresses in the file, and its patches.
    pub fn functions(&self) -> impl Iterator<Item = (Range<u64>, impl Iterator<Item = Patch>)> {
        self.trampolines.functions.iter().map(|(extent, jumps)| {
            let jumps = &self.trampolines.jumps[jumps.clone()];
            (extent.clone(), jumps.iter().flat_map(|jump| self.patches(jump)))
        })
    }

    /// Where a thread that is about to run the instruction at an address has to go on instead.
    pub fn moved(&self, address: u64) -> Option<u64> {
        let moves = &self.trampolines.moves;
        let index = moves.binary_search_by_key(&address.wrapping_sub(self.bias), |it| it.0).ok()?;
        Some(self.region + u64::from(moves[index].1))
    }

    fn patches(&self, jump: &Jump) -> impl Iterator<Item = Patch> + use<> {
        let (address, island) = (jump.address + self.bias, jump.island + self.bias);
        let distance = (self.region + u64::from(jump.place)).wrapping_sub(island + LONG_JUMP);
        let [a, b, c, d] = (distance as u32).to_le_bytes();
        let long = Patch { address: island, length: 5, bytes: [JUMP, a, b, c, d] };
        let bytes = [SHORT_JUMP, island.wrapping_sub(address + 2) as u8, 0, 0, 0];
        std::iter::once(long).chain((island != address).then_some(Patch {
            address,
            length: 2,
            bytes,
        }))
    }
}

/// Where the code at an address leads, if it is a long jump.
pub(crate) fn follow_jump(address: u64, code: &[u8]) -> Option<u64> {
    let [JUMP, distance @ ..] = *code.first_chunk::<5>()? else { return None };
    Some((address + LONG_JUMP).wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

fn add_at(code: &mut [u8], at: u32, amount: u32) {
    if let Some(word) = code[at as usize..].first_chunk_mut() {
        *word = u32::from_le_bytes(*word).wrapping_add(amount).to_le_bytes();
    }
}
