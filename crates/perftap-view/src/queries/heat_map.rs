//! The cost in each part of each second, in which periodic spikes stand out.

use perftap_format::Nanos;
use perftap_report::Selection;
use serde::Deserialize;
use serde_json::{Value, json};

const SECOND: Nanos = 1_000_000_000;
const ROWS: u64 = 50;
/// A column needs a pixel or more.
const MAX_SECONDS: u64 = 600;

/// The time in view.
#[derive(Deserialize)]
pub(crate) struct HeatMapQuery {
    period: (Nanos, Nanos),
}

impl HeatMapQuery {
    /// The whole seconds that are shown: of a long period, the first.
    pub(super) fn range(&self) -> (Nanos, Nanos) {
        let (first, end) = (self.period.0 / SECOND, self.period.1.div_ceil(SECOND));
        (first * SECOND, end.clamp(first + 1, first + MAX_SECONDS).saturating_mul(SECOND))
    }

    /// `selection` is of [`range`](Self::range).
    pub(super) fn answer(&self, selection: &Selection) -> Value {
        let (from, to) = self.range();
        let cells = selection.time_series_over(from..to, ((to - from) / SECOND * ROWS) as usize);
        json!({ "period": [from, to], "rows": ROWS, "cells": cells })
    }
}
