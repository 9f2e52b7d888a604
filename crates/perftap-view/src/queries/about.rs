//! What a recording holds, from which the page chooses its tabs.

use perftap_format::Nanos;
use perftap_report::{Metric, Profile, Selection, View};
use serde_json::{Value, json};

/// The views that an exported page embeds, where the recording has their data.
#[rustfmt::skip]
const EXPORTED_VIEWS: [&str; 16] = [
    "summary", "functions", "modules", "processes", "threads", "marks",
    "contention", "files", "wakers", "critical-path",
    "allocations", "lifetime", "growth", "types", "generations", "collections",
];

fn views(profile: &Profile) -> impl Iterator<Item = &'static str> {
    View::ALL.iter().filter(|view| view.applies_to(profile)).map(|view| view.name)
}

/// The names of the views in a recording's exported page.
pub(crate) fn exported_views(profile: &Profile) -> impl Iterator<Item = &'static str> {
    views(profile).filter(|name| EXPORTED_VIEWS.contains(name))
}

/// For a page that can ask the server for any metric and view.
pub(super) fn served(profile: &Profile) -> Value {
    about(profile, (0, profile.duration), &Metric::available(profile), views(profile).collect())
}

/// For an exported page, which has one selection.
pub(super) fn exported(selection: &Selection) -> Value {
    let profile = selection.profile;
    about(profile, selection.period(), &[selection.metric], exported_views(profile).collect())
}

fn about(profile: &Profile, (from, to): (Nanos, Nanos), metrics: &[Metric], views: Value) -> Value {
    let metric = |metric: &Metric| json!({ "name": metric.name(), "noun": metric.noun() });
    json!({
        "period": [from, to.max(from + 1)],
        // Names may arrive after the end, and the page redraws when this response changes.
        "state": (&profile.partial, profile.code.functions.len(), profile.code.sites.len()),
        "metrics": metrics.iter().map(metric).collect::<Vec<_>>(),
        "views": views,
        "hasWaits": profile.holds.waits,
        "hasCalls": profile.holds.calls,
        "hasEvents": !profile.events.is_empty(),
    })
}
