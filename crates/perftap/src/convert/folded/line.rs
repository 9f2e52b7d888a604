//! One line of folded stacks: `root;…;leaf weight`.

use anyhow::{Context, Result, ensure};

pub(super) const MAX_LINE: u64 = 16 << 20;
const MAX_NAME: usize = 1 << 20;

/// A weight, in billionths.
pub(super) type Decimal = u128;
pub(super) const ONE: Decimal = 1_000_000_000;

pub(super) struct Line<'a> {
    /// All frames but the leaf, separated by semicolons.
    callers: &'a str,
    /// The text between the callers and the weight.
    pub(super) leaf: &'a str,
    pub(super) weight: Decimal,
}

impl<'a> Line<'a> {
    /// `None` for a blank line or a comment.
    pub(super) fn parse(line: &'a str) -> Result<Option<Self>> {
        ensure!(
            !line.contains('\0'),
            "it is neither perf.data, pprof nor text; if it holds folded stacks, save them as UTF-8"
        );
        ensure!((line.len() as u64) < MAX_LINE, "it is longer than 16 MiB");
        // Concatenated files have a byte order mark at the start of each part.
        let line = line.trim_start_matches('\u{feff}').trim();
        ensure!(
            !line.contains('\r'),
            "it has a carriage return inside; save the file with LF or CRLF line ends"
        );
        if line.is_empty() || line == "#" || line.starts_with("# ") {
            return Ok(None);
        }
        let (stack, weight) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
        let weight = decimal(weight).with_context(|| {
            let shown: String = weight.chars().take(40).collect();
            format!(
                "it ends in `{shown}`, not in a weight of 0 or more; expected a line such as \
                 `main;work 12` or `main;work 0.5`"
            )
        })?;
        ensure!(
            stack.split(';').all(|name| name.len() <= MAX_NAME),
            "a name in it is longer than 1 MiB"
        );
        let (callers, leaf) = stack.rsplit_once(';').unwrap_or(("", stack));
        Ok(Some(Self { callers, leaf: leaf.trim(), weight }))
    }

    /// The outermost first.
    pub(super) fn callers(&self) -> impl Iterator<Item = &'a str> {
        self.callers.split(';').map(str::trim).filter(|name| !name.is_empty())
    }
}

/// Splits a trailing number off a text.
pub(super) fn split_number(text: &str) -> Option<(&str, Decimal)> {
    let (rest, number) = text.rsplit_once(char::is_whitespace)?;
    Some((rest.trim_end(), decimal(number)?))
}

/// Parses `12`, `0.25` or `1.5e-3`. Integers are parsed directly, since an `f64` would round large
/// ones.
pub(super) fn decimal(text: &str) -> Option<Decimal> {
    if let Ok(whole) = text.parse::<u64>() {
        return Some(Decimal::from(whole) * ONE);
    }
    let number = text.parse::<f64>().ok().filter(|it| (0.0..u64::MAX as f64).contains(it))?;
    // Use the shortest decimal representation, so that 1234567.1 gets no binary rounding error.
    let digits = number.abs().to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let tenths_of_billionths: Decimal = format!("{whole}{fraction:0<10.10}").parse().ok()?;
    Some((tenths_of_billionths + 5) / 10)
}
