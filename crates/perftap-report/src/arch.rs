//! Architecture-specific code: disassembly.

use anyhow::{Result, ensure};
use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};

/// A machine instruction.
pub(crate) struct Instruction {
    pub(crate) address: u64,
    pub(crate) length: u64,
    pub(crate) text: String,
    /// The target of a direct jump or call.
    pub(crate) target: Option<u64>,
}

/// Decodes the code at `address`. `architecture` is in the form that `uname -m` prints.
pub(crate) fn disassemble(
    architecture: &str,
    is_64_bit: bool,
    address: u64,
    bytes: &[u8],
) -> Result<Vec<Instruction>> {
    ensure!(
        matches!(architecture, "" | "x86_64" | "i386" | "i586" | "i686"),
        "perftap cannot disassemble {architecture} code; `--view ips` shows its costs by address"
    );
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    let bits = if is_64_bit { 64 } else { 32 };
    let decode = |decoded: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let target = Some(decoded.near_branch_target()).filter(|&target| target != 0);
        Instruction { address: decoded.ip(), length: decoded.len() as u64, text, target }
    };
    Ok(Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE)
        .into_iter()
        .map(decode)
        .collect())
}
