//! Disassembles x86, in Intel syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

use super::Instruction;

/// `bits` is the processor's mode: 32 or 64.
pub(super) fn disassemble(bits: u32, address: u64, bytes: &[u8]) -> Vec<Instruction> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    let decode = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = Some(decoded.near_branch_target()).filter(|&target| target != 0);
        Instruction { address: decoded.ip(), length: decoded.len() as u64, text, target }
    };
    Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).into_iter().map(decode).collect()
}
