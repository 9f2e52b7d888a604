//! The comparison of a recording with a base: another recording, or another time of the same.

use std::ptr;

use anyhow::{Context, Result};
use perftap_format::Nanos;
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::{IntervalUse, LazyProfile, Profile};
use serde::Deserialize;
use serde_json::Value;

use super::links::LinkEncoder;
use super::{QueryFilter, report};
use crate::Folder;

/// What to compare with, and how.
#[derive(Deserialize)]
pub(crate) struct DiffQuery {
    base: DiffBase,
    by: String,
    inclusive: bool,
    compare: Option<Compare>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DiffBase {
    File(String),
    Period((Nanos, Nanos)),
}

impl DiffQuery {
    pub(super) fn answer(
        &self,
        folder: &Folder,
        new: &LazyProfile,
        part: &QueryFilter,
    ) -> Result<Value> {
        let (base, base_part) = match &self.base {
            DiffBase::File(name) => {
                (Some(folder.profile(name, true)?), part.for_other_run(&new.without_intervals()))
            }
            DiffBase::Period(period) => (None, part.during(Some(*period))),
        };
        let Some(base) = base.as_deref().filter(|&it| !ptr::eq(it, new)) else {
            let both = part.range.zip(base_part.range).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
            let filter = part.during(both).filter(&new.without_intervals())?;
            let profile = new.part(&filter, IntervalUse::InRange)?;
            return self.compare((&profile, &base_part), (&profile, part));
        };
        let base_filter = base_part.filter(&base.without_intervals());
        let base_filter =
            base_filter.or_else(|_| base_part.empty().filter(&base.without_intervals()))?;
        let new_filter = part.filter(&new.without_intervals())?;
        let lock_base = || base.part(&base_filter, IntervalUse::Sums);
        let lock_new = || new.part(&new_filter, IntervalUse::Sums);
        // Two comparisons in opposite directions must not wait for each other.
        let (base, new) = match ptr::from_ref(base) < ptr::from_ref(new) {
            true => (lock_base()?, lock_new()?),
            false => lock_new().and_then(|new| Ok((lock_base()?, new)))?,
        };
        self.compare((&base, &base_part), (&new, part))
    }

    fn compare(
        &self,
        base: (&Profile, &QueryFilter),
        new: (&Profile, &QueryFilter),
    ) -> Result<Value> {
        let new = new.1.select(new.0)?;
        // The base may lack a function, a thread or whatever else a filter names.
        let selected = base.1.select(base.0).ok();
        let is_empty = selected.is_none();
        base.0.check_file()?;
        let base =
            selected.map_or_else(|| base.1.empty().select(base.0), Ok).context("in the base")?;
        let comparison = Comparison::new(&base, &new, self.compare)?;
        let table = |by| comparison.report(by, self.inclusive, 0.0);
        let mut report = match &*self.by {
            "module" => table(By::Module),
            "line" => table(By::Line),
            "path" => comparison.calltree(0.05),
            _ => table(By::Function),
        };
        report
            .advice
            .extend(is_empty.then(|| "The base has nothing that the filters name.".into()));
        Ok(report::of(&report, &LinkEncoder::new(&new).with_base(&base)))
    }
}
