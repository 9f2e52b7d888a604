//! What a recording holds, from which the page chooses its tabs.

use perftap_format::Nanos;
use perftap_report::display::escape::printable;
use perftap_report::{Metric, Profile, Selection, View};
use serde_json::{Value, json};

use super::grouping;

/// The views that an exported page embeds, where the recording has their data.
#[rustfmt::skip]
const EXPORTED_VIEWS: [&str; 19] = [
    "summary", "functions", "modules", "processes", "labels", "threads", "marks", "exceptions",
    "contention", "files", "wakers", "critical-path", "what-if",
    "allocations", "lifetime", "growth", "types", "generations", "collections",
];

/// A recording of this length is labelled with the time of day.
const MIN_DURATION_FOR_CLOCK: Nanos = 600_000_000_000;

fn views(profile: &Profile) -> impl Iterator<Item = &'static str> {
    let has_rows = |name: &&str| match *name {
        "labels" => !grouping::varying_labels(profile).is_empty(),
        "spans" => !profile.spans.is_empty(),
        "events" => !profile.events.is_empty(),
        _ => true,
    };
    View::ALL.iter().filter(|view| view.applies_to(profile)).map(|view| view.name).filter(has_rows)
}

/// The names of the views in a recording's exported page.
pub(crate) fn exported_views(profile: &Profile) -> impl Iterator<Item = &'static str> {
    views(profile).filter(|name| EXPORTED_VIEWS.contains(name))
}

/// For a page that can ask the server for any metric and view.
pub(super) fn served(profile: &Profile, is_history: bool) -> Value {
    let mut answer = about(
        profile,
        (0, profile.duration),
        &Metric::available(profile),
        views(profile).collect(),
    );
    if is_history || profile.duration >= MIN_DURATION_FOR_CLOCK {
        let readings = profile.wall_clocks.readings().iter();
        answer["clock"] = readings.map(|it| json!([it.time, it.unix_time as f64 / 1e6])).collect();
    }
    if !profile.holds.waits {
        answer["groupings"] = grouping::groupings(profile).into();
        answer["defaultGrouping"] = grouping::default_grouping(profile).into();
    }
    answer
}

/// For an exported page, which has one selection.
pub(super) fn exported(selection: &Selection) -> Value {
    let profile = selection.profile;
    let mut answer =
        about(profile, selection.period(), &[selection.metric], exported_views(profile).collect());
    answer["filters"] = selection.filter.describe().iter().map(|it| printable(it)).collect();
    answer
}

fn about(profile: &Profile, (from, to): (Nanos, Nanos), metrics: &[Metric], views: Value) -> Value {
    let metric = |it: &Metric| json!({ "name": it.name(), "noun": it.noun(), "isOfWaits": it.is_timed(), "isOfHeap": it.is_of_heap() });
    json!({
        "period": [from, to.max(from + 1)],
        // Names may arrive after the end, and the page redraws when this response changes.
        "state": (&profile.partial, profile.code.functions.len(), profile.code.sites.len()),
        "metrics": metrics.iter().map(metric).collect::<Vec<_>>(),
        "views": views,
        "hasWaits": profile.holds.waits,
        "hasCalls": profile.holds.calls,
        "hasTimes": !profile.is_aggregated(),
    })
}
