//! Distinguishes the two counts in difffolded.pl's lines (`main;work 10 30`) from frame names that
//! end in a number.

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::Stack;
use super::line::{Decimal, decimal, split_number};

/// Which number of a line is its weight.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    /// The last number. Everything before it is the stack.
    Single,
    /// The first of two.
    Before,
    /// The second of two, which flamegraph.pl takes for a frame's width.
    After,
}

impl Column {
    /// `numbered_callers` are the names that end in a number and were seen before a semicolon.
    pub(super) fn choose(
        stacks: &[Stack],
        numbered_callers: &FxHashSet<String>,
        wanted: Option<&str>,
    ) -> Result<Self> {
        let mut singles = stacks.iter().filter(|stack| stack.first_count().is_none());
        let Some(wanted) = wanted else {
            return match singles.next() {
                _ if has_numbered_names(stacks, numbered_callers) => Ok(Self::Single),
                None => Ok(Self::After),
                Some(_) if 10 * (singles.count() + 1) > stacks.len() => Ok(Self::Single),
                Some(single) => bail!(
                    "line {} has one count, but nearly all others have two; correct it or, if \
                     their first number is a part of a name, add --event count",
                    single.line
                ),
            };
        };
        let column = match &*wanted.to_ascii_lowercase() {
            "count" => return Ok(Self::Single),
            "before" => Self::Before,
            "after" => Self::After,
            _ => bail!(
                "folded stacks have no event {wanted}; leave out --event, or choose `before` or \
                 `after` where lines have two counts"
            ),
        };
        let line = singles.next().map(|it| it.line);
        ensure!(line.is_none(), "line {} has only one count; leave out --event", line.unwrap_or(0));
        Ok(column)
    }

    /// A line's innermost frame and its weight.
    pub(super) fn read(self, stack: &Stack) -> (&str, Decimal) {
        match (self, stack.first_count()) {
            (Self::Before, Some(first)) => first,
            (Self::After, Some((leaf, _))) => (leaf, stack.weight),
            _ => (&stack.leaf, stack.weight),
        }
    }

    pub(super) fn notice(self) -> Option<String> {
        let (taken, other) = match self {
            Self::Single => return None,
            Self::Before => ("first", "after"),
            Self::After => ("second", "before"),
        };
        Some(format!(
            "Each line has two counts, and this is the {taken}. `--event {other}` imports the \
             other, for `perftap diff`; `--event count` takes the first for a part of the name."
        ))
    }
}

impl Stack {
    /// If the line has two counts: its innermost frame, and the first count.
    fn first_count(&self) -> Option<(&str, Decimal)> {
        // An empty stack leaves only the space before its counts.
        let of_empty_stack = || Some(("", decimal(&self.leaf).filter(|_| self.is_indented_root)?));
        split_number(&self.leaf).or_else(of_empty_stack)
    }
}

/// Whether the first number is part of a frame name: that name also appears as a caller, or
/// dropping the number would give duplicate stacks, which difffolded.pl never writes.
fn has_numbered_names(stacks: &[Stack], numbered_callers: &FxHashSet<String>) -> bool {
    let mut seen = FxHashSet::default();
    stacks.iter().any(|stack| {
        numbered_callers.contains(&*stack.leaf)
            || stack.first_count().is_some_and(|(leaf, _)| !seen.insert((stack.callers, leaf)))
    })
}
