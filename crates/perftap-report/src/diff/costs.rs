//! What one row costs in both recordings, and its columns.

use super::Comparison;
use crate::report::Rows;
use crate::{Cell, Layout};

/// A cost in the base and in the new recording.
#[derive(Clone, Copy, Default)]
pub(crate) struct Costs {
    pub(crate) measured: [u64; 2],
    /// The part that may be idle time. Only a relative comparison separates it.
    pub(super) idle: [u64; 2],
}

impl Costs {
    pub(super) fn without_idle(self) -> [u64; 2] {
        [0, 1].map(|side| self.measured[side].saturating_sub(self.idle[side]))
    }

    /// Inclusive costs overlap, so their sum may exceed the total.
    pub(super) fn saturating_add(self, other: Self) -> Self {
        let add =
            |a: [u64; 2], b: [u64; 2]| [0, 1].map(|side| (a[side] + b[side]).min(i64::MAX as u64));
        Self { measured: add(self.measured, other.measured), idle: add(self.idle, other.idle) }
    }
}

impl<'a, T: 'a> Rows<'a, T> {
    /// Adds columns for the measured costs, their idle parts if any, and the scaled new cost.
    pub(super) fn compared_costs(
        mut self,
        comparison: &Comparison,
        costs: impl Fn(&T) -> Costs + Copy + 'a,
    ) -> Self {
        let (scaling, has_idle) = (comparison.scaling, comparison.totals().idle != [0; 2]);
        for (side, key, heading) in [(0, "base", "Base"), (1, "new", "New")] {
            self = self.column(key, heading, move |row| Cell::Cost(costs(row).measured[side]));
            if has_idle {
                let key = format!("{key}_idle");
                self = self.column(key, "Idle", move |row| Cell::Cost(costs(row).idle[side]));
            }
        }
        let layout =
            if scaling.changes_costs() || has_idle { Layout::Plain } else { Layout::Hidden };
        self.laid_out(layout, "new_scaled", "Scaled", move |row| {
            Cell::Cost(scaling.apply(costs(row))[1])
        })
    }
}
