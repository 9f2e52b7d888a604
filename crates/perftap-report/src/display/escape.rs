//! Escapes names from a recording, so that they are only ever interpreted as text.

use std::borrow::Cow;
use std::io::{self, Write};

/// Control characters, and those that reorder text or that XML forbids.
pub(crate) fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}'
        )
}

/// Whether `text` is printable ASCII without any `special` byte, as nearly every name is. There is
/// no early exit, so that the compiler can vectorize the loop.
#[inline]
pub(crate) fn is_plain<const N: usize>(text: &str, special: &[u8; N]) -> bool {
    let is_odd = |byte: u8| {
        special.iter().fold(byte.wrapping_sub(b' ') > b'~' - b' ', |odd, &it| odd | (byte == it))
    };
    !text.bytes().fold(false, |odd, byte| odd | is_odd(byte))
}

/// Escapes every control character, as in `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if is_plain(text, b"") {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => safe.extend(character.escape_default()),
            false => safe.push(character),
        }
    }
    safe.into()
}

/// The text for an XML element or attribute.
pub(crate) fn markup(text: &str) -> Cow<'_, str> {
    if is_plain(text, b"&<>\"") {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 32);
    for character in printable(text).chars() {
        match character {
            '&' => safe += "&amp;",
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '"' => safe += "&quot;",
            _ => safe.push(character),
        }
    }
    safe.into()
}

/// When a CSV cell is quoted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quotes {
    Always,
    WhereNeeded,
}

/// Writes a CSV text cell, escaped so that a spreadsheet will not run it as a formula.
pub(crate) fn write_cell(text: &str, quotes: Quotes, out: &mut impl Write) -> io::Result<()> {
    let text: Cow<str> = match is_plain(text, b"\"") {
        true => text.into(),
        false => printable(text).replace('"', "\"\"").into(),
    };
    // Some spreadsheets split at semicolons, and would find a formula after one.
    let is_quoted =
        quotes == Quotes::Always || !is_plain(&text, b",\";") && text.contains([',', '"', ';']);
    if is_quoted {
        out.write_all(b"\"")?;
    }
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        out.write_all(b"'")?;
    }
    out.write_all(text.as_bytes())?;
    if is_quoted { out.write_all(b"\"") } else { Ok(()) }
}
