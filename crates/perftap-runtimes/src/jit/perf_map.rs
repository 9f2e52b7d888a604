//! Perf maps: a line `START SIZE NAME` for each piece of generated code, with the numbers in
//! hexadecimal.

use anyhow::{Result, ensure};
use perftap_stacks::GeneratedCode;

use super::SymbolNames;

const MAX_LINE: usize = 1 << 20;

/// Parses the complete lines of a map. Returns their code and their size in bytes.
///
/// The last line may be half written, and is not consumed. Invalid lines are skipped.
pub fn parse_perf_map(
    bytes: &[u8],
    names: &dyn SymbolNames,
) -> Result<(Vec<GeneratedCode>, usize)> {
    let used = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    ensure!(bytes.len() - used <= MAX_LINE, "it has a line of more than 1 MiB");
    let entry = |line: &str| {
        let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
        let (size, name) = number(rest)?;
        Some(names.code(start, size, name.trim())).filter(|it| !it.name.is_empty())
    };
    Ok((String::from_utf8_lossy(&bytes[..used]).lines().filter_map(entry).collect(), used))
}

fn number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.trim_start().split_once([' ', '\t'])?;
    let digits = word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
