//! An ELF file's CFI: evaluated throughout its code, and compacted for the eBPF unwinder.

#![no_main]

use std::sync::Arc;

use perftap_binary::Image;
use perftap_binary::arch::{Arch, PERF_REGISTER_MASK, Registers};
use perftap_binary::unwind::{self, AddressSpace, Code, MAX_FRAMES, Stack, Tables};

const STACK: u64 = 0x7000_0000;
const PLACES: u64 = 48;

struct OneFile(Tables);

impl AddressSpace for OneFile {
    type Frame = ();

    fn locate(&mut self, address: u64) -> Option<((), Code<'_>)> {
        Some(((), Code::Module { tables: &mut self.0, address }))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(image) = Image::from_bytes(input.into()).map(Arc::new) else { return };
    let length = input.len() as u64;
    unwind::compact_rules(&image, 0..length);
    let places = (0..PLACES).filter_map(|step| image.address_of_offset(length * step / PLACES));
    let places: Vec<u64> = places.collect();
    let mut space = OneFile(Tables::new(image.clone()));
    for chain in places.windows(3) {
        // Return addresses, and saved frame pointers that lead up the stack.
        let words = [STACK + 16, chain[1], STACK + 32, chain[2]];
        let bytes = words.map(u64::to_le_bytes).concat();
        let (pc, stack) =
            (chain[0], Stack { start: STACK, bytes: &bytes, frame_pointer_chain: chain, go: None });
        unwind::compact_rule_at(&image, pc);
        // In perf's order, the program counter is the ninth.
        let mut values = vec![STACK; PERF_REGISTER_MASK.count_ones() as usize];
        values[8] = pc;
        let arch = image.arch().unwrap_or(Arch::NATIVE);
        let registers = Registers::new(arch, PERF_REGISTER_MASK, &values).unwrap();
        assert_eq!((registers.pc() as u32, registers.sp()), (pc as u32, STACK));
        let mut frames = Vec::new();
        unwind::unwind(&registers, &stack, &mut space, &mut frames);
        assert!(frames.len() <= MAX_FRAMES);
    }
});
