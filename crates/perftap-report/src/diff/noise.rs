//! Tells a change from the luck of sampling.

use crate::Selection;

/// A change counts once it exceeds this many standard errors. Chance does that to 3 rows in 1,000.
const STANDARD_ERRORS: f64 = 3.0;

/// Waits are timed, not sampled, yet no two runs agree to the nanosecond. They are judged as CPU time
/// is at the default rate: as if sampled once in this many nanoseconds.
const TIMED_GRAIN: f64 = 1e6;

/// The sampling error of two selections.
#[derive(Clone, Copy)]
pub(super) struct Noise {
    totals: [f64; 2],
    /// The mean cost that one sample stands for.
    weights: [f64; 2],
}

impl Noise {
    pub(super) fn new(sides: [&Selection; 2]) -> Self {
        let weights = sides.map(sample_weight);
        // A side without samples is taken to have been sampled as the other was.
        let weights = weights.map(|it| if it > 0.0 { it } else { weights[0].max(weights[1]) });
        Self { totals: sides.map(|side| side.total as f64), weights }
    }

    /// Whether chance explains the difference of two costs. Each is a Poisson count times a weight;
    /// if nothing changed, both estimate one cost, and the finer one estimates it better.
    pub(super) fn explains_cost(self, costs: [u64; 2]) -> bool {
        let ([base, new], [base_weight, new_weight]) = (costs.map(|it| it as f64), self.weights);
        let variance = base * new_weight + new * base_weight;
        (new - base).abs() <= STANDARD_ERRORS * variance.sqrt()
    }

    /// Whether chance explains the difference of their shares: a test of two proportions.
    pub(super) fn explains_share(self, costs: [u64; 2]) -> bool {
        if self.totals.contains(&0.0) || self.weights.contains(&0.0) {
            return true;
        }
        let shares = [0, 1].map(|side| costs[side] as f64 / self.totals[side]);
        let [base, new] = [0, 1].map(|side| self.totals[side] / self.weights[side]);
        let pooled = (shares[0] * base + shares[1] * new) / (base + new);
        let variance = (pooled * (1.0 - pooled)).max(0.0) * (1.0 / base + 1.0 / new);
        (shares[1] - shares[0]).abs() <= STANDARD_ERRORS * variance.sqrt()
    }

    /// What became of a cost, in a word.
    pub(super) fn verdict(self, costs: [u64; 2]) -> &'static str {
        match self.explains_cost(costs) {
            true => "noise",
            false if costs[1] > costs[0] => "more",
            false => "less",
        }
    }
}

/// What one sample weighs. Where samples were summed before, the lightest stack is taken for one.
fn sample_weight(side: &Selection) -> f64 {
    let lightest = || side.stacks.own.iter().filter(|&&cost| cost > 0).min();
    match side.profile.is_aggregated() {
        // Calls are counted exactly.
        _ if side.metric == crate::Metric::Calls => f64::EPSILON,
        _ if side.metric.is_of_heap() && side.profile.heap.interval <= 1 => f64::EPSILON,
        _ if side.metric.is_timed() || side.metric.is_traced() => TIMED_GRAIN,
        true => lightest().map_or(0.0, |&cost| cost as f64),
        false => side.mean_weight(),
    }
}
