//! The comparison of a recording with a base.

use std::ptr;

use anyhow::Result;
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::{IntervalUse, LazyProfile};
use serde::Deserialize;
use serde_json::Value;

use super::{QueryFilter, report};
use crate::Folder;

/// What to compare with, and how.
#[derive(Deserialize)]
pub(crate) struct DiffQuery {
    base: String,
    by: String,
    inclusive: bool,
    compare: Option<Compare>,
}

impl DiffQuery {
    pub(super) fn answer(
        &self,
        folder: &Folder,
        new: &LazyProfile,
        part: &QueryFilter,
    ) -> Result<Value> {
        // Times, pids and tids of one run mean nothing in another.
        let QueryFilter { metric, focus, mine, .. } = part;
        let part = QueryFilter {
            metric: metric.clone(),
            focus: focus.clone(),
            mine: *mine,
            ..QueryFilter::default()
        };
        let (base, filter) = (folder.profile(&self.base, true)?, part.filter());
        // They are locked in the order of their addresses, and one recording only once.
        let is_base_first = ptr::from_ref(&*base) < ptr::from_ref(new);
        let (first, second) = if is_base_first { (&*base, new) } else { (new, &*base) };
        let locked = first.part(&filter, IntervalUse::Sums)?;
        let other = (!ptr::eq(first, second))
            .then(|| second.part(&filter, IntervalUse::Sums))
            .transpose()?;
        let other = other.as_ref().unwrap_or(&locked);
        let (base, new) = if is_base_first { (&locked, other) } else { (other, &locked) };
        let (base, new) = (part.select(base)?, part.select(new)?);
        let comparison = Comparison::new(&base, &new, self.compare)?;
        let by = match &*self.by {
            "module" => By::Module,
            "line" => By::Line,
            "path" => return Ok(report::of(&comparison.calltree(0.05))),
            _ => By::Function,
        };
        Ok(report::of(&comparison.report(by, self.inclusive, 0.0)))
    }
}
