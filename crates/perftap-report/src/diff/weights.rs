//! The cost that one sample, call or allocation stands for.

use perftap_format::UNITLESS_EVENTS;

use crate::{Metric, Selection};

/// Waits are timed, not sampled, but still vary between runs. They are tested like CPU time at the
/// default rate: as if sampled with this period, in nanoseconds.
const TIMED_PERIOD: f64 = 1e6;

/// Aggregated weights this large are nanoseconds or cycles, not sample counts.
const MIN_PERIOD: u64 = 100_000;

/// If this many stacks have the minimum weight, it is taken to be the weight of one sample.
const MIN_SINGLE_SAMPLES: usize = 10;

/// The weight of one sample, call or allocation.
pub(super) fn sample_weight(side: &Selection) -> f64 {
    match side.metric {
        Metric::Calls | Metric::Samples => 1.0,
        metric if metric.is_timed() || metric.is_traced() => TIMED_PERIOD,
        Metric::EventTime => summed_sample_weight(side).max(TIMED_PERIOD),
        metric if side.profile.is_aggregated() && !metric.is_of_heap() => {
            summed_sample_weight(side)
        }
        _ => side.mean_weight(),
    }
}

/// The weight of one sample in an imported file that has only each stack's sum, and may not state
/// its sampling period.
fn summed_sample_weight(side: &Selection) -> f64 {
    let period = side.profile.setup.as_ref().map_or(0, |setup| setup.interval);
    let costs = side.stacks.own.iter().copied().filter(|&cost| cost > 0);
    let Some(lightest) = costs.clone().min() else { return 0.0 };
    let multiplier = multiplier(side);
    let unit = multiplier.unwrap_or(1);
    let weight = match period {
        1.. if multiplier.is_none() => period,
        _ if lightest / unit >= MIN_PERIOD => lightest,
        _ if costs.filter(|&cost| cost == lightest).count() >= MIN_SINGLE_SAMPLES => lightest,
        _ => unit.min(lightest),
    };
    weight as f64
}

/// What imported weights without a unit were multiplied by.
pub(super) fn multiplier(side: &Selection) -> Option<u64> {
    let event = &side.profile.setup.as_ref()?.event;
    let (_, multiplier) = UNITLESS_EVENTS.iter().find(|it| it.0 == event)?;
    Some(if side.metric == Metric::Events { *multiplier } else { 1 })
}
